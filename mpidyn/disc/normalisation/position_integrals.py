"""Each star's normalisation in a fit of velocities only: ∫ dϖ N(ϖ_obs | ϖ) s⁴ ρ(x).

ln ρ is tabulated at every point of parameter space, and interpolated by bicubic polynomials.
"""

import math
from typing import NamedTuple

import numpy as np

from mpidyn.disc import kinematics
from mpidyn.disc.df import LOG_ZERO, Shape
from mpidyn.disc.galaxy import Sun
from mpidyn.disc.kinematics import CELL_COUNT
from mpidyn.disc.potential import Weights
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.elementary import exp, log
from mpidyn.numerics.jit import jit_inline, jit_kernel
from mpidyn.numerics.quadrature import fill_gauss_rule

_R_CORE, _Z_CORE = 2.0, 0.04
_MAX_EXTRA_NODES = 4  # beyond which the uniform cells replace the Gauss rule
_NEGLIGIBLE = -16.0  # ln of a cell's relative weight


class DensityMesh(NamedTuple):
    """A mesh that is uniform in ln(R + core) and asinh(|z|/core)."""

    first: float
    r_step: float
    z_step: float
    ring_count: int
    layer_count: int

    @classmethod
    def from_extent(cls, extent: Array, level: int) -> DensityMesh:
        """`extent` is the minimum and maximum R, and the maximum |z| (kpc)."""
        first, last = np.log(np.array([0.97, 1.03]) * extent[:2] + _R_CORE)
        z_span = math.asinh(extent[2] / _Z_CORE) + 0.1
        refinement = 1 + level / 3
        ring_count = max(math.ceil((last - first) * refinement / 0.04), 3) + 1
        layer_count = max(math.ceil(z_span * refinement / 0.3), 3) + 1
        r_step, z_step = float(last - first) / (ring_count - 1), z_span / (layer_count - 1)
        return cls(float(first), r_step, z_step, ring_count, layer_count)

    def build_positions(self) -> tuple[Array, Array]:
        R = np.exp(self.first + self.r_step * np.arange(self.ring_count)) - _R_CORE
        z = _Z_CORE * np.sinh(self.z_step * np.arange(self.layer_count))
        return np.repeat(R, self.layer_count), np.tile(z, self.ring_count)

    def build_table(self, log_density: Array, indices: Array) -> Array:
        """Return the array (point, ring, 1 + layer), with a mirrored layer below z = 0.

        `log_density` (point, ...) begins with the values at the mesh points `indices`.
        """
        table = np.zeros((len(log_density), self.ring_count, 1 + self.layer_count))
        ring, layer = np.divmod(indices, self.layer_count)
        table[:, ring, 1 + layer] = log_density.reshape(len(table), -1)[:, : len(indices)]
        table[:, :, 0] = table[:, :, 2]
        return table

    def mark_used(self, nodes: Array) -> Array:
        """Return 1 at each mesh point that `nodes` (node, 3) interpolate from, and 0 elsewhere."""
        used = np.zeros((self.ring_count, 1 + self.layer_count))
        _mark_stencils(nodes, used)
        return used[:, 1:].ravel()


@jit_inline
def compute_cubic_weights(x: float, size: int) -> tuple[np.uint64, Weights]:
    first = min(max(int(x) - 1, 0), size - 4)
    a, b, c, d = x - first, x - first - 1, x - first - 2, x - first - 3
    return np.uint64(first), (-b * c * d / 6, a * c * d / 2, -a * b * d / 2, a * b * c / 6)


@jit_inline
def _interpolate_table(table: Array, point: int, x: float, y: float) -> float:
    i, wx = compute_cubic_weights(x, table.shape[1])
    j, wy = compute_cubic_weights(y, table.shape[2])
    total = 0.0
    for a in range(4):
        for b in range(4):
            total += wx[a] * wy[b] * table[point, i + np.uint64(a), j + np.uint64(b)]
    return total


