"""Keeps an event that raises from stopping a worker, or from being half applied.

Whatever raises may have left the engine in any state, so that engine is dropped. A new one opens at the last
checkpoint and does the work since then again, with a savepoint after each piece, halving a batch that raises until
the event is found. That event is then applied as the other workers applied it, to shared state only, or else left out.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.engine import Engine
from tiderec.errors import ClusterError, StateError
from tiderec.schema.batch import Batch
from tiderec.schema.events import Event
from tiderec.schema.lists import Recommendations
from tiderec.state.store import SHARED, Changes, Overlay, Source

NOT_THE_INPUT = (ClusterError, StateError, MemoryError, OSError)
"""Errors that say nothing about the event at hand, and so stop the worker."""

_MOST_UNSAVED_BYTES = 2**26

IsRemote = Callable[[Batch], Array]
Take = Callable[[Engine, Batch, IsRemote], list[Recommendations] | None]
"""How the engine is given a batch."""
SetAside = Callable[[Event, int, Exception], None]
"""Takes the event, its index in its batch, and what it raised."""

log = logging.getLogger(__name__)


class Piece(NamedTuple):
    batch: Batch
    packed: bytes
    set_aside: SetAside


class Guard:
    def __init__(self, store: Source, open_engine: Callable[[Source], Engine]) -> None:
        self._source = Overlay(store, {})
        self._open_engine = open_engine
        self.engine = open_engine(self._source)
        self._redo: list[Callable[[], list[Recommendations]]] = []  # all since the last savepoint, done with care
        self._unsaved_bytes = 0

    @property
    def wants_checkpoint(self) -> bool:
        return self._unsaved_bytes >= _MOST_UNSAVED_BYTES or self.engine.is_full()

    def read_from(self, store: Source) -> None:
        """Goes on with another store that holds the same."""
        self._source.base = store

    def apply(self, pieces: list[Piece], is_remote: IsRemote, take: Take = Engine.apply) -> list[Recommendations]:
        """Applies the pieces as one batch, since the engine has a cost for each. Only their packed form is kept."""
        self._unsaved_bytes += sum(len(piece.packed) for piece in pieces)
        kept = [(piece.packed, piece.set_aside) for piece in pieces]
        bisect = partial(self._bisect, take, is_remote)
        self._redo.append(lambda: [one for data, aside in kept for one in bisect(Batch.from_bytes(data), 0, aside)])
        batch = pieces[0].batch if len(pieces) == 1 else Batch.concat(piece.batch for piece in pieces)
        return self._run(lambda engine: take(engine, batch, is_remote))

    def change(self, what: str, work: Callable[[Engine], None], size: int = 0) -> None:
        """Makes any other change to the engine. If that raises, it is left out. `size` is the bytes that it holds."""
        self._unsaved_bytes += size
        self._redo.append(partial(self._change_with_care, what, work))
        self._run(work)

    def close_baskets(self) -> None:
        self.change("closing the baskets", Engine.close_baskets)

    def changes(self) -> Changes:
        return self._source.changes | self.engine.changes()

    def committed(self, unwritten: Changes) -> None:
        """Notes a commit. `unwritten` has the shared state that the engine holds, but that the store is not to have."""
        self._source.changes = {key: value for key, value in unwritten.items() if key.startswith(SHARED)}
        self.engine.committed()
        self._redo = []
        self._unsaved_bytes = 0

    def _run(self, work: Callable[[Engine], list[Recommendations] | None]) -> list[Recommendations]:
        try:
            return work(self.engine) or []
        except NOT_THE_INPUT:
            raise
        except Exception:
            self._reopen()
        redo = self._redo
        self._redo = []
        self._unsaved_bytes = _MOST_UNSAVED_BYTES
        return [one() for one in redo][-1]

    def _reopen(self) -> None:
        version = self.engine.counters.version
        self.engine = self._open_engine(self._source)
        self.engine.counters.version = max(self.engine.counters.version, version)

    def _attempt(self, work: Callable[[Engine], list[Recommendations] | None]) -> list[Recommendations] | Exception:
        """Does all of the work or none. It closes the baskets, or a later event would be blamed for one of them."""
        try:
            lists = work(self.engine) or []
            self.engine.close_baskets()
        except NOT_THE_INPUT:
            raise
        except Exception as error:
            self._reopen()
            return error
        self._source.changes = self.changes()
        self.engine.committed()
        return lists

    def _change_with_care(self, what: str, work: Callable[[Engine], None]) -> list[Recommendations]:
        if isinstance(error := self._attempt(work), Exception):
            log.error("%s has failed, and is left out", what, exc_info=error)
        return []

    def _bisect(
        self, take: Take, is_remote: IsRemote, batch: Batch, index: int, set_aside: SetAside
    ) -> list[Recommendations]:
        outcome = self._attempt(lambda engine: take(engine, batch, is_remote))
        if not isinstance(outcome, Exception):
            return outcome
        if half := len(batch) // 2:
            lists = self._bisect(take, is_remote, batch[:half], index, set_aside)
            return lists + self._bisect(take, is_remote, batch[half:], index + half, set_aside)
        self._attempt(lambda engine: take(engine, batch, lambda part: np.ones(len(part), bool)))
        set_aside(batch.events()[0], index, outcome)
        return []
