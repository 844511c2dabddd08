"""Builds a shard's quadrature tables for a given level and pivot."""

import math

import numpy as np

from mpidyn.disc.df import Shape
from mpidyn.disc.galaxy import Galaxy
from mpidyn.disc.kinematics import CELL_COUNT
from mpidyn.disc.normalisation import action_grid, position_integrals
from mpidyn.disc.normalisation.action_grid import PART_COUNT
from mpidyn.disc.normalisation.density import build_density_integrals, build_tail_integrals
from mpidyn.disc.normalisation.position_integrals import DensityMesh, DensityProbes
from mpidyn.disc.options import LikelihoodOptions
from mpidyn.disc.parameters import LN_JTRANS, RV_OFFSET, RV_SCATTER
from mpidyn.disc.quadrature.node_placement import QuadratureResolution
from mpidyn.disc.quadrature.parallax_scan import Pivot
from mpidyn.disc.quadrature.star_integrals import RESOLUTIONS, build_pivot, build_star_integrals
from mpidyn.interfaces import likelihood
from mpidyn.interfaces.communicator import Communicator
from mpidyn.interfaces.likelihood import QuadratureSpec, QuadratureTables, RaggedArray, Shard
from mpidyn.numerics.arrays import Array, Arrays

RATE_COLUMNS = [Shape._fields.index(name) for name in ("ln_rate_r", "ln_rate_z")]

_SMALL_SAMPLE, _LARGE_SAMPLE = 5000, 35_000  # stars
_MAX_STRIDE = 8  # its square root is the error of the first pivot, in sigmas
_MIN_LN_JTRANS = 4.0  # for which the first level's nodes are placed
_SHARP_TAPER = 0.01  # 2/J_trans above which the posterior may include a step function
_POINT_FACTOR = 1500  # P_S's point count over √N; quasi-random errors fall nearly as 1/count
_POSITION_ERROR = 0.006  # in ln of one star's normalisation, times √N
_MAX_LOG_RATE_EXCESS = 2.5  # over both the pivot's and the initial estimate's


def build_tables(
    shard: Shard, quadrature: QuadratureSpec, communicator: Communicator
) -> QuadratureTables:
    galaxy, options = Galaxy.from_arrays(shard.shared), LikelihoodOptions.from_arrays(shard.shared)
    point = shard.shared["guess"] if quadrature.pivot is None else np.array(quadrature.pivot)
    point = _widen_taper(point, quadrature.level)
    pivot = build_point_pivot(galaxy, options, point)
    # Without a pivot, a subsample of the stars locates the posterior well enough.
    stride, max_stride = 1, _MAX_STRIDE if quadrature.pivot is None else 1
    while stride < max_stride and options.star_count >= 2 * stride * _SMALL_SAMPLE:
        stride *= 2
    shard = thin_shard(shard, stride)
    count, level = options.star_count // stride, quadrature.level
    stars: dict[str, RaggedArray] = {}
    # The normalisation is first, so that its work arrays are freed before nodes are allocated.
    if options.has_selection:
        shared = _tabulate_selection(pivot.shape, shard, count, level, communicator)
    else:
        shared, stars = _tabulate_positions(pivot.shape, shard, count, level, communicator)
    resolution = _choose_resolution(count, level)
    integrals = build_star_integrals(galaxy, shard.stars, pivot, resolution, options.has_rv)
    one = np.ones(len(shard.blocks), int)
    stars |= {
        "values": RaggedArray(integrals.sizes[:, 0], integrals.values),
        "widths": RaggedArray(integrals.sizes[:, 1], integrals.widths),
        "slots": RaggedArray(one, integrals.slots),
        "sizes": RaggedArray(one, integrals.sizes),
    }
    return QuadratureTables(stars, shared | {"stride": np.array([stride]), "pivot": point})


def build_point_pivot(galaxy: Galaxy, options: LikelihoodOptions, point: Array) -> Pivot:
    radial = point[RV_OFFSET : RV_SCATTER + 1] if options.has_rv else ()
    return build_pivot(galaxy, galaxy.shape(point), *radial)


def thin_shard(shard: Shard, stride: int) -> Shard:
    """Keep every `stride`-th star of each block, with the summed `weight` of its group."""
    stars = {name: np.ascontiguousarray(array[:, ::stride]) for name, array in shard.stars.items()}
    weight = np.add.reduceat(shard.stars["weight"], range(0, likelihood.BLOCK_SIZE, stride), axis=1)
    return shard._replace(stars=stars | {"weight": weight})


