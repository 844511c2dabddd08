"""Gaussian joint priors of a parameter array: hierarchical, random walk and Gaussian process."""

from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from math import inf
from typing import Literal

import numpy as np

from mpidyn.numerics.arrays import Array
from mpidyn.numerics.jit import jit_kernel
from mpidyn.numerics.joint_priors import Gradients, JointPrior, accumulate_backwards
from mpidyn.numerics.priors import Prior

_JITTER = 1e-6  # added to a correlation matrix's diagonal, so that it has a Cholesky factor


@dataclass(frozen=True, eq=False)
class HierarchicalNormal(JointPrior):
    """Values `mean` + `scale` × A z, with z standard normal. Here A = 1; subclasses replace it.

    By default the latents are z, which suits weak data. If the data determine each element much
    better than the prior does, set `centred`: the latents are then the values.
    """

    scale: float | str = field()  # required, unlike the base class's
    _: KW_ONLY
    mean: float = 0.0
    centred: bool = False

    @property
    def element_prior(self) -> Prior:
        return Prior(-inf, inf)

    @property
    def latent_prior(self) -> Prior:
        return Prior(-inf, inf, "uniform" if self.centred else "normal")

    def whiten_values(self, values: Array, scale: Array) -> Array:
        """Return z."""
        return self._solve_factor(values - self.mean) / self._compute_sigmas(scale, values.shape[1])

    def compute_log_density(self, values: Array, scale: Array) -> Array:
        return self._compute_whitened_density(self.whiten_values(values, scale), scale)

    def draw_values(self, generator: np.random.Generator, size: int, scale: Array) -> Array:
        return self._correlate_values(generator.standard_normal((len(scale), size)), scale)

    def compute_values(self, latents: Array, scale: Array) -> Array:
        return latents if self.centred else self._correlate_values(latents, scale)

    def compute_latents(self, values: Array, scale: Array) -> Array:
        return values if self.centred else self.whiten_values(values, scale)

    def compute_latent_log_density(
        self, latents: Array, scale: Array
    ) -> tuple[Array | float, Gradients]:
        return (
            self.differentiate_log_density(latents, scale) if self.centred else (0.0, Gradients())
        )

    def differentiate_log_density(self, values: Array, scale: Array) -> tuple[Array, Gradients]:
        z = self.whiten_values(values, scale)
        gradient = -self._solve_transpose(z / self._compute_sigmas(scale, z.shape[1]))
        scale_gradient = (z[:, len(self._initial_sigmas) :] ** 2 - 1).sum(axis=1) / scale[:, 0]
        return self._compute_whitened_density(z, scale), Gradients(gradient, scale_gradient)

    def pull_back_gradient(self, latents: Array, scale: Array, gradient: Array) -> Gradients:
        if self.centred:
            return Gradients(gradient)
        product = self._multiply_transpose(gradient)
        scale_gradient = (product * latents)[:, len(self._initial_sigmas) :].sum(axis=1)
        return Gradients(product * self._compute_sigmas(scale, latents.shape[1]), scale_gradient)

    def _correlate_values(self, z: Array, scale: Array) -> Array:
        return self.mean + self._multiply_factor(z * self._compute_sigmas(scale, z.shape[1]))

    def _compute_whitened_density(self, z: Array, scale: Array) -> Array:
        scaled_count = z.shape[1] - len(self._initial_sigmas)
        return -0.5 * (z * z).sum(axis=1) - scaled_count * np.log(scale[:, 0])

    def _compute_sigmas(self, scale: Array, size: int) -> Array:
        sigmas = np.repeat(scale, size, axis=1)
        sigmas[:, : len(self._initial_sigmas)] = self._initial_sigmas
        return sigmas

    @property
    def _initial_sigmas(self) -> tuple[float, ...]:
        """These replace `scale` for the first components of z."""
        return ()

    def _multiply_factor(self, x: Array) -> Array:
        return x

    def _multiply_transpose(self, x: Array) -> Array:
        return x

    def _solve_factor(self, x: Array) -> Array:
        return x

    def _solve_transpose(self, x: Array) -> Array:
        return x