@jit_kernel
def _mark_stencils(nodes: Array, used: Array) -> None:
    for n in range(len(nodes)):
        i = compute_cubic_weights(nodes[n, 0], used.shape[0])[0]
        j = compute_cubic_weights(nodes[n, 1], used.shape[1])[0]
        for a in range(4):
            for b in range(4):
                used[i + np.uint64(a), j + np.uint64(b)] = 1.0


def build_probe_shapes(pivot: Shape) -> Array:
    """The pivot, and the DFs around it that a star's nodes must also integrate."""
    wider = pivot._replace(sharpness=pivot.sharpness / 1.5)
    shifted = pivot._replace(taper=0.97 * pivot.taper)
    return np.array([pivot, wider, shifted, pivot.scale_mean_actions(1.2)])


class DensityProbes(NamedTuple):
    mesh: DensityMesh
    table: Array  # ln ρ of each probe DF, from `DensityMesh.build_table`
    sun: Sun


@jit_kernel
def _fill_log_densities(
    probes: DensityProbes, row: Array, parallax: float, node: Array, out: Array
) -> None:
    """Write a star's mesh coordinates at one parallax to `node`, and ln ρ there to `out`."""
    mesh, table, sun = probes
    position = kinematics.locate_star(kinematics.get_star(row), sun, parallax)
    x = min(max((log(position.R + _R_CORE) - mesh.first) / mesh.r_step, 0.0), mesh.ring_count - 1.0)
    y = 1 + min(math.asinh(abs(position.z) / _Z_CORE) / mesh.z_step, mesh.layer_count - 1.0)
    node[0], node[1] = x, y
    for probe in range(len(table)):
        out[probe] = _interpolate_table(table, probe, x, y)


@jit_inline
def _compute_log_sum(nodes: Array, log_densities: Array, probe: int) -> float:
    peak, total = LOG_ZERO, 0.0
    for k in range(len(nodes)):
        peak = max(peak, nodes[k, 2] + log_densities[k, probe])
    for k in range(len(nodes)):
        total += exp(nodes[k, 2] + log_densities[k, probe] - peak)
    return peak + log(total)


@jit_kernel
def place_position_nodes(
    stars: Array,
    luminosity: Array,
    probes: DensityProbes,
    min_count: int,
    tolerance: float,
    out: Array,
    counts: Array,
) -> None:
    """Fill `out` (node, 3) with mesh coordinates and ln weights.

    A star gets the smallest Gauss rule whose ln integral is within `tolerance` for every probe. If
    there is none, as for a line of sight through the hole inside the taper, it gets uniform cells.
    """
    table = probes.table
    parallaxes, weight, rule = np.empty(CELL_COUNT), np.empty(CELL_COUNT), np.empty((2, CELL_COUNT))
    cells, in_cells = np.empty((CELL_COUNT, 3)), np.empty((CELL_COUNT, len(table)))
    exact, at_nodes = np.empty(len(table)), np.empty((CELL_COUNT, len(table)))
    n = 0
    for s in range(len(stars)):
        star = kinematics.get_star(stars[s])
        if star.cell_width == 0:
            continue
        for i in range(CELL_COUNT):
            parallax = parallaxes[i] = kinematics.get_cell_centre(star, i)
            _fill_log_densities(probes, stars[s], parallax, cells[i], in_cells[i])
            cells[i, 2] = kinematics.compute_log_position_weight(star, luminosity[s], parallax)
            cells[i, 2] += log(star.cell_width / star.parallax_error)
        for probe in range(len(table)):
            exact[probe] = _compute_log_sum(cells, in_cells, probe)
        for i in range(CELL_COUNT):
            weight[i] = exp(cells[i, 2] + in_cells[i, 0] - exact[0])

        for count in range(min_count, min_count + _MAX_EXTRA_NODES + 1):
            nodes, error = out[n : n + count], 0.0
            fill_gauss_rule(parallaxes, weight, rule[0, :count], rule[1, :count])
            for k in range(count):
                _fill_log_densities(probes, stars[s], rule[0, k], nodes[k], at_nodes[k])
                nodes[k, 2] = max(exact[0] + log(rule[1, k]) - at_nodes[k, 0], LOG_ZERO)
            for probe in range(1, len(table)):
                error = max(error, abs(_compute_log_sum(nodes, at_nodes, probe) - exact[probe]))
            if error < tolerance:
                counts[s] = count
                break
        else:
            for i in range(CELL_COUNT):
                largest = LOG_ZERO
                for probe in range(len(table)):
                    largest = max(largest, cells[i, 2] + in_cells[i, probe] - exact[probe])
                for field in range(3):
                    out[n + counts[s], field] = cells[i, field]
                counts[s] += largest > _NEGLIGIBLE
        n += counts[s]


