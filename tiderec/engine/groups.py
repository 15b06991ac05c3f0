"""A model's groups, each described by what its members have really chosen.

The model only says who is in a group. Every figure is then counted from those people's purchases or follows. A model
finds groups even in noise, and its members have always chosen more of whatever put them there. So a trait is shown
only if it passes a fairer test: the items are dealt into folds, and it must also stand out among the people whom
the other folds alone put in the group.
"""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from tiderec.compiled.jit import kernel
from tiderec.compiled.numerics import Array
from tiderec.domains import Domain
from tiderec.domains.follows import Follows
from tiderec.domains.purchases import Purchases
from tiderec.models.groups.documents import Documents, documents_of
from tiderec.models.groups.lda import fold_in
from tiderec.models.groups.topics import ASKING_SWEEPS
from tiderec.state.history import by_shopper

_ITEMS_SHOWN = 10
_CATEGORIES_SHOWN = 3
_MOST_EVENTS = 500_000  # that are counted, which bounds the time that a question takes
_CORE = 0.25  # the membership from which a user is counted
_FOLDS = 3
_LEAST_LIFT = 1.1
_FALSE_ALARMS = 0.05  # the bound on the chance that luck alone gives any group a trait, were the groups fixed


class Trait(msgspec.Struct):
    """An item, an account or a category."""

    id: str
    title: str | None
    lift: float  # its share of the core members' purchases or follows, over its share of everyone's
    people: int  # the core members who have chosen it


class GroupView(msgspec.Struct):
    members: int  # as the latest refit found them, like `items` and `density`
    items: int
    density: float
    core_members: int  # the users who are now at least a quarter in the group. Traits are counted from them
    top: list[Trait]  # items that share a title count as one, under the id of the commonest
    categories: list[Trait]


class _Sample(NamedTuple):
    """What some users have chosen, and the groups that this puts them in."""

    choices: Documents  # of rows, by user
    is_member: Array  # (user, group)


class _Tally(NamedTuple):
    """Counts by (label, group), with a last column for everyone."""

    events: Array
    people: Array
    fans: Array  # the people who choose it more than its share


def group_views(domain: Domain) -> list[GroupView]:
    if not (groups := domain.model.groups()):
        return []
    topics = np.stack([group.chances / max(group.chances.sum(), 1e-30) for group in groups], axis=1).astype(np.float32)
    choices = _choices(domain)
    labels = _item_labels(domain)
    everyone = _Sample(choices, _members(choices, topics))
    folds = [labels % _FOLDS == fold for fold in range(_FOLDS)]
    held_out = [_Sample(_only(choices, fold), _members(_only(choices, ~fold), topics)) for fold in folds]

    views = [
        GroupView(int(group.members), int(group.items), float(group.density), core_members, [], [])
        for group, core_members in zip(groups, everyone.is_member.sum(axis=0).tolist(), strict=True)
    ]
    popularity = np.bincount(choices.words, minlength=len(labels))
    for view, traits in zip(views, _traits(everyone, held_out, labels, _ITEMS_SHOWN), strict=True):
        for label, lift, people in traits:
            row = int(np.argmax(popularity * (labels == label)))
            title = next(iter(domain.titles([row])))
            view.top.append(Trait(domain.vocabulary.name(row), title, lift, people))
    if isinstance(domain, Purchases):
        catalogue = domain.catalogue
        categories = catalogue.category.data[: len(labels)].astype(np.int64)
        for view, traits in zip(views, _traits(everyone, held_out, categories, _CATEGORIES_SHOWN), strict=True):
            view.categories = [
                Trait(catalogue.categories.name(row), None, lift, people) for row, lift, people in traits
            ]
    return views


def _choices(domain: Domain) -> Documents:
    """Each user's rows: from the latest purchases, less refunds, or the follows of evenly spaced accounts."""
    if isinstance(domain, Purchases):
        histories = by_shopper(domain.shop.history.copy(_MOST_EVENTS))
        return documents_of(np.diff(histories.starts), histories.lines["item"])
    assert isinstance(domain, Follows)
    starts, followees = domain.graph.edges()
    sizes = np.diff(starts)
    is_counted = np.arange(len(sizes)) % max(math.ceil(len(followees) / _MOST_EVENTS), 1) == 0
    return documents_of(sizes[is_counted], followees[np.repeat(is_counted, sizes)])


