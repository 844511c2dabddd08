"""Sort one sample's stars by cost, and pack them into the layout of `StarBlocks`."""

from typing import NamedTuple

import numpy as np

from mpidyn.astro.distance_modulus import parallax_to_modulus
from mpidyn.astro.distance_residual import compute_parallax_residual
from mpidyn.astro.frames import KMS_PER_MASYR_KPC
from mpidyn.catalogue.star_catalogue import Catalogue
from mpidyn.interfaces.likelihood import BLOCK_SIZE
from mpidyn.local.settings import LocalVelocities
from mpidyn.local.stars import blocks as row
from mpidyn.local.stars.horizontal_velocities import get_covariances
from mpidyn.numerics.arrays import Array, Arrays
from mpidyn.selection.convolved_luminosity import TAIL_SIGMAS
from mpidyn.selection.dust.extinction import Dust
from mpidyn.selection.luminosity import LuminosityFunction

MAX_RESIDUAL = 5.0  # errors between the observed parallax and the nearest allowed one
_HALF_WIDTH = 5.5  # of the integration range, in errors
_MIN_RELATIVE_ERROR = 1e-4  # about what single precision resolves
_MIN_PARALLAX, _MAX_MERGE_SHIFT = 0.02, 0.5  # mas, km/s
_EXTINCTION_KNOT_COUNT, _MAX_NODE_COUNT = 12, 12


class ParallaxRanges(NamedTuple):
    """Each star's integration range in true parallax (mas)."""

    low: Array
    high: Array
    is_valid: Array


def find_parallax_ranges(
    stars: Catalogue, luminosity: LuminosityFunction | None, dust: Dust
) -> ParallaxRanges:
    """Intersect the ranges that the observed parallax and the luminosity function allow."""
    observed, error = stars.parallax, _compute_total_error(stars)
    if luminosity is None:  # only the parallax bounds the growth of s⁴
        low, high = _compute_interval(stars, _HALF_WIDTH * error)
        return ParallaxRanges(np.maximum(low, observed / 3), high, observed > MAX_RESIDUAL * error)

    def bound_magnitude(parallax: Array, side: int, index: Array | slice = slice(None)) -> Array:
        """Return the brightest (`side` = −1) or faintest (1) absolute magnitude at `parallax`."""
        extinction = dust.compute_extinction(stars.l[index], stars.b[index], 1 / parallax)
        extinction = extinction * max(1 - side * TAIL_SIGMAS * dust.scatter, 0)
        return stars.magnitude[index] - parallax_to_modulus(parallax) - extinction

    def bisect_parallax(magnitude: float, side: int, low: Array, high: Array) -> Array:
        """Solve bound_magnitude(parallax, side) = `magnitude`, clipped to [`low`, `high`]."""
        is_below_range = bound_magnitude(low, side) >= magnitude
        root = np.where(is_below_range, low, high)
        index = np.flatnonzero(~is_below_range & (bound_magnitude(high, side) > magnitude))
        low, high = low[index], high[index]
        for _ in range(20):
            middle = np.sqrt(low * high)
            is_below = bound_magnitude(middle, side, index) < magnitude
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
        root[index] = high
        return root

    margin, (bright, faint) = np.hypot(_HALF_WIDTH, MAX_RESIDUAL) * error, luminosity.support
    bracket = np.maximum(_compute_interval(stars, margin), _MIN_PARALLAX)
    low, high = bisect_parallax(bright, 1, *bracket), bisect_parallax(faint, -1, *bracket)
    nearest = np.clip(observed, low, high)
    residual = abs(compute_parallax_residual(nearest, observed, stars.measurement.power))
    margin = np.hypot(_HALF_WIDTH * error, residual)
    low, high = np.clip(_compute_interval(stars, margin), low, high)
    cumulative = luminosity.compute_cumulative
    is_valid = cumulative(bound_magnitude(high, 1)) > cumulative(bound_magnitude(low, -1))
    is_valid &= (residual < MAX_RESIDUAL * error) & (high > low * (1 + 1e-5))
    return ParallaxRanges(low, high, is_valid)


def has_velocity(stars: Catalogue, velocities: LocalVelocities) -> Array:
    return (abs(stars.b) <= np.radians(velocities.max_latitude)) | (velocities.use == "all")


