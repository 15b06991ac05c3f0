"""What the server does for each row of the table in `routes.py`."""

from pathlib import Path
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from tiderec.errors import EventError
from tiderec.schema.events import Event
from tiderec.schema.feeds import SIMILAR
from tiderec.schema.fields import shown
from tiderec.schema.report import parse_period
from tiderec.schema.requests import parse_page, parse_request
from tiderec.schema.settings import Http
from tiderec.web.audience import Audiences
from tiderec.web.intake import Intake, reply_to
from tiderec.web.queries import (
    LIST_PARAMETERS,
    SIMILAR_PARAMETERS,
    TOGETHER_PARAMETERS,
    read_address,
    read_id,
    read_query,
    read_times,
    request_of,
)
from tiderec.web.replies import Erasure, Health, Identity, Json, Matches, Overview, Rails, Similar, problem
from tiderec.web.storefront.rights import MOST_BODY_BYTES
from tiderec.web.storefront.visits import Desk, Visit
from tiderec.web.stream import Subscribers
from tiderec.workers.backend import PRESENT, Backend

_STATIC = Path(__file__).parent / "static"
_PAGE_HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}
_ITEMS_LISTED = 10
_SCRIPT_SECONDS = 3600  # for which a browser keeps `/tiderec.js`


class Handlers:
    def __init__(self, backend: Backend, http: Http, desk: Desk | None, description: dict[str, Any]) -> None:
        """There is no `desk` while the storefront is off. `description` is the OpenAPI document."""
        self._backend = backend
        self._description = description
        self._desk = desk
        self._intake = Intake(backend)
        self._visitors_intake = Intake(backend, MOST_BODY_BYTES)  # so that they cannot take the servers' room
        self._audiences = Audiences(backend)
        self._subscribers = Subscribers(backend, http.max_subscribers)
        self._assets = StaticFiles(directory=_STATIC)

    def _reader(self, request: Request) -> Backend | Visit:
        return request.scope.get("visit", self._backend)

    def _intake_for(self, request: Request) -> Intake:
        return self._visitors_intake if "visit" in request.scope else self._intake

    async def recommend(self, request: Request) -> Response:
        user, query = read_address(request, LIST_PARAMETERS)
        asked = request_of(query, user=user, feed=request.scope["path_params"]["feed"])
        return Json(await self._reader(request).answer(asked))

    async def post_request(self, request: Request) -> Response:
        async with self._intake_for(request).parsed(request, parse_request) as asked:
            return Json(await self._reader(request).answer(asked))

    async def post_page(self, request: Request) -> Response:
        async with self._intake_for(request).parsed(request, parse_page) as page:
            return Json(Rails(await self._reader(request).page(page)))

    async def put_items(self, request: Request) -> Response:
        return await self._intake.put_items(request)

    async def post_events(self, request: Request) -> Response:
        if "visit" not in request.scope:
            return await self._intake.post(request)
        async with self._visitors_intake.parsed(request, _as_given) as events:
            return reply_to(await _visit_of(request).send(events))

    async def new_guest(self, request: Request) -> Response:
        read_query(request, ())
        if self._desk is None:
            return problem(404, "visitors have no tokens until storefront.secret is set")
        return Json(self._desk.new_guest(request))

    async def sign_in(self, request: Request) -> Response:
        visit = _visit_of(request)
        async with self._visitors_intake.parsed(request, _token_in) as token:
            return Json(Identity(await visit.sign_in(token)))

    async def sign_out(self, request: Request) -> Response:
        read_query(request, ())
        return Json(Identity(await _visit_of(request).sign_out()))

    async def export_user(self, request: Request) -> Response:
        return Json(await self._backend.export(read_id(request)))

    async def erase_user(self, request: Request) -> Response:
        name = read_id(request)
        await self._backend.submit([Event("erase", PRESENT, user=name)])
        return Json(Erasure(name))

    async def item(self, request: Request) -> Response:
        if item := await self._backend.item(name := read_id(request)):
            return Json(item)
        return problem(404, f"no event has named the item {shown(name)}")

    async def find_items(self, request: Request) -> Response:
        query = read_query(request, ("q", "k"))
        k = request_of({"k": query.get("k")}).k or _ITEMS_LISTED
        return Json(Matches(await self._backend.find_items(query.get("q", ""), k)))

    async def together(self, request: Request) -> Response:
        item, query = read_address(request, TOGETHER_PARAMETERS)
        return Json(await self._reader(request).answer(request_of({"feed": "together"} | query, items=[item])))

    async def similar(self, request: Request) -> Response:
        item, query = read_address(request, SIMILAR_PARAMETERS)
        asked = request_of({"k": _ITEMS_LISTED} | query, items=[item], feed=SIMILAR)
        return Json(Similar(item or "", (await self._reader(request).answer(asked)).items))

    async def item_audience(self, request: Request) -> Response:
        return await self._audiences.of_item(request)

    async def whole_audience(self, request: Request) -> Response:
        return await self._audiences.of_anything(request)

    async def stream(self, request: Request) -> ASGIApp:
        return self._subscribers

    async def report(self, request: Request) -> Response:
        period = parse_period(**read_times(request, ("since", "until")))
        return Json(await self._backend.report(period))

    async def groups(self, request: Request) -> Response:
        read_query(request, ())
        return Json(await self._backend.groups())

    async def overview(self, request: Request) -> Response:
        read_query(request, ())
        return Json(Overview.of(await self._backend.status(), self._backend.monitor))

    async def health(self, request: Request) -> Response:
        status = await self._backend.status()
        return Json(Health(self._backend.is_alive, status.ready, status.detail), 200 if status.ready else 503)

    async def metrics(self, request: Request) -> Response:
        return Response(self._backend.monitor.exposition(await self._backend.status()), media_type=CONTENT_TYPE_LATEST)

    async def alive(self, request: Request) -> Response:
        is_alive = self._backend.is_alive
        return Json({"alive": is_alive}, 200 if is_alive else 503)

    async def openapi(self, request: Request) -> Response:
        return Json(self._description)

    async def dashboard(self, request: Request) -> Response:
        return FileResponse(_STATIC / "index.html", headers=_PAGE_HEADERS)

    async def script(self, request: Request) -> Response:
        reply = await self._assets.get_response("tiderec.js", request.scope)
        reply.headers["cache-control"] = f"max-age={_SCRIPT_SECONDS}"
        return reply

    async def asset(self, request: Request) -> Response:
        """Serves a static file.

        A browser must check its copies, or after an upgrade it would run old scripts with new ones.
        """
        reply = await self._assets.get_response(request.path_params["path"], request.scope)
        reply.headers["cache-control"] = "no-cache"
        return reply


def _visit_of(request: Request) -> Visit:
    if "visit" not in request.scope:
        raise HTTPException(403, "this route takes a guest's token. A server sends a `merge` or `sign_out` event")
    return request.scope["visit"]


def _as_given(fields: Any, now_ms: int) -> Any:
    return fields


def _token_in(fields: Any, now_ms: int) -> str:
    if not isinstance(fields, dict) or list(fields) != ["token"] or not isinstance(fields["token"], str):
        raise EventError('the body is {"token": TOKEN}, with the token of the customer')
    return fields["token"]