@dataclass(frozen=True, eq=False)
class RandomWalk(HierarchicalNormal):
    """Differences of order len(`initial_sigmas`) are normal, with standard deviation `scale`.

    `initial_sigmas` are those of the first value and, for a smoothness prior of second order, of
    the first difference.
    """

    initial_sigmas: tuple[float, ...]

    def validate_size(self, size: int) -> None:
        if not 0 < len(self.initial_sigmas) < size or not min(self.initial_sigmas) > 0:
            raise ValueError(f"RandomWalk needs 1 to {size - 1} initial_sigmas, all above 0")

    @property
    def _initial_sigmas(self) -> tuple[float, ...]:
        return self.initial_sigmas

    def _multiply_factor(self, x: Array) -> Array:
        x = x.copy()
        for k in reversed(range(len(self.initial_sigmas))):
            x[:, k:] = np.cumsum(x[:, k:], axis=1)
        return x

    def _multiply_transpose(self, x: Array) -> Array:
        x = x.copy()
        for k in range(len(self.initial_sigmas)):
            x[:, k:] = accumulate_backwards(x[:, k:])
        return x

    def _solve_factor(self, x: Array) -> Array:
        x = x.copy()
        for k in range(len(self.initial_sigmas)):
            x[:, k + 1 :] = np.diff(x[:, k:])
        return x

    def _solve_transpose(self, x: Array) -> Array:
        x = x.copy()
        for k in reversed(range(len(self.initial_sigmas))):
            x[:, k:-1] = -np.diff(x[:, k:])
        return x


@dataclass(frozen=True, eq=False)
class GaussianProcess(HierarchicalNormal):
    """Standard deviation `scale`, and a fixed kernel (Rasmussen & Williams 2006, §4.2.1).

    `coordinates` are (element,) or (element, axis); `length` is one value, or one for each axis.
    """

    coordinates: Array
    length: float | tuple[float, ...]
    kernel: Literal["matern-3/2", "exponential", "squared-exponential"] = "matern-3/2"

    def validate_size(self, size: int) -> None:
        if len(self.coordinates) != size or not np.isfinite(self.coordinates).all():
            raise ValueError(f"GaussianProcess needs {size} finite coordinates")
        if self.kernel not in _KERNELS or not np.min(self.length) > 0:
            raise ValueError(
                f"GaussianProcess needs a length above 0, and a kernel of {[*_KERNELS]}"
            )

    @cached_property
    def _factor(self) -> Array:
        positions = np.reshape(self.coordinates, (len(self.coordinates), -1)) / self.length
        distance = np.sqrt(sum(np.subtract.outer(axis, axis) ** 2 for axis in positions.T))
        correlation = _KERNELS[self.kernel](distance)
        correlation[np.diag_indices(len(positions))] += _JITTER
        return np.ascontiguousarray(np.linalg.cholesky(correlation))

    def _multiply_factor(self, x: Array) -> Array:
        return _apply_triangle(self._factor, x, False)

    def _multiply_transpose(self, x: Array) -> Array:
        return _apply_transposed_triangle(self._factor, x, False)

    def _solve_factor(self, x: Array) -> Array:
        return _apply_triangle(self._factor, x, True)

    def _solve_transpose(self, x: Array) -> Array:
        return _apply_transposed_triangle(self._factor, x, True)


_KERNELS = {
    "matern-3/2": lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
    "exponential": lambda r: np.exp(-r),
    "squared-exponential": lambda r: np.exp(-0.5 * r * r),
}


@jit_kernel
def _apply_triangle(lower: Array, x: Array, is_inverse: bool) -> Array:
    """Multiply each row of `x` by `lower` or its inverse. BLAS's rounding depends on len(x)."""
    result = np.empty(x.shape)
    source = result if is_inverse else x.copy()
    for i in range(len(lower)):
        for n in range(len(x)):
            total = 0.0
            for j in range(i):
                total += lower[i, j] * source[n, j]
            if is_inverse:
                result[n, i] = (x[n, i] - total) / lower[i, i]
            else:
                result[n, i] = total + lower[i, i] * x[n, i]
    return result


@jit_kernel
def _apply_transposed_triangle(lower: Array, x: Array, is_inverse: bool) -> Array:
    result = x.copy() if is_inverse else np.zeros(x.shape)
    for i in range(len(lower) - 1, -1, -1):
        for n in range(len(x)):
            if is_inverse:
                result[n, i] /= lower[i, i]
            weight = -result[n, i] if is_inverse else x[n, i]
            for j in range(i if is_inverse else i + 1):
                result[n, j] += weight * lower[i, j]
    return result
