"""Exact draws of each star's true values, for `gibbs`.

The quadrature makes a star's likelihood a finite mixture: one term for each node, and one for the
outliers. Its latent value is one of those terms, stored as the fields of `pack_nodes`. An outlier
has a node of zero weight.
"""

import numpy as np

from mpidyn.disc.df import LOG_ZERO
from mpidyn.disc.quadrature.packed_integrals import BASE_FIELD_COUNT, LOG_WEIGHT, PackedIntegrals
from mpidyn.interfaces.likelihood import BLOCK_SIZE
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.jit import jit_kernel
from mpidyn.numerics.random import draw_uniform


def compute_node_terms(fields: Array, shapes: Array, radial: Array | None) -> Array:
    """Return ln(weight × f) (point, node) of the nodes `fields` (field, node)."""
    node_count = fields.shape[1]
    padded = np.zeros((len(fields), -(-node_count // BLOCK_SIZE), BLOCK_SIZE), np.float32)
    padded.reshape(len(fields), -1)[:, :node_count] = fields
    terms = PackedIntegrals.from_single_nodes(padded).compute_logs(shapes, radial)
    return terms.reshape(len(shapes), -1)[:, :node_count]


def draw_latents(
    integrals: PackedIntegrals,
    parameters: tuple[Array, Array | None],
    outlier_probability: Array,
    key: int,
    first_block: int,
) -> Array:
    """Return (block, field, star). `parameters` are those of `compute_logs`, for one point."""
    field_count = BASE_FIELD_COUNT + 2 * (parameters[1] is not None)
    latent = np.zeros((len(integrals.sizes), field_count, integrals.slots.shape[1]), np.float32)
    latent[:, LOG_WEIGHT], latent[:, BASE_FIELD_COUNT + 1 :] = LOG_ZERO, -1
    ends = np.cumsum(integrals.sizes, axis=0)
    for block, (start, end) in enumerate(zip(ends - integrals.sizes, ends, strict=True)):
        fields = integrals.values[start[0] : end[0]].reshape(field_count, -1)
        stars = _list_node_stars(integrals.widths[start[1] : end[1]], integrals.slots[block])
        terms = compute_node_terms(fields, *parameters)[0]
        first_slot = (first_block + block) * BLOCK_SIZE
        chosen = _choose_nodes(terms, stars, outlier_probability[block], key, first_slot)
        latent[block][:, chosen >= 0] = fields[:, chosen[chosen >= 0]]
    return latent


def _list_node_stars(widths: Array, slots: Array) -> Array:
    """Return the star of each node of a block. Padding nodes have no weight."""
    rows, runs = widths[widths >= 0], -widths[widths < 0]
    row_lanes = np.arange(rows.sum()) - np.repeat(np.cumsum(rows) - rows, rows)
    return slots[np.append(row_lanes, np.repeat(np.arange(-len(runs), 0), runs))]


@jit_kernel
def _choose_nodes(
    terms: Array, stars: Array, outlier_probability: Array, key: int, first_slot: int
) -> Array:
    """Draw each star's node in proportion to exp(`terms`), or −1 for an outlier."""
    star_count = len(outlier_probability)
    peak, remaining = np.full(star_count, LOG_ZERO / 2), np.zeros(star_count)
    for node, star in enumerate(stars):
        peak[star] = max(peak[star], terms[node])
    weights = np.exp(terms - peak[stars])
    for node, star in enumerate(stars):
        remaining[star] += weights[node]
    for star in range(star_count):
        is_outlier = draw_uniform(key, 2 * (first_slot + star)) < outlier_probability[star]
        remaining[star] *= 0.0 if is_outlier else draw_uniform(key, 2 * (first_slot + star) + 1)
    chosen = np.full(star_count, -1)
    for node, star in enumerate(stars):
        if remaining[star] > 0 and weights[node] > 0:
            chosen[star] = node
            remaining[star] -= weights[node]
    return chosen
