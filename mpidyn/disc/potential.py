"""An axisymmetric potential as one bicubic spline, with its forces and frequencies.

Lengths are in kpc, speeds in km/s, and Φ in (km/s)², zero at infinity. The spline is uniform in
ln(1 + R²/a²) and ln(1 + z²/b²): it is even in R and z by construction, resolves a thin disc, and
takes the squares that spheroidal coordinates give. Beyond `MAX_RADIUS`, Φ ∝ 1/r along each ray.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mpidyn.numerics.arrays import Array
from mpidyn.numerics.elementary import log
from mpidyn.numerics.jit import jit_inline, jit_kernel

MAX_RADIUS = 3000.0


class SplineAxis(NamedTuple):
    """Cells of width `step` in ln(1 + x²/scale²)."""

    scale: float
    step: float

    @property
    def cell_count(self) -> int:
        return math.ceil(math.log1p((MAX_RADIUS / self.scale) ** 2) / self.step)

    @property
    def centres(self) -> Array:
        """The middle of each cell (kpc), where a potential is sampled: never on an axis."""
        return self.scale * np.sqrt(np.expm1((np.arange(self.cell_count) + 0.5) * self.step))


RADIAL = SplineAxis(scale=0.05, step=0.1)
VERTICAL = SplineAxis(scale=0.01, step=0.125)


class Potential(NamedTuple):
    coefficients: Array
    """Of uniform cubic B-splines: (RADIAL.cell_count + 3, VERTICAL.cell_count + 3)."""


class Epicycle(NamedTuple):
    """A circular orbit's speed (km/s), and its radial and vertical frequencies (km/s/kpc)."""

    speed: Array
    kappa: Array
    nu: Array


Pair = tuple[float, float]
Weights = tuple[float, float, float, float]


@jit_inline
def _compute_basis(t: float) -> Weights:
    u = 1 - t
    return u * u * u / 6, 2 / 3 - t * t * (1 - t / 2), 2 / 3 - u * u * (1 - u / 2), t * t * t / 6


@jit_inline
def _compute_basis_slope(t: float) -> Weights:
    u = 1 - t
    return -u * u / 2, t * (1.5 * t - 2), u * (2 - 1.5 * u), t * t / 2


@jit_inline
def _contract_table(table: Array, x: float, y: float, wx: Weights, wy: Weights) -> float:
    # Unsigned indices avoid numba's check for negative ones.
    i, j = np.uint32(x), np.uint32(y)
    total = 0.0
    for k in range(4):
        row = np.uint32(i + k)
        total += wx[k] * (
            wy[0] * table[row, j]
            + wy[1] * table[row, np.uint32(j + 1)]
            + wy[2] * table[row, np.uint32(j + 2)]
            + wy[3] * table[row, np.uint32(j + 3)]
        )
    return total


@jit_inline
def _to_cell_index(axis: SplineAxis, square: float) -> float:
    cell = log(1 + square / (axis.scale * axis.scale)) / axis.step
    return cell if square > 0 and cell > 0 else 0.0  # a NaN must not become an index


@jit_inline
def locate_point(R2: float, z2: float) -> tuple[float, float, float]:
    """The spline's coordinates for (R², z²), and the factor for Φ: 1 within MAX_RADIUS.

    This half of an evaluation vectorises; `interpolate_spline` is the half that reads the table.
    """
    shrink = MAX_RADIUS * MAX_RADIUS / (R2 + z2) if R2 + z2 > MAX_RADIUS * MAX_RADIUS else 1.0
    shrink = shrink if R2 + z2 >= 0 else math.nan
    x, y = _to_cell_index(RADIAL, shrink * R2), _to_cell_index(VERTICAL, shrink * z2)
    return x, y, math.sqrt(shrink)


@jit_inline
def interpolate_spline(table: Array, x: float, y: float) -> float:
    s, t = x - np.uint32(x), y - np.uint32(y)
    return _contract_table(table, x, y, _compute_basis(s), _compute_basis(t))


