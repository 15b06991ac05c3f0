"""The application: the table of routes behind the guard, and the replies to errors."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from types import MethodType

from starlette import routing
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp

from tiderec.errors import EventError
from tiderec.schema.settings import Settings
from tiderec.web.guard import Guard
from tiderec.web.handlers import Handlers
from tiderec.web.openapi import describe_api
from tiderec.web.replies import problem
from tiderec.web.routes import ROUTES
from tiderec.web.storefront.gate import Gate
from tiderec.web.storefront.visits import Desk
from tiderec.workers.backend import Backend, UnavailableError


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        hint = "no such route; see /openapi.json. Give the id a/b as in /users/-/products?id=a%2Fb"
        return problem(error.status_code, hint if error.status_code == 404 else error.detail, error.headers)
    if isinstance(error, UnavailableError):
        return problem(503, str(error), {"retry-after": "1"})
    if isinstance(error, EventError):
        return problem(404 if error.reason == "unknown_feed" and request.method != "POST" else 400, str(error))
    if isinstance(error, ClientDisconnect):
        return problem(400, "the body was cut short; nothing was taken")
    return problem(500, "the server failed; its log says why")


def create_app(backend: Backend, settings: Settings) -> ASGIApp:
    async def keep_sampling() -> None:
        while True:
            await asyncio.sleep(1)
            backend.monitor.sample((await backend.status()).lag_events)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        sampling = asyncio.create_task(keep_sampling())
        yield
        sampling.cancel()

    desk = Desk(backend, settings.storefront) if settings.storefront.secret else None
    handlers = Handlers(backend, settings.http, desk, describe_api())
    app = Starlette(
        routes=[routing.Route(one.path, MethodType(one.handler, handlers), methods=[one.method]) for one in ROUTES],
        exception_handlers=dict.fromkeys(
            (HTTPException, UnavailableError, EventError, ClientDisconnect, Exception), _refuse
        ),
        lifespan=lifespan,
    )
    app.router.redirect_slashes = False
    return Guard(app, settings.http, Gate(app, desk) if desk else None)
