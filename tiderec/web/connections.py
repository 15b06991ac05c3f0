"""Keeps connections from using up the open files that the state needs."""

import asyncio
import resource
from contextlib import suppress
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_WANTED_FILES = 65_536
_KEPT_SHARE = 0.25  # of the open files, for RocksDB, Kafka and the dashboard's own files
_BODY = b'{"error":"the server has as many connections as its limit of open files allows"}'
_REFUSAL = (
    b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\nretry-after: 1\r\n"
    b"content-type: application/json\r\ncontent-length: %d\r\n\r\n%s" % (len(_BODY), _BODY)
)


def raise_file_limit() -> int:
    """Raises this process's limit of open files as far as it may, and returns the limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED_FILES if hard == resource.RLIM_INFINITY else min(hard, _WANTED_FILES)
    if soft == resource.RLIM_INFINITY:
        return wanted
    with suppress(ValueError, OSError):  # macOS allows less than its hard limit says
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def limited_protocol(most_files: int) -> type[HttpToolsProtocol]:
    """Returns a protocol that limits the number of open connections.

    Uvicorn's own limit refuses a request only once it has been sent, and so lets silent connections pile up.
    """
    most_connections = int(most_files * (1 - _KEPT_SHARE))

    class Limited(HttpToolsProtocol):
        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            if len(self.connections) > most_connections:
                transport.write(_REFUSAL)
                transport.close()
            else:  # a connection that never sends a request is closed as an idle one is
                self.timeout_keep_alive_task = asyncio.get_running_loop().call_later(
                    self.timeout_keep_alive, self.timeout_keep_alive_handler
                )

    return Limited
