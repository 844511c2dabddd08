"""Completeness maps, fitted to star counts (Widmark & Monari §2.3.2) or tabulated."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from astropy.coordinates import SkyCoord
from numpy.polynomial.legendre import legvander

from mpidyn.astro import healpix
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array
from mpidyn.preprocessing.completeness.mask import SkyStars
from mpidyn.preprocessing.settings import CompletenessStep
from mpidyn.selection.completeness import CompletenessMap, check_completeness_size

_MIN_STAR_COUNT = 50
_TOLERANCE, _MIN_STEP = 0.01, 0.04
_EDGE_WIDTH = 1e-3  # mag beyond the fitted range at which the map reaches zero


class CompletenessFit(NamedTuple):
    map: CompletenessMap
    magnitudes: Array
    curves: Array  # (latitude bin, magnitude): the fitted polynomials
    count_ratio: Array  # survey over reference on the unmasked sky, between `magnitudes`


def build_knots(limits: tuple[float, float], step: float) -> Array:
    return np.linspace(*limits, max(1, round((limits[1] - limits[0]) / step)) + 1)


def fit_completeness(
    stars: SkyStars, reference: SkyStars, kept: Array, step: CompletenessStep, band: str | None
) -> CompletenessFit:
    """Fit a polynomial in magnitude in each latitude bin, on the `kept` pixels."""
    low, high = step.fit_magnitudes
    stars, reference = stars.select_magnitudes(low, high), reference.select_magnitudes(low, high)
    counts = stars.count_per_pixel() * kept
    pixel_bin = np.where(kept, _assign_latitude_bins(counts, stars.nside, step), -1)
    star_bin, reference_bin = pixel_bin[stars.pixel], pixel_bin[reference.pixel]
    knots = build_knots(step.fit_magnitudes, step.step)

    def evaluate_basis(m: Array) -> Array:
        return legvander((2 * m - low - high) / (high - low), step.degree)

    values, curves = np.zeros((len(kept), len(knots) + 2), np.float32), []
    for k in np.unique(pixel_bin[kept]):
        expected = evaluate_basis(reference.magnitude[reference_bin == k])
        if len(expected) < _MIN_STAR_COUNT or np.linalg.matrix_rank(expected) <= step.degree:
            raise InputError(
                f"{step.reference}: a latitude bin has {len(expected)} stars within "
                f"--fit-magnitudes, which do not determine the polynomial; lower --latitude-bins"
            )
        # The unbinned limit of least squares on the count ratio, weighted by reference counts.
        observed = evaluate_basis(stars.magnitude[star_bin == k]).sum(axis=0)
        coefficients = np.linalg.solve(expected.T @ expected, observed)
        curves.append(np.clip(evaluate_basis(knots) @ coefficients, 0, 1))
        values[pixel_bin == k, 1:-1] = curves[-1]
    observed = np.histogram(stars.magnitude[star_bin >= 0], knots)[0]
    expected = np.histogram(reference.magnitude[reference_bin >= 0], knots)[0]
    ratio = observed / np.where(expected > 0, expected, np.nan)
    magnitudes = np.r_[low - _EDGE_WIDTH, knots, high + _EDGE_WIDTH]
    completeness = CompletenessMap(values, magnitudes, band=band)
    return CompletenessFit(completeness, knots, np.array(curves), ratio)


def _assign_latitude_bins(counts: Array, nside: int, step: CompletenessStep) -> Array:
    """Return each pixel's bin index. Bins are whole pixel rings, of about equal star count."""
    if not counts.any():
        raise InputError(f"{step.catalogue}: no unmasked star is within --fit-magnitudes")
    ring = np.unique(healpix.compute_pixel_centres(nside)[1], return_inverse=True)[1]
    ring_counts = np.bincount(ring, counts)
    quantile = (np.cumsum(ring_counts) - ring_counts / 2) / ring_counts.sum()
    occupied = np.flatnonzero(ring_counts)  # a ring without stars joins an adjacent bin
    return (np.interp(ring, occupied, quantile[occupied]) * step.latitude_bins).astype(int)


def tabulate_query(
    query: Callable[..., Array], nside: int, limits: tuple[float, float]
) -> CompletenessMap:
    """Sample gaiaunlimited's `query(coordinates, G)` on equatorial pixels, which it uses too.

    Gaia's faint edge is sharp, so steps in G are halved until linear interpolation is accurate.
    """
    pending = list(pairwise(build_knots(limits, 1.0)))
    check_completeness_size(nside, len(pending) + 1, "--nside")
    centres = SkyCoord(*healpix.compute_pixel_centres(nside), unit="rad", frame="icrs")

    def sample_layer(m: float) -> Array:
        try:
            values = query(centres, np.full(len(centres), m))
        except (TypeError, ValueError) as error:
            raise InputError(f"--gaiaunlimited: query(coords, gmag) failed ({error})") from error
        return np.nan_to_num(np.asarray(values, np.float32)).clip(0, 1)

    layers = {m: sample_layer(m) for m in np.unique(pending)}
    while pending:
        bright, faint = pending.pop()
        middle = (bright + faint) / 2
        layer = sample_layer(middle)
        if abs(layer - (layers[bright] + layers[faint]) / 2).max() > _TOLERANCE:
            layers[middle] = layer
            check_completeness_size(nside, len(layers), "--nside")
            if middle - bright > _MIN_STEP:
                pending += [(bright, middle), (middle, faint)]
    knots = sorted(layers)
    values = np.stack([layers[m] for m in knots], axis=-1)
    return CompletenessMap(values, np.array(knots), frame="C", band="G")
