"""The effective volume ∫ d³x S(x) of each cell in (R, |z|), by quasi-random lines of sight.

S(x) is the probability that a star at x is catalogued. Cuts act on observed values (Li & Binney eqs
3–6), so at each magnitude and error they are intervals of the observed parallax:

    S = ∫ dm Φ(m − μ − A) C(l, b, m) ∫ dσ g(σ | m) P(ϖ_obs in the intervals | 1/s, σ)

The kernel takes the intervals in the variable in which the distance measurement is Gaussian.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mpidyn.astro.distance_modulus import distance_to_modulus
from mpidyn.disc.cells import R_CENTRES, R_EDGES, VOLUMES, Z_CENTRES, Z_CORE, Z_STEP
from mpidyn.disc.galaxy import MAX_DISTANCE, Galaxy
from mpidyn.disc.settings import DiscSettings
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.elementary import exp
from mpidyn.numerics.jit import jit_inline, jit_kernel
from mpidyn.numerics.normal import compute_normal_tail
from mpidyn.numerics.sobol import generate_sobol_points
from mpidyn.selection.convolved_luminosity import (
    ConvolvedLuminosityFunction,
    compute_brighter_fraction,
)
from mpidyn.selection.parallax_errors import ParallaxErrors
from mpidyn.selection.sample import SelectedSample

_BATCH_SIZE = 4096  # lines of sight
_MIN_LINE_COUNT, _MAX_LINE_COUNT = 2**14, 2**20
_DISTANCE_COUNT = 8  # per line of sight
_ERROR_NODE_COUNT = 4
_TOLERANCE = 0.05  # sigmas
_DISTANCE_GRID = np.geomspace(0.005, 2 * MAX_DISTANCE, 160)  # kpc: where the cut in M is solved
_F = np.float32
_ONE: Any = _F(1)


class MagnitudeCells(NamedTuple):
    """Uniform cells of apparent magnitude, and a quadrature of the errors in each: (node, cell)."""

    edges: Array
    min_value: Array  # by the cut in ϖ/σ
    noise_mean: Array
    precision: Array  # 1/σ, with the systematic
    weight: Array


class SightLines(NamedTuple):
    distance: Array  # (line, distance)
    extinction: Array
    factor: Array  # this and `centre` are from `DistanceMeasurement.locate_distribution`
    centre: Array
    completeness: Array  # (line, cell)
    limits: Array  # (2, line, cell): the minimum and maximum observed value
    gap: Array  # (line, 2): observed values between these are too near the centre


class SelectionVolumeIntegrator:
    """Importance-samples lines of sight and distances, concentrated where the stars are."""

    def __init__(
        self,
        settings: DiscSettings,
        selected: SelectedSample,
        galaxy: Galaxy,
        luminosity: ConvolvedLuminosityFunction,
        errors: ParallaxErrors,
    ) -> None:
        self.cuts, self.galaxy, self.luminosity = settings.selection, galaxy, luminosity
        self.sky, self.dust, stars = selected.sky, selected.dust, selected.catalogue
        self.star_count = len(stars)
        self.thickness = max(float(np.median(np.abs(np.sin(stars.b)))), 0.005)
        distance = 1 / np.maximum(stars.parallax, 1 / MAX_DISTANCE)
        self.median_distance = float(np.median(distance))
        self.height = max(float(np.median(distance * np.abs(np.sin(stars.b)))), 0.01) / math.log(2)

        bright, faint = self.sky.magnitude_limits
        bright = min(stars.magnitude.min() - 1, 3.0) if bright is None else bright
        faint = max(stars.magnitude.max() + 2, 21.0) if faint is None else faint
        step = 0.05 if self.cuts.absolute_magnitude else 0.1
        edges = np.linspace(bright, faint, math.ceil((faint - bright) / step) + 1)
        self.centres = (edges[1:] + edges[:-1]) / 2
        self.measurement, ratio = errors.measurement, self.cuts.min_parallax_over_error
        rule = errors.build_selection_rule(self.centres, _ERROR_NODE_COUNT, ratio)
        total_error = np.hypot(rule.error, settings.catalogue.parallax_systematic)
        mean, deviation = self.measurement.compute_noise_moments(total_error)
        columns = rule.min_value, mean, 1 / deviation, rule.weight
        self.magnitudes = MagnitudeCells(edges, *(np.array(a.T, _F, order="C") for a in columns))

    def integrate_volumes(self) -> tuple[Array, list[str]]:
        """Return the volumes (ring, layer) in kpc³, and a note if they did not converge.

        The line count doubles until the mean R and |z| of a fiducial disc's stars converge.
        """
        line_count, shift, previous = _MIN_LINE_COUNT // 2, np.inf, 0.0
        total = self._sum_lines(0, line_count)
        while shift > _TOLERANCE and line_count < _MAX_LINE_COUNT:
            half, total = total, total + self._sum_lines(line_count, 2 * line_count)
            latest = self._estimate_bias(half, total)
            # With clumpy dust, one doubling can change little by chance.
            line_count, shift, previous = 2 * line_count, max(latest, previous / 3), latest
        note = (
            f"The selection integral did not converge with {line_count:,} lines of sight: "
            f"it may bias the parameters by about {shift:.1f} sigma."
        )
        return (total / line_count).astype(_F), [note] * (shift > 2 * _TOLERANCE)

    def _sum_lines(self, start: int, stop: int) -> Array:
        batches = map(self._integrate_batch, range(start, stop, _BATCH_SIZE))
        return sum(batches, np.zeros(VOLUMES.shape))

    def _estimate_bias(self, half: Array, total: Array) -> float:
        """Return the largest change in the detected stars' mean R or |z|, in standard errors."""
        R, z = np.meshgrid(R_CENTRES, Z_CENTRES, indexing="ij")
        density = np.exp(-np.maximum(R, 4.0) / 3 - z / self.height)
        first, second = (volumes * density / np.sum(volumes * density) for volumes in (half, total))
        shifts = []
        for x in (R, z):
            x = x - np.sum(second * x)
            standard_error = np.sqrt(np.sum(second * x * x) / self.star_count)
            shifts.append(abs(np.sum(first * x)) / standard_error)
        return float(max(shifts))

    def _integrate_batch(self, start: int) -> Array:
        u = generate_sobol_points(start, _BATCH_SIZE, 3, "lines of sight")
        span = math.asinh(1 / self.thickness)
        sine = self.thickness * np.sinh(span * (2 * u[0] - 1))
        l, b = 2 * np.pi * u[1], np.arcsin(sine)
        covered = self.sky.covers_directions(l, b)
        l, b, sine, phase = (values[covered, None] for values in (l, b, sine, u[2]))

        # Distances follow a half-Cauchy density, whose median is the stars'.
        median = self.median_distance
        widest = math.atan(MAX_DISTANCE / median)
        distance = median * np.tan(widest * (np.arange(_DISTANCE_COUNT) + phase) / _DISTANCE_COUNT)
        volume = 4 * np.pi * span * np.hypot(sine, self.thickness) * distance**2
        volume *= widest * (median + distance**2 / median) / _DISTANCE_COUNT

        completeness = np.ones((len(l), len(self.centres)), _F)
        if self.sky.map:
            completeness[:] = self.sky.compute_completeness(l, b, self.centres)
        extinction = np.array(self.dust.compute_extinction(l, b, distance), float, order="C")
        limits, gap = self._compute_limits(l, b), self._compute_gap(l, b)
        if not self.measurement.is_parallax:
            limits[:] = self.measurement.transform_interval(*limits)
            gap[:] = np.transpose(self.measurement.transform_interval(*gap.T))
        factor, centre = self.measurement.locate_distribution(1 / distance)
        lines = SightLines(distance, extinction, factor, centre, completeness, limits, gap)
        probability = np.empty(distance.shape)
        _fill_probabilities(self.luminosity, self.magnitudes, lines, probability)

        R, z, _, _ = self.galaxy.to_positions(l, b, distance)
        ring = (R / R_EDGES[1]).astype(int)
        layer = (np.arcsinh(np.abs(z) / Z_CORE) / Z_STEP).astype(int)
        cell = np.ravel_multi_index((ring, layer), VOLUMES.shape, mode="clip")
        sums = np.bincount(cell.ravel(), (volume * probability).ravel(), VOLUMES.size)
        return sums.reshape(VOLUMES.shape)

    def _compute_limits(self, l: Array, b: Array) -> Array:
        positive = self.cuts.absolute_magnitude or self.cuts.min_radius
        low, high = self.cuts.parallax or (-1e6, 1e6)
        limits = np.empty((2, len(l), len(self.centres)), _F)
        limits[0], limits[1] = max(low, 0.0) if positive else low, high
        if self.cuts.absolute_magnitude:
            extinction = self.dust.compute_extinction(l, b, _DISTANCE_GRID)
            modulus = distance_to_modulus(_DISTANCE_GRID) + extinction
            for side, absolute in enumerate(self.cuts.absolute_magnitude):
                _tighten_limits(modulus, self.centres - absolute, side, limits[side])
        return limits

    def _compute_gap(self, l: Array, b: Array) -> Array:
        if not self.cuts.min_radius:
            return np.zeros((len(l), 2), _F)
        nearest = self.galaxy.sun.radius * np.cos(l)
        chord2 = self.cuts.min_radius**2 - (self.galaxy.sun.radius * np.sin(l)) ** 2
        ends = nearest + np.sqrt(np.maximum(chord2, 0)) * [1, -1]
        return (np.cos(b) / np.maximum(ends, 1e-6)).astype(_F)


