"""Adds up a choice of terms and descends: by one step for each event, and by many over all the data at a refit."""

import math
from math import isnan
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, kernel
from tiderec.compiled.numerics import Array, Record, f32, scatter, sigmoid
from tiderec.compiled.simd import Vector, add, load, store, total
from tiderec.models.base import Arrays
from tiderec.models.social.base import passes_for, start_row
from tiderec.models.social.sparse import Rows, entries_of, rows_of
from tiderec.models.social.terms import blend, closeness, confidence, gaussian_prior, logistic_fit, unblend
from tiderec.state.feedback import LINKS, VALUES, Change, FeedbackArrays
from tiderec.state.relations import BY_OTHER, BY_USER, RelationArrays, copy_latest
from tiderec.state.scale import as_share, from_share, standardised

FRIENDS = 32  # the latest links that an ensemble reads, which bounds the work of a rating
_FIRST_SPREAD = 0.05
_MOMENTUM = 0.7


class Terms(NamedTuple):
    """The weight of each term, beside the ratings' 1."""

    prior: float = 0.0
    centred: bool = False  # the prior predicts the mean rating, not the middle of the scale
    friends_share: float = 0.0  # of the ensemble: 1 - alpha
    trust_cells: float = 0.0  # SoRec's lambda_C
    user_tags: float = 0.0
    item_tags: float = 0.0
    trust_pull: float = 0.0  # RWT's alpha
    distrust_push: float = 0.0  # RWD's beta


class Tables(NamedTuple):
    """The factors that are learned. Row 0 of each table is the centre of its prior."""

    users: Array  # U
    items: Array  # V
    trustees: Array  # SoRec's Z
    tags: Array
    mixed: Array  # scratch for `blend`


class Data(NamedTuple):
    ratings: Rows
    links: Rows
    trusted_by: Array
    tags: Array
    scale: Array


@inline
def _offset(terms: Terms, scale: Record) -> float:
    mean = min(max(as_share(scale, 0.0), 0.01), 0.99)
    return math.log(mean / (1 - mean)) if terms.centred else 0.0


@inline
def _rating_term(tables: Tables, item: int, value: float, scale: Record, offset: float, sign: float) -> float:
    return logistic_fit(
        tables.mixed[0], 0, tables.items[item], offset, as_share(scale, standardised(scale, value)), sign
    )


@inline
def _side_term(side: Array, row: int, other: Record, target: float, weight: float) -> float:
    """Adds the term of a trust cell or a tag.

    It is measured from the centre, which would otherwise explain every such cell alike.
    """
    return logistic_fit(side[row], load(side[0].vector), other, 0.0, target, weight)


@inline
def _link_terms(tables: Tables, terms: Terms, user: int, target: int, value: float, sure: float, sign: float) -> float:
    loss = 0.0
    if value > 0 and terms.trust_cells:
        loss += _side_term(tables.users, user, tables.trustees[target], sure, sign * terms.trust_cells)
    weight = terms.trust_pull if value > 0 else terms.distrust_push
    if weight:
        loss += closeness(tables.users[user], tables.users[target], sign * sure * weight, value < 0)
    return loss


@inline
def _tag_terms(tables: Tables, terms: Terms, user: int, item: int, tag: int) -> float:
    """Adds the terms of one use of a tag. Each use is a cell that should be 1, so a frequent tag weighs more."""
    loss = _side_term(tables.users, user, tables.tags[tag], 1.0, terms.user_tags)
    return loss + _side_term(tables.items, item, tables.tags[tag], 1.0, terms.item_tags)


@inline
def _take_step(row: Record, terms: Terms) -> Vector:
    """The move that the gathered slope calls for, cut to a length of 1."""
    move = load(row.slope) / (-terms.prior - abs(load(row.stiffness)))
    store(row.slope, 0)
    return move / max(math.sqrt(total(move * move)), f32(1))


# Online


@inline
def _begin(table: Array, row: int, salt: int) -> None:
    if start_row(table, row):
        scatter(table[row].slope, row + (salt << 32), _FIRST_SPREAD)
        add(table[row].vector, load(table[row].slope))
        store(table[row].slope, 0)


@inline
def _descend(row: Record, terms: Terms) -> None:
    add(row.vector, _take_step(row, terms))


@inline
def _learn_link(graph: RelationArrays, tables: Tables, terms: Terms, step: Record, before: float, after: float) -> None:
    trusted_by = graph.heads[BY_OTHER][step.other].count
    trusts = graph.heads[BY_USER][step.user].count
    for value, sign in ((before, -1.0), (after, 1.0)):
        if not isnan(value):
            _link_terms(tables, terms, step.user, step.other, value, confidence(value, trusted_by, trusts), sign)
    _descend(tables.users[step.other], terms)
    _descend(tables.trustees[step.other], terms)


