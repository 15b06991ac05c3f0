"""Each step goes down the loss that its model states, by finite differences of that loss in float64."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime

from tests.worlds import buy, trained
from tiderec.compiled.jit import kernel
from tiderec.models.factors import bpr
from tiderec.models.factors.als import Weights, fit_squares, solve_squares, step_squares
from tiderec.models.factors.bpr import step_pairs
from tiderec.models.groups.documents import documents_of
from tiderec.models.purchases.thesis import descent, vectors
from tiderec.models.purchases.thesis.descent import EXAMPLE, balance, descend
from tiderec.models.purchases.thesis.utility import SurplusInputs, slopes, surplus
from tiderec.models.purchases.thesis.vectors import step_vectors

FACTORS = 11
WEIGHTS = Weights(confidence=4.0, regularization=0.5)


@kernel
def surplus_and_slopes(terms):
    return surplus(terms), slopes(terms)


@kernel
def take_step(model, examples, own, rate):
    descend(model.parameters, model.mixture, model.features, examples, own, rate, 0)
    return balance(examples)


@kernel
def take_vector_step(items, context, rows, rate, work):
    step_vectors(items, context, rows, rate, work)


@kernel
def take_pair_step(rows, rate):
    step_pairs(rows[0], rows[1], rows[2], rate, rows[3])


@kernel
def solve_and_step(user, held, gram, weights, work, item):
    solve_squares(user, held, gram, weights, work, 30)
    step_squares(item, user, 3.0, weights)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(0, 0.4, shape).astype(np.float32)


def equation_4_9(preference, gamma, mu, alpha, bought, due, cost):
    return np.logaddexp(0, preference) * ((bought + 1) ** gamma - bought**gamma) * (1 + due) ** mu - alpha * cost


@pytest.mark.parametrize("preference", [-2, 0.5, 20])
@pytest.mark.parametrize(("gamma", "bought", "due"), [(0.4, 0, 0), (0.4, 1, 1), (1, 3, 0.3), (1.3, 40, 0.6)])
def test_the_surplus_and_its_slopes(preference, gamma, bought, due):
    parameters, facts = np.array([preference, gamma, 0.7, 0.2]), (bought, due, 1.5)
    value, found = surplus_and_slopes(SurplusInputs(*np.float32([*parameters, *facts])))
    assert value == pytest.approx(equation_4_9(*parameters, *facts), rel=0.01)
    assert found == pytest.approx(approx_fprime(parameters, lambda at: equation_4_9(*at, *facts)), rel=0.01, abs=1e-4)


@pytest.mark.parametrize("name", ["pimf", "c-pimf"])
def test_a_basket_moves_every_parameter_down_the_logistic_loss(name):
    facts, chosen, drawn = [(2, 0.5, 0.3), (1, 0.9, -0.4), (0, 0.3, 1.0)], np.array([1, 0, 1]), np.array([0, 2, 1])
    covariates, start = noise(3, 4, seed=2), np.concatenate([noise(3 * (FACTORS + 3)), noise(5 + FACTORS, seed=1)])
    start, rate = start.astype(float), 5e-4

    def inputs(numbers):
        items, weights, (alpha, *user) = np.split(numbers, [-5 - FACTORS, -1 - FACTORS])
        return [
            (q @ np.array(user) + bias + weights @ covariates[n], 1 + gamma, mu, alpha, *facts[n])
            for n, (*q, bias, gamma, mu) in enumerate(items.reshape(3, -1))
        ]

    def loss(numbers, offset):
        logits = np.array([equation_4_9(*one) for one in inputs(numbers)]) + offset
        return chosen @ np.logaddexp(0, -logits) + drawn @ np.logaddexp(0, logits)

    examples = np.zeros(3, EXAMPLE)
    for n, one in enumerate(inputs(start)):
        value, found = surplus_and_slopes(SurplusInputs(*np.float32(one)))
        examples[n] = (n + 1, 0, chosen[n], drawn[n], value, value, *found, covariates[n])
    host = trained([buy("u", item, 0) for item in "abc"], models__products=name, purchases__factors=FACTORS)
    host.engine.close_baskets()
    model, own = host.engine._domains["products"].model.arrays, np.zeros(1 + FACTORS, np.float32)
    parameters, in_group = model.parameters, model.mixture.blocks.vectors[1:4, 0]
    # Steps land on zeros, where the priors add nothing and float32 resolves a tiny rate; the factors must be real.
    items, before = parameters.items[1:4, 0], start[: -5 - FACTORS].reshape(3, -1)[:, :FACTORS]
    in_group[:] = items[:] = parameters.bias_prior[:] = 0
    items[:, :FACTORS], parameters.whole_user[:] = before, start[-FACTORS:]
    model.features.by_label.rows["recent_share"] = 0
    parameters.memberships[:] = [0.6, 0, 0, 0, 0, 0]
    offset = take_step(model, examples, own, rate)
    items[:, :FACTORS] -= before * (1 - rate * descent.DECAY)

    exponents = np.array([descent.GAMMA_RATE, descent.MU_RATE]) * descent.EXPONENT_SCALE
    rates = [*[*[descent.FACTOR_RATE] * FACTORS, 1, *exponents] * 3, *[descent.COVARIATE_RATE] * 4]
    rates = rate * np.array([*rates, descent.ALPHA_RATE, *[1] * FACTORS])
    steps = np.concatenate([items.ravel(), parameters.bias_prior["weights"][0], own])
    assert steps / rates == pytest.approx(-approx_fprime(start, lambda at: loss(at, offset)), rel=0.04, abs=0.01)
    if name == "c-pimf":
        shares = np.array([*[descent.GROUP_FACTOR_RATE / descent.FACTOR_RATE] * FACTORS, 1, 0, 0])
        assert in_group == pytest.approx(0.6 * shares * items, rel=0.01, abs=1e-7)
    assert approx_fprime([float(offset)], lambda at: loss(start, at[0])) == pytest.approx(0, abs=0.01)


def test_a_refits_step_moves_the_vectors_behind_the_shoppers_too():
    def loss(numbers):
        items = numbers.reshape(6, -1)
        logits = items[2:] @ items[:2].mean(axis=0) - np.log(vectors.NEGATIVES)
        return np.logaddexp(0, logits * [-1, 1, 1, 1]).sum() + vectors.DECAY / 2 * items[2] @ items[2]

    items, rows = noise(6, FACTORS), np.arange(6, dtype=np.int32)
    start = items.ravel().astype(float)
    take_vector_step(items, rows[:2], rows[2:], 0.1, np.zeros((2, FACTORS), np.float32))
    assert (items.ravel() - start) / 0.1 == pytest.approx(-approx_fprime(start, loss), abs=1e-3)


def test_a_pairwise_step_goes_down_its_loss():
    def loss(numbers):
        user, chosen, negative = numbers.reshape(3, -1)
        return np.logaddexp(0, user @ (negative - chosen)) + bpr.DECAY / 2 * numbers @ numbers

    rows = noise(4, FACTORS)
    start = rows[:3].ravel().astype(float)
    take_pair_step(rows, 0.1)
    assert (rows[:3].ravel() - start) / 0.1 == pytest.approx(-approx_fprime(start, loss), abs=1e-3)


def test_a_solved_user_is_at_the_least_loss_and_the_item_steps_towards_them():
    items, own, user = noise(30, FACTORS), [1, 4, 4, 9], np.zeros(FACTORS, np.float32)

    def loss(user):
        scores = items @ user
        return (
            scores @ scores + WEIGHTS.confidence * ((1 - scores[own]) ** 2).sum() + WEIGHTS.regularization * user @ user
        )

    item = items[0].copy()
    solve_and_step(user, items[own], items.T @ items, WEIGHTS, np.zeros((3, FACTORS), np.float32), item)
    assert approx_fprime(user.astype(float), loss) == pytest.approx(np.zeros(FACTORS), abs=1e-3)
    gradient, step = approx_fprime(items[0].astype(float), lambda q: (1 - q @ user) ** 2), item - items[0]
    assert step / np.linalg.norm(step) == pytest.approx(-gradient / np.linalg.norm(gradient), abs=1e-3)


def test_alternating_least_squares_reaches_the_loss_of_exact_solves():
    events = np.random.default_rng(0).random((40, 30)) < 0.1 + 0.4 * (np.add.outer(range(40), range(30)) % 2)

    def solved(other, events):
        curvatures = other.T @ other + WEIGHTS.regularization * np.eye(4)
        curvatures = curvatures + WEIGHTS.confidence * np.einsum("ui,if,ig->ufg", events, other, other)
        return np.linalg.solve(curvatures, WEIGHTS.confidence * (events @ other)[:, :, None])[:, :, 0]

    def loss(items):
        users = solved(items, events)
        scores, norms = users @ items.T, (users**2).sum() + (items**2).sum()
        return (scores**2 + WEIGHTS.confidence * events * (1 - scores) ** 2).sum() + WEIGHTS.regularization * norms

    ours = exact = noise(30, 4)
    for _ in range(30):
        exact = solved(solved(exact, events), events.T)
    fit_squares(documents_of(events.sum(axis=1), events.nonzero()[1]), ours, WEIGHTS, is_warm=False)
    assert loss(ours) < 1.02 * loss(exact) < 0.8 * loss(noise(30, 4))
