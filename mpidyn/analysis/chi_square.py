"""The χ² statistics of the posterior predictive checks.

Each compares the stars with the model at one posterior draw. That draw has the same joint
distribution with the data as the truth, so the fit costs no degree of freedom, and p is uniform
for a correct model.
"""

from typing import NamedTuple

import numpy as np

from mpidyn.numerics.arrays import Array

EXACT_MODEL_COUNT = 1e12  # the size of the mock that represents an exactly known model
_MIN_EXPECTED_COUNT = 5.0
_MIN_GROUP_SIZE = 20


class ChiSquare(NamedTuple):
    chi_square: float
    degrees_of_freedom: int


def compute_quantile_edges(values: Array, bin_count: int) -> Array:
    return np.quantile(values, np.linspace(0, 1, bin_count + 1))


def find_bins(values: Array, edges: Array) -> Array:
    """Return the bin index of each value. The outer bins are unbounded."""
    return np.searchsorted(edges[1:-1], values, side="right")


def compute_count_residuals(observed: Array, model: Array) -> Array:
    """Return observed minus mock counts in sigmas, along the last axis; NaN where both are zero.

    The mock may have any size. The squares sum to Pearson's χ² of the contingency table.
    """
    stars, mock = observed.sum(axis=-1, keepdims=True), model.sum(axis=-1, keepdims=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        return (observed - model * stars / mock) / np.sqrt((observed + model) * stars / mock)


def compare_counts(observed: Array, model: Array) -> ChiSquare:
    """Test each row of counts (..., cell) for homogeneity with a mock's, pooling sparse cells."""
    chi_square, degrees = 0.0, 0
    for pair in np.stack([np.atleast_2d(observed), np.atleast_2d(model)], axis=1):
        smaller_fraction = pair.sum(axis=1).min() / max(pair.sum(), 1)
        is_sparse = pair.sum(axis=0) * smaller_fraction < _MIN_EXPECTED_COUNT
        cells = np.column_stack([pair[:, ~is_sparse], pair[:, is_sparse].sum(axis=1)])
        cells = cells[:, cells.sum(axis=0) * smaller_fraction >= _MIN_EXPECTED_COUNT]
        if cells.shape[1] > 1 and cells.sum(axis=1).all():
            chi_square += float(np.sum(compute_count_residuals(*cells) ** 2))
            degrees += cells.shape[1] - 1
    return ChiSquare(chi_square, degrees)


def compute_rank_scores(observed: Array, replicates: Array) -> Array:
    """Return polynomials (star, degree) of each star's rank among `replicates` (replicate, star).

    They are orthonormal: under the model they are uncorrelated, with mean 0 and variance 1, for
    every star. Degrees 1 to 4 measure location, scale, skewness and kurtosis.
    """
    rank_count = len(replicates) + 1
    basis, upper = np.linalg.qr(np.vander(np.linspace(-1, 1, rank_count), min(rank_count, 5), True))
    basis *= np.sign(np.diag(upper)) * np.sqrt(rank_count)
    return basis[(replicates < observed).sum(axis=0), 1:]


def compare_scores(scores: Array, group: Array) -> ChiSquare:
    """Test whether the mean scores are zero in each group of stars."""
    counts, sums = _sum_by_group(scores, group, group.max(initial=0) + 1)
    used = counts >= _MIN_GROUP_SIZE
    return ChiSquare(float(np.sum(sums[used] ** 2 / counts[used, None])), sums[used].size)


def contrast_scores(scores: Array, group: Array, mask: Array) -> ChiSquare:
    """Test whether, in each group, the mean scores are equal inside and outside `mask`."""
    group_count = group.max(initial=0) + 1
    (n, a), (m, b) = (_sum_by_group(scores[s], group[s], group_count) for s in (mask, ~mask))
    used = np.minimum(n, m) >= _MIN_GROUP_SIZE
    n, m = n[used, None], m[used, None]
    squares = (a[used] / n - b[used] / m) ** 2 / (1 / n + 1 / m)
    return ChiSquare(float(squares.sum()), squares.size)


def _sum_by_group(scores: Array, group: Array, group_count: int) -> tuple[Array, Array]:
    sums = [np.bincount(group, column, group_count) for column in scores.T]
    return np.bincount(group, minlength=group_count), np.transpose(sums)
