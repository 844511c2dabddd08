"""emcee's default move on the NumPy likelihood, from a small ball at the maximum."""

import time

import emcee
import numpy as np

from mpidyn.interfaces.parameter_space import ParameterSpace
from mpidyn.local.settings import LocalSettings

from .marginal import MarginalLikelihood, PeerDraws

WALKER_COUNT = 32
BURN_IN_STEP_COUNT = 400  # about three autocorrelation times


def draw_samples(
    settings: LocalSettings,
    seed: int,
    budget_seconds: float,
    burn_in_step_count: int = BURN_IN_STEP_COUNT,
) -> PeerDraws:
    marginal = MarginalLikelihood(settings)
    start_time = time.process_time()
    peak = marginal.find_maximum()
    ball = peak * (1 + 0.002 * np.random.default_rng(seed).normal(size=(WALKER_COUNT, len(peak))))
    state = emcee.State(ball, random_state=np.random.RandomState(seed).get_state())
    sampler = emcee.EnsembleSampler(WALKER_COUNT, len(peak), marginal.compute_log_posterior)
    state = sampler.run_mcmc(state, burn_in_step_count, store=False)
    return run_for_budget(
        sampler, state, marginal.space, time.process_time() - start_time, budget_seconds
    )


def run_for_budget(
    sampler: emcee.EnsembleSampler,
    state: emcee.State,
    space: ParameterSpace,
    warm_up_seconds: float,
    budget_seconds: float,
) -> PeerDraws:
    start_time = time.process_time()
    while time.process_time() - start_time < budget_seconds:
        state = sampler.run_mcmc(state, 20)
    values = space.split_by_name(sampler.get_chain(flat=True)[None])
    return PeerDraws(values, warm_up_seconds, time.process_time() - start_time, sampler.nwalkers)
