"""Quadrature of the DF along a line in velocity space, from a scan of the approximate DF."""

from typing import NamedTuple

from mpidyn.disc.approximation import approximate_df
from mpidyn.disc.approximation.approximate_df import LineScan, Site, VelocityLine
from mpidyn.disc.df import LOG_ZERO, Shape
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.elementary import log
from mpidyn.numerics.jit import jit_inline, jit_kernel
from mpidyn.numerics.quadrature import fill_gauss_rule

MAX_NODE_COUNT = 16  # of a Gauss rule
_MAX_NODE_LENGTH = 10.0  # the largest weight of a node, in line widths
_TAIL_DISTANCE = 6.0  # line widths, beyond which orbits are too eccentric to approximate
_LOG_DF_WEIGHT = 0.25  # of the error in ⟨ln f⟩, relative to those in the taper scores
_MAX_ERROR_SUM, _MAX_INCREMENT = 4.0, 0.01  # in tolerances: for a block, and for one star


class RuleTolerance(NamedTuple):
    """Limits a rule's errors in the taper scores and in ⟨ln f⟩.

    Similar stars have similar errors, which would accumulate over a catalogue. Their sign changes
    with the node count, so a rule must also keep the block's signed error sum small.
    """

    tolerance: float
    weight: float  # the fraction of the star's likelihood that the rule integrates
    error_sum: Array  # over the block's previous rules


@jit_inline
def _compute_norm(shift: float, width: float, log_df: float) -> float:
    return abs(shift) + abs(width) + _LOG_DF_WEIGHT * abs(log_df)


@jit_inline
def accept_errors(budget: RuleTolerance, shift: float, width: float, log_df: float) -> bool:
    """Return whether the errors are within `budget`; if so, add them to its error sum."""
    tolerance, weight, error_sum = budget
    a, b, c = error_sum[0], error_sum[1], error_sum[2]
    after = a + weight * shift, b + weight * width, c + weight * log_df
    limit = max(_compute_norm(a, b, c), _MAX_ERROR_SUM * tolerance)
    limit += _MAX_INCREMENT * weight * tolerance
    if _compute_norm(shift, width, log_df) > tolerance or _compute_norm(*after) > limit:
        return False
    error_sum[0], error_sum[1], error_sum[2] = after
    return True


@jit_inline
def increase_count(count: int) -> int:
    return min(count + 1 + count // 5, MAX_NODE_COUNT)


@jit_kernel
def fill_gauss_nodes(
    shape: Shape,
    site: Site,
    line: VelocityLine,
    scan: LineScan,
    min_count: int,
    budget: RuleTolerance,
    work: Array,
    rule: Array,
) -> int:
    """Fill `rule` with the smallest Gauss rule of the scan in `work` that meets `budget`."""
    count = min_count
    while True:
        fill_gauss_rule(work[0], work[1], rule[0, :count], rule[1, :count])
        shift, width, log_df = scan.shift_score, scan.width_score, scan.mean_log_df
        for k in range(count):
            scores = approximate_df.compute_taper_scores(shape, site, line, rule[0, k])
            shift, width = shift - rule[1, k] * scores[0], width - rule[1, k] * scores[1]
            log_df -= rule[1, k] * approximate_df.approximate_log_df(shape, site, line, rule[0, k])
        if count == MAX_NODE_COUNT or accept_errors(budget, shift, width, log_df):
            return count
        count = increase_count(count)


@jit_inline
def sum_tail_weight(line: VelocityLine, work: Array) -> float:
    total = 0.0
    for i in range(work.shape[1]):
        total += work[1, i] * (abs(work[0, i] - line.centre) > _TAIL_DISTANCE * line.width)
    return total


@jit_inline
def fill_scan_nodes(work: Array, rule: Array) -> int:
    """Fill `rule` with the scan's grid, which is valid even where the approximation is poor."""
    count = 0
    for i in range(work.shape[1]):
        if work[1, i] > 1e-8:
            rule[0, count], rule[1, count] = work[0, i], work[1, i]
            count += 1
    return count


@jit_inline
def drop_isolated_nodes(
    shape: Shape, site: Site, line: VelocityLine, scan: LineScan, count: int, rule: Array
) -> float:
    """Zero the Gauss nodes that lie between two peaks, and return their total weight.

    Such a node represents too long an interval, which would overestimate the integral of other DFs.
    """
    dropped = 0.0
    for k in range(count):
        length = scan.log_mass + compute_log_weight(shape, site, line, rule[0, k], rule[1, k])
        if length > log(_MAX_NODE_LENGTH * max(line.width, site.speed / 10)):
            dropped, rule[1, k] = dropped + rule[1, k], 0.0
    return dropped


@jit_inline
def compute_log_weight(
    shape: Shape, site: Site, line: VelocityLine, v: float, weight: float
) -> float:
    """Return ln(`weight` / approximate DF at `v`), which is the node's weight for the exact DF."""
    approximate = approximate_df.approximate_log_df(shape, site, line, v)
    return max(log(weight) - approximate, LOG_ZERO) if approximate > LOG_ZERO else LOG_ZERO
