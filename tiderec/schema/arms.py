"""The arms of an experiment: their tables in the settings, and which of them a user is in."""

import re
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

from msgspec.structs import replace

from tiderec.errors import EventError
from tiderec.schema.events import Request, parse_event
from tiderec.schema.feeds import FEEDS, family_of
from tiderec.schema.fields import parse_time

Tables = Mapping[str, Mapping[str, Any]]

NO_MODEL = "none"
"""An arm with this model gets empty lists, for a caller that shows its own."""
NO_EXPERIMENT: dict[str, Any] = {"experiment.name": "", "experiment.start": "", "experiment.arms": {}}
MAX_ARMS = 16
RULES = ("boost", "per_category", "exclude", "category", "tag", "without_tag", "min_price", "max_price", "max_age_days")
"""The fields of a request that an arm's table may give."""

_ROUNDING = 0.011  # thirds may be written as 0.33
_is_name = re.compile(r"[\w.-]{1,64}").fullmatch


def check_experiment(name: str, start: str, arms: Tables) -> None:
    if bool(name) != bool(arms) or len(arms) > MAX_ARMS:
        raise ValueError(f"an experiment has a name, and from 1 to {MAX_ARMS} tables such as [experiment.arms.control]")
    if start:
        parse_time(start)
    for arm, table in arms.items():
        if not _is_name(arm):
            raise ValueError("an arm's name has up to 64 letters, digits, dots, hyphens and underscores")
        if type(share := table.get("share", 0)) not in (int, float) or not 0 <= share <= 1:
            raise ValueError(f"the share of the arm {arm} is a number from 0 to 1, not {share!r}")
        try:
            arm_rules(table)
        except EventError as error:
            raise ValueError(f"in the arm {arm}, {error}") from None
    if arms and abs((total := sum(_given_shares(arms).values())) - 1) > _ROUNDING:
        raise ValueError(f"the arms' shares add up to {total:g}, and not to 1")


def _given_shares(arms: Tables) -> dict[str, float]:
    """Arms that name no share divide what is left."""
    given = [table["share"] for table in arms.values() if "share" in table]
    rest = max(1 - sum(given), 0) / max(len(arms) - len(given), 1)
    return {name: table.get("share", rest) for name, table in arms.items()}


def shares(arms: Tables) -> dict[str, float]:
    given = _given_shares(arms)
    return {name: share / sum(given.values()) for name, share in given.items()}


def arm_overrides(table: Mapping[str, Any]) -> dict[str, Any]:
    """An arm's own settings, by dotted name. The name of a feed stands for its model."""
    own: dict[str, Any] = {}
    for key, value in table.items():
        if key in RULES:
            continue
        if key == "explore":
            own["impressions.explore"] = value
        elif isinstance(value, Mapping):
            own |= {f"{key}.{name}": one for name, one in value.items()}
        elif key != "share":
            own[f"models.{family_of(key)}" if key in FEEDS else key] = value
    return own


def arm_rules(table: Mapping[str, Any]) -> Request | None:
    """An arm's rules as a request, if it has any."""
    given = {name: table[name] for name in RULES if name in table}
    return parse_event(given | {"type": "request"}, 0) if given else None


def under_rules(request: Request, rules: Request) -> Request:
    """Adds an arm's rules. Boosts multiply, bans and tags add up, and otherwise the request's own word holds."""
    ruled = replace(request, **{name: getattr(rules, name) for name in RULES if getattr(request, name) is None})
    if request.boost and rules.boost:
        ruled.boost = request.boost | {name: request.boost.get(name, 1) * one for name, one in rules.boost.items()}
    for name in ("exclude", "tag", "without_tag"):
        both = [getattr(one, name) for one in (request, rules)]
        if all(both):
            setattr(ruled, name, sorted({text for some in both for text in ([some] if type(some) is str else some)}))
    return ruled


def arm_of(user: str, experiment: str, shares: Mapping[str, float]) -> str:
    """The arms divide the range of a hash among them, in order."""
    place = int.from_bytes(blake2b(f"{experiment}\0{user}".encode(), digest_size=8).digest()) / 2**64
    for name, share in shares.items():
        if (place := place - share) < 0:
            return name
    return max(shares, key=shares.__getitem__)  # the shares fell short of 1 by a rounding error