@jit_kernel
def integrate_positions(
    nodes: Array, counts: Array, table: Array, out: Array, fractions: Array
) -> None:
    """Fill `out` (point, block, star) with ln of each star's normalisation.

    Unless it is empty, fill `fractions` (point, node) with each node's fraction of that integral.
    """
    lane_count, first = counts.shape[1], 0
    terms = np.empty(lane_count * CELL_COUNT)
    peak, total = np.empty(lane_count), np.empty(lane_count)
    for block in range(len(counts)):
        rows, size = nodes[first:], np.uint64(0)
        for point in range(len(table)):
            size = np.uint64(0)
            for s in range(lane_count):
                start, size, highest = size, size + np.uint64(counts[block, s]), LOG_ZERO
                for k in range(start, size):
                    terms[k] = _interpolate_table(table, point, rows[k, 0], rows[k, 1]) + rows[k, 2]
                    highest = max(highest, terms[k])
                for k in range(start, size):
                    terms[k] -= highest
                peak[s] = highest
            for k in range(size):
                terms[k] = exp(terms[k])
            size = np.uint64(0)
            for s in range(lane_count):
                start, size = size, size + np.uint64(counts[block, s])
                total[s] = start == size  # an empty slot must stay finite
                for k in range(start, size):
                    total[s] += terms[k]
            if len(fractions):
                size = np.uint64(0)
                for s in range(lane_count):
                    start, size = size, size + np.uint64(counts[block, s])
                    for k in range(start, size):
                        fractions[point, np.uint64(first) + k] = terms[k] / total[s]
            for s in range(lane_count):
                out[point, block, s] = peak[s] + log(total[s])
        first += int(size)


@jit_kernel
def pull_back_positions(
    nodes: Array, counts: Array, fractions: Array, jacobian: Array, cotangents: Array, out: Array
) -> None:
    """Subtract from `out` (block, point, field) the gradient of Σ cotangent × ln normalisation.

    `cotangents` is (point, block, star). A block's cotangent of the table is contracted once with
    the table's `jacobian` (point, field, ring, layer).
    """
    _, field_count, ring_count, layer_count = jacobian.shape
    table = np.empty((ring_count, layer_count))
    cells, derivatives = table.ravel(), jacobian.reshape(len(jacobian), field_count, table.size)
    for point in range(len(jacobian)):
        end = np.uint64(0)
        for block in range(len(counts)):
            cells[:] = 0
            for s in range(counts.shape[1]):
                start, end = end, end + np.uint64(counts[block, s])
                for k in range(start, end):
                    i, wx = compute_cubic_weights(nodes[k, 0], ring_count)
                    j, wy = compute_cubic_weights(nodes[k, 1], layer_count)
                    weight = cotangents[point, block, s] * fractions[point, k]
                    for a in range(4):
                        for b in range(4):
                            table[i + np.uint64(a), j + np.uint64(b)] += weight * wx[a] * wy[b]
            for field in range(field_count):
                total = 0.0
                for cell in range(len(cells)):
                    total += cells[cell] * derivatives[point, field, cell]
                out[block, point, field] -= total
