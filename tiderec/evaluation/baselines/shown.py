"""The lists of the system that wrote the log."""

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.evaluation.log import keys
from tiderec.evaluation.protocols import Split
from tiderec.schema.kinds import Kind
from tiderec.state.keys import as_spans, keys_of


def shown(trial: Split) -> Array:
    """What the user had last been shown, the latest list first. Earlier ones fill it up."""
    events = trial.log.events
    lists = np.zeros((len(trial.questions), trial.depth), np.int64)
    places = np.flatnonzero(events.rows["kind"] == Kind.SHOWN)
    users = keys(events[places], "user")
    order = np.argsort(users, kind="stable")
    places = places[order]
    users = users[order]
    for listed, (user, act) in zip(lists, trial.questions[["user", "act"]].tolist(), strict=True):
        own = places[users.searchsorted(user) : users.searchsorted(user, "right")]
        items: dict[str, None] = {}
        for at in own[: own.searchsorted(trial.log.acts.event[act])][::-1][: trial.depth].tolist():
            items |= dict.fromkeys(events.detail(at).items or ())
        listed[: len(items)] = keys_of(*as_spans([*items][: trial.depth]))
    return lists
