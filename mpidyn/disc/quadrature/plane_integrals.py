"""Sums of the DF over product rules: nodes in vφ, each with a plane of nodes in (vR, vz).

A plane has one Jφ, so its rates and its taper are computed once, and each of its nodes costs one
exponential instead of four. The kernel is vectorised across chunks of planes.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from mpidyn.disc import df
from mpidyn.disc.quadrature.packed_integrals import JPHI, JR, JZ, LN_JV, LOG_WEIGHT, PackedIntegrals
from mpidyn.numerics.arrays import Array, Arrays
from mpidyn.numerics.elementary import exp, log
from mpidyn.numerics.jit import jit_kernel

_CHUNK_SIZE = 64  # planes, whose nodes fit in the L1 cache
_PEAK, _TOTAL, _SUM_R, _SUM_Z, _RATE_R, _RATE_Z = (np.uint64(i * _CHUNK_SIZE) for i in range(6))
_LOG_ZERO = np.float32(df.LOG_ZERO)


class PlaneIntegrals(NamedTuple):
    lines: PackedIntegrals  # one node for each plane, with Jr = Jz = 0 and a weight of 1
    planes: Array  # (chunk, node, [ln weight, Jr, Jz], plane), in the order of `lines.values`
    ln_jv: Array  # (chunk, plane)

    @classmethod
    def from_blocks(cls, blocks: Iterable[tuple[Array, Array]]) -> Self:
        """Each block is its integrals' plane counts, and `pack_nodes` (field, plane, node)."""
        lines, ordered = [], []
        for counts, fields in blocks:
            line = np.zeros(fields.shape[:2], np.float32)
            line[[JPHI, LN_JV]] = fields[[JPHI, LN_JV], :, 0]
            lines.append(PackedIntegrals.from_counts(counts, line))
            # Packing the planes' indices gives their order. Padding has the index 0.
            indices = PackedIntegrals.from_counts(counts, np.indices(line.shape)[1]).values
            ordered.append(fields[:, indices.reshape(len(line), -1)[JR].astype(int)])
        fields = np.concatenate(ordered, axis=1)
        fields = np.pad(fields, ((0, 0), (0, -fields.shape[1] % _CHUNK_SIZE), (0, 0)))
        chunks = fields.reshape(len(fields), -1, _CHUNK_SIZE, fields.shape[2]).transpose(1, 3, 0, 2)
        planes, ln_jv = chunks[:, :, [LOG_WEIGHT, JR, JZ]].copy(), chunks[:, 0, LN_JV].copy()
        return cls(PackedIntegrals.from_blocks(lines), planes, ln_jv)

    @classmethod
    def from_arrays(cls, arrays: Arrays, prefix: str) -> Self:
        lines = PackedIntegrals.from_arrays(arrays, prefix)
        return cls(lines, arrays[prefix + "planes"], arrays[prefix + "ln_jv"])

    def to_arrays(self, prefix: str) -> Arrays:
        own = {prefix + "planes": self.planes, prefix + "ln_jv": self.ln_jv}
        return self.lines.to_arrays(prefix) | own

    def compute_logs(self, shapes: Array) -> Array:
        """ln Σ weight × f: (point, block, lane)."""
        return self.evaluate_logs(shapes, with_jacobian=False)[0]

    def evaluate_logs(self, shapes: Array, with_jacobian: bool) -> tuple[Array, Array]:
        """As `PackedIntegrals.evaluate_logs`."""
        plane_sums = np.empty((len(shapes), 3, self.ln_jv.size), np.float32)
        _sum_planes(self.planes, self.ln_jv, shapes, plane_sums)
        return self.lines.evaluate_logs(shapes, None, with_jacobian, plane_sums)


@jit_kernel
def _sum_planes(planes: Array, ln_jv: Array, shapes: Array, out: Array) -> None:
    """Fill `out` (point, 3, plane) with ln Σ weight × exp(−c_r Jr − c_z Jz), ⟨c_r Jr⟩, ⟨c_z Jz⟩."""
    shapes, node_count, width = (
        shapes.astype(np.float32),
        planes.shape[1],
        np.uint64(ln_jv.shape[1]),
    )
    exponents = np.empty((node_count, _CHUNK_SIZE), np.float32)
    work = np.empty(6 * _CHUNK_SIZE, np.float32)  # at constant offsets, to rule out aliasing
    for chunk in range(len(planes)):
        first = np.uint64(chunk * _CHUNK_SIZE)
        for point in range(len(shapes)):
            shape = df.get_shape(shapes, point)
            for i in range(width):
                ln_r, ln_z = df.compute_log_rates(shape, ln_jv[chunk, i])
                work[_RATE_R + i], work[_RATE_Z + i] = exp(ln_r), exp(ln_z)
                work[_PEAK + i] = _LOG_ZERO
                work[_TOTAL + i] = work[_SUM_R + i] = work[_SUM_Z + i] = 0
            for k in range(node_count):
                for i in range(width):
                    radial = work[_RATE_R + i] * planes[chunk, k, 1, i]
                    vertical = work[_RATE_Z + i] * planes[chunk, k, 2, i]
                    value, peak = planes[chunk, k, 0, i] - radial - vertical, work[_PEAK + i]
                    exponents[k, i] = value = _LOG_ZERO if value < _LOG_ZERO else value
                    work[_PEAK + i] = value if value > peak else peak
            for k in range(node_count):
                for i in range(width):
                    term = exp(exponents[k, i] - work[_PEAK + i])
                    work[_TOTAL + i] += term
                    work[_SUM_R + i] += term * planes[chunk, k, 1, i]
                    work[_SUM_Z + i] += term * planes[chunk, k, 2, i]
            for i in range(width):
                total = work[_TOTAL + i]
                out[point, 0, first + i] = work[_PEAK + i] + log(total)
                out[point, 1, first + i] = work[_RATE_R + i] * work[_SUM_R + i] / total
                out[point, 2, first + i] = work[_RATE_Z + i] * work[_SUM_Z + i] / total
