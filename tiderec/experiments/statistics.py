"""Tests that stay valid however often they are looked at. Each is a mixture likelihood ratio, whose chance of ever
reaching 1 / alpha is at most alpha (Ville's inequality). For the lift that is asymptotic: it takes the arms' means to
be normal, which they come to be as buyers add up."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tiderec.schema.report import Lift

ALPHA = 0.05
METHOD = (
    "asymptotic normal-mixture confidence sequence (Robbins 1970; Waudby-Smith et al. 2024) for the log of the ratio"
)

_PLAUSIBLE_LIFT = (
    0.15  # tau, the mixture's standard deviation. It sets where the interval is tightest, not its validity
)
_WIDEST = math.log(1e6)
_SHARES_ALPHA = 0.01
_SHARES_CONCENTRATION = 20.0


class Sample(NamedTuple):
    """What each user of an arm has spent, summed up."""

    users: int
    total: float
    squares: float

    @property
    def mean(self) -> float:
        return self.total / self.users

    @property
    def relative_variance(self) -> float:
        """The variance of one user's spending, over the square of the mean."""
        return max(self.users * self.squares / self.total**2 - 1, 0.0)


def lift(control: Sample, arm: Sample, alpha: float = ALPHA) -> Lift | None:
    """The arm's mean over the control's, less 1. None until both have earned something."""
    if control.total <= 0 or arm.total <= 0:
        return None
    ratio = arm.mean / control.mean
    radius = min(_radius(_log_ratio_variance(control, arm), alpha), _WIDEST)
    return Lift(ratio - 1, ratio * math.exp(-radius) - 1, ratio * math.exp(radius) - 1)


def sign(control: Sample, arm: Sample, alpha: float = ALPHA) -> int:
    """1 if the arm is proven to earn more than the control, -1 if less, and otherwise 0."""
    if interval := lift(control, arm, alpha):
        return (interval.low > 0) - (interval.high < 0)
    return _has_all_buyers(arm, control, alpha) - _has_all_buyers(control, arm, alpha)


def _has_all_buyers(seller: Sample, other: Sample, alpha: float) -> bool:
    """Whether chance cannot explain that every buyer is in one of two arms, when the other has earned nothing.

    Were the arms equal, each buyer would be the seller's with its share of the users. That is tested against an even
    mixture of all shares. The sum squared over the sum of squares is at most the number of buyers.
    """
    if seller.total <= 0 or not other.users:
        return False
    buyers = seller.total**2 / seller.squares
    share = seller.users / (seller.users + other.users)
    return -buyers * math.log(share) - math.log(buyers + 1) >= -math.log(alpha / 2)


def _log_ratio_variance(*samples: Sample) -> float:
    """Returns the variance of the log of a ratio of means, by the delta method, with two guards against heavy tails.

    An arm that has yet to meet a big spender looks both poor and steady, so it is taken to vary at least as much as
    the users of both arms together. And a few users who spend alike are no evidence that all do.
    """
    pooled = sum(one.users * one.relative_variance for one in samples) / sum(one.users for one in samples)
    return sum((max(one.relative_variance, pooled) + 1 / one.users) / one.users for one in samples)


def _radius(variance: float, alpha: float) -> float:
    """How far a normal estimate may stray before the mixture likelihood ratio reaches 1 / alpha."""
    mixed = variance + _PLAUSIBLE_LIFT**2
    return math.sqrt(variance * mixed / _PLAUSIBLE_LIFT**2 * math.log(mixed / variance / alpha**2))


def fit_shares(sizes: Sequence[int], shares: Sequence[float]) -> bool:
    """Whether chance explains the arms' sizes: the Dirichlet-multinomial test of Lindon and Malek (2022)."""
    evidence = math.lgamma(_SHARES_CONCENTRATION) - math.lgamma(_SHARES_CONCENTRATION + sum(sizes))
    for size, share in zip(sizes, shares, strict=True):
        prior = _SHARES_CONCENTRATION * share
        evidence += math.lgamma(prior + size) - math.lgamma(prior) - size * math.log(share)
    return evidence < -math.log(_SHARES_ALPHA)
