"""Ways to cut a log into what a model may learn from and what it is asked to foresee."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.errors import LogError, SettingsError
from tiderec.evaluation.log import VALUED, Log, first_of_each, numbered, place_in_group
from tiderec.evaluation.repurchases import dates, repurchases
from tiderec.models.base import DEFAULT_DAYS
from tiderec.schema.batch import Batch
from tiderec.schema.events import Event
from tiderec.schema.feeds import DUE, TOGETHER
from tiderec.schema.fields import MAX_LIST
from tiderec.wording import counted

MIN_QUESTIONS = 20
IN_TIME_ORDER = ("stream", "cart", "next", TOGETHER)
_FULLEST_CART = 100
_MOST_LISTS = 4000  # questions asked, unless told otherwise
_MOST_PREDICTED = 50_000  # the same, where the answers are predictions
_MOST_CHANCES = 400_000  # the same, in pairs of a user and an item

QUESTION = np.dtype(
    [
        ("place", "i8"),  # how many of the trial's events come before it
        ("time", "i8"),
        ("user", "i8"),  # a key
        ("act", "i8"),  # one of this user's
        ("history", "i8"),  # how many of the user's acts have been learned
        ("again", "i8"),  # the question that asks the same user later on, or -1
    ]
)
TRUTH = np.dtype([("question", "i8"), ("act", "i8"), ("item", "i8"), ("value", "f8"), ("repeat", "?")])


@dataclass(frozen=True)
class Plan:
    """How a log is to be tested. None means the usual choice for the log and the protocol."""

    protocol: str | None = None
    train_share: float | None = None
    sample: int | None = None
    ks: tuple[int, ...] = (1, 3, 5, 10, 20)
    seed: int = 0
    days: float = DEFAULT_DAYS  # the horizon of the `due` feed

    def settled(self, log: Log) -> "Plan":
        protocol = self.protocol or ("next" if log.browses else "stream" if log.timed else "random")
        valued = log.family in VALUED
        if protocol not in PROTOCOLS:
            raise SettingsError(f"there is no protocol {protocol!r}; choose from {', '.join(PROTOCOLS)}")
        if log.feed == DUE and (protocol != "stream" or not log.timed):
            raise LogError("due is about time, so it takes --protocol stream and purchases at different times")
        if protocol in ("cart", TOGETHER) and log.family != "products":
            raise LogError(f"--protocol {protocol} takes purchases, and the feed is {log.feed}")
        if protocol != "random" and not log.timed:
            raise LogError(
                f"--protocol {protocol} needs {log.noun} at different times; "
                "name the time with --column time=HEADER, or use --protocol random"
            )
        usual_share = 0.8 if protocol in IN_TIME_ORDER or valued else 0.9
        share = usual_share if self.train_share is None else self.train_share
        if not 0 < share < 1:
            raise SettingsError(f"--train-share lies between 0 and 1, as in 0.8, and {share:g} does not")
        sample = self.sample or (_MOST_PREDICTED if valued or log.feed == DUE else _MOST_LISTS)
        return Plan(protocol, share, sample, tuple(sorted(set(self.ks))), self.seed, self.days)


@dataclass(frozen=True)
class Split:
    """Events, and the questions that are asked among them. Nothing in `truth` comes before its question."""

    plan: Plan
    log: Log
    events: Batch
    questions: Array  # of QUESTION. Those that are scored come first; the rest are for temporal diversity
    truth: Array  # of TRUTH, by question
    training: Log  # what precedes the test, within which a sweep validates
    carts: dict[int, Array] = field(default_factory=dict)  # by question, the acts whose items it names

    @property
    def is_valued(self) -> bool:
        return self.log.family in VALUED or self.log.feed == DUE

    @property
    def scored(self) -> Array:
        return self.questions[: self.truth["question"][-1] + 1]

    @property
    def depth(self) -> int:
        return self.plan.ks[-1]

    @cached_property
    def order(self) -> Array:
        """The questions as they come up in the stream."""
        return np.argsort(self.questions["place"], kind="stable")

    @cached_property
    def truth_spans(self) -> list[slice]:
        """Each scored question's part of `truth`."""
        starts = self.truth["question"].searchsorted(np.arange(len(self.scored) + 1)).tolist()
        return list(map(slice, starts, starts[1:]))

    @cached_property
    def catalogue_size(self) -> int:
        """How many things a list could hold. Anyone may be followed, even if nobody follows them yet."""
        acts = self.log.acts
        return len(np.union1d(acts.item, acts.user) if self.log.family == "follows" else np.unique(acts.item))

    @cached_property
    def gains(self) -> Array:
        """What each element of the truth is worth under `together`: the less, the more its item sells anyway."""
        items, sales = np.unique(self.log.acts.item, return_counts=True)
        return (sales[items.searchsorted(self.truth["item"])] + 30.0) ** -0.75

    def name(self, act: int, column: str) -> str:
        return self.log.events.read(self.log.acts.event[act], column)


