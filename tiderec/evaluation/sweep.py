"""Tries values of settings on a validation span, which is cut from the training part as the test was from the log."""

import json
from collections.abc import Callable, Sequence
from itertools import product
from math import prod

import msgspec

from tiderec.errors import SettingsError
from tiderec.evaluation.metrics import Marks
from tiderec.evaluation.protocols import Split, make_trial
from tiderec.evaluation.results import Sweep, headline_of, merit
from tiderec.evaluation.specs import ModelSpec
from tiderec.schema import configuration

MAX_COMBINATIONS = 256
USUAL_VALUES = {
    "groups": "3,6,10,15,25",
    "group_threshold": "0.01,0.02,0.04,0.08",
    "window_days": "7,14,21,28,35",
    "factors": "8,16,32,64",
}


def variants(spec: ModelSpec, texts: Sequence[str], given: configuration.Overrides) -> list[ModelSpec]:
    """Every combination of the values. Each text is SETTING=VALUE,VALUE,... or the name of a usual setting alone."""
    if spec.is_baseline:
        raise SettingsError(f"--sweep tunes the first --model, and {spec.model} is a baseline; name a model first")
    grid = {}
    for text in texts:
        short, _, values = text.partition("=")
        name = spec.full_name(short)
        if not (values := values or USUAL_VALUES.get(name.rpartition(".")[2], "")):
            raise SettingsError(f"--sweep {short} needs values, as in --sweep {short}=1,2,4")
        grid[name] = list(dict.fromkeys(value.strip() for value in values.split(",")))
    if (count := prod(map(len, grid.values()))) > MAX_COMBINATIONS:
        raise SettingsError(f"--sweep would try {count:,} combinations; the limit is {MAX_COMBINATIONS}")
    found = [spec.changed(dict(zip(grid, values, strict=True))) for values in product(*grid.values())]
    for variant in found:
        variant.overrides(given)
    return found


def sweep(
    trial: Split, specs: Sequence[ModelSpec], given: configuration.Overrides, on_start: Callable[[str], object] = id
) -> tuple[ModelSpec, Sweep]:
    """The best of the contenders, judged without any event of the test."""
    validation = make_trial(trial.training, trial.plan, "validation")
    headline = headline_of(trial)
    tried = {}
    for spec in specs:
        on_start(f"{spec.name} on the validation span")
        tried[spec.name] = Marks(validation, spec.answer(validation, given)[0]).figures()[headline]
    best = max(specs, key=lambda spec: merit(headline, tried[spec.name]))
    note = f"# The best of {len(tried)} on the validation span, with {headline} {tried[best.name]:.4f}.\n"
    chosen = given | {f"models.{best.family}": best.model} | best.own
    return best, Sweep(len(validation.scored), tried, best.name, note + _as_toml(chosen))


def _as_toml(chosen: configuration.Overrides) -> str:
    """Returns a config file of the chosen settings that bear on what is learned."""
    built = configuration.build(chosen)
    values = configuration.learned_under(built) | {f"refit.{n}": v for n, v in msgspec.to_builtins(built.refit).items()}
    names = sorted(name for name in values if name in chosen and values[name] is not None)
    return "".join(f"{name} = {json.dumps(values[name], ensure_ascii=False)}\n" for name in names)
