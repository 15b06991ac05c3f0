"""A row of the comparison: a model, run in the real engine, or a baseline."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import chain
from math import isfinite
from typing import Any

import msgspec
import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.engine.groups import GroupView
from tiderec.errors import SettingsError
from tiderec.evaluation.baselines import ALWAYS, BASELINES, BY_PROTOCOL, SHOWN
from tiderec.evaluation.protocols import Split
from tiderec.models import MODELS, check_models
from tiderec.schema import configuration
from tiderec.schema.arms import NO_EXPERIMENT
from tiderec.schema.batch import Batch
from tiderec.schema.events import Event
from tiderec.schema.feeds import DUE, TOGETHER, family_of
from tiderec.schema.lists import Recommendations
from tiderec.state.keys import as_spans, keys_of
from tiderec.workers.durable import DurableEngine

_MODELS = {family: [*names] for family, names in MODELS.items()} | {DUE: [DUE]}
_MODELS["products"].append(TOGETHER)
_BESIDE_THE_DEFAULT = {
    DUE: (),
    "products": ("pimf", "top-pop"),
    "follows": ("cb-mf", "fof"),
    "ratings": ("sorec", "pmf"),
    "sites": ("cpfm",),
}
_SECTIONS = {"products": "purchases"}  # of the settings, where it is not named after the feed
_BATCH_EVENTS = 16_384
_TOP_SHOWN = 8


class GroupFacts(msgspec.Struct):
    members: int
    items: int
    density: float
    top: list[str]  # titles, or else ids


@dataclass(frozen=True)
class ModelSpec:
    family: str  # or `due`, which has a model and baselines of its own
    model: str
    own: dict[str, Any] = field(default_factory=dict)  # settings of this row alone, by their full names

    @classmethod
    def parse(cls, family: str, text: str) -> "ModelSpec":
        """Reads a row from NAME, or NAME,SETTING=VALUE,..."""
        name, *assignments = re.split(r",\s*(?=[\w.-]+=)", text.strip().removeprefix(f"{family}="))
        if name not in _MODELS[family] and name not in BASELINES[family]:
            choices = ", ".join([*_MODELS[family], *BASELINES[family]])
            raise SettingsError(
                f"{family} has no model {name!r}; choose from {choices}, with any settings as NAME,SETTING=VALUE"
            )
        return cls(family, name).changed(dict(assignment.split("=", 1) for assignment in assignments))

    @property
    def is_baseline(self) -> bool:
        return self.model in BASELINES[self.family]

    @property
    def name(self) -> str:
        section = f"{_SECTIONS.get(self.family, self.family)}."
        return ",".join([self.model, *(f"{name.removeprefix(section)}={value}" for name, value in self.own.items())])

    def changed(self, values: dict[str, Any]) -> "ModelSpec":
        return ModelSpec(self.family, self.model, self.own | {self.full_name(name): v for name, v in values.items()})

    def full_name(self, short: str) -> str:
        """A setting of the feed's own section goes by its last name, or by any one word that singles it out."""
        short = short.replace("-", "_")
        section = f"{_SECTIONS.get(self.family, self.family)}."
        if self.is_baseline:
            known = list(BASELINES[self.family][self.model].__kwdefaults__ or ())
        else:
            known = configuration.names()
        near = [name for name in known if name.startswith(section) and short in name.removeprefix(section).split("_")]
        for name in (short, section + short, *(near if len(near) == 1 else ())):
            if name in known and not name.startswith("models."):
                return name
        hints = near or get_close_matches(section + short, known, 1, 0.8) or (known if self.is_baseline else [])
        raise SettingsError(f"{self.model} has no setting {short!r}" + (f"; try {' or '.join(hints)}" if hints else ""))

    def overrides(self, given: configuration.Overrides) -> configuration.Overrides:
        """Raises `SettingsError` for a bad value, so it serves as a check before any work is done."""
        if self.is_baseline:
            return {name: _weight(name, value) for name, value in self.own.items()}
        model = (
            {"models.products": "top-pop"} if self.model in (DUE, TOGETHER) else {f"models.{self.family}": self.model}
        )
        chosen = given | {**NO_EXPERIMENT, "models.follows": "top-pop"} | model | self.own
        check_models(configuration.build(chosen))
        return chosen

    def answer(self, trial: Split, given: configuration.Overrides) -> tuple[Array, list[GroupFacts]]:
        """The answers, as `metrics` describes them, and the model's groups as they stand at the end."""
        if self.is_baseline:
            return BASELINES[self.family][self.model](trial, **self.overrides(given)), []
        answers = (
            np.zeros(len(trial.truth)) if trial.is_valued else np.zeros((len(trial.questions), trial.depth), np.int64)
        )
        with DurableEngine(None, self.overrides(given)) as durable:
            for batch in with_requests(trial, TOGETHER if self.model == TOGETHER else None):
                for one in durable.engine.apply(batch):
                    note_answer(trial, one, answers)
                if durable.is_commit_due:
                    durable.commit()
            return answers, _groups(durable.engine.groups()[family_of(self.family)])


