"""Builds a shard's star integrals: places the nodes, computes their actions and packs them."""

from collections.abc import Iterator

import numpy as np

from mpidyn.disc.actions import Actions
from mpidyn.disc.df import Shape, log_df
from mpidyn.disc.galaxy import Galaxy
from mpidyn.disc.kinematics import LOG_ROOT_2PI, Star
from mpidyn.disc.quadrature import node_placement as placement
from mpidyn.disc.quadrature.node_placement import MAX_HERMITE_COUNT, QuadratureResolution
from mpidyn.disc.quadrature.packed_integrals import BASE_FIELD_COUNT, PackedIntegrals, pack_nodes
from mpidyn.disc.quadrature.parallax_scan import Pivot
from mpidyn.interfaces.likelihood import BLOCK_SIZE
from mpidyn.numerics.arrays import Array, Arrays

RESOLUTIONS = (
    QuadratureResolution(2, 6, 20, 32, 1e-3, 0.03),
    QuadratureResolution(3, 8, 24, 40, 3e-4, 0.02),
    QuadratureResolution(4, 10, 48, 56, 6e-5, 0.01),
    QuadratureResolution(5, 12, 64, 72, 2e-5, 0.005),
    QuadratureResolution(7, 14, 96, 96, 6e-6, 0.003),
    QuadratureResolution(10, 16, 96, 128, 2e-6, 0.002),
)
"""One per level, and an extra one for small catalogues. The v_los node count grows fastest, because
its error is correlated between stars.
"""

_PRUNING_THRESHOLD = 256  # nodes per star


def build_hermite_rule(count: int) -> tuple[Array, Array]:
    """Nodes and weights for the mean over a standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, weights / weights.sum()


def build_pivot(galaxy: Galaxy, shape: Shape, offset: float = 0.0, scatter: float = 0.0) -> Pivot:
    # The maximum of f on retrograde orbits, times 1,000 km/s of v_los.
    highest = log_df(shape, 0, 0, -np.geomspace(100, 5000, 32)).max()
    bound = float(highest + np.log(1000))
    return Pivot(shape, galaxy.sun, galaxy.tables, float(offset), float(scatter), bound)


def iterate_block_nodes(
    stars: Arrays, pivot: Pivot, resolution: QuadratureResolution
) -> Iterator[tuple[Array, Array]]:
    """Yield each block's nodes (field, node), and the node count of each of its stars."""
    hermite = np.zeros((MAX_HERMITE_COUNT, 2, MAX_HERMITE_COUNT))
    for count in range(1, MAX_HERMITE_COUNT + 1):
        hermite[count - 1, :, :count] = build_hermite_rule(count)
    buffer = np.empty((2 * placement.count_max_nodes(resolution), placement.FIELD_COUNT))
    for table, luminosity in zip(stars["stars"], stars["luminosity"], strict=True):
        counts, error_sum, parts, start = np.zeros(len(table), int), np.zeros(3), [], 0
        while start < len(table):
            rest = table[start:], luminosity[start:]
            inputs = *rest, pivot, resolution, hermite, error_sum
            placed_count = placement.place_nodes(*inputs, buffer, counts[start:])
            parts.append(buffer[: counts[start : start + placed_count].sum()].T.copy())
            start += placed_count
        yield np.hstack(parts), counts


def build_star_integrals(
    galaxy: Galaxy, stars: Arrays, pivot: Pivot, resolution: QuadratureResolution, radial: bool
) -> PackedIntegrals:
    """∫ p(data | x, v) f of each star in a shard's blocks."""
    lane_count = stars["stars"].shape[1]

    def build_block(table: Array, placed: tuple[Array, Array]) -> PackedIntegrals:
        nodes, counts = placed
        star_index = np.repeat(np.arange(lane_count), counts)
        fields = pack_star_nodes(galaxy, nodes, Star(*table.T), counts, radial)
        kept = _select_significant_nodes(pivot, resolution, fields, star_index, counts)
        counts = np.bincount(star_index[kept], minlength=lane_count)
        return PackedIntegrals.from_counts(counts, fields[:, kept])

    blocks = map(
        build_block, stars["stars"], iterate_block_nodes(stars, pivot, resolution), strict=True
    )
    return PackedIntegrals.from_blocks(blocks, lane_count)


def _select_significant_nodes(
    pivot: Pivot, resolution: QuadratureResolution, fields: Array, star_index: Array, counts: Array
) -> Array:
    """Return a mask without the nodes of large uniform grids at which the DF is negligible."""
    kept = counts[star_index] <= _PRUNING_THRESHOLD
    if kept.all():
        return kept
    subset, stars = fields[:, ~kept], star_index[~kept]
    padded = np.pad(subset, ((0, 0), (0, -len(stars) % BLOCK_SIZE)))
    integrals = PackedIntegrals.from_single_nodes(padded.reshape(len(subset), -1, BLOCK_SIZE))
    has_rv = len(subset) > BASE_FIELD_COUNT
    radial = np.array([[pivot.rv_offset, pivot.rv_scatter]]) if has_rv else None
    terms = integrals.compute_logs(np.array([pivot.shape]), radial).ravel()[: len(stars)]
    peak = np.full(len(counts), -np.inf)
    np.maximum.at(peak, stars, terms)
    kept[~kept] = terms >= peak[stars] + np.log(resolution.tolerance / 10)
    return kept


def pack_star_nodes(galaxy: Galaxy, nodes: Array, star: Star, counts: Array, radial: bool) -> Array:
    velocity = nodes[placement.VR : placement.VZ + 1]
    jr, jz, jphi = galaxy.actions(nodes[placement.R], nodes[placement.Z], velocity)
    actions = Actions(jr + nodes[placement.EXTRA_JR], jz + nodes[placement.EXTRA_JZ], jphi)
    log_weight = nodes[placement.LOG_WEIGHT]
    if not radial:
        return pack_nodes(galaxy, log_weight, actions)
    residual = np.repeat(star.radial_velocity, counts) - nodes[placement.V_LOS]
    variance = np.repeat(star.radial_variance, counts)
    log_weight = log_weight - LOG_ROOT_2PI * (variance >= 0)
    return pack_nodes(galaxy, log_weight, actions, residual, variance)
