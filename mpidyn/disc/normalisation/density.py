"""ρ(R, z) = ∫ d³v f, by a product quadrature whose nodes are placed for a pivot."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from mpidyn.disc.approximation import approximate_df
from mpidyn.disc.approximation.importance_sampler import approximate_moments
from mpidyn.disc.df import LOG_ZERO, Shape, compute_retrograde_odds
from mpidyn.disc.galaxy import Galaxy, Tables
from mpidyn.disc.quadrature import line_rule
from mpidyn.disc.quadrature.line_rule import MAX_NODE_COUNT, RuleTolerance
from mpidyn.disc.quadrature.packed_integrals import PackedIntegrals, pack_nodes
from mpidyn.disc.quadrature.plane_integrals import PlaneIntegrals
from mpidyn.disc.quadrature.star_integrals import build_hermite_rule
from mpidyn.interfaces.likelihood import BLOCK_SIZE
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.jit import jit_kernel

_STEP_COUNT = 128  # of a scan in vφ
_MIN_TAPERED_FRACTION = 1e-3  # of the stars at a position, above which the taper needs a fine grid
_TAIL_EDGES = np.geomspace(3.0, 30.0, 17)  # edges of cells, in scales above the mean vφ


type VelocityNodes = tuple[Array, Array, Array]
"""Each plane's position index (sorted), cylindrical velocities (3, plane, node) and ln weights."""


def _build_velocity_nodes(
    galaxy: Galaxy, pivot: Shape, R: Array, z: Array, level: int, sharp: bool = False
) -> VelocityNodes:
    """Build a Gauss rule in vφ, times Gauss-Hermite rules in vR and vz.

    The latter have a node at zero, so that the density of an unresolved cold DF is overestimated.
    With `sharp`, positions near the taper get a fine grid in vφ, which resolves a step function.
    """
    rules = np.zeros((4, len(R), _STEP_COUNT))
    rules[1] = LOG_ZERO
    _fill_vphi_rules(pivot, galaxy.tables, R, z, level, sharp, rules)
    used = rules[1] > LOG_ZERO / 2
    index, (vphi, log_weight, sigma_r, sigma_z) = np.nonzero(used)[0], rules[:, used]

    mirror = compute_retrograde_odds(pivot, R[index] * vphi) > 1e-6
    order = np.argsort(np.append(index, index[mirror]), kind="stable")
    vphi = np.append(vphi, -vphi[mirror])[order]
    index, log_weight, sigma_r, sigma_z = (
        np.append(values, values[mirror])[order] for values in (index, log_weight, sigma_r, sigma_z)
    )

    # The actions are even in (vR, vz) together, so vz ≥ 0 suffices.
    x, x_weight = build_hermite_rule(5 + 2 * (level // 2))
    y, y_weight = build_hermite_rule(9 + 2 * level)
    half = len(y) // 2
    y, y_weight = y[half:], y_weight[half:] * np.where(np.arange(half + 1), 2, 1)
    x, y = (values.ravel() for values in np.meshgrid(x, y, indexing="ij"))
    plane = np.log(2 * np.pi * np.outer(x_weight, y_weight).ravel()) + (x * x + y * y) / 2
    velocity = np.outer(sigma_r, x), np.outer(vphi, np.ones(len(x))), np.outer(sigma_z, y)
    log_weight = np.add.outer(log_weight + np.log(sigma_r * sigma_z), plane)
    return index, np.array(velocity), log_weight


def _build_tail_nodes(galaxy: Galaxy, pivot: Shape, R: Array, z: Array) -> VelocityNodes:
    """Build a coarse grid for stars that rotate two dispersions faster than the pivot's mean."""
    centre, scale = approximate_moments(galaxy, pivot, R, z)[1]
    index = np.repeat(np.arange(len(R)), len(_TAIL_EDGES) - 1)
    velocity = centre[:, index]
    velocity[1] += np.outer(scale[1], np.sqrt(_TAIL_EDGES[1:] * _TAIL_EDGES[:-1])).ravel()
    # A logistic density is four scales wide.
    volume = np.outer(4 * 4 * scale.prod(axis=0), np.diff(_TAIL_EDGES))
    return index, velocity[..., None], np.log(volume).reshape(-1, 1)


def build_density_integrals(
    galaxy: Galaxy, pivot: Shape, R: Array, z: Array, level: int, sharp: bool = False
) -> PlaneIntegrals:
    """Build the integrals that give ρ at each position (kpc)."""
    build = partial(_build_velocity_nodes, galaxy, pivot, level=level, sharp=sharp)
    return PlaneIntegrals.from_blocks(_build_in_blocks(galaxy, build, R, z))


def build_tail_integrals(galaxy: Galaxy, pivot: Shape, R: Array, z: Array) -> PackedIntegrals:
    """Build a lower bound on ρ, for a taper that removes every node placed for the pivot."""
    blocks = _build_in_blocks(galaxy, partial(_build_tail_nodes, galaxy, pivot), R, z)
    return PackedIntegrals.from_blocks(
        PackedIntegrals.from_counts(counts, fields[..., 0]) for counts, fields in blocks
    )


def _build_in_blocks(
    galaxy: Galaxy, rule: Callable[[Array, Array], VelocityNodes], R: Array, z: Array
) -> Iterator[tuple[Array, Array]]:
    """Yield each block's plane counts and nodes (field, plane, node): at least one block."""
    for start in range(0, max(len(R), 1), BLOCK_SIZE):
        radii, heights = R[start : start + BLOCK_SIZE], z[start : start + BLOCK_SIZE]
        index, velocity, log_weight = rule(radii, heights)
        actions = galaxy.actions(radii[index, None], heights[index, None], velocity)
        yield np.bincount(index, minlength=BLOCK_SIZE), pack_nodes(galaxy, log_weight, actions)


@jit_kernel
def _fill_vphi_rules(
    shape: Shape, tables: Tables, R: Array, z: Array, level: int, sharp: bool, out: Array
) -> None:
    """Fill `out` (4, position, node) with vφ, its ln weight, σ_R and σ_z."""
    work, rule = np.empty((2, _STEP_COUNT)), np.empty((2, _STEP_COUNT))
    start = min(5 + 2 * level, MAX_NODE_COUNT)
    budget = RuleTolerance(1e-3 / 4**level, 0.0, np.zeros(3))
    for n in range(len(R)):
        site = approximate_df.evaluate_potential(tables, R[n], z[n])
        line = approximate_df.build_vphi_line(shape, site)
        scan = approximate_df.scan_line(shape, site, line, work[0], work[1])
        if sharp and scan.shift_score > _MIN_TAPERED_FRACTION:
            count = line_rule.fill_scan_nodes(work, rule)
        else:
            count = line_rule.fill_gauss_nodes(shape, site, line, scan, start, budget, work, rule)
            dropped = line_rule.drop_isolated_nodes(shape, site, line, scan, count, rule)
            if dropped > budget.tolerance / 10:
                count = line_rule.fill_scan_nodes(work, rule)
        for k in range(count):
            radial, _, vertical = approximate_df.compute_precisions(shape, site, R[n] * rule[0, k])
            # Jr grows with vR as 1/κ of the guiding centre.
            radial *= max(rule[0, k] / site.speed, 0.5)
            log_weight = line_rule.compute_log_weight(shape, site, line, rule[0, k], rule[1, k])
            out[0, n, k], out[1, n, k] = rule[0, k], log_weight + scan.log_mass
            out[2, n, k] = min(1 / math.sqrt(radial), site.speed / 2)
            out[3, n, k] = min(1 / math.sqrt(vertical), site.speed / 2)
