"""Places each star's quadrature nodes for the pivot's DF and the star's data.

The integrals over parallax and v_los use Gauss rules of the approximate integrand, so that only the
nearly constant ratio of exact to approximate DF remains. A rule grows until it reproduces the
scan's taper scores. Uniform grids replace it for a star in the DF's tails, where the approximation
fails, or with an unresolved peak in distance, such as a second one beyond the Galactic centre.
"""

import math
from typing import NamedTuple

import numpy as np

from mpidyn.disc import kinematics
from mpidyn.disc.approximation import approximate_df
from mpidyn.disc.df import LOG_ZERO, Shape, compute_rates
from mpidyn.disc.galaxy import add_scaled
from mpidyn.disc.kinematics import CELL_COUNT, Star
from mpidyn.disc.quadrature import line_rule, parallax_scan
from mpidyn.disc.quadrature.line_rule import MAX_NODE_COUNT, RuleTolerance
from mpidyn.disc.quadrature.parallax_scan import LOG_DF, PARALLAX, SHIFT, WEIGHT, WIDTH, Pivot
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.elementary import exp, log
from mpidyn.numerics.jit import jit_inline, jit_kernel
from mpidyn.numerics.quadrature import fill_gauss_rule

MAX_HERMITE_COUNT = 5  # nodes along each proper motion
FIELD_COUNT = 10
R, Z, VR, VPHI, VZ, LOG_WEIGHT, EXTRA_JR, EXTRA_JZ, V_LOS, DISTANCE = range(FIELD_COUNT)

_NEGLIGIBLE = 1e-3  # of the tolerance
_MAX_TAIL_WEIGHT = 0.02  # of a star's likelihood on eccentric orbits
_MAX_SCALED_ACTION = 10.0  # Jr/⟨Jr⟩ + Jz/⟨Jz⟩ beyond which a star is in the tails
_MAX_LOG_EXCESS = 7.0  # ln of a node's weight, over that expected from the DF there
_REFINEMENT = 4  # of the v_los scans of a star in the tails


class QuadratureResolution(NamedTuple):
    parallax_count: int  # this and `velocity_count` are minimum node counts
    velocity_count: int
    cell_count: int  # of a scan in parallax
    step_count: int  # of a scan in v_los
    tolerance: float  # in a star's taper scores
    max_variance: float  # the fraction from proper-motion errors that one node covers


type WorkArrays = tuple[Array, Array, Array, Array]  # error sum, Hermite rules, scan, rule


@jit_inline
def count_max_nodes(resolution: QuadratureResolution) -> int:
    """Return an upper bound on the node count of one star."""
    parallax_count = 2 * max(resolution.cell_count, CELL_COUNT)
    return parallax_count * MAX_HERMITE_COUNT**2 * _REFINEMENT * resolution.step_count


@jit_inline
def _count_hermite_nodes(width: float, max_variance: float) -> int:
    """Return the node count for a deviate that the DF narrows to `width`."""
    narrowed = (1 - width * width) / max_variance
    return 1 + (narrowed > 1) + (narrowed > 8) + (narrowed > 24) + (narrowed > 99)


