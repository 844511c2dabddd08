"""The local model's likelihood on one shard. Worker ranks import it: use numpy and numba only."""

from functools import partial

import numpy as np

from mpidyn.interfaces import likelihood as interface
from mpidyn.interfaces.communicator import Communicator
from mpidyn.interfaces.likelihood import (
    BLOCK_SIZE,
    QuadratureSpec,
    QuadratureTables,
    Shard,
    StarQuantity,
)
from mpidyn.local.normalisation import expected_count
from mpidyn.local.normalisation.expected_count import PART_SIZE, AreaQuadrature
from mpidyn.local.population import build_populations, pull_back_populations
from mpidyn.local.quadrature import metropolis, star_likelihood
from mpidyn.local.quadrature.gauss_rules import build_block_nodes
from mpidyn.local.quadrature.nodes import DistanceNodes, build_node_rows, count_node_rows
from mpidyn.local.quadrature.star_gradient import add_star_cotangents
from mpidyn.local.star_results import compute_star_quantities
from mpidyn.local.stars.blocks import StarBlocks, compute_log_weights
from mpidyn.numerics.arrays import Array

EXTRA_NODE_COUNTS = (0, 1, 2, 4, 8)  # by quadrature level
_NO_ROWS = np.empty((0, BLOCK_SIZE), np.float32)


