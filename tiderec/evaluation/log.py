"""The events that bear on one feed, held in memory, and the acts among them that a model should foresee."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.domains import DOMAINS
from tiderec.errors import LogError
from tiderec.schema.batch import Batch
from tiderec.schema.feeds import family_of
from tiderec.schema.fields import parse_time
from tiderec.schema.kinds import Kind
from tiderec.state.keys import keys_of

ACTS = {"products": Kind.PURCHASE, "follows": Kind.FOLLOW, "ratings": Kind.RATING, "sites": Kind.VISIT}
VALUED = ("ratings", "sites")  # feeds whose scores are predictions
MAX_EVENTS = 50_000_000
MAX_TEXT_BYTES = 2**30

BROWSING = (Kind.VIEW, Kind.CART, Kind.CLICK)

_AMENDS = {"products": (Kind.REFUND,), "follows": (Kind.UNFOLLOW, Kind.BLOCK)}
_BETWEEN_PEOPLE = (Kind.FOLLOW, Kind.UNFOLLOW, Kind.BLOCK, Kind.TRUST)
_UNTIMED_START_MS = parse_time("2020-01-01")


@dataclass(frozen=True)
class Acts:
    """What a model should foresee, in order of time.

    An act is an item in a basket, or a pair of a user and what they follow, rate or visit.
    """

    event: Array  # the place of its first event in the log
    user: Array  # keys
    item: Array
    time: Array
    pair: Array  # a number for the user and item
    value: Array  # the rating that stands in the end, or the count of all visits
    of_event: Array  # for each event of the log, the act that it makes or amends, or -1

    def __len__(self) -> int:
        return len(self.event)


@dataclass(frozen=True)
class Log:
    feed: str
    events: Batch
    timed: bool  # if not, the events have been shuffled and dated a second apart
    browses: bool = False  # whether views and carts are acts, as purchases are

    @property
    def family(self) -> str:
        return family_of(self.feed)

    @property
    def noun(self) -> str:
        return "interactions" if self.browses else f"{ACTS[self.family].name.lower()}s"

    def part(self, which: slice | Array) -> "Log":
        return replace(self, events=self.events[which])

    @cached_property
    def acts(self) -> Acts:
        rows = self.events.rows
        kind = ACTS[self.family]
        kinds = [kind, *(BROWSING if self.browses else ())]
        places = np.flatnonzero(np.isin(rows["kind"], [*kinds, *_AMENDS.get(self.family, ())]))
        users, items = (keys(self.events, field)[places] for field in ("user", "object"))
        times = rows["time"][places]
        makes = np.isin(rows["kind"][places], kinds)
        pairs = numbered(users, items)
        firsts = np.flatnonzero(makes)[
            first_of_each((numbered(pairs, times) if kind == Kind.PURCHASE else pairs)[makes])
        ]
        owners = _latest_of_pair(pairs, firsts)
        of_event = np.full(len(rows), -1)
        of_event[places] = owners
        values = np.zeros(len(firsts))
        amounts = rows["amount"][places][makes].astype(float)
        if kind == Kind.RATING:
            values[owners[makes]] = amounts
        else:
            np.add.at(values, owners[makes], amounts)
        return Acts(places[firsts], users[firsts], items[firsts], times[firsts], pairs[firsts], values, of_event)

    def first_browsed(self) -> Array:
        """For each act, when its user first viewed its item or put it in the cart, or infinity."""
        seen = self.events[np.isin(self.events.rows["kind"], BROWSING)]
        users = np.append(self.acts.user, keys(seen, "user"))
        items = np.append(self.acts.item, keys(seen, "object"))
        pairs = numbered(users, items)
        firsts = np.full(len(users), np.inf)
        np.minimum.at(firsts, pairs[len(self.acts) :], seen.rows["time"])
        return firsts[pairs[: len(self.acts)]]

    @cached_property
    def revenue(self) -> Array | None:
        """Each act's revenue, less refunds. It is None unless the acts are purchases and some have prices."""
        rows = self.events.rows
        acts = self.acts
        is_priced = (rows["kind"] == Kind.PURCHASE) & (rows["price"] > 0)
        if self.family != "products" or not is_priced.any():
            return None
        is_refund = (rows["kind"] == Kind.REFUND) & (acts.of_event >= 0)
        priced = rows[is_priced]
        refunds = rows["amount"][is_refund]
        paid = np.bincount(acts.of_event[is_priced], priced["price"].astype(float) * priced["amount"], len(acts))
        returned = np.bincount(acts.of_event[is_refund], np.where(refunds, refunds, np.inf), len(acts))
        return paid * np.maximum(1 - returned / acts.value, 0)

    @property
    def has_shown(self) -> bool:
        return bool((self.events.rows["kind"] == Kind.SHOWN).any())


