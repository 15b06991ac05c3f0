"""Lets many threads make lists from one engine at once, while events are applied by one at a time."""

import threading
from collections.abc import Callable

_MOST_ASIDE = 16  # kernels at once. Each needs a workspace, and more would only wait for the GIL


class EngineLock:
    """A readers-writer lock in two parts.

    Whoever runs the engine's Python holds the `mutex`, which costs nothing that the GIL does not. A reader lets go of
    it while its kernel runs. A writer takes it, and then waits for those kernels with `exclude_readers`.
    """

    def __init__(self) -> None:
        self.mutex = threading.RLock()
        self._returned = threading.Condition(self.mutex)
        self._kernels = 0
        self._writers = 0  # that are waiting

    def aside(self, kernel: Callable[[], None]) -> None:
        """Runs a reader's kernel. It keeps the mutex if a writer is waiting, so that the writer's turn comes."""
        if self._writers or self._kernels >= _MOST_ASIDE:
            return kernel()
        self._kernels += 1
        self.mutex.release()
        try:
            kernel()
        finally:
            self.mutex.acquire()
            self._kernels -= 1
            if self._writers:
                self._returned.notify_all()

    def exclude_readers(self) -> None:
        """The caller holds the mutex. Other threads may have had it by the time that this returns."""
        if self._kernels:
            self._writers += 1
            try:
                self._returned.wait_for(lambda: not self._kernels)
            finally:
                self._writers -= 1
