"""The inner loop: sums of the DF over stored nodes, vectorised across a block of integrals.

A block's integrals are its SIMD lanes, in order of decreasing node count. Row j holds node j of
every lane that has one, so each loop reads contiguous single-precision values. The few integrals
with hundreds of nodes take the last lanes, and store their nodes as contiguous runs after the rows.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from mpidyn.disc import df
from mpidyn.disc.actions import Actions
from mpidyn.disc.df import LOG_ZERO, REFERENCE_JV, SCORE_COUNT, Shape
from mpidyn.disc.galaxy import Galaxy
from mpidyn.interfaces.likelihood import BLOCK_SIZE
from mpidyn.numerics.arrays import Array, Arrays
from mpidyn.numerics.elementary import exp, log
from mpidyn.numerics.jit import jit_inline, jit_kernel

_SIMD_WIDTH = 16  # rows are padded to whole vectors
_MIN_RUN_LENGTH = 64  # nodes
_STRIDE = BLOCK_SIZE + _MIN_RUN_LENGTH  # between a lane's sums; constant, to rule out aliasing
_UNBOUND = 1e7  # a finite action at which f underflows to zero
LOG_WEIGHT, JR, JZ, JPHI, LN_JV, _RESIDUAL, _VARIANCE = range(7)
BASE_FIELD_COUNT = _RESIDUAL  # without measured radial velocities
_ZERO, _HALF, _ONE, _LOG_ZERO = map(np.float32, (0, 0.5, 1, LOG_ZERO))
_NO_RADIAL, _NO_PLANES = np.empty((0, 2)), np.empty((0, 0, 0), np.float32)


class PackedIntegrals(NamedTuple):
    """Concatenated blocks of integrals, whose common lane count is a multiple of 16."""

    values: Array  # each block's fields, one after another
    widths: Array  # of each block's rows, and then minus the length of each run
    slots: Array  # (blocks, lanes): the integral that each lane holds
    sizes: Array  # (blocks, 2): a block's part of `values`, and of `widths`

    @classmethod
    def from_counts(cls, counts: Array, fields: Array) -> Self:
        """One block, from `pack_nodes` (field, node) that list each integral's nodes in turn."""
        long = counts > max(_MIN_RUN_LENGTH, np.sort(counts)[-_SIMD_WIDTH // 2])
        slots = np.argsort(np.where(long, 1, -counts), kind="stable")
        short, in_run = np.where(long, 0, counts), np.repeat(long, counts)
        filled = np.cumsum(np.bincount(short)[:0:-1])[::-1]
        widths = -(-filled // _SIMD_WIDTH) * _SIMD_WIDTH
        row = np.arange(short.sum()) - np.repeat(np.cumsum(short) - short, short)
        index = (np.cumsum(widths) - widths)[row] + np.repeat(np.argsort(slots), short)
        rows = np.zeros((len(fields), widths.sum()), np.float32)
        rows[LOG_WEIGHT], rows[_VARIANCE:] = LOG_ZERO, -1
        rows[:, index] = fields[:, ~in_run]
        values, widths = np.hstack([rows, fields[:, in_run]]), np.append(widths, -counts[long])
        return cls(values.ravel(), widths, slots[None], np.array([[values.size, len(widths)]]))

    @classmethod
    def from_single_nodes(cls, fields: Array) -> Self:
        """Integrals of one node each, from `pack_nodes` (field, block, lane)."""
        _, blocks, lane_count = fields.shape
        slots = np.tile(np.arange(lane_count), (blocks, 1))
        sizes = np.tile([len(fields) * lane_count, 1], (blocks, 1))
        return cls(fields.transpose(1, 0, 2).flatten(), np.full(blocks, lane_count), slots, sizes)

    @classmethod
    def from_blocks(cls, blocks: Iterable[Self], lane_count: int = BLOCK_SIZE) -> Self:
        # The buffers grow in place, so that the nodes are never in memory twice.
        buffers = [bytearray() for _ in cls._fields]
        for block in blocks:
            for buffer, array in zip(buffers, block, strict=True):
                buffer += array.tobytes()
        widths, slots, sizes = (np.frombuffer(buffer, int) for buffer in buffers[1:])
        values = np.frombuffer(buffers[0], np.float32)
        return cls(values, widths, slots.reshape(-1, lane_count), sizes.reshape(-1, 2))

    @classmethod
    def from_arrays(cls, arrays: Arrays, prefix: str = "") -> Self:
        return cls(*(arrays[prefix + name] for name in cls._fields))

    def to_arrays(self, prefix: str) -> Arrays:
        return {prefix + name: array for name, array in self._asdict().items()}

    def compute_logs(self, shapes: Array, radial: Array | None = None) -> Array:
        """ln Σ weight × f: (point, block, lane), and `LOG_ZERO` where there is no node.

        `radial` (point, 2) is the offset and the scatter, for nodes that have a measured v_los.
        """
        return self.evaluate_logs(shapes, radial, with_jacobian=False)[0]

    def evaluate_logs(
        self, shapes: Array, radial: Array | None, with_jacobian: bool, planes: Array = _NO_PLANES
    ) -> tuple[Array, Array]:
        """Return `compute_logs`, and its Jacobian (point, block, field, lane) or an empty array.

        The fields are the fitted ones of `Shape`, and then those of `radial`. `planes`
        (point, 3, node) adds to each node's ln weight, and replaces its scaled actions.
        """
        block_count, lane_count = self.slots.shape
        size = block_count, SCORE_COUNT + (0 if radial is None else 2), lane_count
        jacobian = np.empty((len(shapes) * with_jacobian, *size), np.float32)
        out = np.empty((len(shapes), block_count, lane_count))
        measured = _NO_RADIAL if radial is None else np.ascontiguousarray(radial, float)
        _sum_nodes(self, shapes, measured, planes, out, jacobian)
        return out, jacobian


def pack_nodes(galaxy: Galaxy, log_weight: Array, actions: Actions, *measured: Array) -> Array:
    """Return the array (field, node). `measured` is empty, or v_obs − v and v_obs's variance."""
    jr, jz, jphi = actions
    size = np.abs(jphi)
    log_weight = np.maximum(log_weight + np.log(size + galaxy.jd0), LOG_ZERO)
    jr, jz = np.minimum(jr, _UNBOUND), np.minimum(jz, _UNBOUND)
    ln_jv = np.log((size + galaxy.jv0) / REFERENCE_JV)
    return np.array([log_weight, jr, jz, jphi, ln_jv, *measured], np.float32)


@jit_inline
def _sum_run(terms: Array, divisors: Array) -> tuple[np.float32, np.float32]:
    """Return one integral's largest exponent and scaled sum. Replace exponents by scaled terms."""
    peak, total = _LOG_ZERO, _ZERO
    for i in range(len(terms)):
        peak = terms[i] if terms[i] > peak else peak
    for i in range(len(terms)):
        terms[i] = exp(terms[i] - peak) / divisors[i]
        total += terms[i]
    return peak, total


@jit_kernel
def _average_scores(
    shape: Shape,
    measured: Array,
    nodes: Array,
    work: Array,
    layout: tuple[Array, Array],
    total: Array,
    out: Array,
) -> None:
    """Fill `out` (field, integral) with one block's scores, averaged with the terms as weights.

    `nodes` and `work` are (field, node). `layout` is the block's `widths` and `slots`.
    """
    extents, slots = layout
    terms, divisors, scaled_r, scaled_z = work[0], work[1], work[2], work[3]
    jphi, ln_jv = nodes[JPHI], nodes[LN_JV]
    residual, variance = nodes[-2], nodes[-1]
    sums = np.zeros(len(out) * _STRIDE, np.float32)
    index = np.uint64(0)
    for row, extent in enumerate(extents):
        # A run is summed as rows in spare lanes, which are then added to its own lane.
        first = np.uint64(0 if extent >= 0 else BLOCK_SIZE)
        max_width = np.uint64(extent if extent >= 0 else _MIN_RUN_LENGTH)
        end = index + np.uint64(abs(extent))
        while index < end:
            width = min(max_width, end - index)
            for lane in range(width):
                i = index + lane
                term, radial, vertical = terms[i], scaled_r[i], scaled_z[i]
                scores = df.compute_scores(shape, radial, vertical, jphi[i], ln_jv[i], divisors[i])
                for field in range(SCORE_COUNT):
                    sums[np.uint64(field * _STRIDE) + first + lane] += term * scores[field]
            if len(measured):
                offset, scatter = measured[0], measured[1]
                for lane in range(width):
                    i = index + lane
                    term, precision = terms[i], _ONE / (variance[i] + scatter * scatter)
                    precision = precision if variance[i] >= _ZERO else _ZERO
                    pull = (residual[i] + offset) * precision
                    excess = scatter * (pull * pull - precision)
                    sums[np.uint64(SCORE_COUNT * _STRIDE) + first + lane] -= term * pull
                    sums[np.uint64((SCORE_COUNT + 1) * _STRIDE) + first + lane] += term * excess
            index += width
        if extent < 0:
            for field in range(len(out)):
                spare = sums[field * _STRIDE + BLOCK_SIZE : (field + 1) * _STRIDE]
                sums[field * _STRIDE + len(slots) - len(extents) + row] = spare.sum()
                spare[:] = 0
    for lane in range(len(slots)):
        scale = _ONE / total[lane] if total[lane] != _ZERO else _ZERO
        for field in range(len(out)):
            out[field, np.uint64(slots[lane])] = scale * sums[np.uint64(field * _STRIDE + lane)]


@jit_kernel
def _sum_nodes(
    integrals: PackedIntegrals,
    shapes: Array,
    radial: Array,
    planes: Array,
    out: Array,
    jacobian: Array,
) -> None:
    """Fill `out`, and `jacobian` unless it is empty."""
    values, widths, slots, sizes = integrals
    shapes, radial = shapes.astype(np.float32), radial.astype(np.float32)
    fields = _VARIANCE + 1 if len(radial) else BASE_FIELD_COUNT
    lane_count, max_size = slots.shape[1], 0
    for block in range(len(sizes)):
        max_size = max(max_size, sizes[block, 0] // fields)
    work = np.empty((4, max_size), np.float32)
    terms, divisors, scaled_r, scaled_z = work[0], work[1], work[2], work[3]
    peak, total = np.empty(lane_count, np.float32), np.empty(lane_count, np.float32)
    start = first_row = 0
    for block in range(len(sizes)):
        n = sizes[block, 0] // fields
        nodes = values[start : start + fields * n].reshape(fields, n)
        extents = widths[first_row : first_row + sizes[block, 1]]
        run_count = 0
        for width in extents:
            run_count += width < 0
        rows = extents[: len(extents) - run_count]
        log_weight, jr, jz = nodes[LOG_WEIGHT], nodes[JR], nodes[JZ]
        jphi, ln_jv = nodes[JPHI], nodes[LN_JV]
        for point in range(len(shapes)):
            shape = df.get_shape(shapes, point)
            for i in range(n):
                scaled = df.scale_actions(shape, jr[i], jz[i], ln_jv[i])
                exponent, divisors[i] = df.factor_df(shape, jr[i], jz[i], jphi[i], ln_jv[i])
                terms[i], (scaled_r[i], scaled_z[i]) = exponent + log_weight[i], scaled
            if len(planes):
                first = np.uint64(start // fields)
                for i in range(np.uint64(n)):
                    terms[i] += planes[point, 0, first + i]
                    scaled_r[i] = planes[point, 1, first + i]
                    scaled_z[i] = planes[point, 2, first + i]
            if len(radial):
                offset, scatter = radial[point, 0], radial[point, 1]
                residual, variance = nodes[_RESIDUAL], nodes[_VARIANCE]
                for i in range(n):
                    deviation = residual[i] + offset
                    total_variance = variance[i] + scatter * scatter
                    penalty = _HALF * (deviation * deviation / total_variance + log(total_variance))
                    terms[i] -= penalty if variance[i] >= _ZERO else _ZERO

            # Each lane is scaled by its largest term, so that no point of the prior underflows.
            for lane in range(lane_count):
                peak[lane], total[lane] = _LOG_ZERO, _ZERO
            index = np.uint64(0)
            for width in rows:
                for lane in range(np.uint64(width)):
                    value, before = terms[index + lane], peak[lane]
                    peak[lane] = value if value > before else before
                index += np.uint64(width)
            index = np.uint64(0)
            for width in rows:
                for lane in range(np.uint64(width)):
                    term = exp(terms[index + lane] - peak[lane]) / divisors[index + lane]
                    terms[index + lane] = term
                    total[lane] += term
                index += np.uint64(width)
            for lane in range(lane_count - run_count, lane_count):
                end = index + np.uint64(-extents[len(extents) - lane_count + lane])
                peak[lane], total[lane] = _sum_run(terms[index:end], divisors[index:end])
                index = end
            if len(jacobian):
                measured = radial[point : point + 1].ravel()
                layout = extents, slots[block]
                _average_scores(shape, measured, nodes, work, layout, total, jacobian[point, block])
            for lane in range(lane_count):
                total[lane] = log(total[lane]) if total[lane] != _ZERO else _ZERO
            for lane in range(lane_count):
                out[point, block, np.uint64(slots[block, lane])] = float(peak[lane]) + total[lane]
        start += sizes[block, 0]
        first_row += sizes[block, 1]
