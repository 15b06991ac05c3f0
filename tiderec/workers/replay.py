"""Drives an engine from logs. State, input position and output length commit together, so a replay can be killed."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import cast

import msgspec
import numpy as np

from tiderec.errors import StateError
from tiderec.schema.batch import Batch
from tiderec.schema.events import DAY_MS
from tiderec.state.store import LOCAL
from tiderec.stream.logs import Chunk, Reader
from tiderec.stream.logs.overlap import Overlap
from tiderec.stream.logs.positions import Position, locate
from tiderec.stream.logs.reader import read_ahead
from tiderec.stream.logs.refusals import Refusals
from tiderec.stream.logs.summary import Summary
from tiderec.workers.allocator import release_freed
from tiderec.workers.durable import DurableEngine
from tiderec.workers.outputs import Output, Written
from tiderec.workers.ticks import in_the_present

PROGRESS_KEY = LOCAL + b"replay"

_LISTS_AT_ONCE = 2000
_STEP_SECONDS = 0.25
_KEYS = {"lists": {"feed", "version", "items"}, "rejected": {"log", "place", "reason"}, "places": set()}

Compared = tuple[Chunk, np.ndarray]
"""Rows, and what `Overlap.compare` says of each."""


class Progress(msgspec.Struct):
    logs: list[Position] = []
    outputs: dict[str, Written] = {}


class Replay:
    def __init__(self, durable: DurableEngine, reader: Reader, as_new: bool = False, is_whole: bool = False) -> None:
        """Finds where each log was left. Raises `LogError`, with nothing changed, if one of them is refused.

        `is_whole` says that the logs are the whole catalogue.
        """
        self._closing = reader.closing_events(durable.engine.count_offered()) if is_whole else []
        self._durable = durable
        self._reader = reader
        try:
            self._progress = msgspec.json.decode(durable.store.get(PROGRESS_KEY) or b"{}", type=Progress)
        except msgspec.DecodeError as error:
            raise StateError(f"the state's record of its logs is damaged: {error}") from None
        self._as_new = as_new
        self._held_until = None if (clock := durable.engine.clock) is None else clock + DAY_MS
        earlier = [position for position in self._progress.logs if position.marks]
        self._positions, new_logs = locate(reader, self._progress.logs)
        if not as_new:
            Refusals(reader, earlier, self._new_overlap).check(new_logs)
        self._overlap = self._new_overlap()
        self._wanted = [position.untaken if position else "means_now = 1" for position in self._positions]
        total = sum(map(reader.count, reader.logs, self._wanted))
        self.summary = Summary(total, sum(log.rows for log in reader.logs) - total)
        self._outputs: dict[str, Output] = {}

    def run(
        self,
        out: Path | None = None,
        places: Path | None = None,
        on_step: Callable[[Summary], object] = id,
        rejected: Path | None = None,
    ) -> Summary:
        """Lists go to `out`, and bad rows to `rejected`.

        `places` is told only where those are and why, so that it holds nothing that an erasure would have to find.
        """
        engine = self._durable.engine
        self._durable.commits.seconds = self._durable.settings.input.commit_seconds
        with ExitStack() as stack:
            for role, path in (("lists", out), ("places", places), ("rejected", rejected)):
                if path is not None:
                    output = Output(path, self._progress.outputs, _KEYS[role])
                    self._outputs[role] = stack.enter_context(closing(output))
            engine.arrivals.currencies.suggest(self._reader.currency)
            whole = [at for at, position in enumerate(self._positions) if position and position.lacks_fingerprints]
            rows = self._reader.chunks(engine.clock or 0, self._wanted, whole=whole)
            compared = read_ahead((chunk, self._overlap.compare(chunk)) for chunk in rows)
            fetcher = stack.enter_context(ThreadPoolExecutor(1, "fetch"))
            for step, verdicts in _in_steps(self._fetching_ahead(stack.enter_context(closing(compared)), fetcher)):
                self._take(step, verdicts)
                if self._durable.is_commit_due:
                    self._commit()
                    release_freed()
                on_step(self.summary)
            if self._closing:
                self._learn(Batch.of(self._closing))
            engine.end_catalogue()
            for position in filter(None, self._positions):
                position.finish()
            self._commit()
        return self.summary

    def _fetching_ahead(self, chunks: Iterator[Compared], fetcher: Executor) -> Iterator[Compared]:
        """Passes the chunks on, and has the records of each one's users fetched while the one before is applied."""
        for present, following in pairwise(chain(chunks, [None])):
            self._durable.engine.fetch_ahead(following[0].batch if following else Batch.of([]), fetcher)
            yield cast(Compared, present)

    def _new_overlap(self) -> Overlap:
        return Overlap(self._durable.store, None if self._held_until is None else self._held)

    def _held(self, events: Batch) -> np.ndarray:
        """What the state held before this run is not dated much after its clock."""
        counts = np.zeros(len(events), np.int64)
        old = events.rows["time"] <= self._held_until
        if old.any():
            counts[old] = self._durable.engine.held(events[old])
        return counts

    def _take(self, step: Chunk, verdicts: np.ndarray) -> None:
        engine = self._durable.engine
        summary = self.summary
        batch, bad = summary.sift(step, self._overlap.known(step, verdicts) & (not self._as_new))
        if len(batch):
            self._learn(batch)
        engine.count_rejected(len(bad))
        places = [{"log": row.log, "place": row.place, "reason": row.reason} for row in bad]
        self._write("places", places)
        self._write("rejected", bad)
        for index in np.flatnonzero(np.bincount(step.origins["log"])):
            last = step.origins[np.flatnonzero(step.origins["log"] == index)[-1]]
            if position := self._positions[index]:
                position.advance(int(last["time"]), int(last["n"]))

    def _learn(self, batch: Batch) -> None:
        """The summary counts the purchases and refunds that an order comes to, in place of the order."""
        engine = self._durable.engine
        summary = self.summary
        repeated = engine.counters.repeated
        unchanged = engine.arrivals.unchanged
        told = engine.arrivals.told.copy()
        made = filter(None, engine.steps(in_the_present(engine, batch, time.time_ns() // 1_000_000)))
        while lists := list(islice(made, _LISTS_AT_ONCE)):  # one event may have everyone's made
            self._write("lists", lists)
            summary.lists += len(lists)
        unchanged = engine.arrivals.unchanged - unchanged
        del summary.events["order_version"]
        summary.events += engine.arrivals.told - told
        summary.known += unchanged
        summary.repeated += engine.counters.repeated - repeated - unchanged

    def _write(self, role: str, lines: list) -> None:
        if role in self._outputs:
            self._outputs[role].write(lines)

    def _commit(self) -> None:
        for output in self._outputs.values():
            output.sync()
        noted = self._overlap.changes(self._durable.engine.sign_ins.are_erased)
        self._durable.commit(noted | {PROGRESS_KEY: msgspec.json.encode(self._progress)})


def _in_steps(chunks: Iterator[Compared]) -> Iterator[Compared]:
    """Cuts that each take a moment, whatever a row costs, so that commits and the progress bar keep time."""
    size = 256
    for chunk, verdicts in chunks:
        start = 0
        while start < len(chunk):
            began = time.monotonic()
            yield chunk.cut(start, start + size), verdicts[start : start + size]
            start += size
            size = min(size * 2, 32_768) if time.monotonic() - began < _STEP_SECONDS else max(size // 2, 64)
