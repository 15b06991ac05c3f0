"""Runs the application on uvicorn."""

import asyncio
import logging
import socket
from collections.abc import Callable, Coroutine
from types import FrameType

import uvicorn

from tiderec.errors import SettingsError
from tiderec.schema.settings import Settings
from tiderec.web.app import create_app
from tiderec.web.connections import limited_protocol, raise_file_limit
from tiderec.web.guard import check_exposure
from tiderec.web.storefront.gate import check_storefront
from tiderec.web.stream import STALLED_SECONDS
from tiderec.workers.backend import Backend

_GRACE_SECONDS = 10  # for requests under way at a shutdown

log = logging.getLogger(__name__)


class Server(uvicorn.Server):
    """Takes the port as it is made, so a bad address fails before anything else has begun.

    `run` or `serve` goes on until `should_exit` is set or, in the main thread, until SIGINT or SIGTERM.
    """

    def __init__(self, backend: Backend, settings: Settings) -> None:
        http = settings.http
        check_exposure(http)
        check_storefront(settings.storefront, http)
        super().__init__(
            uvicorn.Config(
                create_app(backend, settings),
                http=limited_protocol(raise_file_limit()),
                ws="none",
                log_config=None,
                access_log=False,  # paths hold users' ids
                server_header=False,
                proxy_headers=False,
                timeout_keep_alive=http.keep_alive_seconds,
                timeout_graceful_shutdown=_GRACE_SECONDS,
            )
        )
        self._backend = backend
        is_six = ":" in http.host
        try:
            self._socket = socket.create_server(
                (http.host, http.port), family=socket.AF_INET6 if is_six else socket.AF_INET
            )
        except OSError as error:
            raise SettingsError(f"cannot listen on {http.host} port {http.port}: {error.strerror}") from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if hasattr(socket, "TCP_USER_TIMEOUT"):  # else a dropped subscriber's socket stays open until it reads again
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STALLED_SECONDS * 1000)
        self.url = f"http://{f'[{http.host}]' if is_six else http.host}:{self._socket.getsockname()[1]}/"

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([self._socket])
        log.info("listening", extra={"url": self.url})

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._backend.broadcast.close()  # or subscribers would keep it waiting
        await super().shutdown(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Begins to stop.

        Uvicorn's own method raises the signal again afterwards, which would cut the last commit short.
        """
        self.force_exit = self.should_exit
        self.should_exit = True

    def run_beside(self, work: Callable[[], Coroutine[None, None, None]], stop: Callable[[], None]) -> None:
        """Serves while `work` runs on the same loop. When either ends, so does the other."""

        async def both() -> None:
            working = asyncio.create_task(work())
            working.add_done_callback(lambda _: setattr(self, "should_exit", True))
            try:
                await self.serve()
            finally:
                stop()
                await working

        with asyncio.Runner(loop_factory=self.config.get_loop_factory()) as runner:
            runner.run(both())
        log.info("stopped")
