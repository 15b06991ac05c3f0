"""The thread that fits models, for a driver that has something to do while the engine waits for a fit."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any


class Fitter(ThreadPoolExecutor):
    def __init__(self) -> None:
        super().__init__(1, "refit")
        self.meanwhile: Callable[[], AbstractContextManager[object]] = nullcontext  # entered for each wait

    def submit(self, work: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        return _Fit(super().submit(work, *arguments, **keywords), self)


class _Fit(Future[Any]):
    """As much of a future as the engine uses."""

    def __init__(self, future: Future[Any], fitter: Fitter) -> None:
        super().__init__()
        self._future, self._fitter = future, fitter

    def done(self) -> bool:
        return self._future.done()

    def result(self, timeout: float | None = None) -> Any:
        with self._fitter.meanwhile():
            return self._future.result(timeout)
