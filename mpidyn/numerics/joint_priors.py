"""Joint priors of a parameter array: the interface, ordered values and the simplex.

Each writes the array as a function of latent values, whose prior has a simpler geometry. Values
are (point, element), and `scale` is (point, 1). A `scale` field is a number, or the name of a
scalar parameter.
"""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

from mpidyn.numerics.arrays import Array
from mpidyn.numerics.priors import Prior


class Gradients(NamedTuple):
    elements: Array | float = 0.0
    scale: Array | float = 0.0  # (point,)


class JointPrior:
    """The defaults are those of an array that equals its latent values."""

    scale: float | str = 1.0

    @property
    def element_prior(self) -> Prior:
        """Each element's independent factor of the density, with its bounds."""
        raise NotImplementedError

    @property
    def latent_prior(self) -> Prior:
        return self.element_prior

    def validate_size(self, size: int) -> None:
        """Raise ValueError if the prior is undefined for `size` elements."""

    def compute_log_density(self, values: Array, scale: Array) -> Array:
        """Return the unnormalised ln density (point,), without the `element_prior`."""
        raise NotImplementedError

    def differentiate_log_density(self, values: Array, scale: Array) -> tuple[Array, Gradients]:
        """Return `compute_log_density`, and its gradients in `values` and `scale`."""
        return self.compute_log_density(values, scale), Gradients()

    def draw_values(self, generator: np.random.Generator, size: int, scale: Array) -> Array:
        raise NotImplementedError

    def compute_values(self, latents: Array, scale: Array) -> Array:
        return latents

    def compute_latents(self, values: Array, scale: Array) -> Array:
        return values

    def compute_latent_log_density(
        self, latents: Array, scale: Array
    ) -> tuple[Array | float, Gradients]:
        """Return the unnormalised ln density without the `latent_prior`, and its gradients."""
        return 0.0, Gradients()

    def pull_back_gradient(self, latents: Array, scale: Array, gradient: Array) -> Gradients:
        """Return the vector-Jacobian product of `compute_values`."""
        return Gradients(gradient)


@dataclass(frozen=True)
class Ordered(JointPrior):
    """Ascending values: independent draws from `prior`, sorted."""

    prior: Prior

    @property
    def element_prior(self) -> Prior:
        return self.prior

    def compute_log_density(self, values: Array, scale: Array) -> Array:
        return np.where((values[:, :-1] < values[:, 1:]).all(axis=1), 0.0, -inf)

    def draw_values(self, generator: np.random.Generator, size: int, scale: Array) -> Array:
        return np.sort(self.prior.draw_values(generator, (len(scale), size)))


@dataclass(frozen=True)
class Dirichlet(JointPrior):
    """Positive values that sum to 1. The methods' `values` omit the last, which is not free.

    The latents are the stick-breaking fractions, which have independent beta distributions.
    """

    concentration: float = 1.0

    @property
    def element_prior(self) -> Prior:
        return Prior(0.0, 1.0)

    def validate_size(self, size: int) -> None:
        if size < 2 or not self.concentration > 0:
            raise ValueError("Dirichlet needs a size of at least 2, and a concentration above 0")

    def compute_log_density(self, values: Array, scale: Array) -> Array:
        log_product = np.log(values).sum(axis=1) + np.log(1 - values.sum(axis=1))
        return (self.concentration - 1) * log_product

    def differentiate_log_density(self, values: Array, scale: Array) -> tuple[Array, Gradients]:
        gradient = (self.concentration - 1) * (1 / values - 1 / (1 - values.sum(1, keepdims=True)))
        return self.compute_log_density(values, scale), Gradients(gradient)

    def draw_values(self, generator: np.random.Generator, size: int, scale: Array) -> Array:
        return generator.dirichlet(np.full(size, self.concentration), len(scale))[:, :-1]

    def compute_values(self, latents: Array, scale: Array) -> Array:
        return latents * self._compute_remainders(latents)

    def compute_latents(self, values: Array, scale: Array) -> Array:
        last = np.maximum(1 - values.sum(axis=1, keepdims=True), 1e-15 * values[:, -1:])
        return values / (accumulate_backwards(values) + last)

    def compute_latent_log_density(self, latents: Array, scale: Array) -> tuple[Array, Gradients]:
        a, b = self.concentration - 1, self.concentration * np.arange(latents.shape[1], 0, -1) - 1
        log_density = (a * np.log(latents) + b * np.log1p(-latents)).sum(axis=1)
        return log_density, Gradients(a / np.maximum(latents, 1e-300) - b / (1 - latents))

    def pull_back_gradient(self, latents: Array, scale: Array, gradient: Array) -> Gradients:
        result = gradient * self._compute_remainders(latents)
        result[:, :-1] -= accumulate_backwards((result * latents)[:, 1:]) / (1 - latents[:, :-1])
        return Gradients(result)

    def _compute_remainders(self, latents: Array) -> Array:
        return np.cumulative_prod(1 - latents[:, :-1], axis=1, include_initial=True)


def accumulate_backwards(x: Array) -> Array:
    return np.cumsum(x[:, ::-1], axis=1)[:, ::-1]
