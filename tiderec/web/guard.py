"""Who may ask what.

With no token the server is for its own machine alone. A browser there also runs other sites' pages, so a
request must name a loopback host, which defeats a rebound name, and must not come from another origin.
With a token neither check is needed: a browser never attaches one by itself, and no reply allows CORS.
"""

import hashlib
import hmac
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from tiderec.errors import SettingsError
from tiderec.schema.settings import Http
from tiderec.web.replies import problem
from tiderec.web.routes import Access, access_of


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
    def __init__(self, app: ASGIApp, http: Http) -> None:
        self._app = app
        self._write, self._read = (_digest(t.encode()) if t else b"" for t in (http.token, http.read_token))
        self._check = self._check_token if http.token else self._check_origin

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None
        if scope["type"] == "http":
            scope["path"] = scope["raw_path"].decode("latin-1")  # route first, unescape later: an id may hold a slash
            refusal = self._check(scope, dict(scope["headers"]))
        await (refusal or self._app)(scope, receive, send)

    def _check_origin(self, scope: Scope, headers: dict[bytes, bytes]) -> Response | None:
        host = headers.get(b"host", b"")
        if not _names_loopback(host):
            return problem(403, "with no token set, this server answers only to localhost or a loopback address")
        remote = headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")
        if (remote or headers.get(b"origin") not in (None, b"http://" + host)) and _access(scope) is not Access.PUBLIC:
            return problem(403, "a page on another site may not use this server")
        return None

    def _check_token(self, scope: Scope, headers: dict[bytes, bytes]) -> Response | None:
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        given = _digest(token.strip() if scheme.lower() == b"bearer" else b"")
        may_write, may_read = hmac.compare_digest(given, self._write), hmac.compare_digest(given, self._read)
        if may_write or _access(scope) in ((Access.PUBLIC, Access.READ) if may_read else (Access.PUBLIC,)):
            return None
        if may_read:
            return problem(403, "this token may only read")
        return problem(401, "send the server's token as `Authorization: Bearer TOKEN`", {"www-authenticate": "Bearer"})


def _access(scope: Scope) -> Access:
    return access_of(scope["method"], scope["path"])