class _Cut(NamedTuple):
    """What a protocol decides. `asker` and `repeat` have an element for each act."""

    events: Batch
    training: Log
    asker: Array  # the question that the act is an answer to, as an index of `questions`, or -1
    repeat: Array  # whether the user is known to have bought the item before
    questions: Array
    carted: Array | None = None  # for each act, the question that is told of it, or -1


def make_trial(log: Log, plan: Plan, span: str = "test") -> Split:
    plan = plan.settled(log)
    acts = log.acts
    assert plan.protocol and plan.train_share
    draw = np.random.default_rng([plan.seed, len(acts)])
    if log.feed == DUE:
        return _due_trial(log, plan, draw)
    cut = PROTOCOLS[plan.protocol](log, plan.train_share, draw)
    counts = {"buy-again": cut.repeat, "discover": ~cut.repeat}.get(log.feed, True) & (cut.asker >= 0)
    if log.feed == "discover":  # which leaves out what the user has looked at
        counts &= log.first_browsed() >= (acts.time if plan.protocol in IN_TIME_ORDER else np.inf)
    answerable = np.unique(cut.asker[counts])
    if len(answerable) < MIN_QUESTIONS or not len(cut.training.events) or not len(cut.training.acts):
        raise LogError(_what_is_missing(log, plan, span, len(answerable)))

    chosen = np.sort(draw.permutation(answerable)[: plan.sample])
    later = np.setdiff1d(cut.questions["again"][chosen], [-1, *chosen]) if log.family not in VALUED else chosen[:0]
    asked = np.concatenate([chosen, later])
    renumbered = np.full(len(cut.questions) + 1, -1)  # the spare place at the end takes -1 to -1
    renumbered[asked] = np.arange(len(asked))
    questions = cut.questions[asked]
    questions["again"] = renumbered[questions["again"]]

    wanted = np.flatnonzero(counts & np.isin(cut.asker, chosen))
    wanted = wanted[first_of_each(numbered(cut.asker[wanted], acts.item[wanted]))]
    wanted = wanted[place_in_group(cut.asker[wanted]) < MAX_LIST]
    wanted = wanted[np.argsort(cut.asker[wanted], kind="stable")]
    truth = np.empty(len(wanted), TRUTH)
    truth["question"] = renumbered[cut.asker[wanted]]
    truth["act"] = wanted
    truth["repeat"] = cut.repeat[wanted]
    truth["item"] = acts.item[wanted]
    truth["value"] = acts.value[wanted]
    carts = {} if cut.carted is None else _by_question(renumbered[cut.carted])
    return Split(plan, log, cut.events, questions, truth, cut.training, carts)


def _by_question(askers: Array) -> dict[int, Array]:
    acts = np.flatnonzero(askers >= 0)
    acts = acts[np.argsort(askers[acts], kind="stable")]
    numbers, starts = np.unique(askers[acts], return_index=True)
    return dict(zip(numbers.tolist(), np.split(acts, starts)[1:], strict=True))


