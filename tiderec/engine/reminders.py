"""Reorder reminders: which entries of the `due` feed are published. An item enters once for each purchase of it."""

from tiderec.domains import Domain
from tiderec.domains.purchases import Purchases
from tiderec.schema.feeds import DUE
from tiderec.schema.lists import Entry
from tiderec.state.timers import Timers

SPARE = 4  # times `publish.k` entries are asked for, since some may have had their turn


def remind(timers: Timers, shop: Domain, user: str, entries: list[Entry], time: int) -> tuple[list[Entry], bool]:
    """Records the user's list. Returns it, and whether an entry has come or gone: their order is no news.

    A chance that wavers about the threshold must not remind twice. So the time at which each item was last on the list
    is kept, and the item stays out until it has been bought since.
    """
    assert isinstance(shop, Purchases)
    state = timers.states(user)[DUE]
    rules = shop.settings.publish
    listed_at = {}
    if state.listed_at:
        lines = shop.cache.lines(shop.cache.find(user))
        rows = shop.vocabulary.rows(state.listed_at).tolist()
        bought_at = dict(lines[["item", "time"]].tolist())
        listed = zip(state.listed_at.items(), rows, strict=True)
        listed_at = {item: then for (item, then), row in listed if bought_at.get(row, then) < then}
    likely = [entry for entry in entries if entry.score > rules.due_score]
    staying = [entry for entry in likely if entry.id in state.published]
    new = [entry for entry in likely if entry.id not in state.published and entry.id not in listed_at]
    chosen = {entry.id: time for entry in (staying + new)[: rules.k]}
    is_new = timers.record(user, DUE, tuple(sorted(chosen)), time, listed_at | chosen)
    return [entry for entry in likely if entry.id in chosen], is_new
