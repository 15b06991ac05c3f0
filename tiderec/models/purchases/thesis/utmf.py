"""UTMF (Zhao 2014, Eq. 4.5): utility that changes with each further purchase, less the price.

US = utility x ((X + 1)^gamma - X^gamma) - alpha x price
"""

from tiderec.models.groups.config import FactorConfig
from tiderec.models.purchases.thesis.factors import plain_config
from tiderec.models.purchases.thesis.surplus import SurplusModel
from tiderec.schema.settings import Settings


class UTMF(SurplusModel):
    @classmethod
    def config(cls, settings: Settings) -> FactorConfig:
        return plain_config("utmf", settings)
