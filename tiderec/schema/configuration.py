"""Loads settings from a TOML file, then `TIDEREC_*` variables, then flags, and says which of them a state keeps."""

import os
import shlex
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec

from tiderec.errors import SettingsError
from tiderec.schema.arms import NO_EXPERIMENT, arm_overrides
from tiderec.schema.settings import Settings

Overrides = dict[str, Any]
"""The settings that a user gave, by dotted name: `{"purchases.window_days": 35}`."""

FILE = "experiment file"
"""Among `Overrides`, and no setting: the path of the file that gives the experiment, or lacks one."""

_MODEL_SECTIONS = {
    "products": ("purchases", "ranker"),
    "follows": ("follows", "ranker"),
    "ratings": ("ratings",),
    "sites": ("sites",),
}
_LEARNED_UNDER = (
    *("impressions", "experiment", "seed", "models", "stream", "currency"),
    *("purchases", "follows", "ratings", "sites", "ranker"),
)
_STRUCTURAL = (
    "purchases.lines_per_user",
    "purchases.history",
    "purchases.views",
)  # stored purchases are laid out by them
_OF_LISTS = {"impressions.learn", "impressions.explore", "impressions.fatigue"}  # which an arm may have its own of
_DEFAULTS = Settings()


def _flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Dotted names and values. A table that is itself a setting's value stays whole."""
    for key, value in tree.items():
        if isinstance(value, Mapping) and not prefix:
            yield from _flatten(value, f"{key}.")
        else:
            yield prefix + key, value


def names() -> list[str]:
    return [name for name, _ in _flatten(msgspec.to_builtins(_DEFAULTS))]


def gather(config: Path | str | None = None, flags: Mapping[str, Any] | None = None) -> Overrides:
    """What the file, the environment and the flags say, the later winning. A flag of None was not given."""
    given: Overrides = {}
    if config is not None:
        given.update(NO_EXPERIMENT)  # so that taking the section out of the file ends it
        try:
            given.update(_flatten(tomllib.loads(Path(config).read_text("utf-8-sig"))))
            if not _mentions_experiment(flags or {}):
                given[FILE] = os.path.abspath(config)
        except (OSError, ValueError) as error:
            raise SettingsError(f"cannot read the config file {config}: {error}") from None
    for name in names():
        if (value := os.environ.get("TIDEREC_" + name.replace(".", "_").upper())) is not None:
            given[name] = value
    for name, value in _flatten(flags or {}):
        if isinstance(value, dict) and isinstance(given.get(name), dict):
            given[name] |= value
        elif value is not None:
            given[name] = value
    return given | NO_EXPERIMENT if _ends_experiment(flags or {}) else given


def _mentions_experiment(flags: Mapping[str, Any]) -> bool:
    is_flagged = any(name in NO_EXPERIMENT and value is not None for name, value in _flatten(flags))
    return is_flagged or any(name.startswith("TIDEREC_EXPERIMENT_") for name in os.environ)


def _ends_experiment(flags: Mapping[str, Any]) -> bool:
    return dict(_flatten(flags)).get("experiment.name", os.environ.get("TIDEREC_EXPERIMENT_NAME")) == ""


def build(given: Mapping[str, Any] | None = None) -> Settings:
    defaults = dict(_flatten(msgspec.to_builtins(_DEFAULTS)))
    tree: dict[str, Any] = {}
    for name, value in (given or {}).items():
        if name == FILE:
            continue
        if name not in defaults:
            close = get_close_matches(name, defaults, 1) or [n for n in defaults if n.endswith(f".{name}")]
            raise SettingsError(f"there is no setting {name!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
        if isinstance(value, str) and isinstance(defaults[name], tuple):
            value = [part.strip() for part in value.split(",") if part.strip()]
        if isinstance(value, str) and isinstance(defaults[name], dict):
            with suppress(msgspec.DecodeError):
                value = msgspec.json.decode(value)
        section, _, key = name.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[key] = value
    try:
        return msgspec.convert(tree, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise SettingsError(f"bad setting: {str(error).replace('$.', '')}") from None


def learned_under(settings: Settings) -> Overrides:
    """The settings that a state keeps, so that the user need not repeat them."""
    return {n: v for n, v in _flatten(msgspec.to_builtins(settings)) if n.partition(".")[0] in _LEARNED_UNDER}


def with_learning(settings: Settings, stored: Mapping[str, Any]) -> Settings:
    """These settings, with those that a state keeps taken from `stored`."""
    kept = build(stored)
    return msgspec.structs.replace(settings, **{section: getattr(kept, section) for section in _LEARNED_UNDER})


def model_settings(settings: Settings, family: str) -> Overrides:
    """All that a feed's model depends on. When one of them changes, it is another model."""
    sections = ("seed", *_MODEL_SECTIONS[family])
    learning = learned_under(settings).items()
    return {n: v for n, v in learning if n.partition(".")[0] in sections or n == f"models.{family}"}


def arms(settings: Settings) -> dict[str | None, Settings]:
    """The variants that run side by side on one state, by name."""
    base = learned_under(settings) | NO_EXPERIMENT
    made = dict[str | None, Settings]()
    of_models = {name for family in _MODEL_SECTIONS for name in model_settings(settings, family)}
    for arm, table in settings.experiment.arms.items():
        own = arm_overrides(table)
        try:
            made[arm] = with_learning(settings, base | own)
        except SettingsError as error:
            raise SettingsError(f"in the arm {arm}: {error}") from None
        if shared := own.keys() - (of_models - {"seed", *_STRUCTURAL}) - _OF_LISTS:
            raise SettingsError(f"{min(shared)} is the same for all arms; take it out of the arm {arm}")
    return made or {None: settings}


def changes(before: Settings, after: Settings) -> dict[str, tuple[Any, Any]]:
    """Of the settings that a state keeps: those that differ, with both values."""
    old, new = learned_under(before), learned_under(after)
    return {name: (old[name], new[name]) for name in new if _spelled(new[name]) != _spelled(old[name])}


def resume(stored: Mapping[str, Any], given: Mapping[str, Any]) -> Settings:
    """The settings for continuing a state: those that it keeps, and over them those that the user gave."""
    settings = build({**stored, **given})
    changed = changes(build(stored), settings) if stored else {}
    if refused := [name for name in _STRUCTURAL if name in changed]:
        made = ", ".join(f"{name} = {changed[name][0]}" for name in refused)
        flags = as_flags(settings)
        raise SettingsError(
            f"this state was made with {made}, by which its purchases are laid out. To change that, rebuild it:\n"
            f"  tiderec export held.parquet --state {shlex.quote(settings.state)}\n"
            f"  tiderec replay held.parquet --state {shlex.quote(settings.state.rstrip('/') + '-rebuilt')}{flags}"
        )
    return settings


def as_flags(settings: Settings) -> str:
    """What gives a new state the same learning settings, each with a space before it."""
    changed = changes(_DEFAULTS, settings).items()
    return "".join(f" --set {shlex.quote(name + '=' + _spelled(value))}" for name, (_, value) in changed)


def _spelled(value: Any) -> str:
    if isinstance(value, dict):
        return msgspec.json.encode(value).decode()
    return ",".join(value) if isinstance(value, list | tuple) else str(value)
