"""The toy dust of Li & Binney §5.3: an exponential disc with four arms and a local bubble."""

import math
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from mpidyn.astro.healpix import flatten_to_float64
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.jit import jit_inline, jit_kernel

_SUN_RADIUS = 8.2

# The sight lines are integrated once, on a uniform grid in l, ln(1 + |b|/_B0) and ln(1 + s/_S0).
_L_COUNT, _B_COUNT, _S_COUNT = 360, 48, 192
_B0, _S0, _MAX_DISTANCE = 0.01, 0.3, 40.0
_L_STEP = 2 * math.pi / _L_COUNT
_B_STEP = math.log1p(math.pi / 2 / _B0) / _B_COUNT
_S_STEP = math.log1p(_MAX_DISTANCE / _S0) / _S_COUNT


def compute_toy_extinction(l: ArrayLike, b: ArrayLike, distance_kpc: ArrayLike) -> Array:
    """Return the line-of-sight integral of the dust density (mag). Broadcasts."""
    extinction = np.empty(np.broadcast(l, b, distance_kpc).shape)
    l, b, distance = map(flatten_to_float64, np.broadcast_arrays(l, b, distance_kpc))
    _interpolate_extinction(_build_extinction_table(), l, b, distance, extinction.reshape(-1))
    return extinction


@jit_inline
def _compute_density(x: float, y: float, z: float) -> float:
    """Return mag/kpc at a heliocentric position (kpc): Li & Binney eqs 13–16, with |z|.

    The paper leaves the azimuth open. Here it is that of its Galactocentric axes, which put the
    Sun at (−8.2, 0, 0): φ = 180° at the Sun, falling in the direction of rotation.
    """
    radius = math.sqrt((x - _SUN_RADIUS) ** 2 + y * y)
    disc = 5.0 * math.exp(-radius / 3.0 - abs(z) / 0.1)
    phase = 4.0 * math.log(radius) + math.atan2(y, x - _SUN_RADIUS) - math.radians(135.0)
    arms = 1.0 + 6.0 * math.cos(2.0 * phase) ** 2
    bubble = 1.0 - math.exp(-(x * x + y * y + z * z) / (2 * 0.2**2))
    return disc * arms * bubble


@cache
def _build_extinction_table() -> Array:
    table = np.zeros((_L_COUNT + 1, _B_COUNT + 1, _S_COUNT + 1), np.float32)
    _integrate_sight_lines(_S0 * np.expm1(_S_STEP * np.arange(_S_COUNT + 1)), table)
    return table


@jit_kernel
def _integrate_sight_lines(edges: Array, table: Array) -> None:
    for i in range(_L_COUNT + 1):
        for j in range(_B_COUNT + 1):
            l, b = i * _L_STEP, _B0 * math.expm1(j * _B_STEP)
            x, y, z = math.cos(b) * math.cos(l), math.cos(b) * math.sin(l), math.sin(b)
            total = 0.0
            for k in range(_S_COUNT):
                s = (edges[k] + edges[k + 1]) / 2
                if s * z < 1.2:  # twelve scale heights
                    total += _compute_density(s * x, s * y, s * z) * (edges[k + 1] - edges[k])
                table[i, j, k + 1] = total


@jit_inline
def _split_position(position: float, step_count: int) -> tuple[int, float]:
    position = min(max(position, 0.0), float(step_count))
    low = min(int(position), step_count - 1)
    return low, position - low


@jit_kernel
def _interpolate_extinction(
    table: Array, l: Array, b: Array, distance: Array, extinction: Array
) -> None:
    for n in range(len(extinction)):
        if not (abs(l[n] + b[n]) < math.inf and distance[n] >= 0):
            extinction[n] = math.nan
            continue
        turns = l[n] / (2 * math.pi)
        i, u = _split_position((turns - math.floor(turns)) * _L_COUNT, _L_COUNT)
        j, v = _split_position(math.log(1 + abs(b[n]) / _B0) / _B_STEP, _B_COUNT)
        k, w = _split_position(math.log(1 + distance[n] / _S0) / _S_STEP, _S_COUNT)
        total = 0.0
        for di in range(2):
            for dj in range(2):
                near, far = table[i + di, j + dj, k], table[i + di, j + dj, k + 1]
                total += (u if di else 1 - u) * (v if dj else 1 - v) * (near + w * (far - near))
        extinction[n] = total