@inline
def _learn_rating(
    scale: Record, tables: Tables, terms: Terms, step: Record, before: float, after: float, friends: Array
) -> None:
    blend(tables.mixed[0], tables.users, step.user, friends, terms.friends_share)
    for value, sign in ((before, -1.0), (after, 1.0)):
        if not isnan(value):
            _rating_term(tables, step.other, value, scale, _offset(terms, scale), sign)
    unblend(tables.mixed[0], tables.users, step.user, friends, terms.friends_share)
    for friend in friends:
        _descend(tables.users[friend.row], terms)
    _descend(tables.items[step.other], terms)


@inline
def observe(feedback: FeedbackArrays, change: Change, model: tuple[Tables, Terms, Array, int]) -> None:
    """Takes back the terms of the cell's old value, and adds those of its new one. A muted step only begins rows."""
    step, before, after, is_heard = change
    tables, terms, scratch, seed = model
    graph = feedback.matrices[LINKS]
    _begin(tables.users, step.user, 4 * seed)
    if step.relation == LINKS:
        _begin(tables.users, step.other, 4 * seed)
        _begin(tables.trustees, step.other, 4 * seed + 1)
        if is_heard:
            _learn_link(graph, tables, terms, step, before, after)
    elif step.relation == VALUES:
        _begin(tables.items, step.other, 4 * seed + 2)
        friends = scratch[: min(graph.heads[BY_USER][step.user].count, len(scratch))]
        copy_latest(graph, step.user, friends)
        if is_heard:
            _learn_rating(feedback.scale[0], tables, terms, step, before, after, friends)
    elif isnan(before):
        _begin(tables.items, step.other, 4 * seed + 2)
        _begin(tables.tags, step.label, 4 * seed + 3)
        if is_heard:
            _tag_terms(tables, terms, step.user, step.other, step.label)
            _descend(tables.tags[step.label], terms)
            _descend(tables.items[step.other], terms)
    _descend(tables.users[step.user], terms)


@kernel
def predict(tables: Tables, terms: Terms, scale: Array, user: int, links: Array, rows: Array, levels: Array) -> None:
    blend(tables.mixed[0], tables.users, user, links, terms.friends_share)
    taste = load(tables.mixed[0].vector)
    offset = _offset(terms, scale[0])
    for at in range(len(rows)):
        levels[at] = from_share(scale[0], sigmoid(offset + total(taste * load(tables.items[rows[at]].vector))))


# At a refit


def unpack(inputs: Arrays) -> tuple[Tables, Data]:
    users = inputs["users"]
    links = inputs["links"]
    tables = Tables(users, inputs["items"], inputs["trustees"], inputs["tag_factors"], np.zeros(1, users.dtype))
    rows = (rows_of(pairs, BY_USER, len(users)) for pairs in (inputs["values"], links))
    trusted_by = np.bincount(links["ends"][:, BY_OTHER], minlength=len(users))
    return tables, Data(next(rows), next(rows), trusted_by, inputs["tags"], inputs["scale"])


def train(inputs: Arrays, terms: Terms, seed: int) -> None:
    """Gradient descent on the whole objective, as in the papers, with momentum and a step size for each number."""
    tables, data = unpack(inputs)
    learned = tables[:-1]
    velocities = [np.zeros_like(table) for table in learned]
    vectors = tables.users["vector"][1:]  # lanes that earlier, smaller data had no use for must get another chance
    vectors += np.random.default_rng(seed).uniform(-_FIRST_SPREAD, _FIRST_SPREAD, vectors.shape)
    for _ in range(passes_for(len(inputs["values"]) + len(inputs["links"]), 10_000_000, 20, 60)):
        objective(tables, terms, data)
        for table, velocity in zip(learned, velocities, strict=True):
            _step_with_momentum(table, velocity, terms)


@kernel
def objective(tables: Tables, terms: Terms, data: Data) -> float:
    """Returns the loss, and leaves its gradient in the slopes."""
    scale = data.scale[0]
    loss = 0.0
    offset = _offset(terms, scale)
    for table in (tables.users, tables.items, tables.trustees, tables.tags):
        for row in table[1:]:
            store(row.slope, 0)
            store(row.stiffness, 0)
            loss += gaussian_prior(row, table[0], terms.prior)
    for user in range(1, len(tables.users)):
        links = entries_of(data.links, user)
        friends = links[max(len(links) - FRIENDS, 0) if terms.friends_share else len(links) :]
        blend(tables.mixed[0], tables.users, user, friends, terms.friends_share)
        for rating in entries_of(data.ratings, user):
            loss += _rating_term(tables, rating.row, rating.value, scale, offset, 1.0)
        unblend(tables.mixed[0], tables.users, user, friends, terms.friends_share)
        for link in links:
            sure = confidence(link.value, data.trusted_by[link.row], len(links))
            loss += _link_terms(tables, terms, user, link.row, link.value, sure, 1.0)
    for tag in data.tags:
        loss += _tag_terms(tables, terms, tag.ends[BY_USER], tag.ends[BY_OTHER], tag.label)
    return loss


@kernel
def _step_with_momentum(table: Array, velocities: Array, terms: Terms) -> None:
    for row in range(1, len(table)):
        velocity = _MOMENTUM * load(velocities[row].vector) + _take_step(table[row], terms)
        store(velocities[row].vector, velocity)
        add(table[row].vector, velocity)
