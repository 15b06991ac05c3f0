"""MF, UTMF and PIMF as product models: they rank by utility surplus."""

from typing import Any

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.compiled.observers import Hook
from tiderec.models.base import Arrays, Resolved
from tiderec.models.groups.blocks import GroupFactors
from tiderec.models.groups.refit import fit_groups
from tiderec.models.purchases.thesis.corpus import corpus_of
from tiderec.models.purchases.thesis.descent import EXAMPLE
from tiderec.models.purchases.thesis.factors import FactorModel
from tiderec.models.purchases.thesis.parameters import BIAS_PRIOR, COVARIATES, EXTRAS, MEANS, Parameters
from tiderec.models.purchases.thesis.scoring import retrieve_items, score_labels, score_roughly
from tiderec.models.purchases.thesis.training import LATEST, Sampler, SurplusArrays, observe_baskets
from tiderec.models.purchases.thesis.vectors import fit_vectors
from tiderec.schema.settings import Settings
from tiderec.state.columns import view
from tiderec.state.hits import HitRecord
from tiderec.state.shop import MAX_BASKET_LINES, Shop

_SHORTLIST = 48  # candidates that are scored exactly, beyond twice k
_START_WEIGHTS = 0, 0, 0, 0.5  # in a bias's prior. As in Algorithm 4, the items of a shopper's groups come first
_HISTORY = 250_000  # purchases that a refit reads; all of them are learned from online


class SurplusModel(FactorModel):
    def __init__(self, shop: Shop, settings: Settings, hits: HitRecord) -> None:
        super().__init__(shop, settings, hits, EXTRAS)
        config = self.mixture.config
        columns = self.columns
        self._is_grouped = config.groups_per_item > 0
        self._vectors = self.mixture.vectors
        if self._is_grouped:
            self._vectors = self.labels.column("shop-vectors", np.float32, (1, config.factors + EXTRAS))
        prior = columns.column("surplus.bias-prior", BIAS_PRIOR, length=1)
        if not prior.data["purchases"][0]:
            prior.data["weights"][0] = _START_WEIGHTS
        self._parameters = columns.column("surplus.means", MEANS, length=1), prior, self._vectors
        self._sampler = (
            columns.random("surplus.random"),
            columns.column("surplus.latest", np.int32, length=LATEST),
            columns.column("surplus.written", np.int64, length=1),
            self.labels.column("in-latest", np.int32),
            self.labels.visible,
        )
        self._candidates = self.items.scratch(np.int32)

    @view
    def arrays(self) -> SurplusArrays:
        config = self.mixture.config
        options = self.settings.purchases
        mixture = self.mixture.arrays
        terms = self._is_grouped, config.base != "mf", not options.taxonomy, config.base == "pimf"
        factors = config.factors
        sizes = factors, 2, config.groups, factors, factors + EXTRAS, config.groups_per_item, COVARIATES
        scratch = [np.zeros(size, np.float32) for size in sizes]
        parameters = Parameters._make([*(column.data for column in self._parameters), *terms, *scratch])
        examples = np.zeros(MAX_BASKET_LINES * (1 + options.negatives), EXAMPLE)
        held = [column.data for column in self._sampler]
        sampler = Sampler._make([options.negatives, options.studied_lines, *held, examples])
        rules = self.memberships, self.own, float(options.learning_rate)
        return SurplusArrays(parameters, mixture, self.features.arrays, sampler, *rules, self.hits.hits)

    def item_factors(self) -> GroupFactors:
        return GroupFactors(self.mixture.arrays.blocks.groups, self._vectors.data)

    def observer(self) -> tuple[Hook, Any]:
        return observe_baskets, self.arrays

    def propose(self, request: Resolved) -> Array | None:
        rows = self._candidates.data
        wants = (request.feed != "discover", request.feed != "buy-again")
        count = retrieve_items(self.shop.arrays, self.arrays, request.user, request.time, wants, rows)
        return rows[:count] if self.labels is self.items else None

    def retrieve(self, request: Resolved) -> Array:
        rows = super().retrieve(request)
        kept = _SHORTLIST + 2 * request.k
        if len(rows) <= kept or request.pool is not None or self.labels is not self.items:
            return rows
        rough = np.empty(len(rows), np.float32)
        score_roughly(self.shop.arrays, self.arrays, rows, rough)
        return rows.compress(rough >= np.partition(rough, -kept)[-kept])

    def score(self, request: Resolved, rows: Array) -> Array:
        if self.labels is self.items:
            return self._surpluses(rows)
        # A surplus is log odds, so an item has its category's plus the log of its share of the category's sales.
        catalogue = self.shop.catalogue
        known = self.items.known
        categories = catalogue.category.data[:known]
        sold = catalogue.sales.data["total"][:known] + np.float32(0.1)
        surpluses = self._surpluses(np.arange(self.labels.known, dtype=np.int32))
        shares = sold[rows] / np.bincount(categories, sold)[categories[rows]]
        return surpluses[categories[rows]] + np.log(shares).astype(np.float32)

    def _surpluses(self, labels: Array) -> Array:
        scores = np.empty(len(labels), np.float32)
        score_labels(self.shop.arrays, self.arrays, np.ascontiguousarray(labels, np.int32), scores)
        return scores

    def refit_inputs(self) -> Arrays:
        return self.history(_HISTORY) | self.mixture.inputs(self._vectors.data)

    @classmethod
    def fit(cls, inputs: Arrays, settings: Settings) -> Arrays:
        """Refits the groups and the item vectors.

        It returns changes to the vectors, so what is learned meanwhile stays.
        """
        config = cls.config(settings)
        start = inputs["vectors"][:, 0]
        corpus = corpus_of(inputs, settings.purchases, config)
        changes = fit_vectors(corpus.documents, start, config.seed) - start
        return fit_groups(corpus, inputs, config)[0] | {"vectors": changes[:, None]}

    def load_fitted(self, fitted: Arrays) -> None:
        if self.mixture.config.grouping:
            self.mixture.load_groups(fitted)
        changes = fitted["vectors"][:, 0]
        self._vectors.data[: len(changes), 0, : changes.shape[1]] += changes
