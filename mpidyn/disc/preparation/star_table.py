"""Converts a catalogue to the rows that the kernels read, and makes pre-fit estimates."""

import math
from typing import NamedTuple

import numpy as np

from mpidyn.astro.distance_modulus import distance_to_modulus
from mpidyn.catalogue.star_catalogue import Catalogue
from mpidyn.disc import kinematics
from mpidyn.disc.approximation.approximate_df import approximate_actions, evaluate_potential
from mpidyn.disc.galaxy import MAX_DISTANCE, Galaxy, Sun, Tables, add_scaled
from mpidyn.disc.kinematics import CELL_COUNT, Star
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.jit import jit_kernel
from mpidyn.selection.convolved_luminosity import (
    ConvolvedLuminosityFunction,
    compute_brighter_fraction,
)
from mpidyn.selection.dust.extinction import Dust

_FAR_SIGMAS, _NEAR_SIGMAS = 6.0, 5.0  # the cells' extent; the volume element favours the far side
_MAX_SIGMAS = 4.0  # of the parallax, within which the luminosity factor must be non-zero
_BATCH_SIZE = 16_384


class StarEstimates(NamedTuple):
    """Per-star estimates, over the parallaxes that its error and its luminosity allow."""

    visible: Array  # whether any parallax is allowed
    min_speed: Array  # in units of the escape speed
    jr: Array  # approximate, at the most probable parallax and the most circular v_los
    jz: Array
    R: Array
    rv_offset: Array  # that v_los minus the measured one (km/s), or NaN


def build_star_rows(stars: Catalogue, radial: bool) -> Array:
    """Return the array (star, field of `Star`)."""
    covariance = stars.covariance
    error = np.sqrt(covariance[:, 0, 0])
    gain = covariance[:, 0, 1:] / covariance[:, :1, 0]
    conditional = covariance[:, 1:, 1:] - gain[:, :, None] * covariance[:, :1, 1:]
    first_b = np.sqrt(conditional[:, 1, 1])
    first_l = conditional[:, 0, 1] / first_b
    has_rv = radial & np.isfinite(stars.radial_velocity + stars.radial_velocity_error)
    low = np.maximum(stars.offset_parallax(-_FAR_SIGMAS * error), 1 / MAX_DISTANCE)
    high = np.maximum(stars.offset_parallax(_NEAR_SIGMAS * error), low + error)
    columns = (
        *(f(angle) for angle in (stars.l, stars.b) for f in (np.cos, np.sin)),
        stars.parallax,
        error,
        *stars.proper_motion.T,
        *gain.T,
        first_l,
        first_b,
        np.sqrt(conditional[:, 0, 0] - first_l**2),
        np.where(has_rv, stars.radial_velocity, 0.0),
        np.where(has_rv, np.maximum(stars.radial_velocity_error, 0.01) ** 2, -1.0),
        np.full(len(stars), stars.measurement.power),
        low,
        (high - low) / CELL_COUNT,
    )
    return np.column_stack(columns)


def compute_luminosity_factors(
    stars: Catalogue, rows: Array, dust: Dust, convolved: ConvolvedLuminosityFunction
) -> Array:
    """Φ(m − μ − A) in each star's cells of parallax.

    The cells, in `rows`, first shrink to where Φ is not zero, so that a sharp edge stays sharp.
    """
    out = np.empty((len(stars), CELL_COUNT), np.float32)
    for start in range(0, len(stars), _BATCH_SIZE):
        subset = slice(start, start + _BATCH_SIZE)
        batch, star = stars.take_rows(subset), Star(*rows[subset].T)
        absolute, extinction = _compute_magnitudes(batch, star, dust)
        margin = convolved.tail_per_extinction * extinction
        low = _find_zero_crossing(absolute + margin - convolved.bright_limit)
        high = _find_zero_crossing(absolute - margin - convolved.faint_limit)
        low, high = np.where(high - low > 0.01, [low, high], [[0], [CELL_COUNT]])
        first_edge = star.first_edge + low * star.cell_width
        width = star.cell_width * (high - low) / CELL_COUNT
        rows[subset, -2:] = np.column_stack([first_edge, width])
        _fill_cell_means(convolved, *_compute_magnitudes(batch, star, dust), out[subset])
    return out