@jit_kernel
def _fill_slice_nodes(
    shape: Shape,
    section: parallax_scan.DistanceSlice,
    resolution: QuadratureResolution,
    weight: tuple[float, float],
    arrays: WorkArrays,
    out: Array,
) -> int:
    """Write the nodes of one distance, whose `weight` is (ln weight, fraction of the star).

    If `work` is longer than `resolution.step_count`, every point of the scan becomes a node.
    """
    error_sum, hermite, work, rule = arrays
    site, normal, motion, metric = section.site, section.deviates, section.motion, section.metric
    first_count = _count_hermite_nodes(normal.first_width, resolution.max_variance)
    second_count = _count_hermite_nodes(normal.second_width, resolution.max_variance)

    # A deviate with one node still adds its variance to the mean actions.
    radial = vertical = 0.0
    for axis in range(2):
        step = add_scaled(motion.first, motion.second, normal.slope) if axis == 0 else motion.second
        step = kinematics.project_step(metric, section.line, step)
        half = (normal.first_width if axis == 0 else normal.second_width) ** 2 / 2
        if (first_count if axis == 0 else second_count) == 1:
            radial += half * kinematics.dot_metric((metric[0], metric[1], 0.0), step, step)
            vertical += half * metric[2] * step[2] ** 2
    rate_r, rate_z = compute_rates(shape, site.R * site.speed)

    n = 0
    for pair in range(first_count * second_count):
        i, j = pair // second_count, pair % second_count
        a, b = hermite[first_count - 1, 0, i], hermite[second_count - 1, 0, j]
        first = normal.first + normal.first_width * a
        second = normal.second + normal.slope * normal.first_width * a + normal.second_width * b
        measured, sign = (section.line.measured, section.line.precision), section.line.sign
        line = kinematics.build_line(motion, site, metric, (first, second), sign, measured)
        tolerance = resolution.tolerance / math.sqrt(weight[1])
        scan = approximate_df.scan_line(shape, site, line, work[0], work[1])
        if scan.log_mass < LOG_ZERO / 2:
            continue
        count, dropped = 0, np.inf
        fraction = hermite[first_count - 1, 1, i] * hermite[second_count - 1, 1, j]
        if work.shape[1] == resolution.step_count:
            budget = RuleTolerance(tolerance, weight[1] * fraction, error_sum)
            start = resolution.velocity_count
            count = line_rule.fill_gauss_nodes(shape, site, line, scan, start, budget, work, rule)
            dropped = line_rule.drop_isolated_nodes(shape, site, line, scan, count, rule)
        if dropped > tolerance / 10:
            count = line_rule.fill_scan_nodes(work, rule)
        log_weight = weight[0] + scan.log_mass - section.log_mass + radial + vertical
        log_weight += (a * a + b * b - first * first - second * second) / 2
        log_weight += log(fraction * normal.first_width * normal.second_width)
        for k in range(count):
            own_weight = line_rule.compute_log_weight(shape, site, line, rule[0, k], rule[1, k])
            if own_weight > LOG_ZERO:
                out[n, R], out[n, Z] = section.position.R, section.position.z
                velocity = add_scaled(line.origin, line.direction, rule[0, k])
                out[n, VR], out[n, VPHI], out[n, VZ] = velocity
                out[n, LOG_WEIGHT], out[n, V_LOS] = log_weight + own_weight, rule[0, k]
                out[n, EXTRA_JR], out[n, EXTRA_JZ] = radial / rate_r, vertical / rate_z
                out[n, DISTANCE] = section.distance
                n += 1
    return n


@jit_kernel
def _fill_parallax_rule(
    star: Star,
    pivot: Pivot,
    sign: float,
    resolution: QuadratureResolution,
    scan_rows: Array,
    arrays: WorkArrays,
) -> int:
    """Fill `rule` with parallaxes and weights, and return the node count.

    Return 0 if a node lies where the DF is negligible, and hence poorly approximated.
    """
    error_sum, _, work, rule = arrays
    mean, spread = approximate_df.compute_mean_and_std(scan_rows[PARALLAX], scan_rows[WEIGHT])
    count = min(resolution.parallax_count + (spread > 0.05 * mean), MAX_NODE_COUNT)
    while True:
        fill_gauss_rule(scan_rows[PARALLAX], scan_rows[WEIGHT], rule[0, :count], rule[1, :count])
        shift = width = log_df = 0.0
        for i in range(resolution.cell_count):
            shift += scan_rows[WEIGHT, i] * scan_rows[SHIFT, i]
            width += scan_rows[WEIGHT, i] * scan_rows[WIDTH, i]
            log_df += scan_rows[WEIGHT, i] * scan_rows[LOG_DF, i]
        expected = log_df
        for k in range(count):
            scan = parallax_scan.build_slice(star, pivot, rule[0, k], sign, work).scan
            if log(rule[1, k]) + expected - scan.mean_log_df > _MAX_LOG_EXCESS:
                return 0
            shift -= rule[1, k] * scan.shift_score
            width -= rule[1, k] * scan.width_score
            log_df -= rule[1, k] * scan.mean_log_df
        budget = RuleTolerance(resolution.tolerance, 1.0, error_sum)
        if count == MAX_NODE_COUNT or line_rule.accept_errors(budget, shift, width, log_df):
            return count
        count = line_rule.increase_count(count)


