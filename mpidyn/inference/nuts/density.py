"""The log posterior in unconstrained coordinates, for algorithms that run on the root rank."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpidyn.inference.posterior import Posterior
from mpidyn.interfaces.unconstrained import UnconstrainedSpace
from mpidyn.numerics.arrays import Array


@dataclass(frozen=True)
class RootDensity:
    space: UnconstrainedSpace
    request: Callable[[tuple[Array, bool]], Any]  # of free values, and whether to add the gradient

    def __call__(self, u: Array) -> tuple[Array, Array]:
        """Return the log density of `u` (point, free), and its gradient."""
        image = self.space.compute_image(u)
        log_likelihood, gradient = self.request((image.values, True))
        log_density = np.fmax(image.log_prior + log_likelihood, -np.inf)
        return log_density, self.space.pull_back_posterior_gradient(image, gradient)

    def compute_log_likelihood(self, free: Array) -> Array:
        """Return ln L (point, sample) of constrained values."""
        return self.request((free, False))


def run_with_density[T](
    posterior: Posterior, space: UnconstrainedSpace, algorithm: Callable[[RootDensity], T]
) -> T:
    """Run `algorithm` on the root rank, and return its result on all ranks. Collective."""

    def serve_request(request: tuple[Array, bool]) -> Array | tuple[Array, Array]:
        free, needs_gradient = request
        if needs_gradient:
            return posterior.compute_log_likelihood_and_gradient(free)
        return posterior.compute_log_likelihood(free)

    with np.errstate(all="ignore"):  # a divergent trajectory overflows
        return posterior.serve_root_algorithm(
            lambda request: algorithm(RootDensity(space, request)), serve_request
        )
