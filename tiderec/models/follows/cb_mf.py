"""CB-MF (Zhao 2014, Algorithm 1): LDA finds communities, and each has factors of its own.

score(f, g) = sum over the communities c that hold both of  Pr(c | f) x <p_fc, q_gc>
"""

from tiderec.models.follows.factors import FactorModel, plain_config
from tiderec.models.groups.config import FactorConfig
from tiderec.schema.lists import Why
from tiderec.schema.settings import Settings

_GROUPINGS = {"lda": "lda-both", "lda-followee": "lda", "mcoc": "mcoc"}


class CommunityMF(FactorModel):
    reason = Why("in_your_community")

    @classmethod
    def config(cls, settings: Settings) -> FactorConfig:
        options = settings.follows
        return plain_config(options.group_model, settings)._replace(
            grouping=_GROUPINGS[options.grouping],
            groups=options.groups,
            threshold=options.group_threshold,
            groups_per_item=min(options.groups_per_account, options.groups),
            combine=options.combine,
        )
