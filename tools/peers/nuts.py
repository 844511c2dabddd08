"""NumPyro's NUTS with a dense mass matrix: one chain in double precision, from the maximum."""

import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.infer import NUTS
from scipy.special import logit

from mpidyn.local.settings import LocalSettings
from mpidyn.numerics.arrays import Array

from .marginal import MarginalLikelihood, PeerDraws

WARM_UP_STEP_COUNT = 500
_SIGMA1, _SIGMA2, _SIGMA3 = -5, -4, -3


def draw_samples(
    settings: LocalSettings,
    seed: int,
    budget_seconds: float,
    warm_up_step_count: int = WARM_UP_STEP_COUNT,
) -> PeerDraws:
    numpyro.enable_x64()
    marginal = MarginalLikelihood(settings)
    low, high = np.array([p.prior[:2] for p in marginal.space.parameters]).T

    def constrain_point(unconstrained: Any) -> tuple[Any, Any]:
        """A point and ln of its Jacobian. Each dispersion is a fraction of the next."""
        unit = jax.nn.sigmoid(unconstrained)
        point = low + (high - low) * unit
        point = point.at[_SIGMA2].set(point[_SIGMA3] * unit[_SIGMA2])
        point = point.at[_SIGMA1].set(point[_SIGMA2] * unit[_SIGMA1])
        return point, jnp.log(unit * (1 - unit)).sum() + jnp.log(point[_SIGMA2] * point[_SIGMA3])

    def compute_energy(unconstrained: Array) -> Array:
        point, log_jacobian = constrain_point(unconstrained)
        log_prior = 0.0 if marginal.layers else point[1] / (50 * point[0])
        return -(marginal.compute_log_likelihood(point, jnp) + log_prior + log_jacobian)

    start_time = time.process_time()
    peak = marginal.find_maximum()
    unit = (peak - low) / (high - low)
    unit[_SIGMA1:_SIGMA3] = peak[_SIGMA1:_SIGMA3] / peak[_SIGMA2 : _SIGMA3 + 1]
    search_seconds = time.process_time() - start_time

    kernel = NUTS(potential_fn=compute_energy, dense_mass=True)
    state = kernel.init(jax.random.PRNGKey(seed), warm_up_step_count, jnp.asarray(logit(unit)))
    step = jax.jit(lambda state: kernel.sample(state, (), {}))
    jax.block_until_ready(step(step(state)))  # compiles

    start_time = time.process_time() - search_seconds
    for _ in range(warm_up_step_count):
        state = jax.block_until_ready(step(state))
    sampling_start, draws = time.process_time(), []
    while time.process_time() - sampling_start < budget_seconds:
        state = step(state)
        draws.append(np.asarray(state.z))
    sampling = time.process_time() - sampling_start
    points = np.asarray(jax.vmap(constrain_point)(np.array(draws))[0])
    return PeerDraws(
        marginal.space.split_by_name(points[None]), sampling_start - start_time, sampling
    )