def pack_stars(
    stars: Catalogue, ranges: ParallaxRanges, used: LocalVelocities, mixture: Array, dust: Dust
) -> Arrays:
    """Return the block arrays. `row_index` is each slot's index into `stars`, or −1 for padding."""
    values = _build_value_rows(stars, ranges, used.use == "all")
    component_counts = has_velocity(stars, used) * _count_components(values, mixture)
    # A range that the luminosity function truncates needs fewer nodes.
    relative_error = _compute_total_error(stars) / np.maximum(stars.parallax, ranges.low)
    relative_error = np.minimum(relative_error, np.log(ranges.high / ranges.low) / 4)

    slots, sources = [], []
    for component_count in np.unique(component_counts):
        index = np.flatnonzero(component_counts == component_count)
        index = index[np.argsort(-relative_error[index], kind="stable")]
        padding = (0, -len(index) % BLOCK_SIZE)
        slots.append(np.pad(index, padding, constant_values=-1))
        sources.append(np.pad(index, padding, mode="edge"))
    row_index, star = (np.concatenate(parts).reshape(-1, BLOCK_SIZE) for parts in (slots, sources))

    knot_count = 0 if dust.is_none else _EXTINCTION_KNOT_COUNT
    extinction = np.empty((len(star), knot_count, BLOCK_SIZE), np.float32)
    for knot, t in enumerate(np.linspace(0, 1, knot_count)):
        distance = np.exp((t - 1) * values[row.MIN_X] - t * values[row.MAX_X], dtype=float)
        extinction[:, knot] = dust.compute_extinction(stars.l, stars.b, distance)[star]
    return {
        "row_index": row_index,
        "values": np.ascontiguousarray(values[:, star].swapaxes(0, 1)),
        "extinction": extinction,
        "star_count": (row_index >= 0).sum(axis=1),
        "component_count": component_counts[star[:, 0]],
        "node_count": _count_nodes(relative_error[star], len(stars)),
    }


def _compute_interval(stars: Catalogue, margin: Array) -> Array:
    return np.array([stars.offset_parallax(-margin), stars.offset_parallax(margin)])


def _compute_total_error(stars: Catalogue) -> Array:
    return np.maximum(np.sqrt(stars.covariance[:, 0, 0]), _MIN_RELATIVE_ERROR * stars.parallax)


def _build_value_rows(stars: Catalogue, ranges: ParallaxRanges, use_all_motions: bool) -> Array:
    out = np.zeros((row.ROW_COUNT, len(stars)), np.float32)
    out[row.PARALLAX], out[row.INVERSE_ERROR] = stars.parallax, 1 / _compute_total_error(stars)
    out[row.MIN_X], out[row.MAX_X] = np.log(ranges.low), np.log(ranges.high)
    out[row.MAGNITUDE] = np.nan_to_num(stars.magnitude)
    out[row.SIN_L], out[row.COS_L] = np.sin(stars.l), np.cos(stars.l)
    out[row.SIN_B], out[row.COS_B] = np.sin(stars.b), np.cos(stars.b)

    k, covariance = KMS_PER_MASYR_KPC, stars.covariance.transpose(1, 2, 0)
    slope_l, slope_b = covariance[0, 1:] / covariance[0, 0]
    out[row.MOTION_B], out[row.SLOPE_B] = k * stars.proper_motion[:, 1], k * slope_b
    out[row.VARIANCE_B] = k**2 * (covariance[2, 2] - slope_b * covariance[0, 2])
    out[row.VARIANCE_L] = row.UNMEASURED_VARIANCE * ranges.high**2
    out[row.VARIANCE_RADIAL] = row.UNMEASURED_VARIANCE
    if use_all_motions:
        out[row.MOTION_L], out[row.SLOPE_L] = k * stars.proper_motion[:, 0], k * slope_l
        out[row.VARIANCE_L] = k**2 * (covariance[1, 1] - slope_l * covariance[0, 1])
        out[row.COVARIANCE_LB] = k**2 * (covariance[1, 2] - slope_l * covariance[0, 2])
        measured = np.isfinite(stars.radial_velocity)
        out[row.RADIAL, measured] = stars.radial_velocity[measured]
        out[row.VARIANCE_RADIAL, measured] = stars.radial_velocity_error[measured] ** 2
    return out


def _count_components(values: Array, mixture: Array) -> Array:
    """Count the Gaussians in each star's likelihood of W: one, if all give nearly the same W."""
    sin, cos = values[row.SIN_B], values[row.COS_B]
    squared_distance = np.exp(-values[row.MIN_X] - values[row.MAX_X])
    # The covariance of the error in W with that in the plane, along and across the sight line.
    along = sin * cos * (values[row.VARIANCE_RADIAL] - squared_distance * values[row.VARIANCE_B])
    across = cos * squared_distance * values[row.COVARIANCE_LB]
    min_dispersion = np.sqrt(np.linalg.eigvalsh(get_covariances(mixture)).min())
    return np.where(np.hypot(along, across) < _MAX_MERGE_SHIFT * min_dispersion, 1, len(mixture))


def _count_nodes(relative_error: Array, star_count: int) -> Array:
    """Choose each block's n so that the bias, about (1.5 ε)²ⁿ, is 5% of the error 1/√N."""
    bias = np.minimum(1.5 * np.sqrt(np.mean(relative_error**2, axis=1)), 0.9)
    node_count = np.log(0.05 / np.sqrt(max(star_count, 10_000))) / (2 * np.log(bias))
    return np.clip(np.ceil(node_count), 1, _MAX_NODE_COUNT).astype(int)
