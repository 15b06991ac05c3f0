"""The refit of the default models: mean-field variational Bayes, a side at a time (after Lim and Teh 2007)."""

import math
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, kernel
from tiderec.compiled.numerics import Array, Record, f32
from tiderec.compiled.simd import Vector, add, load, prefetch, store, total, zeros_like
from tiderec.models.base import Arrays
from tiderec.models.social.base import INFANCY_CELLS, passes_for
from tiderec.models.social.beliefs import (
    ITEM_BIAS,
    TASTES,
    USER_BIAS,
    borrowed,
    implied,
    mean_under,
    set_first_priors,
    taste_variances,
)
from tiderec.models.social.sparse import Rows, entries_of, row_ahead, rows_of
from tiderec.state.feedback import strength
from tiderec.state.relations import BY_OTHER, BY_USER
from tiderec.state.scale import standardised

# A signal's prior precision, as a multiple of that of the belief that it shifts.
_ITEM_SIGNAL_FIRMNESS = 1.5
_USER_SIGNAL_FIRMNESS = 8.0
_LINK_SIGNAL_FIRMNESS = 8.0
_ORDINARY_RATINGS = 10.0  # imagined for each user, with everyone's noise, when judging the user's own
_ORDINARY_ROWS = 20.0  # imagined at the present variance when judging that of the biases
_TREND_FIRMNESS = 10.0
_LEAST_NOISE = 0.02
_LEAST_BIAS_VARIANCE = 0.05  # signals are point estimates, and would otherwise explain the biases away
_STIR = 0.1


class Ties(NamedTuple):
    """What a user's prior mean is made from, besides the rows that they are tied to."""

    item_signals: Array
    link_signals: Array
    friends_share: float


def train(inputs: Arrays, friends_share: float, seed: int) -> None:
    users = inputs["users"]
    items = inputs["items"]
    user_signals = inputs["user_signals"]
    ties = Ties(inputs["item_signals"], inputs["link_signals"], friends_share)
    values = inputs["values"]
    links = inputs["links"]
    by_user = rows_of(values, BY_USER, len(users))
    by_item = rows_of(values, BY_OTHER, len(items))
    out = rows_of(links, BY_USER, len(users))
    into = rows_of(links, BY_OTHER, len(ties.link_signals))
    for rows in (by_user, by_item):
        _standardise(inputs["scale"], rows.entries)
    _loosen(inputs, seed)
    misfits = np.zeros(max(len(users), len(items)), np.float32)
    for _ in range(passes_for(len(values) + len(links), 300_000, 3, 30) if len(values) else 0):
        _expect_items(items, by_item, user_signals)
        _fit_bias_variance(items, ITEM_BIAS, by_item)
        fit_beliefs(items, users, by_item, misfits)
        fit_signals(user_signals, items, by_user, by_item, _USER_SIGNAL_FIRMNESS, False)
        _expect_users(users, by_user, out, ties)
        _fit_bias_variance(users, USER_BIAS, by_user)
        fit_beliefs(users, items, by_user, misfits)
        fit_signals(ties.item_signals, users, by_item, by_user, _ITEM_SIGNAL_FIRMNESS, False)
        fit_signals(ties.link_signals, users, into, out, _LINK_SIGNAL_FIRMNESS, True)
        noise = max(misfits[: len(users)].sum(dtype=float) / len(values), _LEAST_NOISE)
        counts = np.diff(by_user.starts)
        users["weight"] = (counts + _ORDINARY_RATINGS) / (misfits[: len(users)] + _ORDINARY_RATINGS * noise)


def _loosen(inputs: Arrays, seed: int) -> None:
    """Keeps a fit from being stuck with what less data suggested. Very little data is fitted from scratch."""
    users = inputs["users"]
    items = inputs["items"]
    if afresh := len(inputs["values"]) < INFANCY_CELLS:
        set_first_priors(users, items)
        for name in ("user_signals", "item_signals", "link_signals"):
            inputs[name]["shift"] = 0
    for side in (users, items):
        side["precision"][0, TASTES:] = 1 / taste_variances(side, len(inputs["values"]))
        rows = afresh | (side["begun"] == 0)  # an erased row is blank
        for field in ("mean", "precision", "prior", "weight"):
            side[field][rows] = side[field][0]
    tastes = users["mean"][1:, TASTES:]
    tastes += np.random.default_rng(seed).uniform(-_STIR, _STIR, tastes.shape)


@kernel
def _standardise(scale: Array, entries: Array) -> None:
    for entry in entries:
        entry.value = standardised(scale[0], entry.value)


@inline
def user_prior(users: Array, ties: Ties, rated: Array, rated_count: int, links: Array, link_count: int) -> Vector:
    """Returns the prior mean of a user, from what they have rated and whom they trust, whatever they thought of it."""
    prior = load(users[0].prior) + implied(ties.item_signals, rated, rated_count, False)
    prior += implied(ties.link_signals, links, link_count, True)
    if ties.friends_share:
        prior += ties.friends_share * borrowed(users, links)
    return prior


@inline
def _set_prior(belief: Record, prior: Vector, prior_precision: Vector) -> None:
    store(belief.mean, mean_under(belief, prior, prior_precision))
    store(belief.prior, prior)


