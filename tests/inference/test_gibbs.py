"""`gibbs` with exact draws of the true values, which lets it integrate them out."""

import numpy as np
import pytest

from mpidyn.inference.posterior import Posterior
from mpidyn.inference.registry import create_sampler
from mpidyn.interfaces.communicator import SerialCommunicator
from mpidyn.interfaces.sampler import SamplerState
from tests.inference import toy_model
from tests.inference.test_samplers import MAX_DISTANCE, compute_ks_distance
from tests.inference.toy_model import ExactToyLikelihood, ToyLikelihood


class StaleToyLikelihood(ToyLikelihood):
    """Its true values belong to another population."""

    def draw_latents(self, point, key):
        return self.update_latents(None, np.array([3.0, 0.5]), key)


def build_posterior(likelihood_type, y):
    space = toy_model.build_space(len(y))
    return Posterior(space, SerialCommunicator(), lambda _: likelihood_type(y))


@pytest.mark.parametrize("sample_count", [1, 3])
def test_interleaved_draws_match_exact_posterior(sample_count):
    y = toy_model.draw_observations(sample_count)
    draws, state = toy_model.run_sampler("gibbs", build_posterior(ExactToyLikelihood, y))
    assert compute_ks_distance(draws, toy_model.compute_exact_cdfs(y)) < MAX_DISTANCE
    assert not state.stars


@pytest.mark.parametrize(
    ("likelihood_type", "is_exact"), [(ExactToyLikelihood, True), (StaleToyLikelihood, False)]
)
def test_move_given_the_stars_preserves_the_posterior_only_after_an_exact_draw(
    likelihood_type, is_exact
):
    y = toy_model.draw_observations(1)
    posterior = build_posterior(likelihood_type, y)
    sampler = create_sampler("gibbs", posterior, 1, 50)
    state, parts = toy_model.run_warmup(sampler), []
    sampler.stride = 8
    for _ in range(40):
        state, draws = sampler.run_sampling_step(state)
        parts.append(draws.points[:, -1])
    distance = compute_ks_distance(np.array(parts), toy_model.compute_exact_cdfs(y))
    assert (distance < MAX_DISTANCE) == is_exact
    posterior.set_quadrature(state.quadrature)
    expected = posterior.compute_log_density(draws.points[:, -1])
    np.testing.assert_allclose(draws.stats["lp"][:, -1], expected)


def test_interleaved_chains_advanced_separately_are_bitwise_identical():
    posterior = build_posterior(ExactToyLikelihood, toy_model.draw_observations(1))
    sampler = create_sampler("gibbs", posterior, 1, 3)
    state = toy_model.run_warmup(sampler)
    together, draws = sampler.run_sampling_step(state)
    states, parts = zip(*map(sampler.run_sampling_step, state.split_chains()), strict=True)
    np.testing.assert_array_equal(np.concatenate([p.points for p in parts]), draws.points)
    np.testing.assert_equal(SamplerState.join_chains(list(states)).chains, together.chains)