def _widen_taper(point: Array, level: int) -> Array:
    """Apply a lower bound to ln J_trans.

    Nodes for a wide taper also integrate a sharp one. Nodes for a sharp taper leave none inside it,
    which would trap the sampler there.
    """
    point = point.copy()
    point[LN_JTRANS] = max(point[LN_JTRANS], _MIN_LN_JTRANS - level / 4)
    return point


def _choose_resolution(star_count: int, level: int) -> QuadratureResolution:
    # A small sample has a wide posterior, which extends further from the pivot, and costs little.
    resolution = RESOLUTIONS[level + (star_count < _SMALL_SAMPLE)]
    # Part of the error is correlated between stars, while posterior widths fall as 1/√N.
    factor = min(math.sqrt(_LARGE_SAMPLE / star_count), 1.0)
    return resolution._replace(tolerance=resolution.tolerance * factor)


def _tabulate_selection(
    pivot: Shape, shard: Shard, star_count: int, level: int, communicator: Communicator
) -> Arrays:
    """Build the action grid of P_S for `star_count` stars, and evaluate it at the pivot."""
    exponent = max(math.ceil(math.log2(_POINT_FACTOR * math.sqrt(star_count))), 15) + level
    # Rows wider than the taper make ln L oscillate with J_taper, in proportion to N.
    row_count = 64 * (max(math.ceil(math.log2(star_count / 256)), 3) + level)
    galaxy, volumes = Galaxy.from_arrays(shard.shared), shard.shared["volumes"]
    grid = action_grid.build_action_grid(
        galaxy, pivot, volumes, (2**exponent, row_count), communicator
    )
    parts = action_grid.evaluate_selection_parts(grid, np.array([pivot]), range(PART_COUNT))
    return grid | {"unit": np.array([parts.sum()])}


def _tabulate_positions(
    pivot: Shape, shard: Shard, star_count: int, level: int, communicator: Communicator
) -> tuple[Arrays, dict[str, RaggedArray]]:
    """Build the integrals of ρ and its lower bound on a mesh, and each star's position nodes."""
    # These errors are correlated between stars, so the tolerance falls as 1/√N.
    tolerance = _POSITION_ERROR / math.sqrt(max(star_count, _SMALL_SAMPLE / 10)) / 3**level
    level += star_count >= 4 * _SMALL_SAMPLE
    mesh = DensityMesh.from_extent(shard.shared["extent"], level)
    R, z = mesh.build_positions()
    galaxy = Galaxy.from_arrays(shard.shared)
    integrals = build_density_integrals(galaxy, pivot, R, z, level)
    log_density = integrals.compute_logs(position_integrals.build_probe_shapes(pivot))
    probes = DensityProbes(mesh, mesh.build_table(log_density, np.arange(len(R))), galaxy.sun)
    rows, luminosity = shard.stars["stars"], shard.stars["luminosity"]
    counts, placed = np.zeros(rows.shape[:2], np.int32), [np.empty((0, 3))]
    buffer = np.empty((rows.shape[1] * CELL_COUNT, 3))
    for block, count in enumerate(counts):
        data = rows[block], luminosity[block]
        position_integrals.place_position_nodes(*data, probes, 2 + level, tolerance, buffer, count)
        placed.append(buffer[: count.sum()].copy())
    nodes = np.concatenate(placed)
    indices = np.flatnonzero(communicator.allreduce_exact_sum(mesh.mark_used(nodes)[None]))
    sharp = star_count >= _SMALL_SAMPLE / 4**level and pivot.sharpness > _SHARP_TAPER
    arguments = galaxy, pivot, R[indices], z[indices]
    density = build_density_integrals(*arguments, level, sharp).to_arrays("density_")
    floor = build_tail_integrals(*arguments).to_arrays("floor_")
    shapes = np.array([pivot, galaxy.shape(shard.shared["guess"])])
    max_rates = shapes[:, RATE_COLUMNS].max(axis=0) + _MAX_LOG_RATE_EXCESS
    shared = {"mesh_indices": indices, "level": np.array([level]), "max_rates": max_rates}
    return density | floor | shared, {
        "positions": RaggedArray(counts.sum(axis=1), nodes),
        "position_counts": RaggedArray(np.ones(len(counts), int), counts),
    }
