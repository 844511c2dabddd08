"""The mass matrix, as a linear map A from whitened to unconstrained coordinates: M⁻¹ = A Aᵀ.

It is fitted to draws and their gradients by minimising the Fisher divergence (as in nutpie): M⁻¹ is
the geometric mean of the draws' covariance and the inverse of the gradients' covariance. For a
Gaussian posterior this is exact from any d + 1 points, whether or not the chains have mixed.
"""

from typing import NamedTuple, Self

import numpy as np

from mpidyn.numerics.arrays import Array
from mpidyn.numerics.jit import jit_inline, jit_kernel

_MAX_DENSE_SIZE = 100
_MAX_RANK = 32  # of the correction beyond the dense block
_MAX_LOW_RANK_DRAW_COUNT = 256
_MIN_LOW_RANK_STRETCH = 1.5  # weaker directions are mostly sampling noise
_REGULARISATION = 1e-6


class Metric(NamedTuple):
    """A = diag(scale) × Π_k (I + (stretch_k − 1) v_k v_kᵀ), with unit vectors v_k."""

    scale: Array  # (free,)
    directions: Array  # (rank, free)
    stretch: Array  # (rank,)

    @classmethod
    def from_scale(cls, scale: Array) -> Self:
        return cls(scale, np.empty((0, len(scale))), np.empty(0))

    def compute_log_determinant(self) -> float:
        return float(np.log(self.scale).sum() + np.log(self.stretch).sum())


def choose_dense_block(is_array_column: Array) -> Array:
    """Return the mask of the dense block: all columns, else the scalars, if they are few enough."""
    for mask in np.ones_like(is_array_column), ~is_array_column:
        if mask.sum() <= _MAX_DENSE_SIZE:
            return mask
    return np.zeros_like(is_array_column)


def fit_metric(offsets: Array, gradients: Array, dense_mask: Array, previous: Metric) -> Metric:
    """Fit centred draws and gradients (draw, free). The block of `dense_mask` has full rank."""
    with np.errstate(divide="ignore", invalid="ignore"):
        scale = (np.sum(offsets**2, axis=0) / np.sum(gradients**2, axis=0)) ** 0.25
    if not np.all((scale > 0) & (scale < np.inf)):  # no chain has moved
        return previous
    x, g = offsets / scale, gradients * scale
    block, stretch = _fit_directions(x[:, dense_mask], g[:, dense_mask])
    directions = np.zeros((len(block), len(scale)))
    directions[:, dense_mask] = block
    if dense_mask.all():
        return Metric(scale, directions, stretch)
    x, g = (rows[:: -(-len(rows) // _MAX_LOW_RANK_DRAW_COUNT)] for rows in (x, g))
    x = x + (x @ directions.T * (1 / stretch - 1)) @ directions
    g = g + (g @ directions.T * (stretch - 1)) @ directions
    extra_directions, extra_stretch = _fit_directions(x, g)
    strength = np.maximum(extra_stretch, 1 / extra_stretch)
    kept = np.argsort(-strength)[: min(_MAX_RANK, np.sum(strength > _MIN_LOW_RANK_STRETCH))]
    directions = np.vstack([directions, extra_directions[kept]])
    return Metric(scale, directions, np.append(stretch, extra_stretch[kept]))


def _fit_directions(x: Array, g: Array) -> tuple[Array, Array]:
    """Solve S Cov(g) S = Cov(x) in the span of the rows. Return the eigenpairs of √S."""
    basis = np.linalg.qr(np.vstack([x, g]).T).Q
    ridge = _REGULARISATION * np.eye(basis.shape[1])
    x_covariance, g_covariance = (r.T @ r / len(r) + ridge for r in (x @ basis, g @ basis))
    x_root, g_root = map(_compute_matrix_root, (x_covariance, g_covariance))
    # The polar form of the geometric mean, which does not square the condition numbers.
    left, singular_values, _ = np.linalg.svd(x_root @ g_root)
    vectors, stretch, _ = np.linalg.svd(x_root @ left / np.sqrt(singular_values))
    return np.ascontiguousarray((basis @ vectors).T), stretch


def _compute_matrix_root(covariance: Array) -> Array:
    values, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(np.maximum(values, _REGULARISATION)) @ vectors.T


@jit_inline
def compute_dot_product(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@jit_inline
def _stretch_vector(metric: Metric, index: int, vector: Array) -> None:
    direction = metric.directions[index]
    amount = (metric.stretch[index] - 1.0) * compute_dot_product(direction, vector)
    for i in range(len(vector)):
        vector[i] += amount * direction[i]


@jit_kernel
def unwhiten_vector(metric: Metric, vector: Array, out: Array) -> None:
    """Set `out` to A `vector`."""
    for i in range(len(out)):
        out[i] = vector[i]
    for index in range(len(metric.stretch) - 1, -1, -1):
        _stretch_vector(metric, index, out)
    for i in range(len(out)):
        out[i] *= metric.scale[i]


@jit_kernel
def whiten_gradient(metric: Metric, gradient: Array, out: Array) -> None:
    """Set `out` to Aᵀ `gradient`."""
    for i in range(len(out)):
        out[i] = gradient[i] * metric.scale[i]
    for index in range(len(metric.stretch)):
        _stretch_vector(metric, index, out)
