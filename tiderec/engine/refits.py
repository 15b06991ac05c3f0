"""When a domain's models are retrained, and when the result takes effect.

Every decision is taken at a fixed count of the domain's events or at a tick, never at the end of a batch or
when a thread happens to finish. So a refit lands on the same event in every run.
"""

import io
import logging
import time
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.domains import Domain
from tiderec.migrations.format1 import fitted_name
from tiderec.models.base import Arrays
from tiderec.state.store import FORMAT, LOCAL, Changes

_LIVE_SWAP_MS = 10_000  # on a quiet stream a tick swaps a refit in, this long after it began
_LEAST_HITS = 32  # outcomes on each side of a change
_LATEST_HITS = 256  # outcomes that say how things stand now
_IS_FITTED = "is-fitted"
_FORMAT = "format"
_STATE = np.dtype(
    [
        ("seen", "<i8"),  # the domain's events
        ("next_check", "<i8"),
        ("count", "<i8"),  # refits that have been swapped in
        # As they stood when the latest refit began:
        ("seen_then", "<i8"),
        ("size_then", "<i8"),
        ("clock_then", "<i8"),
        ("hits_then", "<i8"),
    ]
)


log = logging.getLogger(__name__)


class Fit(NamedTuple):
    inputs: Arrays
    result: Callable[[], Arrays]  # waits for it, or does the work
    is_done: Callable[[], bool] = lambda: True


