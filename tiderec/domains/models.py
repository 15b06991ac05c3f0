"""The models that run on one domain's state, each in a scope of its own."""

from typing import Any

import msgspec

from tiderec.compiled.jit import unchecked
from tiderec.compiled.observers import Hook, Loop, compile_loop
from tiderec.models import class_at, model_class
from tiderec.models.base import Arrays, Model
from tiderec.schema import configuration
from tiderec.schema.arms import NO_MODEL
from tiderec.schema.feeds import TABLE
from tiderec.schema.settings import Settings
from tiderec.state.columns import Column
from tiderec.state.hits import HitRecord
from tiderec.state.manifest import StoredModel


class Models:
    """One for each arm, but arms whose settings agree share theirs. A stored one that no arm wants is dropped."""

    def __init__(self, family: str, state: Any, settings: Settings, fallback: Any) -> None:
        """Builds the models on `state`. Without `fallback`, they serve strangers too."""
        self._family = family
        self._columns = state.columns
        self.by_scope: dict[str, Model] = {}
        self.by_arm: dict[str | None, Model] = {}
        self.beside: list[Model] = []  # others that observe, whichever models the settings name
        self._by_feed: dict[str, Model] = {}
        self._state = state
        self._new: list[str] = []
        self._saved: dict[str, dict[str, Column]] = {}
        manifest = self._columns.manifest
        stored = manifest.models.get(family, [])
        manifest.models[family] = []
        arms = {arm: one for arm, one in configuration.arms(settings).items() if self.name_in(one) != NO_MODEL}
        for arm, chosen in (arms or {None: settings}).items():
            self.by_arm[arm] = self._declare(state, chosen, stored)
        # For whoever is in no arm: the model that the settings name, if an arm runs it anyway.
        self.main = min(self.by_arm.values(), key=lambda model: self.name_in(model.settings) != self.name_in(settings))
        self.main_name = self.name_in(self.main.settings)
        self.fallback: Model = (
            fallback(state, settings, self.main.hits) if fallback and self.main.personal else self.main
        )
        for model in (*self.by_scope.values(), self.fallback):
            model.fallback = self.fallback
        self._ingest: Any = None

    def of_feed(self, feed: str) -> Model:
        """The model that the table of feeds names. It learns nothing, and is made when it is first asked for."""
        if feed not in self._by_feed:
            model = class_at(TABLE[feed].models[self._family])(self._state, self.main.settings, self.main.hits)
            model.fallback = self.fallback
            self._by_feed[feed] = model
        return self._by_feed[feed]

    def name_in(self, settings: Settings) -> str:
        return getattr(settings.models, self._family)

    def _declare(self, state: Any, settings: Settings, stored: list[StoredModel]) -> Model:
        family = self._family
        manifest = self._columns.manifest
        name = self.name_in(settings)
        wanted = configuration.model_settings(settings, family)
        kept = manifest.models[family]
        same = (
            one
            for one in kept + stored
            if configuration.model_settings(configuration.build(one.settings), family) == wanted
        )
        if (scope := next((one.scope for one in same), None)) is None:
            made = manifest.models_made.get(family, 0)
            scope = f"{family}.{name}.{made}:" if made else ""
            manifest.models_made[family] = made + 1
            self._new.append(scope)
        if scope not in self.by_scope:
            kept.append(StoredModel(scope, msgspec.to_builtins(wanted)))
            before = len(self._columns.by_name)
            with self._columns.declaring(f"{family}, model {name}", scope):
                self.by_scope[scope] = model_class(family, name)(state, settings, HitRecord(self._columns, family))
            self._saved[scope] = {
                key.removeprefix(scope): one for key, one in [*self._columns.by_name.items()][before:]
            }
        return self.by_scope[scope]

    def take_new(self) -> list[str]:
        """The scopes of those that the state did not have."""
        new = self._new
        self._new = []
        return new

    def columns_of(self, scope: str) -> dict[str, Column]:
        """Returns one model's saved columns, by their names within its scope."""
        return self._saved[scope]

    # Events

    def make_room(self) -> None:
        for model in self.by_scope.values():
            model.make_room()

    def observers(self) -> list[tuple[Hook, Any]]:
        return [observer for model in (*self.by_scope.values(), *self.beside) if (observer := model.observer())]

    def ingest(self, loop: Loop, arrays: Any, events: Any) -> None:
        """Runs the domain's loop, with every model observing."""
        observers = self.observers()
        if self._ingest is None:
            self._ingest = unchecked(compile_loop(loop, tuple(hook for hook, _ in observers)))
        self._ingest(arrays, events, tuple([state for _, state in observers]))

    # Refits. The name of each array begins with its model's scope.

    def refit_inputs(self) -> Arrays:
        return {
            scope + name: array
            for scope, model in self.by_scope.items()
            for name, array in model.refit_inputs().items()
        }

    def fit(self, inputs: Arrays) -> Arrays:
        """Refits every model. It reads nothing that events change, so another thread may run it."""
        return {
            scope + name: array
            for scope, model in self.by_scope.items()
            if (own := in_scope(inputs, scope))
            for name, array in model.fit(own, model.settings).items()
        }

    def load_fitted(self, fitted: Arrays) -> None:
        for scope, model in self.by_scope.items():
            if own := in_scope(fitted, scope):
                model.load_fitted(own)


def in_scope(arrays: Arrays, scope: str) -> Arrays:
    return {name[len(scope) :]: array for name, array in arrays.items() if name[: name.rfind(":") + 1] == scope}
