"""A star's approximate likelihood against its true parallax, for one sense of rotation."""

from typing import NamedTuple

from mpidyn.disc import kinematics
from mpidyn.disc.approximation import approximate_df
from mpidyn.disc.approximation.approximate_df import LineScan, Site, VelocityLine
from mpidyn.disc.df import LOG_ZERO, Shape
from mpidyn.disc.galaxy import Position, Sun, Tables, Vector, add_scaled
from mpidyn.disc.kinematics import CELL_COUNT, DeviateGaussian, Motion, Star
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.elementary import exp, log
from mpidyn.numerics.jit import jit_inline, jit_kernel

SCAN_ROW_COUNT = 5
PARALLAX, WEIGHT, SHIFT, WIDTH, LOG_DF = range(SCAN_ROW_COUNT)
_MAX_DEVIATE_SQUARED = 0.25  # above which the deviates' Gaussian is refined
_MIN_PEAK_WIDTH = 10  # in cells; a narrower integrand is scanned again
_MIN_PEAK_WEIGHT = 0.01  # of two adjacent cells
_SPIKE_RATIO = 10.0  # of their weight to their neighbours', for a Gaussian of 2/3 of a cell


class Pivot(NamedTuple):
    """The model for which quadrature nodes are placed."""

    shape: Shape
    sun: Sun
    tables: Tables
    rv_offset: float
    rv_scatter: float
    log_retrograde: float  # a bound on ln ∫ dv f over retrograde orbits


class DistanceSlice(NamedTuple):
    """A star at one distance, in one sense of rotation."""

    distance: float  # kpc
    position: Position
    site: Site
    motion: Motion
    metric: Vector
    deviates: DeviateGaussian
    line: VelocityLine  # through the most probable proper motion
    scan: LineScan  # of that line
    log_mass: float  # of the approximate DF over all velocities


@jit_kernel
def build_slice(
    star: Star, pivot: Pivot, parallax: float, sign: float, work: Array
) -> DistanceSlice:
    position = kinematics.locate_star(star, pivot.sun, parallax)
    site = approximate_df.evaluate_potential(pivot.tables, position.R, position.z)
    motion = kinematics.build_motion(star, pivot.sun, position, parallax)
    metric = kinematics.build_metric(pivot.shape, site)
    measured = kinematics.get_measured_rv(star, pivot.rv_offset, pivot.rv_scatter)
    line = kinematics.build_line(motion, site, metric, (0.0, 0.0), sign, measured)
    normal = kinematics.fit_deviates(motion, site, metric, line)
    if normal.first**2 + normal.second**2 > _MAX_DEVIATE_SQUARED:
        # Far from the circular orbit the DF is warmer, so evaluate its precisions there.
        approximate_df.scan_line(pivot.shape, site, line, work[0], work[1])
        v = approximate_df.compute_mean_and_std(work[0], work[1])[0]
        jphi = site.R * add_scaled(line.origin, line.direction, v)[1]
        local_metric = approximate_df.compute_precisions(pivot.shape, site, jphi)
        line = VelocityLine(line.origin, line.direction, v, line.width, sign, *measured)
        normal = kinematics.fit_deviates(motion, site, local_metric, line)
    line = kinematics.build_line(
        motion, site, metric, (normal.first, normal.second), sign, measured
    )
    scan = approximate_df.scan_line(pivot.shape, site, line, work[0], work[1])
    log_mass = scan.log_mass + log(normal.first_width * normal.second_width)
    log_mass -= (normal.first**2 + normal.second**2) / 2
    return DistanceSlice(1 / parallax, position, site, motion, metric, normal, line, scan, log_mass)


@jit_kernel
def scan_parallax(
    star: Star, luminosity: Array, pivot: Pivot, sign: float, work: Array, out: Array
) -> float:
    """Fill `out` with a scan that zooms in on a narrow peak, and return ln of the integral."""
    cell_count = out.shape[1]
    first, step = star.first_edge, star.cell_width * CELL_COUNT / cell_count
    peak = total = 0.0
    for attempt in range(3):
        peak = LOG_ZERO
        for i in range(cell_count):
            parallax = out[PARALLAX, i] = first + (i + 0.5) * step
            value = kinematics.compute_log_position_weight(star, luminosity, parallax)
            if value > LOG_ZERO / 2:
                section = build_slice(star, pivot, parallax, sign, work)
                value += section.log_mass + kinematics.compute_log_jacobian(parallax)
                out[SHIFT, i] = section.scan.shift_score
                out[WIDTH, i] = section.scan.width_score
                out[LOG_DF, i] = max(section.scan.mean_log_df, -1e6)
            out[WEIGHT, i], peak = value, max(peak, value)
        if peak < LOG_ZERO / 2:
            return LOG_ZERO
        low, high, total = cell_count, 0, 0.0
        for i in range(cell_count):
            out[WEIGHT, i] = exp(out[WEIGHT, i] - peak)
            total += out[WEIGHT, i]
            if out[WEIGHT, i] > 1e-7:
                low, high = min(low, i), i
        if high - low >= _MIN_PEAK_WIDTH or attempt == 2:
            break
        low, high = max(low - 1, 0), min(high + 2, cell_count)
        first, step = first + low * step, step * (high - low) / cell_count
    for i in range(cell_count):
        out[WEIGHT, i] /= total
    return peak + log(total * step / star.parallax_error)


@jit_inline
def has_spike(weights: Array) -> bool:
    """Whether a scan has a peak that its cells do not resolve."""
    result = False
    for i in range(1, len(weights) - 2):
        threshold = max(_MIN_PEAK_WEIGHT, _SPIKE_RATIO * (weights[i - 1] + weights[i + 2]))
        result |= weights[i] + weights[i + 1] > threshold
    return result
