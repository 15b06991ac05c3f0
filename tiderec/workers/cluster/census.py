"""One report for the cluster. A call goes through the journal, and every worker answers for its own users."""

from concurrent.futures import Future
from dataclasses import dataclass, field

import msgspec

from tiderec.experiments.totals import Totals
from tiderec.schema.report import Period, Report
from tiderec.workers.cluster.context import Context
from tiderec.workers.cluster.journal import Entry, TotalsAsked, TotalsGiven, append
from tiderec.workers.cluster.replica import Replica

_SENT_ITEMS = 10_000  # of those that have earned most from one worker's users, so that its answer fits in a message


@dataclass
class _Count:
    asked_ms: int
    period: Period
    report: Future[Report]
    totals: Totals = field(default_factory=Totals)
    partitions: set[int] = field(default_factory=set)


class Census:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._counts: dict[str, _Count] = {}

    def begin(self, report: Future[Report], period: Period) -> None:
        call = TotalsAsked(self._context.new_name(), self._context.now_ms(), period)
        self._counts[call.name] = _Count(call.asked_ms, period, report)
        append(self._context, call)

    def attend(self, replica: Replica, entries: list[tuple[int, Entry]], oldest_ms: int) -> None:
        for _, entry in entries:
            if isinstance(entry, TotalsAsked) and entry.asked_ms > oldest_ms and replica.owned:
                totals = replica.engine.ledger.totals(entry.period)
                encoded = msgspec.json.encode(Totals(totals.groups, totals.best_items(_SENT_ITEMS)))
                append(self._context, TotalsGiven(entry.name, list(replica.owned), encoded))
            elif isinstance(entry, TotalsGiven) and entry.name in self._counts:
                self._add(replica, entry)
        self._counts = {name: count for name, count in self._counts.items() if count.asked_ms > oldest_ms}

    def _add(self, replica: Replica, given: TotalsGiven) -> None:
        """Adds one worker's totals.

        Each partition must count once, even if a worker that has been replaced answers too.
        """
        count = self._counts[given.name]
        if not count.partitions.isdisjoint(given.partitions):
            return
        count.partitions.update(given.partitions)
        count.totals.add(msgspec.json.decode(given.totals, type=Totals))
        if len(count.partitions) == replica.partition_count:
            del self._counts[given.name]
            if count.report.set_running_or_notify_cancel():
                count.report.set_result(replica.engine.report(count.totals, count.period))