@jit_kernel
def _fill_cell_means(
    convolved: ConvolvedLuminosityFunction, magnitude: Array, extinction: Array, out: Array
) -> None:
    """Fill `out` (star, cell) with the mean of Φ between the M at each cell's edges."""
    for s in range(len(out)):
        for i in range(out.shape[1]):
            dust = (extinction[s, i] + extinction[s, i + 1]) / 2
            middle = (magnitude[s, i] + magnitude[s, i + 1]) / 2
            half = max(abs(magnitude[s, i + 1] - magnitude[s, i]) / 2, 1e-4)
            upper = compute_brighter_fraction(convolved, middle + half, dust)
            lower = compute_brighter_fraction(convolved, middle - half, dust)
            out[s, i] = max(upper - lower, 0.0) / (2 * half)


def _compute_magnitudes(stars: Catalogue, star: Star, dust: Dust) -> tuple[Array, Array]:
    """M and the extinction at the edges of the cells: (star, edge). M rises along them."""
    distance = 1 / (np.outer(star.cell_width, np.arange(CELL_COUNT + 1)) + np.c_[star.first_edge])
    extinction = dust.compute_extinction(stars.l[:, None], stars.b[:, None], distance)
    absolute = stars.magnitude[:, None] - distance_to_modulus(distance) - extinction
    return absolute, np.array(extinction, float, order="C")


def _find_zero_crossing(rising: Array) -> Array:
    """Where each row passes zero, counted in cells from 0 to CELL_COUNT."""
    cell = np.clip(np.count_nonzero(rising < 0, axis=1) - 1, 0, CELL_COUNT - 1)
    before, after = (rising[np.arange(len(cell)), cell + k] for k in range(2))
    return cell + np.clip(-before / np.maximum(after - before, 1e-12), 0, 1)


def estimate_stars(galaxy: Galaxy, rows: Array, luminosity: Array) -> StarEstimates:
    out = np.zeros((len(StarEstimates._fields), len(rows)))
    _fill_estimates(rows, luminosity, galaxy.sun, galaxy.tables, out)
    return StarEstimates(out[0] > 0, *out[1:])


@jit_kernel
def _fill_estimates(rows: Array, luminosity: Array, sun: Sun, tables: Tables, out: Array) -> None:
    for s in range(len(rows)):
        star = kinematics.get_star(rows[s])
        mode = farthest = 0.0
        for i in range(CELL_COUNT):
            parallax = kinematics.get_cell_centre(star, i)
            residual = kinematics.compute_residual(star, parallax)
            is_allowed = abs(residual) < _MAX_SIGMAS * star.parallax_error
            if luminosity[s, i] > 1e-9 and is_allowed:
                farthest = farthest or parallax
                if not mode or abs(parallax - star.parallax) < abs(mode - star.parallax):
                    mode = parallax
                out[0, s], out[1, s] = 1.0, parallax
        if not mode:
            continue
        nearest, out[1, s] = out[1, s], np.inf
        for parallax in (farthest, nearest, mode):
            position = kinematics.locate_star(star, sun, parallax)
            site = evaluate_potential(tables, position.R, position.z)
            motion = kinematics.build_motion(star, sun, position, parallax)
            metric = (1.0, site.gamma2, 2.0)
            line = kinematics.build_line(motion, site, metric, (0.0, 0.0), 1.0, (0.0, 0.0))
            velocity = add_scaled(line.origin, line.direction, line.centre)
            out[2, s], out[3, s] = approximate_actions(site, velocity)
            measured, precision = kinematics.get_measured_rv(star, 0.0, 0.0)
            out[4, s], out[5, s] = position.R, line.centre - measured if precision else np.nan
            velocity = add_scaled(line.origin, line.direction, measured) if precision else velocity
            speed2 = kinematics.dot_metric((1.0, 1.0, 1.0), velocity, velocity)
            out[1, s] = min(out[1, s], math.sqrt(speed2 / (2 * site.escape_energy)))
