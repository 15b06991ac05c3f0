"""What one worker can ask another: how each finds its part of the answer, and how the parts make a whole."""

from typing import Any

import msgspec

from tiderec.experiments.totals import Totals
from tiderec.schema.audience import Audience, AudienceRequest
from tiderec.schema.events import Event
from tiderec.schema.lists import Recommendations
from tiderec.schema.report import Period
from tiderec.schema.requests import Page
from tiderec.workers.cluster.context import Steps
from tiderec.workers.cluster.replica import Replica
from tiderec.workers.ticks import date_undated

_SENT_ITEMS = 10_000  # of those that have earned most from one worker's users


class ForList(msgspec.Struct, tag=True):
    request: Event


class ForPage(msgspec.Struct, tag=True):
    page: Page


class ForExport(msgspec.Struct, tag=True):
    user: str


class ForReport(msgspec.Struct, tag=True):
    period: Period


class ForAudience(msgspec.Struct, tag=True):
    wanted: AudienceRequest


Subject = ForList | ForPage | ForExport | ForReport | ForAudience


def part_of(subject: Subject, replica: Replica, partitions: list[int], now_ms: int) -> Steps[Any]:
    """Finds what a replica knows of the users in these partitions."""
    engine = replica.engine

    def is_counted(user: str) -> bool:
        return replica.partition_of(user) in partitions

    match subject:
        case ForList(request):
            date_undated(engine, [request], now_ms)
            return engine.answer(request)
        case ForPage(page):
            date_undated(engine, page.rails.values(), now_ms)
            return engine.page(page)
        case ForExport(user):
            return engine.describe(user)
        case ForReport(period):
            totals = engine.ledger.totals(period, is_counted if len(partitions) < len(replica.owned) else None)
            return Totals(totals.groups, totals.best_items(_SENT_ITEMS))
        case ForAudience(wanted):
            date_undated(engine, [wanted.request], now_ms)
            scan = engine.audience(wanted, is_counted)
            while scan.step():
                yield
            return scan.audience


def whole_of(subject: Subject, parts: list[bytes], replica: Replica) -> Any:
    """Makes the answer from the JSON of its parts."""
    decode = msgspec.json.decode
    match subject:
        case ForList():
            return decode(parts[0], type=Recommendations)
        case ForPage():
            return decode(parts[0], type=dict[str, Recommendations])
        case ForExport():
            return decode(parts[0])
        case ForReport(period):
            totals = Totals()
            for part in parts:
                totals.add(decode(part, type=Totals))
            return replica.engine.report(totals, period)
        case ForAudience(wanted):
            audience = Audience(wanted.k)
            for some in (decode(part, type=Audience) for part in parts):
                audience.add(some.rows, some.total)
            return audience.settle()
