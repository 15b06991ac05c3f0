"""Learning again when the catalogue has changed much, as if it had always been as it is now.

A model that was trained before its items had titles has not learned what titles are worth, and one that was trained
before they had groups has learned each variant apart. So a refit then also takes a copy of the catalogue and of the
history, and a blank model goes through those beside the stream.
"""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from tiderec.domains.base import FALLBACK
from tiderec.domains.models import Models, in_scope
from tiderec.models.base import Arrays
from tiderec.schema.settings import Settings
from tiderec.state.columns import ColumnStore
from tiderec.state.shop import Shop
from tiderec.state.store import MemoryStore

_SCOPE = "relearned:"  # of its arrays, among those of a refit
_MUCH = 0.25  # of all sales and views
_LEAST_EVENTS = 2000  # with fewer, the stream soon teaches more than the history could


class Relearning:
    def __init__(self, shop: Shop, models: Models, new_domain: Callable[[ColumnStore, Settings], Any]) -> None:
        """`new_domain` opens a shop's domain on some columns."""
        self._shop = shop
        self._models = {scope: model for scope, model in models.by_scope.items() if model.catalogue_columns()}
        self._settings = models.main.settings
        self._new_domain = new_domain

    @property
    def is_due(self) -> bool:
        shop = self._shop
        events = shop.history.written + shop.views.history.written
        return bool(self._models) and shop.outdated.data["events"].item(0) >= max(_MUCH * events, _LEAST_EVENTS)

    def inputs(self) -> Arrays:
        """Copies of all that `fit` needs, or nothing if it is not due."""
        if not self.is_due:
            return {}
        plain = replace(self._settings, models=replace(self._settings.models, products=FALLBACK))
        copy = self._new_domain(ColumnStore(MemoryStore(), plain.seed), plain)
        copy.shop.mirror(self._shop)
        return {
            _SCOPE + "pages": np.frombuffer(msgspec.msgpack.encode(dict(copy.columns.changes())), np.uint8),
            _SCOPE + "entries": self._shop.history.copy(),
            _SCOPE + "views": self._shop.views.history.copy(),
            _SCOPE + "outdated": self._shop.outdated.data["events"][:1].copy(),
        }

    def fit(self, inputs: Arrays) -> Arrays:
        """It reads nothing that events change, so another thread may run it."""
        if not (own := in_scope(inputs, _SCOPE)):
            return {}
        fitted = {_SCOPE + "outdated": own["outdated"]}
        store = MemoryStore()
        store.write(msgspec.msgpack.decode(own["pages"].tobytes()))
        for scope, model in self._models.items():
            twin = self._new_domain(ColumnStore(store, model.settings.seed), model.settings)
            twin.go_through(twin.prepare_history(own["entries"], own["views"]))
            for at, column in enumerate(twin.model.catalogue_columns()):
                fitted[f"{scope}{_SCOPE}{at}"] = column.data
        return fitted

    def load(self, fitted: Arrays) -> None:
        """What has been described or grouped anew since the copy was taken still counts towards the next time."""
        if _SCOPE + "outdated" not in fitted:
            return
        outdated = self._shop.outdated.data["events"]
        outdated[0] = max(outdated[0] - fitted[_SCOPE + "outdated"].item(), 0)
        for scope, model in self._models.items():
            for at, column in enumerate(model.catalogue_columns()):
                if (learned := fitted.get(f"{scope}{_SCOPE}{at}")) is not None:
                    column.assign(learned)
            model.count_again()
