"""The default models: biases and tastes that know how sure they are, with priors drawn from a user's ties.

    value ~ Normal(U . V, the user's own noise)
    U ~ Normal(signals of the items rated + signals of the people trusted + a share of those people's U)
    V ~ Normal(signals of the people who rated it + a trend in their number)

The signals are those of SVD++ (Koren 2008) and TrustSVD (Guo, Zhang and Yorke-Smith 2015). A user's prior is worked
out afresh for each list, so trust that is given or withdrawn counts at once and costs nothing to learn.
"""

from math import isnan
from typing import Any, NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, kernel
from tiderec.compiled.numerics import Array, scatter
from tiderec.compiled.observers import Hook
from tiderec.compiled.simd import load, total
from tiderec.models.base import Arrays
from tiderec.models.social import variational
from tiderec.models.social.base import FeedbackModel, start_row
from tiderec.models.social.beliefs import TASTES, belief_of, mean_under, observe, set_first_priors, signal_of
from tiderec.models.social.variational import Ties, user_prior
from tiderec.schema.settings import Settings
from tiderec.state.feedback import LINKS, VALUES, Change, Feedback, FeedbackArrays
from tiderec.state.hits import HitRecord
from tiderec.state.relations import BY_USER
from tiderec.state.scale import standardised

_FIRST_TASTES = 0.1
_TIES_READ = 512  # of a user's latest ratings and links, for one list


class Choices(NamedTuple):
    factors: int
    uses_links: bool
    friends_share: float


class Social(FeedbackModel):
    """The default model of ratings, which reads trust too."""

    @staticmethod
    def choices(settings: Settings) -> Choices:
        return Choices(settings.ratings.factors, settings.ratings.use_trust, settings.ratings.friends_share)

    def __init__(self, feedback: Feedback, settings: Settings, hits: HitRecord) -> None:
        super().__init__(feedback, settings, hits)
        factors, self.uses_links, self._friends_share = self.choices(settings)
        width = TASTES + factors
        self._users = self.table("users", feedback.users, belief_of(width))
        self._items = self.table("items", feedback.items, belief_of(width))
        self._item_signals = self.table("item_signals", feedback.items, signal_of(width))
        self._link_signals = self.table("link_signals", feedback.linked, signal_of(width))
        self.table("user_signals", feedback.users, signal_of(width))
        if not self._users.data["weight"][0]:
            set_first_priors(self._users.data, self._items.data)

    def observer(self) -> tuple[Hook, Any]:
        return _observe, (self._users.data, self._items.data, self.columns.seed)

    def levels(self, user: int, items: Array) -> Array:
        feedback = self.feedback
        levels = np.empty(len(items), np.float32)
        ties = Ties(self._item_signals.data, self._link_signals.data, self._friends_share)
        rated = feedback.values.latest(user, _TIES_READ)
        links = feedback.links.latest(user, _TIES_READ if self.uses_links else 0)
        _predict(feedback.arrays, self._users.data, self._items.data, ties, user, rated, links, items, levels)
        return levels

    @classmethod
    def train(cls, inputs: Arrays, settings: Settings) -> None:
        choices = cls.choices(settings)
        links = inputs["links"][: None if choices.uses_links else 0]
        variational.train(inputs | {"links": links}, choices.friends_share, settings.seed)


class LogNormal(Social):
    """The same model for the logs of visit counts, with searches in the place of trust. It predicts the median."""

    @staticmethod
    def choices(settings: Settings) -> Choices:
        return Choices(settings.sites.factors, uses_links=True, friends_share=0.0)


@inline
def _observe(feedback: FeedbackArrays, change: Change, model: tuple[Array, Array, int]) -> None:
    step, before, after, is_heard = change
    users, items, seed = model
    scale = feedback.scale[0]
    start_row(users, step.user)
    if step.relation == LINKS:
        start_row(users, step.user if feedback.counts else step.other)
    elif start_row(items, step.other):
        scatter(items[step.other].mean[TASTES:], step.other + (seed << 32), _FIRST_TASTES)
    if step.relation == VALUES:
        user = users[step.user]
        item = items[step.other]
        expected = total(load(user.mean) * load(item.mean)) if isnan(before) else standardised(scale, before)
        observe(user, item, standardised(scale, after) - expected, isnan(before), is_heard)


@kernel
def _predict(
    feedback: FeedbackArrays,
    users: Array,
    items: Array,
    ties: Ties,
    user: int,
    rated: Array,
    links: Array,
    rows: Array,
    levels: Array,
) -> None:
    rated_count = feedback.matrices[VALUES].heads[BY_USER][user].count
    link_count = feedback.matrices[LINKS].heads[BY_USER][user].count
    prior = user_prior(users, ties, rated, rated_count, links, link_count)
    taste = mean_under(users[user], prior, load(users[0].precision))
    for at in range(len(rows)):
        levels[at] = total(taste * load(items[rows[at]].mean))