class Refits:
    def __init__(self, domain: Domain, executor: Executor | None) -> None:
        self._domain = domain
        self._executor = executor
        self._rules = domain.settings.refit
        self.state = domain.columns.column(f"{domain.family}.refits", _STATE, length=1).data[0]
        self._key = LOCAL + f"refit/{domain.family}".encode()
        self._swap_at = int(domain.columns.source.get(self._key + b"/swap-at") or 0)
        self._fit: Fit | None = None
        self._ahead: Fit | None = None
        self._unsaved: Arrays | None = None
        self._saved = bool(self._swap_at)
        self.seconds: float | None = None  # that the latest fit took; for metrics only

    @property
    def is_pending(self) -> bool:
        return self._swap_at > 0

    @property
    def is_ready(self) -> bool:
        """Whether the next swap would not have to wait."""
        return (fit := self._ahead or self._fit) is None or fit.is_done()

    def until_check(self) -> int:
        """How many more of the domain's events may be applied before `check`."""
        return max(int(self.state["next_check"] - self.state["seen"]), 1)

    def swaps_within(self, events: int) -> bool:
        """Whether this many more events may bring on the swap, and with it a wait."""
        return self.is_pending and bool(self.state["seen"] + events >= max(self._swap_at, self.state["next_check"]))

    def count(self, events: int, clock: int, decide: bool) -> None:
        state = self.state
        state["seen"] += events
        if state["seen"] >= state["next_check"]:
            state["next_check"] = state["seen"] + min(max(state["seen"] // 32, 250), 16_384)
            if decide and self.is_pending and state["seen"] >= self._swap_at:
                self.finish()
            if decide and not self.is_pending and self.is_due():
                self.start(clock)

    def tick(self, clock: int) -> None:
        if self.is_pending:
            if clock >= self.state["clock_then"] + _LIVE_SWAP_MS:
                self.finish()
        elif self.is_due(clock):
            self.start(clock)

    def is_due(self, live_clock: int | None = None) -> bool:
        """Whether a refit should begin.

        Waiting for growth keeps the cost of refits per event level, however long the log.
        """
        state = self.state
        rules = self._rules
        new = state["seen"] - state["seen_then"]
        enough = max(rules.min_events, rules.growth * state["size_then"])
        stale = live_clock is not None and live_clock >= state["clock_then"] + rules.every_hours * 3_600_000
        if new >= enough or (new and stale) or (new and self._domain.wants_refit(live_clock is not None)):
            return True
        watched = rules.on_drift and self._domain.model.is_refitted() and new >= enough / 4
        return bool(watched and has_drifted(self._domain.model.hits.since(state["hits_then"])))

    def note_start(self, clock: int) -> None:
        """Notes that a refit begins now, so that the next is counted from here."""
        state = self.state
        domain = self._domain
        state["seen_then"] = state["seen"]
        state["size_then"] = domain.size(int(state["seen"]))
        state["clock_then"] = clock
        state["hits_then"] = domain.model.hits.count

    def start(self, clock: int) -> None:
        self.note_start(clock)
        self._fit = self._ahead or self._launch(self._domain.refit_inputs())
        self._ahead = None
        if self._fit:
            self._swap_at = int(self.state["seen"] + 1 + self.state["size_then"] * min(self._rules.growth, 1) // 2)
            self._unsaved = self._fit.inputs

    def refit_now(self, clock: int) -> None:
        """Refits and waits for the result, in place of any refit under way."""
        self.abandon()
        self.start(clock)
        self.finish()

    def run_ahead(self, is_wanted: bool) -> None:
        """Sets going the work of a `start` that is to come before any other event, or forgets it."""
        self._ahead = self._launch(self._domain.refit_inputs()) if is_wanted else None

    def resume(self) -> None:
        """Sets going again a refit that began before a restart. Inputs of an older format are taken afresh."""
        if self.is_pending and self._fit is None:
            arrays = from_bytes(self._domain.columns.source.get(self._key) or b"")
            is_current = arrays.pop(_FORMAT, None) == FORMAT
            if arrays.pop(_IS_FITTED):
                self._fit = Fit({}, lambda: arrays)
            else:
                self._fit = self._launch(arrays if is_current else self._domain.refit_inputs())

    def _launch(self, inputs: Arrays) -> Fit | None:
        work = partial(self._run, inputs, dict)
        if inputs and self._executor:
            future = self._executor.submit(work)
            return Fit(inputs, future.result, future.done)
        return Fit(inputs, work) if inputs else None

    def _run(self, inputs: Arrays, recount: Callable[[], Arrays]) -> Arrays:
        """Runs a fit. One that raises would do so after each restart too, so it is logged and passed over."""
        began = time.perf_counter()
        try:
            return self._domain.fit(inputs) | recount()
        except Exception:
            log.exception("a refit of %s failed; the model stays as it is until the next one", self._domain.family)
            return {}
        finally:
            self.seconds = time.perf_counter() - began

    def finish(self) -> None:
        """Swaps in the refit under way, if there is one, waiting for it if need be."""
        self.resume()
        if self._fit:
            self._load(self._fit.result())
        self.abandon()

    def _load(self, fitted: Arrays) -> None:
        self._domain.load_fitted(fitted)
        self.state["count"] += bool(fitted) and self._domain.model.is_refitted()

    def abandon(self) -> None:
        self._swap_at = 0
        self._fit = None
        self._unsaved = None

    def begin_shared(self, clock: int, share: float) -> Callable[[], bytes]:
        """Copies a refit's inputs, and returns work for another thread. `share` is this worker's share of the users."""
        self.note_start(clock)
        work = partial(self._run, self._domain.refit_inputs(), self._domain.begin_recount(share))
        return lambda: to_bytes(work())

    def load_shared(self, clock: int, result: bytes) -> None:
        """Takes the result of any worker's refit.

        All workers apply the same events in the same order, so their rows agree and a fit suits each of them.
        """
        self.note_start(clock)
        self._load({fitted_name(name): array for name, array in from_bytes(result).items()})

    def changes(self) -> Changes:
        """Returns what to save.

        A refit under way is saved as its result or else as its inputs, from which a restart gets the same.
        """
        if self._fit and self._unsaved is not None:
            is_fitted = self._executor is not None and self._fit.is_done()
            arrays = self._fit.result() if is_fitted else self._unsaved
            stored = to_bytes(arrays | {_IS_FITTED: np.array(is_fitted), _FORMAT: np.array(FORMAT)})
            self._unsaved = None
            self._saved = True
            self._fit = self._fit._replace(inputs={})
            return {self._key: stored, self._key + b"/swap-at": b"%d" % self._swap_at}
        if self._saved and not self.is_pending:
            self._saved = False
            return {self._key: None, self._key + b"/swap-at": None}
        return {}


def to_bytes(arrays: Arrays) -> bytes:
    np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays)
    return buffer.getvalue()


def from_bytes(stored: bytes) -> Arrays:
    return dict(np.load(io.BytesIO(stored)))


def has_drifted(hits: Array) -> bool:
    """Whether the hit rate has fallen of late, and ADWIN finds a change in it. A rise is only the model learning."""
    latest = min(len(hits) // 2, _LATEST_HITS)
    if latest < _LEAST_HITS or hits[:-latest].mean() - hits[-latest:].mean() < 3 * hits.std() / latest**0.5:
        return False
    from river.drift import ADWIN  # it takes most of a second to import, so only a suspicion pays for it

    detector = ADWIN()
    for hit in hits.tolist():
        detector.update(hit)
        if detector.drift_detected:
            return True
    return False
