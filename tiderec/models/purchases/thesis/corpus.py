"""Turns the retained history into what a refit learns from."""

import numpy as np

from tiderec.compiled.jit import kernel
from tiderec.compiled.numerics import Array
from tiderec.models.base import Arrays
from tiderec.models.groups.config import Corpus, FactorConfig
from tiderec.models.groups.documents import documents_of
from tiderec.schema.events import DAY_MS
from tiderec.schema.settings import Purchases
from tiderec.state.history import by_shopper
from tiderec.state.intervals import SOURCE, pairs_with, window_queue

_CUBE_LOOKBACK = 8  # earlier purchases that each one is paired with, for PIC


def corpus_of(inputs: Arrays, options: Purchases, config: FactorConfig) -> Corpus:
    entries = inputs["history"]
    if "labels" in inputs:
        entries = entries[inputs["labels"][entries["item"]] > 0]
        entries["item"] = inputs["labels"][entries["item"]]
    _, starts, lines = by_shopper(entries)
    documents = documents_of(np.diff(starts), lines["item"])
    pairs = _cube(starts, lines, len(inputs["topics"]), options) if config.grouping == "pic" else None
    return Corpus(documents, pairs)


def _cube(starts: Array, lines: Array, labels: int, options: Purchases) -> tuple[Array, Array, Array]:
    """Returns each interval's shopper, pair number and days, for the pairs that enough shoppers share (4.3.1)."""
    cells = np.zeros(len(lines) * _CUBE_LOOKBACK, [("pair", "<i8"), ("user", "<i4"), ("days", "<f4")])
    scratch = np.zeros(labels, np.int32), np.zeros(_CUBE_LOOKBACK, SOURCE)
    cells = cells[: _list_intervals(starts, lines, int(options.window_days * DAY_MS), *scratch, cells)]
    _, pairs = np.unique(cells["pair"], return_inverse=True)
    supported = np.bincount(np.unique(pairs * len(starts) + cells["user"]) // len(starts)) >= options.pair_support
    kept = supported[pairs]
    return cells["user"][kept], (np.cumsum(supported) - 1)[pairs[kept]], cells["days"][kept]


@kernel
def _list_intervals(starts: Array, lines: Array, window_ms: int, marks: Array, queue: Array, cells: Array) -> int:
    """Writes a cell for each purchase and each earlier one that it pairs with. Returns the number of cells."""
    count = size = 0
    for user in range(len(starts) - 1):
        own = lines[starts[user] : starts[user + 1]]
        for at in range(len(own)):
            time = own[at].time
            item = own[at].item
            if at == 0 or time != own[at - 1].time:
                size = window_queue(own[:at], marks[:0], time, window_ms, marks, queue)
            for entry in queue[: pairs_with(queue[:size], item)]:
                cell = cells[count]
                cell.pair = entry.label * len(marks) + item
                cell.user = user
                cell.days = (time - entry.time) / DAY_MS
                count += 1
    return count