@jit_kernel
def _fill_parallax_grid(resolution: QuadratureResolution, scan_rows: Array, rule: Array) -> int:
    """Fill `rule` with uniformly spaced cells of the scan, and return the node count."""
    spread = approximate_df.compute_mean_and_std(scan_rows[PARALLAX], scan_rows[WEIGHT])[1]
    cell = scan_rows[PARALLAX, 1] - scan_rows[PARALLAX, 0]
    stride, count = min(max(int(2 * spread / (cell * resolution.parallax_count)), 1), 2), 0
    for i in range(stride // 2, scan_rows.shape[1], stride):
        if scan_rows[WEIGHT, i] > 1e-8:
            rule[0, count], rule[1, count] = scan_rows[PARALLAX, i], stride * scan_rows[WEIGHT, i]
            count += 1
    return count


@jit_inline
def _is_in_tails(shape: Shape, section: parallax_scan.DistanceSlice, work: Array) -> bool:
    """`work` must hold the scan of `section`."""
    site, line = section.site, section.line
    velocity = add_scaled(line.origin, line.direction, line.centre)
    jr, jz = approximate_df.approximate_actions(site, velocity)
    rate_r, rate_z = compute_rates(shape, site.R * velocity[1])
    is_eccentric = line_rule.sum_tail_weight(line, work) > _MAX_TAIL_WEIGHT
    return is_eccentric or rate_r * jr + rate_z * jz > _MAX_SCALED_ACTION


@jit_kernel
def place_nodes(
    stars: Array,
    luminosity: Array,
    pivot: Pivot,
    resolution: QuadratureResolution,
    hermite: Array,
    error_sum: Array,
    out: Array,
    counts: Array,
) -> int:
    """Write the nodes of as many stars as fit to `out` (node, field); return that star count.

    The weights exclude the Gaussian of a measured v_los.
    """
    work = np.empty((2, resolution.step_count))
    scan_rows = np.zeros((2, parallax_scan.SCAN_ROW_COUNT, resolution.cell_count))
    fine = np.empty((2, _REFINEMENT * resolution.step_count))
    velocities = np.empty((2, _REFINEMENT * resolution.step_count))
    dense = np.zeros((parallax_scan.SCAN_ROW_COUNT, max(resolution.cell_count, CELL_COUNT)))
    parallaxes = np.empty((2, dense.shape[1]))
    log_mass = np.empty(2)
    n = 0
    for s in range(len(stars)):
        if n + count_max_nodes(resolution) > len(out):
            return s
        star, factor, start = kinematics.get_star(stars[s]), luminosity[s], n
        counts[s] = 0
        if star.cell_width == 0:
            continue
        log_mass[1] = LOG_ZERO
        for side in range(2):
            sign, rows = 1.0 - 2 * side, scan_rows[side]
            log_mass[side] = parallax_scan.scan_parallax(star, factor, pivot, sign, work, rows)
            mode = max(star.parallax, kinematics.get_cell_centre(star, 0))
            mode = min(mode, kinematics.get_cell_centre(star, CELL_COUNT - 1))
            bound = kinematics.compute_log_position_weight(star, factor, mode)
            bound += kinematics.compute_log_jacobian(mode) + pivot.log_retrograde
            if log_mass[0] > max(bound - log(_NEGLIGIBLE * resolution.tolerance), LOG_ZERO / 2):
                break
        main = int(log_mass[1] > log_mass[0])
        peak, rows = log_mass[main], scan_rows[main]
        mean = approximate_df.compute_mean_and_std(rows[PARALLAX], rows[WEIGHT])[0]
        if peak < LOG_ZERO / 2:
            continue
        section = parallax_scan.build_slice(star, pivot, mean, 1.0 - 2 * main, work)
        use_grid = _is_in_tails(pivot.shape, section, work) or parallax_scan.has_spike(rows[WEIGHT])
        for side in range(2):
            fraction, sign = exp(log_mass[side] - peak), 1.0 - 2 * side
            if fraction < 10 * _NEGLIGIBLE * resolution.tolerance:
                continue
            relaxed = resolution
            if fraction < 0.5:
                reduction = 1 + (fraction < resolution.tolerance)
                parallax_count = max(resolution.parallax_count - reduction, 1)
                velocity_count = max(resolution.velocity_count - reduction, 2)
                limits = resolution.tolerance / fraction, resolution.max_variance / fraction
                scan_sizes = resolution.cell_count, resolution.step_count
                relaxed = QuadratureResolution(parallax_count, velocity_count, *scan_sizes, *limits)
            count, buffer = 0, work
            if not use_grid:
                arrays = error_sum, hermite, work, parallaxes
                count = _fill_parallax_rule(star, pivot, sign, relaxed, scan_rows[side], arrays)
            if count == 0:
                log_mass[side] = parallax_scan.scan_parallax(star, factor, pivot, sign, work, dense)
                count, buffer = _fill_parallax_grid(relaxed, dense, parallaxes), fine
            for k in range(count):
                section = parallax_scan.build_slice(star, pivot, parallaxes[0, k], sign, work)
                if parallaxes[1, k] > 0 and section.log_mass > LOG_ZERO / 2:
                    weight = log_mass[side] + log(parallaxes[1, k]), parallaxes[1, k]
                    arrays = error_sum, hermite, buffer, velocities
                    n += _fill_slice_nodes(pivot.shape, section, relaxed, weight, arrays, out[n:])
        counts[s] = n - start
    return len(stars)
