"""The rating models of King's lecture (2012). Each is PMF's loss and a choice of further terms.

With ratings mapped to [0, 1] and g the logistic function, PMF minimises

    1/2 sum (r_ij - g(U_i . V_j))^2 + lambda/2 (|U - U_0|^2 + |V - V_0|^2)

The papers put U_0 and V_0 at zero. Here they predict the mean rating, unless `ratings.centred` is off.
"""

from typing import Any

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.compiled.observers import Hook
from tiderec.models.base import Arrays
from tiderec.models.social import descent
from tiderec.models.social.base import FeedbackModel
from tiderec.models.social.descent import FRIENDS, Tables, Terms
from tiderec.models.social.terms import factors_of
from tiderec.schema.settings import Ratings, Settings
from tiderec.state.columns import view
from tiderec.state.feedback import Feedback
from tiderec.state.hits import HitRecord
from tiderec.state.relations import ENTRY

_CENTRE = 2.0  # of one lane on each side. Against it, the other side's lane acts as a bias


class Pmf(FeedbackModel):
    """Probabilistic matrix factorisation (Salakhutdinov and Mnih 2008)."""

    @staticmethod
    def further_terms(settings: Ratings) -> Terms:
        return Terms()

    @classmethod
    def terms(cls, settings: Settings) -> Terms:
        ratings = settings.ratings
        return cls.further_terms(ratings)._replace(prior=ratings.regularization, centred=ratings.centred)

    def __init__(self, feedback: Feedback, settings: Settings, hits: HitRecord) -> None:
        super().__init__(feedback, settings, hits)
        self._terms = self.terms(settings)
        dtype = factors_of(settings.ratings.factors)
        vocabularies = {
            "users": feedback.users,
            "items": feedback.items,
            "trustees": feedback.users,
            "tag_factors": feedback.words,
        }
        self._columns = [self.table(name, vocabulary, dtype) for name, vocabulary in vocabularies.items()]
        self.uses_links = bool(self._terms.friends_share or self._terms.trust_cells or self._terms.trust_pull)
        self._mixed = np.zeros(1, dtype)
        self._friends = np.zeros(FRIENDS if self._terms.friends_share else 0, ENTRY)
        self._factors.users["vector"][0, 1] = self._factors.items["vector"][0, 0] = _CENTRE * self._terms.centred

    @view
    def _factors(self) -> Tables:
        return Tables._make([*(column.data for column in self._columns), self._mixed])

    def observer(self) -> tuple[Hook, Any]:
        return descent.observe, (self._factors, self._terms, self._friends, self.columns.seed)

    def levels(self, user: int, items: Array) -> Array:
        links = self.feedback.links.latest(user, len(self._friends))
        levels = np.empty(len(items), np.float32)
        descent.predict(self._factors, self._terms, self.feedback.scale, user, links, items, levels)
        return levels

    @classmethod
    def train(cls, inputs: Arrays, settings: Settings) -> None:
        descent.train(inputs, cls.terms(settings), settings.seed)


class Trust(Pmf):
    """A rating is predicted from the factors of trusted friends alone (Ma, King and Lyu 2009)."""

    @staticmethod
    def further_terms(settings: Ratings) -> Terms:
        return Terms(friends_share=1.0)


class Rste(Pmf):
    """The trust ensemble: a blend of the user's factors and their friends' (Ma, King and Lyu 2009)."""

    @staticmethod
    def further_terms(settings: Ratings) -> Terms:
        return Terms(friends_share=settings.friends_share)


class SoRec(Pmf):
    """The same user factors must also explain the trust matrix (Ma, Yang, Lyu and King 2008)."""

    @staticmethod
    def further_terms(settings: Ratings) -> Terms:
        return Terms(trust_cells=settings.sorec_weight)


class SoRecUser(Pmf):
    """User factors must also explain which tags the user gives."""

    @staticmethod
    def further_terms(settings: Ratings) -> Terms:
        return Terms(user_tags=settings.tag_weight)


class SoRecItem(Pmf):
    """Item factors must also explain which tags the item is given."""

    @staticmethod
    def further_terms(settings: Ratings) -> Terms:
        return Terms(item_tags=settings.tag_weight)


class Rwt(Pmf):
    """Trust pulls two users' factors together (Ma, Lyu and King 2009)."""

    @staticmethod
    def further_terms(settings: Ratings) -> Terms:
        return Terms(trust_pull=settings.trust_weight)


class Rwd(Pmf):
    """Distrust pushes two users' factors apart (Ma, Lyu and King 2009)."""

    @staticmethod
    def further_terms(settings: Ratings) -> Terms:
        return Terms(distrust_push=settings.distrust_weight)