def _due_trial(log: Log, plan: Plan, draw: np.random.Generator) -> Split:
    """At dates that are not visits, users are asked about all that they have bought, whether or not they return."""
    assert plan.train_share and plan.sample
    acts = log.acts
    times = np.ascontiguousarray(log.events.rows["time"])
    start = int(acts.time[int(plan.train_share * len(acts))])
    users = numbered(acts.user)
    asked_at = dates(start, int(acts.time[-1]), plan.days)
    questions = [np.empty(0, QUESTION)]
    truths = []
    for time in asked_at:
        pairs, bought = repurchases(log, time, plan.days)
        owners = draw.permutation(len(acts))[users[pairs]]
        order = np.argsort(owners, kind="stable")
        owners = numbered(owners[order])
        kept = (owners < -(-plan.sample // len(asked_at))) & (place_in_group(owners) < MAX_LIST)
        kept &= owners.searchsorted(owners) < _MOST_CHANCES // len(asked_at)
        pairs = pairs[order][kept]
        truth = np.zeros(np.count_nonzero(kept), TRUTH)
        truth["question"] = owners[kept] + sum(map(len, questions))
        truth["value"] = bought[order][kept]
        truth["act"] = pairs
        truth["item"] = acts.item[pairs]
        truth["repeat"] = True
        firsts = pairs[first_of_each(owners[kept])]
        known = users[: acts.time.searchsorted(time)]
        questions.append(_questions(log, firsts, int(times.searchsorted(time)), np.bincount(known)[users[firsts]]))
        questions[-1]["time"] = time
        truths.append(truth)
    if (count := sum(map(len, questions))) < MIN_QUESTIONS or not any(truth["value"].any() for truth in truths):
        raise LogError(
            f"the log is too short to evaluate: it takes {plan.days:g} days after the first {plan.train_share:.0%} of "
            f"the purchases, {MIN_QUESTIONS} questions to earlier shoppers (it has {count}), and a repurchase by one "
            "of them. Give a longer log, fewer --days or a lower --train-share"
        )
    training = log.part(slice(times.searchsorted(start)))
    return Split(plan, log, log.events, np.concatenate(questions), np.concatenate(truths), training)


def _stream(log: Log, share: float, draw: np.random.Generator) -> _Cut:
    """Test, then train: a question comes just before each visit, ahead of every event of that instant."""
    acts = log.acts
    times = np.ascontiguousarray(log.events.rows["time"])
    users = numbered(acts.user)
    visits = numbered(users, acts.time)  # so a user's visits have consecutive numbers
    firsts = np.unique(visits, return_index=True)[1]
    questions = _questions(log, firsts, times.searchsorted(acts.time[firsts]), place_in_group(users)[firsts])
    returns = np.flatnonzero(questions["user"][1:] == questions["user"][:-1])
    questions["again"][returns] = returns + 1
    before_last = max(int(acts.time.searchsorted(acts.time[-1])) - 1, 0)  # with dates only, the last day may be long
    trained_until = acts.time[min(int(share * len(acts)), before_last)]
    training = log.part(slice(times.searchsorted(trained_until, "right")))
    asker = np.where(acts.time > trained_until, visits, -1)
    return _Cut(log.events, training, asker, place_in_group(acts.pair) > 0, questions)


def _cart(log: Log, share: float, draw: np.random.Generator, fullest: int = _FULLEST_CART) -> _Cut:
    """As `_stream`, but a random half of each basket, up to `fullest` items, is in the cart. The rest is wanted."""
    cut = _stream(log, share, draw)
    baskets = numbered(log.acts.user, log.acts.time)
    order = draw.permutation(len(baskets))
    is_carted = np.empty(len(baskets), bool)
    halves = np.minimum(_share_of(baskets, 0.5), fullest)
    is_carted[order] = place_in_group(baskets[order]) < halves[order]
    cut.questions["again"] = -1
    asker = np.where((halves > 0) & ~is_carted, cut.asker, -1)
    return cut._replace(asker=asker, carted=np.where(is_carted, cut.asker, -1))


def _next(log: Log, share: float, draw: np.random.Generator) -> _Cut:
    """As `_stream`, with views and carts among the acts. Only those who have been seen before are asked."""
    cut = _stream(log, share, draw)
    return cut._replace(asker=np.where(cut.questions["history"][cut.asker] > 0, cut.asker, -1))


def _random(log: Log, share: float, draw: np.random.Generator) -> _Cut:
    """Hides a share of each user's acts (Zhao 2014, 3.3.2) or, for predictions, of all acts together (King 2012)."""
    groups = np.zeros(len(log.acts), np.int64) if log.family in VALUED else numbered(log.acts.user)
    order = draw.permutation(len(groups))
    hidden = np.empty(len(groups), bool)
    hidden[order] = place_in_group(groups[order]) < _share_of(groups, 1 - share)[order]
    cut = _held_out(log, hidden)
    cut.questions["time"] = cut.events.rows["time"][-1]
    return cut


def _last(log: Log, share: float, draw: np.random.Generator) -> _Cut:
    """Hides each user's last visits, and asks as of the first of them (Zhao 2014, 4.4).

    For temporal diversity, the first half of those is then learned, and the user is asked as of the second (4.4.4).
    """
    acts = log.acts
    users = numbered(log.acts.user)
    begins = _visits_begin(
        users, acts.time, place_in_group(users) >= np.bincount(users)[users] - _share_of(users, 1 - share)
    )
    hidden = (acts.time >= begins[users]) & (begins > acts.time[np.unique(users, return_index=True)[1]])[users]
    cut = _held_out(log, hidden)

    counts = np.bincount(users, hidden).astype(int)[users]
    past_half = place_in_group(users) >= np.bincount(users)[users] - (counts + 1) // 2
    second = hidden & (acts.time >= _visits_begin(users, acts.time, past_half & (acts.time > begins[users]))[users])
    firsts = np.flatnonzero(second)[first_of_each(users[second])]
    if log.family in VALUED or not len(firsts):
        return cut
    halves = log.events[np.append(hidden & ~second, False)[acts.of_event]]
    events = Batch.concat([cut.events, halves, _refit(log)])
    cut.questions["again"][cut.asker[firsts]] = len(cut.questions) + np.arange(len(firsts))
    again = _questions(log, firsts, len(events), place_in_group(users)[firsts])
    return cut._replace(events=events, questions=np.concatenate([cut.questions, again]))


PROTOCOLS: dict[str, Callable[[Log, float, np.random.Generator], _Cut]] = {
    "stream": _stream,
    "last": _last,
    "random": _random,
    "cart": _cart,
    "next": _next,
    TOGETHER: partial(_cart, fullest=1),
}


def _held_out(log: Log, hidden: Array) -> _Cut:
    """Learns and refits on all but the hidden acts, and then asks once about each user who has some."""
    acts = log.acts
    users = numbered(log.acts.user)
    training = log.part(~np.append(hidden, False)[acts.of_event])
    events = Batch.concat([training.events, _refit(log)])
    _, firsts, numbers = np.unique(users[hidden], return_index=True, return_inverse=True)
    firsts = np.flatnonzero(hidden)[firsts]
    asker = np.full(len(acts), -1)
    asker[hidden] = numbers
    questions = _questions(log, firsts, len(events), np.bincount(users, ~hidden)[users[firsts]])
    return _Cut(events, training, asker, np.isin(acts.pair, acts.pair[~hidden]), questions)


def _questions(log: Log, acts: Array, places: Array | int, histories: Array) -> Array:
    questions = np.empty(len(acts), QUESTION)
    questions["act"] = acts
    questions["user"] = log.acts.user[acts]
    questions["time"] = log.acts.time[acts]
    questions["place"] = places
    questions["history"] = histories
    questions["again"] = -1
    return questions


def _share_of(groups: Array, share: float) -> Array:
    """Returns this share of the size of each element's group, rounded down."""
    return (np.bincount(groups) * share + 1e-9).astype(int)[groups]


def _visits_begin(users: Array, times: Array, chosen: Array) -> Array:
    """By user, the time of their first chosen act, so that a cut there splits no basket."""
    begins = np.full(users.max() + 1, np.iinfo(np.int64).max)
    np.minimum.at(begins, users[chosen], times[chosen])
    return begins


def _refit(log: Log) -> Batch:
    return Batch.of([Event("refit", int(log.events.rows["time"][-1]))])


def _what_is_missing(log: Log, plan: Plan, span: str, found: int) -> str:
    assert plan.train_share
    held = 1 - plan.train_share
    acts = log.acts
    kind = {"buy-again": "repeat ", "discover": "first-time "}.get(log.feed, "") + log.noun
    if plan.protocol in IN_TIME_ORDER:
        visits = {"stream": "visits", "next": "later visits"}.get(plan.protocol, "baskets of several items")
        needed = f"{visits} with {kind} after the first {plan.train_share:.0%} of the {log.noun}"
    elif plan.protocol == "random" and log.family in VALUED:
        needed = f"users among the hidden {held:.0%} of the {log.noun}"
    else:
        needed = (
            f"users who have {np.ceil(1 / held - 1e-9):.0f} or more {log.noun}, with {kind} among the hidden {held:.0%}"
        )
        needed += " and an earlier visit to learn from" if plan.protocol == "last" else ""
    lack = (
        f"it takes {MIN_QUESTIONS} {needed}, and has {found}" if found < MIN_QUESTIONS else "nothing is left to learn"
    )
    subject = "the log" if span == "test" else "the part of the log before the test"
    return (
        f"{subject} is too short to {'evaluate' if span == 'test' else 'sweep on'}: {lack}. "
        f"It holds {counted(len(acts), log.noun.removesuffix('s'))} by {counted(len(np.unique(acts.user)), 'user')}; "
        f"give a longer log or a {'lower' if found < MIN_QUESTIONS else 'higher'} --train-share"
    )
