"""Compiles or loads a server's kernels before it says that it is ready."""

from tiderec.engine import Engine
from tiderec.schema.batch import Batch
from tiderec.schema.configuration import arms
from tiderec.schema.events import DAY_MS, Event
from tiderec.schema.feeds import ASKABLE, family_of
from tiderec.schema.settings import Settings
from tiderec.state.store import MemoryStore

_EVENTS = {"products": "purchase", "follows": "follow", "ratings": "rating", "sites": "visit"}


def rehearse(engine: Engine) -> None:
    """Gives a few events to a throwaway engine with the same settings, and asks both engines for every feed."""
    stand_in = Engine(engine.settings, MemoryStore(), publish=True)
    for family in _expected_families(engine):
        stand_in.apply(Batch.of([_event(family, number) for number in range(8)]))
    stand_in.changes()
    for one in (stand_in, engine):
        _ask_for_everything(one)


def _expected_families(engine: Engine) -> list[str]:
    """Returns the feeds that have had events, or whose model has been chosen. With neither, purchases are likeliest."""
    usual = Settings().models
    chosen = [settings.models for settings in (engine.settings, *arms(engine.settings).values())]
    families = [
        family
        for family in _EVENTS
        if family in engine.counters.domains or any(getattr(one, family) != getattr(usual, family) for one in chosen)
    ]
    return families or ["products"]


def _event(family: str, number: int) -> Event:
    thing = f"thing {number % 3}"
    event = Event(_EVENTS[family], (number + 1) * DAY_MS, user=f"user {number % 2}")
    event.item, event.target = (None, thing) if family == "follows" else (thing, None)
    event.value = number if family == "ratings" else None
    return event


def _ask_for_everything(engine: Engine) -> None:
    """A state reads its columns when they are first used, so this also brings those into memory."""
    time = engine.clock or 0
    for family in engine.counters.domains:
        someone = next(engine.users(family), "")
        items = [entry.id for entry in engine.answer(Event("request", time, feed=family, k=1)).items]
        for feed in ASKABLE:
            if family_of(feed) == family:
                for user in (someone, ""):
                    engine.answer(Event("request", time, user=user, feed=feed))
                    engine.answer(Event("request", time, user=user, feed=feed, items=items))
