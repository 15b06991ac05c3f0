"""An engine together with the store that it rests in and the thread that refits it."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import msgspec

from tiderec import settings as configuration
from tiderec.engine import Engine
from tiderec.models import check_models
from tiderec.state.store import LOCAL, MemoryStore, Store

SETTINGS_KEY = LOCAL + b"settings"


class Host:
    def __init__(
        self,
        folder: Path | str | None,
        overrides: Mapping[str, Any] | None = None,
        publish: bool = False,
        read_only: bool = False,
    ) -> None:
        """With no folder, the state lives in memory. An existing state brings the settings that it was made with."""
        overrides = overrides or {}
        check_models(configuration.build(overrides))  # before any folder is made
        self.store = MemoryStore() if folder is None else Store(folder, read_only)
        self._executor = ThreadPoolExecutor(1, "refit")
        try:
            self.settings = configuration.resume(msgspec.json.decode(self.store.get(SETTINGS_KEY) or b"{}"), overrides)
            self.engine = Engine(self.settings, self.store, publish, self._executor)
        except BaseException:
            self.close()
            raise

    def commit(self, extra: Mapping[bytes, bytes | None] | None = None) -> None:
        """Writes the state and `extra`, such as the input position, all or nothing. If it fails, close the host."""
        changes = self.engine.changes()
        changes[SETTINGS_KEY] = msgspec.json.encode(configuration.learned_under(self.settings))
        changes.update(extra or {})
        self.store.write(changes)
        self.engine.committed()

    def close(self) -> None:
        """Drops whatever was not committed."""
        self._executor.shutdown(wait=False, cancel_futures=True)
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
