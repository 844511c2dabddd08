"""A fraction whose posterior decays exponentially from zero, and seven Gaussian parameters."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import expon, kstest

from mpidyn.inference.collapsed import CollapsedSampler
from mpidyn.inference.posterior import Posterior
from mpidyn.interfaces import state_keys as keys
from mpidyn.interfaces.communicator import SerialCommunicator
from mpidyn.interfaces.parameter_space import Parameter, ParameterSpace
from mpidyn.numerics.priors import Prior

RATE = 40_000.0
SPACE = ParameterSpace(
    (
        *(Parameter(f"x{i}", "", "", Prior(-300, 500)) for i in range(7)),
        Parameter("fraction", "", "", Prior(0, 0.5), peaks_at_lower_bound=True),
    )
)


class ExponentialLikelihood:
    def compute_partial_sums(self, points):
        return (-np.sum(points[:, :-1] ** 2, axis=1) / 2 - RATE * points[:, -1])[None, :, None]

    def compute_log_likelihood(self, totals):
        return totals


def create_sampler(seed):
    return CollapsedSampler(
        Posterior(SPACE, SerialCommunicator(), lambda _: ExponentialLikelihood()), seed, 4
    )


def draw_fractions(sampler, state):
    """Return the fraction's draws (chain, draw) after warm-up."""
    while not state.is_sampling:
        state = sampler.run_warmup_step(state)
    batches = []
    for _ in range(8):
        state, draws = sampler.run_sampling_step(state)
        batches.append(draws.points[..., -1])
    return np.hstack(batches), state


@pytest.mark.parametrize("seed", range(4))
def test_draws_are_exponential_and_chains_do_not_stall(seed):
    sampler = create_sampler(seed)
    fractions, _ = draw_fractions(sampler, sampler.create_initial_state())
    assert kstest(fractions[:, ::8].ravel(), expon(scale=1 / RATE).cdf).pvalue > 0.001
    assert np.mean(np.diff(fractions) != 0) > 0.6


def test_state_without_cube_roots_resumes_in_logits():
    sampler = create_sampler(0)
    state = sampler.create_initial_state()
    tuning = {name: value for name, value in state.tuning.items() if name != keys.USES_CUBE_ROOTS}
    _, state = draw_fractions(sampler, replace(state, tuning=tuning))
    assert np.all(state.chains[keys.POINTS][:, -1] < -5)
    fractions, _ = draw_fractions(create_sampler(0), state)
    assert np.median(fractions) == pytest.approx(np.log(2) / RATE, rel=0.15)
