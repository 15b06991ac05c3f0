"""Matrix factorisation (Zhao 2014, Eq. 4.10): PIMF's utility alone, with no counts, prices or intervals."""

from tiderec.models.groups.config import FactorConfig
from tiderec.models.purchases.thesis.factors import plain_config
from tiderec.models.purchases.thesis.surplus import SurplusModel
from tiderec.schema.settings import Settings


class MF(SurplusModel):
    @classmethod
    def config(cls, settings: Settings) -> FactorConfig:
        return plain_config("mf", settings)
