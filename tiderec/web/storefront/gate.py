"""Lets browsers in to the routes that are open to visitors. Only replies that pass through here allow CORS."""

import re

from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from tiderec.errors import SettingsError
from tiderec.schema.settings import Http, Storefront
from tiderec.web.replies import problem
from tiderec.web.routes import Access, route_of
from tiderec.web.storefront.limits import address_of, is_crawler
from tiderec.web.storefront.tokens import TokenError
from tiderec.web.storefront.visits import Desk, Visit, unauthorised

_SECRET_BYTES = 32  # RFC 7518, section 3.2
_PREFLIGHT_SECONDS = 7200  # the longest that Chromium keeps one
_ORIGIN = re.compile(r"(?!http://.*:80$|https://.*:443$)https?://([a-z0-9_.-]+|\[[0-9a-f:]+\])(:\d+)?")


def check_storefront(storefront: Storefront, http: Http) -> None:
    if not storefront.secret:
        return
    if not http.token:
        raise SettingsError("storefront.secret needs an http.token, or whoever sends no token could do everything")
    if len(storefront.secret.encode()) < _SECRET_BYTES or storefront.secret in (http.token, http.read_token):
        raise SettingsError(
            f"storefront.secret must have {_SECRET_BYTES} bytes or more, and be no other token, since anyone can take "
            "a guest's token home and try guesses on it; `openssl rand -hex 32` makes one"
        )
    for origin in storefront.origins:
        if not _ORIGIN.fullmatch(origin):
            raise SettingsError(
                f"storefront.origins has {origin!r}, which no browser sends; write each as https://shop.example, "
                "in lower case, with no path, wildcard or default port"
            )


def bearer_of(headers: dict[bytes, bytes]) -> bytes:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    return token.strip() if scheme.lower() == b"bearer" else b""


class Gate:
    def __init__(self, app: ASGIApp, desk: Desk) -> None:
        self._app = app
        self._desk = desk
        self.enter = CORSMiddleware(
            self._enter,
            allow_origins=desk.settings.origins,
            allow_methods=("GET", "POST"),
            allow_headers=("authorization",),
            expose_headers=("retry-after",),
            max_age=_PREFLIGHT_SECONDS,
        )

    def knows(self, token: bytes) -> bool:
        try:
            self._desk.tokens.read(token)
        except TokenError:
            return False
        return True

    async def _enter(self, scope: Scope, receive: Receive, send: Send) -> None:
        reply = self._app
        try:
            self._admit(scope)
        except HTTPException as error:
            reply = problem(error.status_code, error.detail, error.headers)
        await reply(scope, receive, send)

    def _admit(self, scope: Scope) -> None:
        """Leaves a `Visit` in the scope, unless the route needs no token."""
        connection = HTTPConnection(scope)
        settings = self._desk.settings
        route = route_of(scope["method"], scope["path"])
        if route is None or not route.is_for_visitors:
            raise HTTPException(403, "this route is not open to visitors")
        if connection.headers.get("origin") not in (None, *settings.origins):
            raise HTTPException(403, "this page's origin is not among storefront.origins")
        if route.access is Access.PUBLIC:
            return
        if not (token := bearer_of(dict(scope["headers"]))):
            raise unauthorised("send the server's token, or a visitor's, as `Authorization: Bearer TOKEN`")
        try:
            visitor = self._desk.tokens.read(token)
        except TokenError as error:
            raise unauthorised(f"the token is neither the server's nor a valid visitor's: {error}") from None
        address = address_of(connection, settings.proxies)
        visit = Visit(self._desk, visitor, address, is_crawler(connection.headers.get("user-agent", "")))
        visit.spend(1)
        scope["visit"] = visit
