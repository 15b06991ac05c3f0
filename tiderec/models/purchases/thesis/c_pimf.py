"""c-PIMF (Zhao 2014, Algorithms 3 and 4): LDA finds groups of shoppers, and each has a PIMF of its own.

score(u, j) = sum over u's groups c that hold j at this moment of  Pr(c | u) x US_c(u, j)

The sum is taken of the groups' parameters, which are distances from those of the whole shop: see `parameters`.
"""

from typing import Any

from tiderec.models.factors.preference import BASES
from tiderec.models.groups.config import FactorConfig
from tiderec.models.purchases.thesis.factors import FactorModel, plain_config
from tiderec.models.purchases.thesis.preferences import PreferenceModel
from tiderec.models.purchases.thesis.surplus import SurplusModel
from tiderec.schema.settings import Settings
from tiderec.state.hits import HitRecord
from tiderec.state.shop import Shop


class ClusteredPIMF(FactorModel):
    """Constructing this class gives an instance of the subclass that suits `purchases.group_model`."""

    def __new__(cls, shop: Shop, settings: Settings, hits: HitRecord) -> Any:
        return super().__new__(_ClusteredPreferences if settings.purchases.group_model in BASES else _ClusteredSurplus)

    @classmethod
    def config(cls, settings: Settings) -> FactorConfig:
        options = settings.purchases
        return plain_config(options.group_model, settings)._replace(
            grouping="lda" if options.grouping == "clda" else options.grouping,
            groups=options.groups,
            threshold=options.group_threshold,
            groups_per_item=options.groups,
            reach=None if options.grouping == "mcoc" else options.group_reach,
        )


class _ClusteredSurplus(ClusteredPIMF, SurplusModel):
    pass


class _ClusteredPreferences(ClusteredPIMF, PreferenceModel):
    pass
