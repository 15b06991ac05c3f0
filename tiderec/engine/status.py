"""What a domain shows of itself to people."""

from itertools import islice

import msgspec

from tiderec.domains import Domain
from tiderec.engine.hit_rate import HitRate, HitSummary
from tiderec.engine.refits import Refits

_EXAMPLE_USERS = 5


class FeedStatus(msgspec.Struct):
    model: str
    catalogue: int  # items or accounts
    hit_rate: float | None
    hits: HitSummary | None  # the same, with what it rests on and is compared with
    refits: int
    refit_age_seconds: float | None  # by the event clock, since the latest began
    refit_seconds: float | None  # that the latest in this process took
    example_users: list[str]


def feed_status(domain: Domain, refits: Refits, hit_rate: HitRate, clock: int) -> FeedStatus:
    count = int(refits.state["count"])
    began = int(refits.state["clock_then"])
    hits = hit_rate.summary()
    return FeedStatus(
        model=domain.models.main_name,
        catalogue=len(domain.vocabulary.present()),
        hit_rate=hits.rate if hits else None,
        hits=hits,
        refits=count,
        refit_age_seconds=(clock - began) / 1000 if count and began > 0 else None,
        refit_seconds=refits.seconds,
        example_users=list(islice(domain.users(), _EXAMPLE_USERS)),
    )
