"""The routes that say who is likely to buy."""

import asyncio

from starlette.requests import Request
from starlette.responses import Response

from tiderec.errors import EventError
from tiderec.schema.audience import WISHES, csv_lines, parse_audience
from tiderec.schema.fields import shown
from tiderec.web.queries import read_address, read_query, request_of
from tiderec.web.replies import Json
from tiderec.workers.backend import Backend

PARAMETERS = (*WISHES, "k", "min_score", "format")
_AT_ONCE = 2  # each holds its rows, so the others wait
_CSV_HEADERS = {
    "content-disposition": 'attachment; filename="audience.csv"',
    "cache-control": "no-store",
    "x-content-type-options": "nosniff",
}


class Audiences:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def of_item(self, request: Request) -> Response:
        item, query = read_address(request, PARAMETERS)
        return await self._reply(request, item or "", query)

    async def of_anything(self, request: Request) -> Response:
        return await self._reply(request, None, read_query(request, PARAMETERS))

    async def _reply(self, request: Request, item: str | None, query: dict[str, str]) -> Response:
        accepted = "csv" if request.headers.get("accept", "").startswith("text/csv") else "json"
        if (form := query.pop("format", "") or accepted) not in ("json", "csv"):
            raise EventError(f"format is json or csv, not {shown(form)}")
        wanted = parse_audience(item, query, request_of)
        async with self._turns:
            found = await self._backend.audience(wanted)
            if form == "csv":
                text = await asyncio.to_thread("".join, csv_lines(found.rows))
                reply = Response(text, headers=_CSV_HEADERS, media_type="text/csv")
            else:
                reply = Json(found.rows)
        reply.headers["x-total-count"] = str(found.total)
        return reply
