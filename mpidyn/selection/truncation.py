"""Inverse-probability weights for a cut in ϖ/σ, which depletes large errors."""

import numpy as np

from mpidyn.numerics.arrays import Array

_BIN_STAR_COUNT, _MAX_BIN_COUNT = 1000, 64
_MIN_RISK_SET_SIZE = 10  # a step of the estimate among fewer stars would be mostly noise
_EDGE_THRESHOLD = 0.75


def compute_truncation_weights(
    magnitude: Array, parallax: Array, error: Array, ratio: float
) -> Array:
    """Return 1/P(ϖ > `ratio` × σ) at each star's magnitude and error, normalised in each bin.

    Among stars of one magnitude, parallax and error are taken as independent. The cut then
    truncates the parallaxes at a known limit for each star, and the product-limit estimator
    (Lynden-Bell 1971) gives the fraction of all parallaxes that lie above any limit.
    """
    weights = np.ones(len(magnitude))
    for stars in _split_equal_bins(magnitude):
        limits, values = ratio * error[stars], np.sort(parallax[stars])
        risk_set_size = np.searchsorted(np.sort(limits), values) - np.arange(len(stars))
        survival = np.cumprod(1 - 1 / np.maximum(risk_set_size, _MIN_RISK_SET_SIZE))
        weights[stars] = 1 / np.append(1.0, survival)[np.searchsorted(values, limits)]
        weights[stars] /= weights[stars].mean()
    return weights


def compute_edge_fraction(magnitude: Array, parallax: Array, error: Array, ratio: float) -> Array:
    """Return, at each star's magnitude, the fraction of errors with which few parallaxes pass.

    Weights cannot restore errors with which no star passes, so this fraction must be small.
    """
    weights = compute_truncation_weights(magnitude, parallax, error, ratio)
    fraction = np.empty(len(error))
    for stars in _split_equal_bins(magnitude):
        near_edge = ratio * error[stars] > _EDGE_THRESHOLD * np.quantile(parallax[stars], 0.99)
        fraction[stars] = np.average(near_edge, weights=weights[stars])
    return fraction


def _split_equal_bins(magnitude: Array) -> list[Array]:
    count = min(max(len(magnitude) // _BIN_STAR_COUNT, 1), _MAX_BIN_COUNT)
    return np.array_split(np.argsort(magnitude, kind="stable"), count)