@jit_kernel
def _fill_values(table: Array, R2: Array, z2: Array, out: Array) -> None:
    for n in range(len(out)):
        x, y, factor = locate_point(R2[n], z2[n])
        out[n] = factor * interpolate_spline(table, x, y)


@jit_kernel
def _fill_derivatives(table: Array, R2: Array, z2: Array, out: Array) -> None:
    for n in range(len(R2)):
        x, y, factor = locate_point(R2[n], z2[n])
        s, t = x - np.uint32(x), y - np.uint32(y)
        shrink = factor * factor
        dx = 1 / (RADIAL.step * (RADIAL.scale * RADIAL.scale + shrink * R2[n]))
        dy = 1 / (VERTICAL.step * (VERTICAL.scale * VERTICAL.scale + shrink * z2[n]))
        wy = _compute_basis(t)
        d_R2 = dx * _contract_table(table, x, y, _compute_basis_slope(s), wy)
        d_z2 = dy * _contract_table(table, x, y, _compute_basis(s), _compute_basis_slope(t))
        second_derivative = _contract_table(table, x, y, (1 - s, 3 * s - 2, 1 - 3 * s, s), wy)
        curvature = dx * (dx * second_derivative - RADIAL.step * d_R2)
        if factor < 1:
            r2 = R2[n] + z2[n]
            fall = interpolate_spline(table, x, y) / 2 + shrink * (R2[n] * d_R2 + z2[n] * d_z2)
            d_R2 = factor * (shrink * d_R2 - fall / r2)
            d_z2 = factor * (shrink * d_z2 - fall / r2)
            curvature = -1.5 * d_R2 / r2
        out[0, n], out[1, n], out[2, n] = d_R2, d_z2, curvature


def broadcast_flat(*arrays: ArrayLike) -> tuple[tuple[int, ...], list[Array]]:
    """Return the broadcast shape, and each array as flat, contiguous, writable float64."""
    broadcast = np.broadcast_arrays(*(np.asarray(array, np.float64) for array in arrays))
    shape = broadcast[0].shape
    full = (
        array if np.shape(given) == shape else array.copy()
        for given, array in zip(arrays, broadcast, strict=True)
    )
    return shape, [np.require(array.ravel(), requirements=["C", "W"]) for array in full]


def evaluate_at_squares(potential: Potential, R2: ArrayLike, z2: ArrayLike) -> Array:
    """Φ as a function of R² and z²."""
    shape, (R2, z2) = broadcast_flat(R2, z2)
    out = np.empty(len(R2))
    _fill_values(potential.coefficients, R2, z2, out)
    return out.reshape(shape)


def differentiate_at_squares(potential: Potential, R2: ArrayLike, z2: ArrayLike) -> Array:
    """∂Φ/∂(R²), ∂Φ/∂(z²) and, for the plane, ∂²Φ/∂(R²)², along the first axis."""
    shape, (R2, z2) = broadcast_flat(R2, z2)
    out = np.empty((3, len(R2)))
    _fill_derivatives(potential.coefficients, R2, z2, out)
    return out.reshape(3, *shape)


def value(potential: Potential, R: ArrayLike, z: ArrayLike) -> Array:
    """Φ in (km/s)²."""
    return evaluate_at_squares(potential, np.square(R), np.square(z))


def forces(potential: Potential, R: ArrayLike, z: ArrayLike) -> tuple[Array, Array]:
    """−∂Φ/∂R and −∂Φ/∂z in (km/s)²/kpc."""
    d_R2, d_z2, _ = differentiate_at_squares(potential, np.square(R), np.square(z))
    return -2 * d_R2 * R, -2 * d_z2 * z


def epicycle(potential: Potential, R: ArrayLike) -> Epicycle:
    """The circular orbits of radius R (Binney & Tremaine 2008, §3.2.3)."""
    R2 = np.square(R)
    d_R2, d_z2, curvature = differentiate_at_squares(potential, R2, 0.0)
    squares = 2 * R2 * d_R2, 8 * d_R2 + 4 * R2 * curvature, 2 * d_z2
    # Only rounding, or the spline's ringing around a central cusp, can make one negative.
    return Epicycle(*np.sqrt(np.maximum(squares, 0)))
