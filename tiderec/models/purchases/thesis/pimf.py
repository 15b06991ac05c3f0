"""PIMF (Zhao 2014, Eq. 4.9): UTMF's utility, raised when an earlier purchase makes the item due.

US = utility x ((X + 1)^gamma - X^gamma) x (1 + max PI)^mu - alpha x price
"""

from tiderec.models.groups.config import FactorConfig
from tiderec.models.purchases.thesis.factors import plain_config
from tiderec.models.purchases.thesis.surplus import SurplusModel
from tiderec.schema.settings import Settings


class PIMF(SurplusModel):
    @classmethod
    def config(cls, settings: Settings) -> FactorConfig:
        """One model serves everyone. The groups only say whose intervals count most for whom (Eq. 4.7)."""
        options = settings.purchases
        config = plain_config("pimf", settings)
        return config._replace(grouping="lda", groups=options.groups, threshold=options.group_threshold)
