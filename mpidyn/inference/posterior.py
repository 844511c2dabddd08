"""The log posterior of a sharded model, as the samplers see it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from mpidyn.interfaces.communicator import Communicator
from mpidyn.interfaces.likelihood import (
    PartialSumFunction,
    QuadratureSpec,
    ShardLikelihood,
    SupportsGradient,
)
from mpidyn.interfaces.parameter_space import ParameterSpace
from mpidyn.numerics.arrays import Array

type LogDensity = Callable[[Array], Array]

ZERO_LIKELIHOOD_MESSAGE = (
    "the likelihood is zero almost everywhere in the prior; "
    "check [fixed], [priors] and the catalogue's units"
)
_BATCH_SIZE = 512  # points per allreduce, which bounds the memory of the partial sums
_GRADIENT_BATCH_SIZE = 16


@dataclass(eq=False)
class Posterior:
    """Every method is collective. `free` holds values of the free parameters: (point, free)."""

    space: ParameterSpace
    communicator: Communicator
    build_likelihood: Callable[[QuadratureSpec], ShardLikelihood]
    level_count: int = 1
    uses_pivot: bool = False
    _quadrature: QuadratureSpec | None = field(default=None, init=False)
    _likelihood: ShardLikelihood | None = field(default=None, init=False)

    @property
    def likelihood(self) -> ShardLikelihood:
        assert self._likelihood is not None, "call set_quadrature first"
        return self._likelihood

    def set_quadrature(self, quadrature: QuadratureSpec) -> None:
        if quadrature != self._quadrature:
            self.release_quadrature()  # before the new nodes are allocated
            self._likelihood, self._quadrature = self.build_likelihood(quadrature), quadrature

    def release_quadrature(self) -> None:
        self._likelihood = self._quadrature = None

    def copy_with_quadrature(self, quadrature: QuadratureSpec) -> Posterior:
        other = replace(self)
        other.set_quadrature(quadrature)
        return other

    def adopt_quadrature(self, other: Posterior) -> None:
        """Use the quadrature of `other`, without rebuilding its nodes."""
        self._likelihood, self._quadrature = other._likelihood, other._quadrature

    def draw_prior(self, generator: np.random.Generator, count: int) -> Array:
        return self.communicator.run_on_root(lambda: self.space.draw_prior(generator, count))

    def compute_log_density(self, free: Array) -> Array:
        """Return ln posterior up to a constant. Points outside the prior are not evaluated."""
        log_density = self.space.compute_log_prior(free)
        if (is_inside := log_density > -np.inf).any():
            log_density[is_inside] += self.compute_log_likelihood(free[is_inside]).sum(axis=1)
        return log_density

    def compute_log_likelihood(self, free: Array) -> Array:
        """Return ln L (point, sample), with the stars integrated out."""
        points = self.space.expand_free_values(free)
        batches = (points[i : i + _BATCH_SIZE] for i in range(0, len(points), _BATCH_SIZE))
        partial_sums = map(self.likelihood.compute_partial_sums, batches)
        return np.concatenate([self._reduce_partial_sums(sums) for sums in partial_sums])

    def compute_log_likelihood_and_gradient(self, free: Array) -> tuple[Array, Array]:
        """Return ln L (point,) and its gradient (point, free); −∞ and 0 if either is not finite."""
        if len(free) > _GRADIENT_BATCH_SIZE:
            batches = np.array_split(free, -(-len(free) // _GRADIENT_BATCH_SIZE))
            values, gradients = zip(
                *map(self.compute_log_likelihood_and_gradient, batches), strict=True
            )
            return np.concatenate(values), np.concatenate(gradients)
        likelihood, points = (
            cast(SupportsGradient, self.likelihood),
            self.space.expand_free_values(free),
        )
        with np.errstate(all="ignore"):
            totals = self.communicator.allreduce_exact_sum(likelihood.compute_partial_sums(points))
            value = likelihood.compute_log_likelihood(totals).sum(axis=1)
            parts = likelihood.compute_partial_gradients(points, totals)
            gradient = self.space.extract_free_gradient(
                self.communicator.allreduce_exact_sum(parts)
            )
            if not (is_finite := np.isfinite(value + gradient.sum(axis=1))).all():
                value[~is_finite], gradient[~is_finite] = -np.inf, 0.0
        return value, gradient

    def compute_conditional_log_likelihood(
        self, conditionals: Sequence[PartialSumFunction], free: Array, mask: Array
    ) -> Array:
        """Return ln L of `free[mask]`, given each chain's latents. `mask` is (chain, point)."""
        partial_sums = [
            conditional(self.space.expand_free_values(free[i, mask[i]]))
            for i, conditional in enumerate(conditionals)
            if mask[i].any()
        ]
        return self._reduce_partial_sums(np.concatenate(partial_sums, axis=1))

    def run_root_algorithm[T](self, algorithm: Callable[[LogDensity], T]) -> T:
        """Run a library's own loop on the root rank, while the others serve its evaluations."""
        return self.serve_root_algorithm(algorithm, self.compute_log_density)

    def serve_root_algorithm[T, X, R](
        self, algorithm: Callable[[Callable[[X], R]], T], evaluate: Callable[[X], R]
    ) -> T:
        """Run `algorithm` on the root rank, with a function that calls `evaluate` on all ranks."""
        broadcast, results = self.communicator.run_on_root, []
        if self.communicator.is_root:
            results.append(algorithm(lambda x: evaluate(broadcast(lambda: x))))
        while (request := broadcast(lambda: None)) is not None:
            evaluate(request)
        return broadcast(results.pop)

    def _reduce_partial_sums(self, partial_sums: Array) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            totals = self.communicator.allreduce_exact_sum(partial_sums)
            log_likelihood = self.likelihood.compute_log_likelihood(totals)
        return np.where(np.isfinite(log_likelihood), log_likelihood, -np.inf)