def _item_labels(domain: Domain) -> Array:
    """By row: the first row that has the same title, or 0 for an erased account, which has lost its key."""
    known = domain.vocabulary.known
    labels = np.arange(known) * (domain.vocabulary.keys[:known] != 0)
    if not isinstance(domain, Purchases):
        return labels
    titles = domain.catalogue.title.data[:known]
    _, first_rows, places = np.unique(titles, return_index=True, return_inverse=True)
    return np.where(titles > 0, first_rows[places], labels)


def _only(choices: Documents, is_kept: Array) -> Documents:
    """The same users, with only the rows that are kept."""
    kept = is_kept[choices.words]
    return Documents(np.append(0, np.cumsum(kept))[choices.starts], choices.words[kept])


def _members(choices: Documents, topics: Array) -> Array:
    memberships = np.zeros((len(choices.starts) - 1, topics.shape[1]), np.float32)
    _fold_in_all(choices, topics, memberships, np.zeros(topics.shape[1], np.float32))
    return memberships >= _CORE


def _traits(
    everyone: _Sample, held_out: list[_Sample], labels: Array, count: int
) -> list[list[tuple[int, float, int]]]:
    """For each group, the labels that best combine a high lift with many people: each with these two figures."""
    events, people, _ = _tally(everyone, labels)
    shares = events / np.maximum(events.sum(axis=0), 1)
    lifts = shares[:, :-1] / np.maximum(shares[:, -1:], 1e-30)
    least_surprise = math.log(max(np.count_nonzero(events[:, -1]) * lifts.shape[1], 1) / _FALSE_ALARMS)
    surprise = np.max([_surprise(_tally(fold, labels).fans) for fold in held_out], axis=0)
    is_trait = (lifts >= _LEAST_LIFT) & (surprise >= least_surprise)
    is_trait[0] = False  # label 0 stands for no category, or for an erased account
    traits = []
    for group in range(lifts.shape[1]):
        found = np.flatnonzero(is_trait[:, group])
        scores = np.log(lifts[found, group]) ** 2 * np.sqrt(people[found, group])
        best = found[np.argsort(-scores, kind="stable")[:count]].tolist()
        traits.append([(label, round(lifts.item(label, group), 2), people.item(label, group)) for label in best])
    return traits


def _surprise(fans: Array) -> Array:
    """By (label, group): minus the log of Chernoff's bound on the chance that so many of its fans are members.

    People are counted, not purchases, since one household's habit is no evidence of a segment.
    """
    usual = np.clip(fans[:, :-1].sum(axis=0) / max(fans[:, -1].sum(), 1), 1e-9, 1 - 1e-9)
    all_fans = fans[:, -1:]
    share = np.clip(fans[:, :-1] / np.maximum(all_fans, 1), usual, 1 - 1e-9)
    return all_fans * (share * np.log(share / usual) + (1 - share) * np.log((1 - share) / (1 - usual)))


def _tally(sample: _Sample, labels: Array) -> _Tally:
    size = int(labels.max()) + 1
    with_everyone = np.column_stack([sample.is_member, np.ones(len(sample.is_member), bool)])
    tally = _Tally(*np.zeros((3, size, with_everyone.shape[1]), np.int32))
    choices = Documents(sample.choices.starts, labels[sample.choices.words].astype(np.int32))
    shares = np.bincount(choices.words, minlength=size) / max(len(choices.words), 1)
    _count(choices, with_everyone, shares, np.zeros(size, np.int32), tally)
    return tally


@kernel
def _fold_in_all(choices: Documents, topics: Array, memberships: Array, scratch: Array) -> None:
    for user in range(len(memberships)):
        own = choices.words[choices.starts[user] : choices.starts[user + 1]]
        fold_in(topics, own, memberships[user], scratch, ASKING_SWEEPS)


@kernel
def _count(choices: Documents, is_member: Array, shares: Array, counts: Array, tally: _Tally) -> None:
    """Adds each user's choices to the tally.

    The choices are of labels, and `shares` are everyone's. `counts` is scratch, and starts as zeros.
    """
    for user in range(len(is_member)):
        own = choices.words[choices.starts[user] : choices.starts[user + 1]]
        for label in own:
            counts[label] += 1
        for label in own:
            count = counts[label]
            counts[label] = 0
            for group in range(is_member.shape[1]):
                if count and is_member[user, group]:
                    tally.events[label, group] += count
                    tally.people[label, group] += 1
                    tally.fans[label, group] += count > shares[label] * len(own)
