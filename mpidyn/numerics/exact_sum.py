"""Sums whose bits do not depend on the order of their terms.

Each term becomes a fixed-point number from 2⁻¹⁰⁰ to 2¹⁰⁰, in five limbs of 40 bits. Integers add
exactly, and the 23 spare bits of a limb leave room for eight million terms without a carry. A
sixth limb counts the terms that were non-finite or overflowed.
"""

import math

import numpy as np

from mpidyn.numerics.arrays import Array
from mpidyn.numerics.jit import jit_kernel

_LIMB_UNITS = (2.0**60, 2.0**20, 2.0**-20, 2.0**-60, 2.0**-100)
_MAX_TERM = 2.0**100
LIMB_COUNT = len(_LIMB_UNITS) + 1


def sum_to_limbs(partial_sums: Array) -> Array:
    """Sum over the first axis. Return integers (..., LIMB_COUNT) that add exactly."""
    shape = partial_sums.shape[1:]
    terms = np.ascontiguousarray(partial_sums, dtype=float).reshape(
        len(partial_sums), math.prod(shape)
    )
    limbs = np.zeros((terms.shape[1], LIMB_COUNT), dtype=np.int64)
    _accumulate_limbs(terms, limbs)
    return limbs.reshape(*shape, LIMB_COUNT)


def convert_from_limbs(limbs: Array) -> Array:
    """Convert to floats. A sum with a non-finite or overflowing term is NaN."""
    totals = np.empty(limbs.shape[:-1])
    _evaluate_limbs(limbs.reshape(-1, LIMB_COUNT), totals.reshape(-1))
    return totals


@jit_kernel
def _accumulate_limbs(terms: Array, limbs: Array) -> None:
    for row in range(terms.shape[0]):
        for i in range(terms.shape[1]):
            remainder = terms[row, i]
            if remainder == 0.0:
                continue
            if not abs(remainder) < _MAX_TERM:
                limbs[i, LIMB_COUNT - 1] += 1
                continue
            for j in range(LIMB_COUNT - 1):
                digit = np.trunc(remainder / _LIMB_UNITS[j])
                limbs[i, j] += np.int64(digit)
                remainder -= digit * _LIMB_UNITS[j]


@jit_kernel
def _evaluate_limbs(limbs: Array, totals: Array) -> None:
    for i in range(len(totals)):
        total = 0.0
        for j in range(LIMB_COUNT - 1):
            total += limbs[i, j] * _LIMB_UNITS[j]
        totals[i] = np.nan if limbs[i, LIMB_COUNT - 1] else total