def check_size(rows: int, text_bytes: float) -> None:
    if rows > MAX_EVENTS or text_bytes > MAX_TEXT_BYTES:
        raise LogError(
            f"evaluation holds the log in memory, and takes up to {MAX_EVENTS:,} rows and 1 GiB of ids and other text; "
            "give it a shorter period, or a sample of the users"
        )


def gather(batches: Iterable[Batch], feed: str | None = None, seed: int = 0, protocol: str | None = None) -> Log:
    """Collects the events that bear on a feed.

    With no feed, it takes the first that the events give a way to test. Views without purchases mean the protocol
    `next`.
    """
    events = Batch.concat(batch[batch.rows["kind"] != Kind.REQUEST] for batch in batches)
    events = _without_erased(_without_repeats(events))
    kinds = events.rows["kind"]
    is_all_browsing = np.isin(kinds, BROWSING).any() and not np.isin(kinds, list(ACTS.values())).any()
    browses = protocol == "next" or bool(is_all_browsing and not protocol)
    if browses and (feed := feed or "discover") not in ("products", "discover"):
        raise LogError(f"the next view is foreseen by the feeds discover and products, not by {feed}")
    feed = feed or max(ACTS, key=lambda family: (kinds == ACTS[family]).any())
    family = family_of(feed)
    times = events.rows["time"][np.isin(kinds, [ACTS[family], *(BROWSING if browses else ())])]
    if not len(times):
        found = ", ".join(Kind(kind).name.lower() for kind in np.unique(kinds).tolist()) or "no"
        raise LogError(f"evaluating {feed} takes {ACTS[family].name.lower()} events, and the log has {found} events")
    events = events[
        np.isin(
            kinds,
            [
                *np.flatnonzero(DOMAINS[family].takes()).tolist(),
                *np.flatnonzero(DOMAINS["follows"].takes()).tolist(),
                Kind.REFIT,
                Kind.TICK,
            ],
        )
    ]
    timed = bool(times[0] < times[-1])
    return Log(feed, events if timed else _shuffled(events, seed), timed, browses)


def keys(events: Batch, field: str) -> Array:
    return keys_of(events.text, events.rows[field])


def numbered(*columns: Array) -> Array:
    """Numbers the distinct rows of one or two columns from 0."""
    codes = [np.unique(column, return_inverse=True)[1] for column in columns]
    return codes[0] if len(codes) == 1 else numbered(codes[0] * len(codes[0]) + codes[1])


def first_of_each(groups: Array) -> Array:
    return np.sort(np.unique(groups, return_index=True)[1])


def place_in_group(groups: Array) -> Array:
    """How many earlier elements are in each one's group. Groups are numbered from 0."""
    sizes = np.bincount(groups)
    places = np.empty(len(groups), np.int64)
    places[np.argsort(groups, kind="stable")] = np.arange(len(groups)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return places


def _latest_of_pair(pairs: Array, marked: Array) -> Array:
    """For each element, which of the marked ones is the latest of its pair so far, or -1."""
    order = np.argsort(pairs, kind="stable")
    numbers = np.full(len(pairs), -1)
    numbers[marked] = np.arange(len(marked))
    latest = order[np.maximum.accumulate(np.where(numbers[order] >= 0, np.arange(len(pairs)), 0))]
    numbers[order] = np.where(pairs[latest] == pairs[order], numbers[latest], -1)
    return numbers


def _without_repeats(events: Batch) -> Batch:
    ids = keys(events, "id")
    kept = ids == 0
    kept[first_of_each(ids)] = True
    return events if kept.all() else events[kept]


def _without_erased(events: Batch) -> Batch:
    """Drops the events of anyone who asked to be forgotten, so that they are not learned from or reported on."""
    kinds = events.rows["kind"]
    erasures = np.flatnonzero(kinds == Kind.ERASE)
    if not len(erasures):
        return events
    people = np.concatenate([keys(events, "user"), keys(events, "object") * np.isin(kinds, _BETWEEN_PEOPLE)])
    users, targets = numbered(people).reshape(2, -1)
    erased_at = np.full(len(people), -1)
    erased_at[users[erasures]] = erasures
    return events[np.arange(len(events)) > np.maximum(erased_at[users], erased_at[targets])]


def _shuffled(events: Batch, seed: int) -> Batch:
    """Shuffles a log that has no times, and dates its events a second apart.

    A file without times is usually sorted by user, as no stream is. Events about one pair keep their order.
    """
    pairs = numbered(keys(events, "user"), keys(events, "object"))
    places = np.random.default_rng(seed).permutation(len(events))
    order = np.empty(len(events), np.int64)
    order[places[np.lexsort((places, pairs))]] = np.argsort(pairs, kind="stable")
    shuffled = events[order]
    shuffled.rows["time"] = _UNTIMED_START_MS + 1000 * np.arange(len(events))
    return shuffled
