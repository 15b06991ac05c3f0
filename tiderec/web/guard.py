"""Who may ask what.

With no token the server is for its own machine alone. A browser there also runs other sites' pages, so a
request must name a loopback host, which defeats a rebound name, and must not come from another origin.
With a token neither check is needed: a browser never attaches one by itself. The server's own tokens never
get a reply that allows CORS. Anyone else who asks for a route that is open to visitors goes through the
storefront's gate.
"""

import hashlib
import hmac
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Receive, Scope, Send

from tiderec.errors import SettingsError
from tiderec.schema.settings import Http
from tiderec.web.replies import problem
from tiderec.web.routes import Access, access_of, route_of
from tiderec.web.storefront.gate import Gate, bearer_of


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_exposure(http: Http) -> None:
    if not http.token and not is_loopback(http.host):
        raise SettingsError(
            f"anyone who can reach {http.host or 'this machine'} could read and erase users; "
            "set TIDEREC_HTTP_TOKEN to a long secret, or listen on 127.0.0.1"
        )
    if http.read_token and http.token in ("", http.read_token):
        raise SettingsError("http.read_token needs an http.token, different from it, for writing")


@lru_cache(64)
def _names_loopback(host_header: bytes) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host_header.decode('latin-1')}").hostname or "")
    except ValueError:
        return False


def _digest(token: bytes) -> bytes:
    """Digests are of one length, so comparing them does not even tell the token's."""
    return hashlib.sha256(token).digest()


class Guard:
    def __init__(self, app: ASGIApp, http: Http, gate: Gate | None) -> None:
        self._app = app
        self._gate = gate
        self._write, self._read = (_digest(t.encode()) if t else b"" for t in (http.token, http.read_token))
        self._check = self._check_token if http.token else self._check_origin

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        detour = None
        if scope["type"] == "http":
            scope["path"] = scope["raw_path"].decode("latin-1")  # route first, unescape later: an id may hold a slash
            detour = self._check(scope, dict(scope["headers"]))
        await (detour or self._app)(scope, receive, send)

    def _check_origin(self, scope: Scope, headers: dict[bytes, bytes]) -> ASGIApp | None:
        host = headers.get(b"host", b"")
        if not _names_loopback(host):
            return problem(403, "with no token set, this server answers only to localhost or a loopback address")
        remote = headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")
        if (remote or headers.get(b"origin") not in (None, b"http://" + host)) and _access(scope) is not Access.PUBLIC:
            return problem(403, "a page on another site may not use this server")
        return None

    def _check_token(self, scope: Scope, headers: dict[bytes, bytes]) -> ASGIApp | None:
        token = bearer_of(headers)
        given = _digest(token)
        if hmac.compare_digest(given, self._write):
            return None
        if hmac.compare_digest(given, self._read):
            return None if _access(scope) in (Access.PUBLIC, Access.READ) else problem(403, "this token may only read")
        if self._gate and _is_for_visitors(scope, headers):
            return self._gate.enter
        if _access(scope) is Access.PUBLIC:
            return None
        if self._gate and self._gate.knows(token):
            return problem(403, "a visitor's token may not use this route")
        return problem(401, "send the server's token as `Authorization: Bearer TOKEN`", {"www-authenticate": "Bearer"})


def _access(scope: Scope) -> Access:
    return access_of(scope["method"], scope["path"])


def _is_for_visitors(scope: Scope, headers: dict[bytes, bytes]) -> bool:
    """Whether its route is, or the route that it asks about if it is a CORS preflight."""
    method = scope["method"]
    if method == "OPTIONS":
        method = headers.get(b"access-control-request-method", b"").decode("latin-1")
    route = route_of(method, scope["path"])
    return route is not None and route.is_for_visitors
