"""Scrambled Sobol points, for any aligned range of indices.

Importing scipy.stats.qmc instead was measured to cost each worker rank 62 MiB and 0.5 s.
"""

from functools import cache, reduce
from operator import xor

import numpy as np

from mpidyn.numerics.arrays import Array
from mpidyn.numerics.random import create_generator

_BIT_COUNT = 32
# For each axis after the first: its primitive polynomial over GF(2) and initial direction numbers.
_AXES = ((0b11, (1,)), (0b111, (1, 3)), (0b1011, (1, 3, 1)), (0b1101, (1, 1, 1)))


def generate_sobol_points(start: int, point_count: int, axis_count: int, label: str) -> Array:
    """Return points (axis, point) from index `start` of the sequence that `label` scrambles.

    `point_count` is a power of two that divides `start`.
    """
    points = np.empty((axis_count, point_count))
    for axis, (shift, directions) in enumerate(_scramble_axes(axis_count, label)):
        digits = np.array([shift ^ _multiply_gf2(directions, start)])
        for direction in directions[: point_count.bit_length() - 1]:
            digits = np.concatenate([digits, digits ^ direction])
        points[axis] = (digits + 0.5) / (1 << _BIT_COUNT)
    return points


@cache
def _scramble_axes(axis_count: int, label: str) -> list[tuple[int, list[int]]]:
    """Return each axis's digital shift and linearly scrambled directions (Matoušek 1998)."""
    generator, axes = create_generator(0, "sobol", label), []
    for axis in range(axis_count):
        columns = [1 << bit | int(generator.integers(1 << bit)) for bit in range(_BIT_COUNT)]
        directions = [_multiply_gf2(columns, number) for number in _compute_directions(axis)]
        axes.append((int(generator.integers(1 << _BIT_COUNT)), directions))
    return axes


def _multiply_gf2(columns: list[int], vector: int) -> int:
    return reduce(xor, (column for bit, column in enumerate(columns) if vector >> bit & 1), 0)


def _compute_directions(axis: int) -> list[int]:
    polynomial, initial = _AXES[axis - 1] if axis else (0, (1,) * _BIT_COUNT)
    m, degree = list(initial), len(initial)
    while len(m) < _BIT_COUNT:
        terms = ((polynomial >> (degree - k) & 1) * m[-k] << k for k in range(1, degree + 1))
        m.append(reduce(xor, terms, m[-degree]))
    return [number << (_BIT_COUNT - 1 - bit) for bit, number in enumerate(m)]