@kernel
def _expect_users(users: Array, rated: Rows, links: Rows, ties: Ties) -> None:
    """Sets the prior mean of each user."""
    for user in range(1, len(users)):
        items = entries_of(rated, user)
        others = entries_of(links, user)
        prior = user_prior(users, ties, items, len(items), others, len(others))
        _set_prior(users[user], prior, load(users[0].precision))


@kernel
def _expect_items(items: Array, raters: Rows, user_signals: Array) -> None:
    """Sets the prior mean of each item, from who has rated it and, for its bias, from the log of how many."""
    firmness = items[0].precision[ITEM_BIAS]
    ones = 1.0
    sizes = 0.0
    squares = _TREND_FIRMNESS
    gaps = 0.0
    products = 0.0
    for row in range(1, len(items)):
        item = items[row]
        users = entries_of(raters, row)
        prior = load(items[0].prior) + implied(user_signals, users, len(users), False)
        _set_prior(item, prior, load(items[0].precision))
        if len(users):  # the sums of a least-squares line, in which an item weighs as much as is known of it
            size = math.log(f32(1 + len(users)))
            known = max(1 - firmness / item.precision[ITEM_BIAS], 0.0)
            gap = item.mean[ITEM_BIAS] - item.prior[ITEM_BIAS]
            ones += known
            sizes += known * size
            squares += known * size * size
            gaps += gap
            products += gap * size
    slope = (ones * products - sizes * gaps) / (ones * squares - sizes * sizes)
    for row in range(len(items)):
        shift = (gaps - slope * sizes) / ones + slope * math.log(f32(1 + len(entries_of(raters, row))))
        items[row].prior[ITEM_BIAS] += shift
        items[row].mean[ITEM_BIAS] += shift * firmness / items[row].precision[ITEM_BIAS]


@kernel
def _fit_bias_variance(side: Array, lane: int, cells: Rows) -> None:
    """Sets the prior variance of the biases to what is found among them."""
    count = _ORDINARY_ROWS
    squares = _ORDINARY_ROWS / side[0].precision[lane]
    for row in range(len(side)):
        if len(entries_of(cells, row)):
            belief = side[row]
            squares += (belief.mean[lane] - belief.prior[lane]) ** 2 + 1 / belief.precision[lane]
            count += 1
    side[0].precision[lane] = 1 / max(squares / count, _LEAST_BIAS_VARIANCE)


@kernel
def fit_beliefs(side: Array, others: Array, cells: Rows, misfits: Array) -> None:
    """Moves each mean down its preconditioned gradient, as far as is best. Notes each row's expected squared error."""
    prior_precision = load(side[0].precision)
    for row in range(len(side)):
        belief = side[row]
        entries = entries_of(cells, row)
        mean = load(belief.mean)
        misfit = f32(0)
        pull = squares = variances = zeros_like(mean)
        for at in range(cells.starts[row], cells.starts[row + 1]):
            prefetch(others, row_ahead(cells, at))
            entry = cells.entries[at]
            other = others[entry.row]
            traits = load(other.mean)
            error = entry.value - total(mean * traits)
            pull += other.weight * error * traits
            squares += other.weight * traits * traits
            variances += other.weight / load(other.precision)
            misfit += error * error
        precision = prior_precision + belief.weight * (squares + variances)
        pull = belief.weight * (pull - variances * mean) - prior_precision * (mean - load(belief.prior))
        direction = pull / precision
        curvature = total(direction * direction * (prior_precision + belief.weight * variances))
        for entry in entries:
            other = others[entry.row]
            curvature += belief.weight * other.weight * total(direction * load(other.mean)) ** 2
        add(belief.mean, direction * (total(direction * pull) / max(curvature, f32(1e-20))))
        store(belief.precision, precision)
        misfits[row] = misfit + total(variances * mean * mean + (squares + variances) / precision)


@inline
def _share(own: Rows, entry: Record, signed: bool) -> float:
    """How much of a signal goes into the prior at the other end of this entry."""
    return (strength(entry.value) if signed else f32(1)) / math.sqrt(f32(len(entries_of(own, entry.row))))


@kernel
def fit_signals(signals: Array, side: Array, tied: Rows, own: Rows, firmness: float, signed: bool) -> None:
    """Sets each signal in turn to its best value, allowing for how the beliefs that it shifts will follow."""
    prior_precision = load(side[0].precision)
    for row in range(len(signals)):
        pull = -firmness * load(signals[row].shift)
        curvature = zeros_like(pull) + firmness
        for at in range(tied.starts[row], tied.starts[row + 1]):
            prefetch(side, row_ahead(tied, at))
            prefetch(own.starts, row_ahead(tied, at))
            entry = tied.entries[at]
            belief = side[entry.row]
            share = _share(own, entry, signed)
            pull += share * (load(belief.mean) - load(belief.prior))
            curvature += share * share * (1 - prior_precision / load(belief.precision))
        move = pull / curvature
        add(signals[row].shift, move)
        for entry in entries_of(tied, row):
            belief = side[entry.row]
            _set_prior(belief, load(belief.prior) + _share(own, entry, signed) * move, prior_precision)
