"""IF-MF (Hu, Koren and Volinsky 2008) over all purchases."""

from tiderec.models.groups.config import FactorConfig
from tiderec.models.purchases.thesis.factors import plain_config
from tiderec.models.purchases.thesis.preferences import PreferenceModel
from tiderec.schema.settings import Settings


class ImplicitMF(PreferenceModel):
    @classmethod
    def config(cls, settings: Settings) -> FactorConfig:
        return plain_config("if-mf", settings)
