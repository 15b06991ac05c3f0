"""What came of a command's rows."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tiderec.schema.batch import Batch
from tiderec.schema.kinds import Kind
from tiderec.stream.logs.checks import BadRow
from tiderec.stream.logs.overlap import Overlap
from tiderec.stream.logs.reader import Chunk

GUEST = "no_user"
_ABOUT_NO_ITEM = ("the view has no item", "the click has no item", "the search has no query")


@dataclass
class Summary:
    total: int = 0  # rows to take
    taken_before: int = 0  # from the same log
    known: int = 0  # from another log, or from the state
    events: Counter[str] = field(default_factory=Counter)  # by type
    bad: Counter[str] = field(default_factory=Counter)  # by reason
    examples: dict[str, BadRow] = field(default_factory=dict)  # the first for each reason
    not_ours: int = 0  # of the bad rows, those that are no events of ours
    repeated: int = 0  # of the events, those whose id had been seen
    lists: int = 0
    done: int = 0  # rows

    @property
    def mostly_rejected(self) -> bool:
        """Guests, pages that show no item, and events of other types are normal in a log, unless nothing else is."""
        taken = self.events.total() + self.known
        return self.bad.total() - self.not_ours > taken or bool(self.bad and not taken + self.taken_before)

    def sift(self, chunk: Chunk, known: np.ndarray) -> tuple[Batch, list[BadRow]]:
        """Counts the wanted rows, and returns the new events and the bad rows among them."""
        wanted = chunk.origins["wanted"] > 0
        is_new = wanted & ~known & chunk.is_valid
        batch = chunk.rows if is_new.all() else chunk.rows[is_new]
        bad = [row for index, row in chunk.bad.items() if wanted[index]]
        self.done += int(wanted.sum())
        self.known += int((wanted & known).sum())
        counts = enumerate(np.bincount(batch.rows["kind"]).tolist())
        self.events.update({Kind(kind).name.lower(): count for kind, count in counts if count})
        for row in bad:
            self.bad[row.reason] += 1
            self.not_ours += row.reason in (GUEST, "unknown_type") or row.message in _ABOUT_NO_ITEM
            self.examples.setdefault(row.reason, row)
        return batch, bad

    def distinct(self, chunks: Iterator[Chunk]) -> Iterator[Batch]:
        """The events of logs that may overlap, each once."""
        for chunk, known in Overlap().of_each(chunks):
            yield self.sift(chunk, known)[0]
