"""Every model by name. Adding one takes a file and a line here; only the chosen model is ever imported."""

from importlib import import_module
from typing import Any

from tiderec.errors import SettingsError
from tiderec.schema.arms import NO_MODEL
from tiderec.schema.configuration import arms
from tiderec.schema.settings import Settings

MODELS: dict[str, dict[str, str]] = {
    "products": {
        "ranker": "purchases.ranker.model.Ranker",
        "c-pimf": "purchases.thesis.c_pimf.ClusteredPIMF",
        "pimf": "purchases.thesis.pimf.PIMF",
        "utmf": "purchases.thesis.utmf.UTMF",
        "mf": "purchases.thesis.mf.MF",
        "if-mf": "purchases.thesis.if_mf.ImplicitMF",
        "bpr-mf": "purchases.thesis.bpr_mf.BPRMF",
        "top-pop": "purchases.top_pop.TopPop",
    },
    "follows": {
        "ranker": "follows.ranker.model.Ranker",
        "cb-mf": "follows.cb_mf.CommunityMF",
        "if-mf": "follows.if_mf.ImplicitMF",
        "bpr-mf": "follows.bpr_mf.BPRMF",
        "lda": "follows.lda.TopicModel",
        "fof": "follows.fof.FriendOfFriend",
        "neighbours": "follows.neighbours.Neighbours",
        "top-pop": "follows.top_pop.TopPop",
    },
    "ratings": {
        "social": "social.bayesian.Social",
        "sorec": "social.factorised.SoRec",
        "rste": "social.factorised.Rste",
        "rwt": "social.factorised.Rwt",
        "rwd": "social.factorised.Rwd",
        "sorec-user": "social.factorised.SoRecUser",
        "sorec-item": "social.factorised.SoRecItem",
        "trust": "social.factorised.Trust",
        "pmf": "social.factorised.Pmf",
    },
    "sites": {
        "log-normal": "social.bayesian.LogNormal",
        "cpfm": "social.poisson.Cpfm",
        "pfm": "social.poisson.Pfm",
    },
}


def check_name(family: str, name: str) -> None:
    if name not in MODELS[family]:
        raise SettingsError(f"{family} has no model {name!r}; choose from {', '.join(MODELS[family])}")


def check_models(settings: Settings) -> None:
    for arm, chosen in ({None: settings} | arms(settings)).items():
        _check_arm(chosen, may_have_none=arm is not None)


def _check_arm(settings: Settings, may_have_none: bool) -> None:
    for family in MODELS:
        if (name := getattr(settings.models, family)) != NO_MODEL or not may_have_none:
            check_name(family, name)
    base = settings.purchases.group_model if settings.models.products == "c-pimf" else settings.models.products
    if settings.purchases.taxonomy and base not in ("mf", "utmf", "pimf", NO_MODEL):
        raise SettingsError(f"purchases.taxonomy works with mf, utmf, pimf and c-pimf over them, not with {base}")


def model_class(family: str, name: str) -> Any:
    check_name(family, name)
    return class_at(MODELS[family][name])


def class_at(path: str) -> Any:
    """Imports a class by its path within this package."""
    module, _, attribute = path.rpartition(".")
    return getattr(import_module(f"{__name__}.{module}"), attribute)