def line_up(
    family: str,
    texts: list[str],
    given: configuration.Overrides,
    against: str | None = None,
    protocol: str | None = None,
    has_shown: bool = False,
) -> list[ModelSpec]:
    """The rows asked for and the bar to beat. With none, the configured model, a few others and every baseline."""
    if protocol == TOGETHER and family == "products":
        texts = texts or [TOGETHER, configuration.build(given).models.products]
    if not texts:
        texts = [
            getattr(configuration.build(given).models, family, DUE),
            *_BESIDE_THE_DEFAULT[family],
            *BASELINES[family],
        ]
        texts = [text for text in texts if text not in (*chain(*BY_PROTOCOL.values()), SHOWN)]
    always = () if protocol == TOGETHER and family == "products" else ALWAYS[family]
    always = (*always, *(BY_PROTOCOL.get(protocol or "", ()) if family == "products" else ()))
    if has_shown and SHOWN in BASELINES[family]:
        always += (SHOWN,)
    elif SHOWN in (*texts, against):
        raise SettingsError("the row `shown` is of products, and takes a log that has shown events")
    specs = [ModelSpec.parse(family, text) for text in (*texts, *always, against) if text is not None]
    for spec in specs:
        spec.overrides(given)
        if spec.model == TOGETHER and protocol not in (TOGETHER, "cart"):
            raise SettingsError("the row `together` goes by a basket's items, so it takes --protocol together or cart")
    return list({spec.name: spec for spec in specs}.values())


def _weight(name: str, value: Any) -> float:
    try:
        if isfinite(number := float(value)) and 0 <= number <= 256:
            return number
    except ValueError:
        pass
    raise SettingsError(f"bad setting: {name} is a number from 0 to 256, not {value!r}")


def with_requests(trial: Split, feed: str | None = None) -> Iterator[Batch]:
    """The trial's events, with each question among them as a `request` event."""
    places = trial.questions["place"][trial.order]
    for start in range(0, len(trial.events) + 1, _BATCH_EVENTS):
        events = trial.events[start : start + _BATCH_EVENTS]
        first, stop = places.searchsorted([start, start + _BATCH_EVENTS])
        if first == stop:
            yield events
            continue
        requests = Batch.of(
            _request(trial, number, feed or trial.log.feed) for number in trial.order[first:stop].tolist()
        )
        order = np.insert(np.arange(len(events)), places[first:stop] - start, len(events) + np.arange(len(requests)))
        yield Batch.concat([events, requests])[order]


def _request(trial: Split, number: int, feed: str) -> Event:
    question = trial.questions[number]
    user = "" if trial.plan.protocol == TOGETHER else trial.name(question["act"], "user")
    request = Event("request", int(question["time"]), str(number), user, feed=feed)
    if trial.is_valued:
        request.days = trial.plan.days if trial.log.feed == DUE else None
        request.candidates = [trial.name(act, "object") for act in trial.truth["act"][trial.truth_spans[number]]]
    else:
        request.k = trial.depth
        request.items = [trial.name(act, "object") for act in trial.carts.get(number, ())] or None
    return request


def note_answer(trial: Split, one: Recommendations, answers: Array) -> None:
    number = int(one.request or 0)
    keys = keys_of(*as_spans(entry.id for entry in one.items))
    if trial.is_valued:
        span = trial.truth_spans[number]
        scores = dict(zip(keys.tolist(), (e.score for e in one.items), strict=True))
        answers[span] = [scores.get(key, 0.0) for key in trial.truth["item"][span].tolist()]
    else:
        answers[number, : len(keys)] = keys


def _groups(views: list[GroupView]) -> list[GroupFacts]:
    return [
        GroupFacts(one.members, one.items, one.density, [top.title or top.id for top in one.top[:_TOP_SHOWN]])
        for one in views
    ]