class LocalLikelihood:
    """The partial sums are each sample's Σ ln L, followed by each sample's N̄."""

    level_count, uses_pivot = len(EXTRA_NODE_COUNTS), False

    def __init__(self, shard: Shard, communicator: Communicator, tables: QuadratureTables) -> None:
        self._stars = stars = StarBlocks.from_shard(shard)
        self._first_block = shard.blocks.start
        self._layers = np.array(shard.shared["layers"])
        self._normalised_counts = np.array(shard.shared["normalised_counts"])
        self._blocks = blocks = np.arange(len(shard.blocks))
        self._x_moments = tables.stars["x_moments"].rows.reshape(-1, 2, BLOCK_SIZE)
        self._single_nodes = DistanceNodes.from_rows(_NO_ROWS, stars, blocks, np.ones_like(blocks))
        self.nodes = self._wrap_nodes(tables.stars["nodes"], stars)
        self._position_nodes = self._wrap_nodes(tables.stars["positions"], _drop_velocities(stars))
        parts = list(communicator.get_local_range(len(tables.shared["sample"])))
        self.area = AreaQuadrature(*(tables.shared[name][parts] for name in AreaQuadrature._fields))
        self._part_samples = np.concatenate([self.nodes.sample, self.area.sample])

    @staticmethod
    def build_tables(shard: Shard, quadrature: QuadratureSpec, _: Communicator) -> QuadratureTables:
        """Build the stars' nodes, and those of N̄ or of each star's individual normalisation."""
        stars, normalised_counts = StarBlocks.from_shard(shard), shard.shared["normalised_counts"]
        rows: dict[str, list[Array]] = {"nodes": [], "x_moments": [], "positions": []}
        node_counts = shard.stars["node_count"] + EXTRA_NODE_COUNTS[quadrature.level]
        for block, node_count in enumerate(node_counts):
            nodes, x_moments = build_block_nodes(stars, block, node_count)
            positions = _NO_ROWS
            if not normalised_counts[stars.sample[block]]:
                positions = build_block_nodes(_drop_velocities(stars), block, node_count)[0]
            for table, block_rows in zip(rows.values(), (nodes, x_moments, positions), strict=True):
                table.append(block_rows)

        part_count, samples = 1 + quadrature.level, np.flatnonzero(normalised_counts)
        areas = np.empty((2, len(samples), part_count, PART_SIZE))
        for i, sample in enumerate(samples):
            area = shard.shared[f"area_{sample}"]
            areas[:, i] = expected_count.build_area_quadrature(area, part_count)
        height, weight = areas.reshape(2, -1, PART_SIZE)
        shared = AreaQuadrature(height, weight, np.repeat(samples, part_count))._asdict()
        return QuadratureTables({name: _stack_blocks(rows[name]) for name in rows}, shared)

    def compute_partial_sums(self, points: Array) -> Array:
        return self._sum_over_nodes(self.nodes, points)

    def compute_log_likelihood(self, totals: Array) -> Array:
        totals = np.ascontiguousarray(totals)
        return expected_count.normalise_log_likelihood(totals, self._normalised_counts)

    def compute_partial_gradients(self, points: Array, totals: Array) -> Array:
        points, totals = np.ascontiguousarray(points), np.ascontiguousarray(totals)
        populations = build_populations(points, self._layers)
        rows = populations.astype(np.float32)
        cotangents = np.zeros((len(self._part_samples), len(rows), rows.shape[2]))
        add_star_cotangents(self.nodes, rows, 1.0, cotangents)
        if len(self._position_nodes.rows):
            add_star_cotangents(self._position_nodes, rows, -1.0, cotangents)
        expected_count.add_normalisation_cotangents(
            self.area, rows, totals, self._normalised_counts, cotangents[len(self._blocks) :]
        )
        return pull_back_populations(
            points, self._layers, populations, self._part_samples, cotangents
        )

    def initialize_latents(self, point: Array) -> Array:
        x = self._x_moments[:, 0].copy()
        log_ratio = compute_log_weights(self._stars, self._blocks, x) - metropolis.LOG_PEAK_DENSITY
        return np.stack([x, log_ratio], axis=1)

    def update_latents(self, latent: Array, point: Array, key: int) -> Array:
        populations, latent = self._build_populations(point[None]), np.ascontiguousarray(latent)
        x, log_density, threshold = metropolis.propose_distances(
            self._stars, self._x_moments, self._first_block, key
        )
        trial, current = (
            log_factor + star_likelihood.compute_log_likelihoods(nodes, populations)
            for nodes, log_factor in map(self._build_nodes, (x, latent[:, metropolis.X]))
        )
        log_ratio = compute_log_weights(self._stars, self._blocks, x) - log_density
        return metropolis.accept_distances(latent, x, log_ratio, trial - current, threshold)

    def condition_on_latents(self, latent: Array) -> interface.PartialSumFunction:
        return partial(self._sum_over_nodes, self._build_nodes(latent[:, metropolis.X])[0])

    def compute_star_quantities(self, points: Array) -> dict[str, StarQuantity]:
        return compute_star_quantities(self._stars, self._build_populations(points))

    def _wrap_nodes(self, table: interface.RaggedArray, stars: StarBlocks) -> DistanceNodes:
        node_count = table.counts // count_node_rows(stars.component_count)
        return DistanceNodes.from_rows(table.rows, stars, self._blocks, node_count)

    def _build_populations(self, points: Array) -> Array:
        return build_populations(np.ascontiguousarray(points), self._layers).astype(np.float32)

    def _build_nodes(self, x: Array) -> tuple[DistanceNodes, Array]:
        rows, log_factor = build_node_rows(self._stars, self._blocks, np.ascontiguousarray(x))
        return DistanceNodes(rows, *self._single_nodes[1:]), log_factor

    def _sum_over_nodes(self, nodes: DistanceNodes, points: Array) -> Array:
        rows, block_count = self._build_populations(points), len(self._blocks)
        sums = np.zeros((block_count + len(self.area.sample), len(rows), 2 * rows.shape[1]))
        star_likelihood.add_log_likelihoods(nodes, rows, 1.0, sums, _NO_ROWS)
        if len(self._position_nodes.rows):
            star_likelihood.add_log_likelihoods(self._position_nodes, rows, -1.0, sums, _NO_ROWS)
        expected_count.fill_expected_counts(self.area, rows, sums[block_count:])
        return sums


def _drop_velocities(stars: StarBlocks) -> StarBlocks:
    return stars._replace(component_count=0 * stars.component_count)


def _stack_blocks(blocks: list[Array]) -> interface.RaggedArray:
    return interface.RaggedArray(np.array([*map(len, blocks)], int), np.vstack([_NO_ROWS, *blocks]))
