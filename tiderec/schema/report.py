"""What the recommendations have earned. Its JSON is what `tiderec report --json` prints and `GET /report` returns."""

from typing import Any

import msgspec

from tiderec.errors import EventError
from tiderec.schema.fields import parse_time

REPORTED_ITEMS = 10


class Period(msgspec.Struct, frozen=True):
    """The times that a report is of. None is no limit."""

    since: int | None = None
    until: int | None = None  # itself left out


ALL_TIME = Period()


def parse_period(since: Any = None, until: Any = None) -> Period:
    period = Period(*(None if time in (None, "") else parse_time(time) for time in (since, until)))
    if period.since is not None and period.until is not None and period.until <= period.since:
        raise EventError("`until` must be later than `since`; it is itself left out, so for one day give the next")
    return period


class Lift(msgspec.Struct):
    """An arm's gain over the control: 0.1 is 10% more for each user. The interval holds at every look at once."""

    estimate: float
    low: float
    high: float


class Slot(msgspec.Struct):
    """Purchases and revenue are credited: they followed a showing, which is no proof that it caused them."""

    users: int = 0
    shown: int = 0  # lists
    clicks: int = 0
    purchases: int = 0
    revenue: float = 0.0
    click_rate: float | None = None  # clicks for each list


class Earner(msgspec.Struct):
    """An item, with its purchases and revenue that are credited to any slot."""

    item: str
    title: str | None
    purchases: int
    revenue: float


class Group(msgspec.Struct):
    """Some users, each since their first `shown` event. Purchases and revenue are all of theirs, less refunds."""

    users: int = 0
    shown: int = 0
    clicks: int = 0
    purchases: int = 0
    revenue: float = 0.0
    credited_purchases: int = 0
    credited_revenue: float = 0.0
    slots: dict[str, Slot] = {}
    click_rate: float | None = None  # clicks for each list


class Arm(Group):
    share: float = 0.0
    model: str = ""  # of products
    per_user: float = 0.0  # of the report's `measure`
    lift: Lift | None = None  # none for the control, or until both arms have sold something


class Outcome(msgspec.Struct):
    """What has come of one experiment."""

    experiment: str | None = None
    is_running: bool = False
    measure: str = "revenue"
    control: str | None = None
    arms: dict[str, Arm] = {}
    winner: str | None = None
    verdict: str = ""
    warnings: list[str] = []


class Report(Group):
    """What was shown and earned. The fields of a group are those of everyone, in or out of an experiment."""

    experiment: str | None = None
    is_running: bool = False
    measure: str = "revenue"  # or "purchases", where there are no prices
    arms: dict[str, Arm] = {}  # the first is the control
    winner: str | None = None
    verdict: str = ""
    warnings: list[str] = []
    method: str = ""
    control: str | None = None
    since: str | None = None  # the period, if one was asked for
    until: str | None = None
    items: list[Earner] = []  # that have earned most
    finished: list[Outcome] = []  # earlier experiments, the latest first