@jit_kernel
def _tighten_limits(modulus: Array, target: Array, side: int, limit: Array) -> None:
    """Tighten each parallax limit to where the line's m − M equals `target`."""
    grid_size = len(_DISTANCE_GRID)
    log_step = math.log(_DISTANCE_GRID[1] / _DISTANCE_GRID[0])
    for line in range(len(modulus)):
        i = 0
        for cell in range(len(target)):
            while i < grid_size - 2 and modulus[line, i + 1] < target[cell]:
                i += 1
            rise = max(modulus[line, i + 1] - modulus[line, i], 1e-6)
            parallax = exp(-log_step * (target[cell] - modulus[line, i]) / rise) / _DISTANCE_GRID[i]
            previous = limit[line, cell]
            limit[line, cell] = min(previous, parallax) if side else max(previous, parallax)


@jit_inline
def _compute_survival(x: float) -> float:
    """Return P(standard normal > x), in single precision."""
    tail = compute_normal_tail(x)
    return tail if x > 0 else _ONE - tail


@jit_kernel
def _fill_probabilities(
    luminosity: ConvolvedLuminosityFunction,
    magnitudes: MagnitudeCells,
    lines: SightLines,
    out: Array,
) -> None:
    edges = magnitudes.edges
    cell_count, step = len(edges) - 1, edges[1] - edges[0]
    stars = np.empty(cell_count, _F)
    for line in range(len(out)):
        near, far = lines.gap[line, 1], lines.gap[line, 0]
        for k in range(out.shape[1]):
            extinction = lines.extinction[line, k]
            factor, centre = _F(lines.factor[line, k]), _F(lines.centre[line, k])
            modulus = 5 * math.log10(lines.distance[line, k]) + 10 + extinction
            margin = luminosity.tail_per_extinction * extinction
            bright = (modulus + luminosity.bright_limit - margin - edges[0]) / step
            faint = (modulus + luminosity.faint_limit + margin - edges[0]) / step + 1
            first, last = int(min(max(bright, 0), cell_count)), int(min(max(faint, 0), cell_count))
            previous = compute_brighter_fraction(luminosity, edges[first] - modulus, extinction)
            for cell in range(first, last):
                after = compute_brighter_fraction(luminosity, edges[cell + 1] - modulus, extinction)
                stars[cell], previous = (after - previous) * lines.completeness[line, cell], after
            total = _F(0)
            for node in range(len(magnitudes.weight)):
                for gap in range(1 + (near > far)):
                    floor, cap, sign = (far, near, _F(-1)) if gap else (_F(-1e6), _F(1e6), _F(1))
                    for j in range(np.uint64(first), np.uint64(last)):
                        low = max(lines.limits[0, line, j], magnitudes.min_value[node, j])
                        low = max(low, floor)
                        high = max(min(lines.limits[1, line, j], cap), low)
                        precision = magnitudes.precision[node, j]
                        mean = centre + magnitudes.noise_mean[node, j]
                        inside = _compute_survival((factor * low - mean) * precision)
                        inside -= _compute_survival((factor * high - mean) * precision)
                        total += sign * stars[j] * magnitudes.weight[node, j] * inside
            out[line, k] = max(total, 0.0)
