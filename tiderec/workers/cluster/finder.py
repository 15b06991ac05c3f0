"""Finds the messages of the `routed` topic that the journal names.

Several workers write to a partition, so the journal may name its messages in another order. It never names those whose
entries did not count.
"""

from collections import defaultdict

from tiderec.stream.kafka.transport import OffsetGoneError, Place, Record
from tiderec.workers.cluster.context import Context, report_loss
from tiderec.workers.cluster.journal import Routed

_KEPT = 64  # messages of a partition that are kept behind the one last sought, and that are fetched ahead
_WAIT_SECONDS = 0.02


class Finder:
    def __init__(self, context: Context, reader: str) -> None:
        self._context = context
        self._reader_name = reader  # it is opened only once there is something to find
        self._unclaimed = defaultdict[Place, dict[bytes | None, Record]](dict)  # by key
        self._first: dict[Place, int] = {}  # the offset from which `_unclaimed` is complete
        self._next: dict[Place, int] = {}

    def find(self, partition: int, routed: Routed, key: bytes) -> bytes | None:
        """Waits for a message. It returns None only if the message is lost, and the settings say to go on."""
        place = self._context.topics.routed, partition
        if routed.start < self._first.get(place, routed.end) or routed.start > self._next[place] + _KEPT:
            self._seek(place, routed)
        while key not in self._unclaimed[place] and self._next[place] < routed.end:
            self._fetch(place, routed)
        found = self._unclaimed[place].pop(key, None)
        first = self._first[place] = max(self._first[place], routed.start - _KEPT)
        self._unclaimed[place] = {name: one for name, one in self._unclaimed[place].items() if one.offset >= first}
        if found is None:
            report_loss(self._context, f"{place[0]} partition {partition} has lost events that no worker had saved")
        return found.value if found else None

    def _seek(self, place: Place, routed: Routed) -> None:
        """Goes to where the message may be, or else past it if the partition no longer has that stretch."""
        log = self._context.log
        self._unclaimed.pop(place, None)
        self._first[place] = self._next[place] = routed.start
        places = list(self._next)
        bounds = dict(zip(places, zip(log.starts(places), log.ends(places), strict=True), strict=True))
        offsets = {one: min(max(self._next[one], low), high) for one, (low, high) in bounds.items()}
        log.reader(self._reader_name).assign(offsets)
        self._next = offsets | ({place: routed.end} if bounds[place][1] < routed.end else {})

    def _fetch(self, place: Place, routed: Routed) -> None:
        reader = self._context.log.reader(self._reader_name)
        reader.hold([one for one, records in self._unclaimed.items() if one != place and len(records) > _KEPT])
        try:
            records = reader.poll(_KEPT, _WAIT_SECONDS)
        except OffsetGoneError:
            self._seek(place, routed)
            return
        for record in records:
            self._next[record.place] = record.offset + (not record.is_end)
            if not record.is_end:
                self._unclaimed[record.place][record.key] = record

    def close(self) -> None:
        if self._next:
            self._context.log.reader(self._reader_name).assign({})
