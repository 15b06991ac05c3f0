"""What a team might run instead. Each takes a trial and any settings, and returns answers as `metrics` describes them.

A baseline knows every event before its question, as a model does, and none after.
"""

from collections.abc import Callable

from tiderec.compiled.numerics import Array
from tiderec.evaluation.baselines import chances, cooccurrence, follows, purchases, sessions, shown, values

SHOWN = "shown"  # in every comparison on a log that has such events

_VALUES: dict[str, Callable[..., Array]] = {
    "biases": values.biases,
    "user-mean": values.user_mean,
    "item-mean": values.item_mean,
    "nmf": values.nmf,
}
BASELINES: dict[str, dict[str, Callable[..., Array]]] = {
    "products": {
        "personal-frequency": purchases.personal_frequency,
        "recency-trending": purchases.recency_trending,
        SHOWN: shown.shown,
        "co-occurrence": cooccurrence.co_occurrence,
        "recency-cart": cooccurrence.recency_cart,
        "same-basket": cooccurrence.same_basket,
        "sequential-rules": sessions.sequential_rules,
        "session-blend": sessions.session_blend,
    },
    "due": {"fading-count": chances.fading_count, "mean-gap": chances.mean_gap},
    "follows": {"follow-back": follows.follow_back, "follow-back-walk": follows.follow_back_walk},
    "ratings": _VALUES,
    "sites": _VALUES,
}
ALWAYS = {
    "products": ("personal-frequency",),
    "due": ("fading-count",),
    "follows": ("follow-back", "follow-back-walk"),
    "ratings": ("biases",),
    "sites": ("biases",),
}
"""The baselines that are in every comparison."""

BY_PROTOCOL = {
    "cart": ("co-occurrence", "recency-cart", "recency-cart,weight=0.5"),
    "together": ("same-basket", "same-basket,power=0"),
    "next": ("co-occurrence", "sequential-rules", "session-blend"),
}
"""The rows that join every comparison under these protocols. Under others, they run only if they are asked for."""
