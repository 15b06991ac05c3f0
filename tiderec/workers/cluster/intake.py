"""Moves this worker's partitions of the input into the journal, one entry at a time."""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import groupby
from operator import attrgetter

from tiderec.stream.kafka.registry import RegistryDownError
from tiderec.stream.kafka.transport import OffsetGoneError, Place, Record
from tiderec.workers.cluster.context import Context, Every, report_loss
from tiderec.workers.cluster.inputs import Input
from tiderec.workers.cluster.journal import Events, Mark, append
from tiderec.workers.cluster.merge import ENTRY_EVENTS, merge
from tiderec.workers.cluster.metadata import ClusterConfig
from tiderec.workers.cluster.order import Order
from tiderec.workers.cluster.output import send_reject
from tiderec.workers.cluster.replica import Replica
from tiderec.workers.cluster.router import Router

_LINGER_MS = 20  # between entries that are neither full nor awaited
_PLENTY = 2 * ENTRY_EVENTS  # messages in hand
_REGISTRY_REST_MS = 10_000
_HOLD_BYTES = 16 * 2**20  # of one partition, while others are being waited for

log = logging.getLogger(__name__)


class Intake:
    def __init__(
        self,
        context: Context,
        config: ClusterConfig,
        replica: Replica,
        places: Sequence[Place],
        partitions: Collection[int],
    ) -> None:
        """Of all the `places`, it reads those that go with these partitions of the users."""
        self._context = context
        self._config = config
        self._replica = replica
        journal = self._journal = replica.journal
        self._journal_state = journal.journal_state
        self.places = [place for place in places if place[1] % config.partitions in partitions]
        self._router = Router(context, config.partitions, len(partitions) / config.partitions)
        self.order = Order(context, journal.journal_state, places)
        self._reader = context.log.reader("inputs")
        self._reader.assign({})
        self._inputs: dict[Place, Input] | None = None
        self._sent_ms = 0
        self._resting: Every | None = None  # while the schema registry is down

    def _lingers(self, inputs: dict[Place, Input]) -> bool:
        is_full = sum(one.count for one in inputs.values()) >= ENTRY_EVENTS
        is_urgent = any(one.is_urgent for one in inputs.values())
        return not is_full and not is_urgent and 0 <= self._context.now_ms() - self._sent_ms < _LINGER_MS

    def step(self) -> None:
        self.order.refresh()
        if self._journal.awaited or not self.places or (self._resting and not self._resting.is_due()):
            return
        self._resting = None
        if self._inputs is None or any(one.start != self._journal_state.offset(at) for at, one in self._inputs.items()):
            self._inputs = self._open() if self._journal.is_at_end else None  # another may have taken in more
        if self._inputs is None:
            return
        try:
            self._fetch(self._inputs)
        except OffsetGoneError:
            self._inputs = None
            return
        except RegistryDownError as error:
            log.warning("waiting for the schema registry", extra={"cause": str(error)})
            self._inputs = None
            self._resting = Every(self._context, _REGISTRY_REST_MS)
            return
        if not self._lingers(self._inputs):
            self._send(self._inputs)

    def _open(self) -> dict[Place, Input]:
        """Goes to where the journal has got to."""
        context = self._context
        inputs = {}
        bounds = zip(self.places, context.log.starts(self.places), context.log.ends(self.places), strict=True)
        for place, low, high in bounds:
            start = self._journal_state.offset(place)
            mark = self._journal_state.marks.get(place, Mark(low))
            if start is None and low:
                log.info("beginning with the oldest message that is left", extra={"partition": place, "offset": low})
            if not low <= mark.offset <= high:
                self._report_loss(place, mark.offset, low, high)
                mark = Mark(low)
            inputs[place] = Input(context, self._config, place[0], start, mark)
        self._reader.assign({place: one.mark.offset for place, one in inputs.items()})
        return inputs

    def _report_loss(self, place: Place, offset: int, low: int, high: int) -> None:
        name = f"{place[0]} partition {place[1]}"
        if offset < low:
            loss = f"retention has removed {low - offset:,} messages from {name} before any worker read them"
        else:
            loss = f"{name} ends at offset {high}, but had been read up to {offset}; it has been emptied or made anew"
        report_loss(self._context, loss)

    def _fetch(self, inputs: dict[Place, Input]) -> None:
        is_waiting = any(not one.count and not one.is_drained for one in inputs.values())
        if is_waiting or sum(one.count for one in inputs.values()) < _PLENTY:
            self._reader.hold([place for place, one in inputs.items() if one.size > _HOLD_BYTES])
            fetched = defaultdict[Place, list[Record]](list)
            for place, records in groupby(self._reader.poll(_PLENTY, 0), attrgetter("place")):
                fetched[place] += records
            for place in fetched:
                inputs[place].add(fetched[place])
        elif self.order.lag:  # what has come for a drained partition may be behind the others' in the reader
            for place, one in inputs.items():
                one.is_drained &= self.order.ends[place] <= one.mark.offset or one.count > 0

    def _send(self, inputs: dict[Place, Input]) -> None:
        context = self._context
        merged = merge(inputs, self.order)
        marks = {at: mark for at, one in inputs.items() if (mark := one.mark) != self._journal_state.marks.get(at)}
        if not marks:
            return
        now = context.now_ms()
        starts = {place: inputs[place].start for place in marks}
        entry = Events(b"", now, now, starts, marks)
        if merged:
            if len(merged.batch):
                self._router.fill(entry, merged.batch, self._replica.engine)
            entry.sent_ms = merged.oldest_ms
            entry.rejected = len(merged.rejects)
            entry.baskets = merged.baskets
        if merged and merged.rejects:  # first, since the entry will keep them from being read again
            for rejected in merged.rejects:
                send_reject(context, *rejected)
            context.log.flush()
            context.watcher.rejected([reject for *_, reject in merged.rejects])
        self._journal.awaited = append(context, entry)
        self._sent_ms = now
        for place, mark in marks.items():
            inputs[place].start = mark.offset
