"""A refit of a `Mixture`: find the groups, and then train each one's vectors."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.models.base import Arrays
from tiderec.models.groups.config import Corpus, FactorConfig
from tiderec.models.groups.division import Subcorpus, divide, subcorpus_of
from tiderec.models.groups.mixture import SPREAD

Train = Callable[[Subcorpus, Array, FactorConfig, bool], None]
"""Improves the vectors of a subcorpus's rows in place. It is told whether they come from an earlier refit."""


def fit_groups(corpus: Corpus, inputs: Arrays, config: FactorConfig) -> tuple[Arrays, list[Subcorpus]]:
    """Returns what `Mixture.load_groups` takes, and a subcorpus for each base model."""
    fitted: Arrays = {}
    if config.grouping:
        fitted["topics"], fitted["summaries"], subcorpora = divide(corpus, inputs["topics"], config)
    if not config.groups_per_item:
        everyone = np.ones(len(corpus.documents.starts) - 1, bool)
        subcorpora = [subcorpus_of(corpus.documents, everyone, np.ones(len(inputs["seats"]), bool))]
    groups = np.zeros_like(inputs["seats"])
    taken = np.zeros(len(inputs["seats"]), int)
    for group, (rows, _, _) in enumerate(subcorpora):
        groups[rows, taken[rows]] = group + 1
        taken[rows] += 1
    return fitted | {"seats": groups}, subcorpora


def fit_mixture(corpus: Corpus, inputs: Arrays, config: FactorConfig, train: Train) -> Arrays:
    """Finds the groups, and trains each one's vectors in a thread.

    Groups share nothing while they are trained, so the result does not depend on the threads.
    """
    fitted, subcorpora = fit_groups(corpus, inputs, config)
    vectors = np.zeros_like(inputs["vectors"])

    def trained_gram(group: int) -> Array:
        own = _start(inputs, subcorpora[group].rows, group, config.seed)
        if len(own):
            train(subcorpora[group], own, config, bool(inputs["is_warm"]))
        vectors[fitted["seats"] == group + 1] = own
        return own.T @ own

    with ThreadPoolExecutor(os.cpu_count(), "group") as threads:
        grams = np.array(list(threads.map(trained_gram, range(len(subcorpora)))))
    return fitted | {"vectors": vectors, "grams": grams}


def _start(inputs: Arrays, rows: Array, group: int, seed: int) -> Array:
    """The vectors that these rows have in the group, with noise for those that are new to it."""
    noise = np.random.default_rng([seed, group]).random((len(rows), inputs["vectors"].shape[2]), np.float32)
    vectors = (2 * noise - 1) * SPREAD
    places, blocks = np.nonzero(inputs["seats"][rows] == group + 1)
    vectors[places] = inputs["vectors"][rows[places], blocks] + 0.01 * vectors[places]
    return vectors
