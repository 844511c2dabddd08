"""The log posterior as a plain function, for users' own samplers."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from mpidyn.inference.nuts.density import run_with_density
from mpidyn.inference.posterior import Posterior
from mpidyn.inference.registry import create_sampler
from mpidyn.interfaces.likelihood import QuadratureSpec, SupportsGradient
from mpidyn.interfaces.prior_gradient import compute_log_prior_gradient
from mpidyn.interfaces.sampler import Stage
from mpidyn.interfaces.unconstrained import UnconstrainedSpace
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.random import create_generator
from mpidyn.numerics.threads import limit_blas_threads
from mpidyn.pipeline import model_registry
from mpidyn.pipeline.mock_catalogue import provide_catalogue
from mpidyn.pipeline.plan import FitPlan
from mpidyn.settings.common import ModelSettings

_CHAIN_COUNT = 2


def _select_quadrature(posterior: Posterior, plan: FitPlan) -> QuadratureSpec:
    """Return a quadrature that is checked on the posterior, from a sampler's warm-up."""
    if posterior.level_count == 1 and not posterior.uses_pivot:
        return QuadratureSpec()
    posterior.set_quadrature(QuadratureSpec())
    kind = "nuts" if isinstance(posterior.likelihood, SupportsGradient) else "ensemble"
    sampler = create_sampler(kind, posterior, plan.seed, _CHAIN_COUNT)
    state = sampler.create_initial_state()
    with limit_blas_threads():
        while state.stage not in (Stage.STEP_SIZE_ADAPTATION, Stage.SAMPLING):
            state = sampler.run_warmup_step(state)
    return state.quadrature


class LogPosterior:
    """ln posterior, up to a constant, with every star integrated out. It runs in one process."""

    def __init__(self, settings: ModelSettings) -> None:
        with limit_blas_threads(), provide_catalogue(settings) as fitted:
            self._prepared = model_registry.prepare_data(fitted)
        self._plan = FitPlan.from_settings(fitted)
        self._posterior = self._plan.build_serial_posterior(self._prepared)
        self._quadrature = _select_quadrature(self._posterior, self._plan)
        self._posterior.set_quadrature(self._quadrature)
        self.names = tuple(parameter.name for parameter in self._posterior.space.free)
        self._bijection = UnconstrainedSpace.from_space(self._posterior.space)
        self.levels = self._posterior.level_count

    def __call__(self, values: ArrayLike) -> float | Array:
        """Evaluate at points (..., parameter), ordered as `names`; −∞ outside the prior."""
        free = self._validate_values(values)
        density = self._posterior.compute_log_density(free.reshape(-1, len(self.names)))
        density[np.isnan(density)] = -np.inf
        return float(density[0]) if free.ndim == 1 else density.reshape(free.shape[:-1])

    def compute_value_and_gradient(self, values: ArrayLike) -> tuple[float | Array, Array]:
        """Return ln posterior as a call does, and its gradient, which is 0 where that is −∞."""
        self._require_gradient()
        free, space = self._validate_values(values), self._posterior.space
        rows = free.reshape(-1, len(self.names))
        density, gradient = np.fmax(space.compute_log_prior(rows), -np.inf), np.zeros(rows.shape)
        if (mask := density > -np.inf).any():
            log_likelihood, slope = self._posterior.compute_log_likelihood_and_gradient(rows[mask])
            density[mask] += log_likelihood
            gradient[mask] = slope + compute_log_prior_gradient(space, rows[mask])
        gradient[density == -np.inf] = 0.0
        return density.reshape(free.shape[:-1])[()], gradient.reshape(free.shape)

    def constrain_values(self, u: ArrayLike) -> Array:
        """Map any real vectors (..., parameter) to points inside the prior."""
        return self._map_rows(self._bijection.constrain_values, u)

    def unconstrain_values(self, values: ArrayLike) -> Array:
        """The inverse of `constrain_values`."""
        return self._map_rows(self._bijection.unconstrain_values, values)

    def compute_unconstrained_density(self, u: ArrayLike) -> tuple[float | Array, Array]:
        """Return ln posterior of `u` (..., parameter), the Jacobian included, and its gradient."""
        self._require_gradient()
        u = self._validate_values(u)
        rows = u.reshape(-1, len(self.names))
        density, gradient = run_with_density(self._posterior, self._bijection, lambda f: f(rows))
        return density.reshape(u.shape[:-1])[()], gradient.reshape(u.shape)

    def draw_prior(self, count: int, seed: int = 0) -> Array:
        """Exact draws from the prior, (count, parameter)."""
        return self._posterior.space.draw_prior(create_generator(seed, "prior"), count)

    def refine(self, near: ArrayLike, level: int = 1) -> None:
        """Use this level of quadrature, with its nodes placed for the point `near`.

        This changes the constant, so earlier values cannot be compared with later ones.
        """
        if not 0 <= level < self.levels:
            raise ValueError(f"level must be from 0 to {self.levels - 1}")
        pivot = self._posterior.space.expand_free_values(
            self._validate_values(near).reshape(len(self.names))
        )
        self._quadrature = QuadratureSpec(level, tuple(pivot.tolist()))
        self._posterior.set_quadrature(self._quadrature)

    def __getstate__(self) -> dict[str, object]:
        """Omit the posterior, which cannot be pickled; `__setstate__` rebuilds it."""
        return {name: value for name, value in vars(self).items() if name != "_posterior"}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._posterior = self._plan.build_serial_posterior(self._prepared)
        self._posterior.set_quadrature(self._quadrature)

    def _require_gradient(self) -> None:
        if not isinstance(self._posterior.likelihood, SupportsGradient):
            raise TypeError("no gradient: the model's likelihood lacks compute_partial_gradients")

    def _map_rows(self, function: Callable[[Array], Array], values: ArrayLike) -> Array:
        array = self._validate_values(values)
        return function(array.reshape(-1, len(self.names))).reshape(array.shape)

    def _validate_values(self, values: ArrayLike) -> Array:
        free = np.asarray(values, dtype=float)
        if free.shape[-1:] != (len(self.names),):
            raise ValueError(f"the last axis must hold {', '.join(self.names)}, not {free.shape}")
        return free
