"""A sparse spectral embedding and fuzzy c-means, for MCoC and PIC. Nothing here is as large as users x users."""

import numpy as np
from scipy.sparse import csr_array

from tiderec.compiled.numerics import Array
from tiderec.models.groups.documents import Documents

_POWER_STEPS = 6
_CLUSTER_STEPS = 25
_FUZZINESS = 1.25  # at the usual 2, memberships in ten or more dimensions come out almost level


def counts_of(documents: Documents, vocabulary: int) -> csr_array:
    ones = np.ones(len(documents.words), np.float32)
    return csr_array((ones, documents.words, documents.starts), (len(documents.starts) - 1, vocabulary), copy=True)


def means_of(rows: Array, columns: Array, values: Array, height: int) -> csr_array:
    """The mean of the values that fall in each cell."""
    shape = (height, columns.max(initial=0) + 1)
    means, counts = (csr_array((cells, (rows, columns)), shape) for cells in (values, np.ones_like(values)))
    means.data /= counts.data
    return means


def embed(matrix: csr_array, dimensions: int, seed: int) -> tuple[Array, Array]:
    """Points for the rows and the columns: the leading singular vectors, at unit length, or zeros where empty.

    Cells are divided by the roots of both degrees. The mean degree is added to each, or else every stray pair
    that is joined to nothing would take up a dimension.
    """
    if not matrix.nnz:
        return np.zeros((matrix.shape[0], 1), np.float32), np.zeros((matrix.shape[1], 1), np.float32)
    left, right = (1 / np.sqrt(sums + sums.mean() + 1e-9) for sums in (matrix.sum(axis=1), matrix.sum(axis=0)))
    scaled = csr_array(matrix * left[:, None] * right)
    columns = np.random.default_rng(seed).standard_normal((matrix.shape[1], dimensions + 4), np.float32)
    for _ in range(_POWER_STEPS):
        columns = scaled.T @ np.linalg.qr(scaled @ columns).Q
    rows = scaled @ np.linalg.svd(columns, full_matrices=False).U[:, :dimensions]
    return _unit(rows), _unit(scaled.T @ rows)


def _unit(points: Array) -> Array:
    return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-20)


def c_means(points: Array, start: Array, seed: int) -> Array:
    """Each point's memberships, which sum to 1, or are zeros for a point at the origin. `start` may be zeros."""
    placed = points.any(axis=1)
    memberships = np.zeros_like(start)
    if not placed.any():
        return memberships
    points = points[placed]
    shares = start[placed]
    shares[np.random.default_rng(seed).integers(len(points), size=start.shape[1]), np.arange(start.shape[1])] += 1
    for _ in range(_CLUSTER_STEPS):
        pulls = shares**_FUZZINESS
        centres = pulls.T @ points / pulls.sum(axis=0)[:, None]
        distances = np.maximum(1 - 2 * points @ centres.T + (centres**2).sum(axis=1), 1e-3)  # squared
        shares = distances ** (-1 / (_FUZZINESS - 1))
        shares /= shares.sum(axis=1, keepdims=True)
    memberships[placed] = shares
    return memberships
