"""The proposal of the rejection sampler: cells of distance and absolute magnitude."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from mpidyn.astro.distance_modulus import modulus_to_parallax, parallax_to_modulus
from mpidyn.errors import InputError
from mpidyn.local.normalisation.effective_area import MAX_MODULUS
from mpidyn.numerics.arrays import Array
from mpidyn.selection.cuts import get_min_parallax_over_error
from mpidyn.selection.luminosity import LuminosityFunction
from mpidyn.selection.survey_simulator import Survey

_MAX_DEVIATE = 4.5  # of the largest error; stars that need more to be selected are never drawn
_MIN_CELL_GAIN = 100.0  # the reduction in trial stars below which whole shells are used


class TrialCells(NamedTuple):
    cubes: Array  # (2, cell): the inner and outer radius cubed (kpc³)
    quantiles: Array  # (2, cell): the range within the luminosity function
    tails: Array | None  # (cell,): only this upper tail of the parallax noise can be selected

    def compute_weights(self) -> Array:
        weights = (np.diff(self.cubes, axis=0) * np.diff(self.quantiles, axis=0))[0]
        return weights if self.tails is None else weights * self.tails


def build_trial_cells(survey: Survey, luminosity: LuminosityFunction) -> TrialCells:
    """Return shells outside which every star fails the cuts.

    Where rare large errors extend the shells far beyond the sample, they are divided by absolute
    magnitude, and only the noise that could reach the parallax cut is drawn.
    """
    cuts, step, (bright, faint) = survey.sample.selection, 0.04, luminosity.support
    modulus = np.arange(-5.0, MAX_MODULUS, step)[:, None] + step / 2
    absolute = np.arange(bright, faint + step, step)
    dust_free, true = absolute + modulus, modulus_to_parallax(modulus)
    extinction = _bound_extinction(survey, modulus)
    scatter, profile = (
        _MAX_DEVIATE * survey.dust.scatter * extinction,
        (modulus[:, 0], extinction[:, 0]),
    )
    brightest = dust_free - step - (scatter - extinction).clip(0)
    faintest = dust_free + step + extinction + scatter

    grid = np.arange(-15.0, 40.0, 0.25)
    min_parallax, max_parallax = cuts.parallax or (-np.inf, np.inf)
    if cuts.absolute_magnitude and min_parallax > 0:  # these imply a limiting apparent magnitude
        edge = parallax_to_modulus(min_parallax)
        limit = cuts.absolute_magnitude[1] + edge + np.interp(edge, *profile)
        faintest = np.minimum(faintest, limit + step)
    envelope = np.maximum.accumulate(survey.errors.compute_error_envelope(grid))
    error = np.hypot(
        np.interp(faintest, grid, envelope), survey.sample.catalogue.parallax_systematic
    )
    measurement, ratio = survey.errors.measurement, get_min_parallax_over_error(cuts)
    if measurement.is_parallax:
        margin = _MAX_DEVIATE * error + step * true / 4
        low, high = true - margin, true + margin
    else:
        low, high = _bound_observed_parallax(survey, true, error, 1 + step / 4)
    low, high = np.maximum(low, min_parallax), np.minimum(high, max_parallax)
    if ratio and measurement.is_parallax:
        min_error = np.minimum.accumulate(survey.errors.compute_min_error(grid)[::-1])[::-1]
        low = np.maximum(low, ratio * np.interp(brightest, grid, min_error))
    first, last = survey.sky.magnitude_limits
    allowed = (high > low) & (first is None or faintest >= first)
    allowed &= last is None or brightest <= last
    if cuts.absolute_magnitude:
        far, near = (parallax_to_modulus(np.maximum(limit, 1e-3)) for limit in (low, high))
        # The cut subtracts an extinction between zero and the maximum over the sky.
        allowed &= faintest - near >= cuts.absolute_magnitude[0]
        allowed &= brightest - far - np.interp(far, *profile) <= cuts.absolute_magnitude[1]
    if not allowed.any():
        raise InputError(
            "[selection] admits no star of the luminosity function; check parallax, "
            "absolute_magnitude and max_magnitude"
        )

    used, sides, cdf = allowed.any(axis=1), np.array([[-1], [1]]), luminosity.compute_cumulative
    limits = absolute[[allowed.argmax(axis=1), -1 - allowed[:, ::-1].argmax(axis=1)]]
    cubes = modulus_to_parallax(modulus.T + step / 2 * sides) ** -3
    cubes[0, 0] = 0.0
    shells = TrialCells(cubes[:, used], cdf(limits + step * sides)[:, used] / cdf(faint), None)
    if not (min_parallax > 0 and measurement.is_parallax):
        return shells

    shell, cell = np.nonzero(allowed)
    error = _bound_errors(survey, brightest[shell, cell], faintest[shell, cell])
    deficit = min_parallax - modulus_to_parallax(modulus[:, 0] - step / 2)[shell]
    tails = np.where((deficit > 0) & (shell > 0), ndtr(-deficit / error), 1.0)
    quantiles = cdf(np.append(absolute, absolute[-1] + step) - step / 2) / cdf(faint)
    cells = TrialCells(cubes[:, shell], quantiles[[cell, cell + 1]], tails)
    gain = shells.compute_weights().sum() / cells.compute_weights().sum()
    return cells if gain > _MIN_CELL_GAIN else shells


def _bound_observed_parallax(
    survey: Survey, true: Array, error: Array, shell_ratio: float
) -> tuple[Array, Array]:
    """Return the range of equivalent parallaxes (mas) of a distance or a modulus, in each shell."""
    measurement = survey.errors.measurement
    ratio = get_min_parallax_over_error(survey.sample.selection)
    if ratio and measurement.has_relative_errors:
        error = np.minimum(error, 1 / (ratio * measurement.error_factor))
    ends = np.array([
        measurement.observe_parallax(true * factor, error, deviate)
        for factor in (1 / shell_ratio, shell_ratio)
        for deviate in (-_MAX_DEVIATE, _MAX_DEVIATE)
    ])  # fmt: skip
    # NaN is a value beyond zero distance if the errors are absolute, and beyond infinity otherwise.
    ends = np.nan_to_num(ends, nan=0.0 if measurement.has_relative_errors else 1e6)
    return ends.min(axis=0), ends.max(axis=0)


def _bound_errors(survey: Survey, brightest: Array, faintest: Array) -> Array:
    """Return the largest total parallax error (mas) between each pair of magnitudes."""
    grid = np.arange(-15.0, 40.0, step := 0.05)
    envelope = survey.errors.compute_error_envelope(grid)
    range_maximum = np.maximum.accumulate(np.triu(np.tile(envelope, (len(grid), 1))), axis=1)
    first = np.floor((brightest - grid[0]) / step).clip(0, len(grid) - 1).astype(int)
    last = np.ceil((faintest - grid[0]) / step).clip(first, len(grid) - 1).astype(int)
    return np.hypot(range_maximum[first, last], survey.sample.catalogue.parallax_systematic)


def _bound_extinction(survey: Survey, modulus: Array) -> Array:
    """Return the largest extinction at each `modulus`, with a margin for unsampled directions."""
    l = np.arange(4096) * np.pi * (3 - 5**0.5) % (2 * np.pi)
    b, grid = np.pi / 2 * np.linspace(-1, 1, len(l)) ** 3, np.arange(-5.0, MAX_MODULUS + 1, 0.5)
    extinction = survey.dust.compute_extinction(l, b, 1 / modulus_to_parallax(grid[:, None]))
    return 1.5 * np.interp(modulus, grid, np.nan_to_num(extinction).max(axis=1))
