"""Reads users' records in another thread, while the engine is still busy with the events before theirs."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from tiderec.state.store import Source

_KEYS_AT_ONCE = 512
_MOST_BYTES = 16 * 2**20  # that are fetched for one batch. The engine reads the rest itself


class FetchedAhead:
    """A source that can be told which keys will be asked for."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.get = source.get
        self.scan = source.scan
        self._thread = ThreadPoolExecutor(1, "fetch")
        self._fetches: deque[Future[dict[bytes, bytes | None]]] = deque(maxlen=2)

    def expect(self, keys: list[bytes]) -> None:
        """Begins to fetch the keys of the next batch. Call it just before each batch is applied."""
        self._fetches.append(self._thread.submit(self._fetch, keys))

    def _fetch(self, keys: list[bytes]) -> dict[bytes, bytes | None]:
        keys.sort()  # RocksDB finds neighbouring keys sooner
        fetched: dict[bytes, bytes | None] = {}
        size = 0
        for first in range(0, len(keys), _KEYS_AT_ONCE):
            some = keys[first : first + _KEYS_AT_ONCE]
            values = self._source.get_many(some)
            fetched.update(zip(some, values, strict=True))
            size += sum(map(len, filter(None, values)))
            if size > _MOST_BYTES:
                break
        return fetched

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        if len(self._fetches) < 2:
            return self._source.get_many(keys)
        fetched = self._fetches[0].result()
        others = iter(self._source.get_many([key for key in keys if key not in fetched]))
        return [fetched[key] if key in fetched else next(others) for key in keys]

    def forget(self) -> None:
        """Drops what has been fetched. Call it after every write that may have changed those keys."""
        self._fetches.clear()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
