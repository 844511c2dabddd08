"""Contract tests that every sampler must pass, and tests of individual samplers."""

from dataclasses import replace

import numpy as np
import pytest

from mpidyn.errors import InputError
from mpidyn.inference.posterior import Posterior
from mpidyn.inference.refinement import check_quadrature
from mpidyn.inference.registry import SAMPLERS, create_sampler
from mpidyn.inference.sampling_loop import concatenate_draws
from mpidyn.interfaces import state_keys as keys
from mpidyn.interfaces.communicator import SerialCommunicator
from mpidyn.interfaces.likelihood import QuadratureSpec
from mpidyn.interfaces.parameter_space import Parameter, ParameterSpace
from mpidyn.interfaces.sampler import SamplerState, Stage
from mpidyn.numerics.priors import Prior
from tests.inference.toy_model import (
    ToyLikelihood,
    build_posterior,
    build_space,
    compute_exact_cdfs,
    draw_observations,
    run_sampler,
    run_warmup,
)

for_every_sampler = pytest.mark.parametrize("kind", SAMPLERS)
# The Kolmogorov-Smirnov distance that 2,000 independent draws exceed with probability 0.001.
MAX_DISTANCE = 1.95 / np.sqrt(2000)


def compute_ks_distance(draws, cdfs):
    columns = np.sort(draws.reshape(-1, len(cdfs)), axis=0).T
    steps = np.linspace(0, 1, columns.shape[1])
    return max(
        np.abs(np.interp(x, *cdf) - steps).max() for x, cdf in zip(columns, cdfs, strict=True)
    )


@for_every_sampler
@pytest.mark.parametrize("sample_count", [1, 3])
def test_draws_match_exact_posterior(kind, sample_count):
    y = draw_observations(sample_count)
    assert (
        compute_ks_distance(run_sampler(kind, build_posterior(y))[0], compute_exact_cdfs(y))
        < MAX_DISTANCE
    )


@for_every_sampler
def test_distance_check_detects_omitted_selection(kind):
    y = draw_observations(1)
    assert (
        compute_ks_distance(
            run_sampler(kind, build_posterior(y, selection=False))[0], compute_exact_cdfs(y)
        )
        > 5 * MAX_DISTANCE
    )


@for_every_sampler
@pytest.mark.parametrize("sample_count", [1, 3])
def test_chains_advanced_separately_are_bitwise_identical(kind, sample_count):
    sampler = create_sampler(kind, build_posterior(draw_observations(sample_count)), 1, 3)
    state = run_warmup(sampler)
    together, draws = sampler.run_sampling_step(state)
    states, parts = zip(*map(sampler.run_sampling_step, state.split_chains()), strict=True)
    np.testing.assert_array_equal(np.concatenate([p.points for p in parts]), draws.points)
    apart = SamplerState.join_chains(list(states))
    np.testing.assert_equal((apart.chains, apart.stars), (together.chains, together.stars))


@for_every_sampler
def test_draws_depend_only_on_sampler_state(kind):
    def create_fresh_sampler():
        return create_sampler(kind, build_posterior(draw_observations(1)), 1, 2)

    state = create_fresh_sampler().create_initial_state()
    while not state.is_sampling:
        state = create_fresh_sampler().run_warmup_step(state)
    sampler = create_fresh_sampler()
    np.testing.assert_equal(
        create_fresh_sampler().run_sampling_step(state)[1],
        sampler.run_sampling_step(run_warmup(sampler))[1],
    )


@for_every_sampler
@pytest.mark.parametrize("uses_pivot", [False, True])
def test_coarse_quadrature_is_refined(kind, uses_pivot):
    y = draw_observations(1)
    biases = [1.0, 0.2, 0.002, 0.0]
    posterior = Posterior(
        build_space(1),
        SerialCommunicator(),
        lambda r: ToyLikelihood(y, bias=biases[r.level]),
        4,
        uses_pivot,
    )
    draws, state = run_sampler(kind, posterior)
    assert (state.quadrature.level, state.quadrature.pivot is not None) == (2, uses_pivot)
    assert state.tuning[keys.QUADRATURE_SHIFT] < 0.1
    assert compute_ks_distance(draws, compute_exact_cdfs(y)) < MAX_DISTANCE


@pytest.mark.parametrize(("error", "is_expected_to_pass"), [(0.02, True), (1.0, False)])
def test_distant_pivot_is_moved_before_level_is_raised(error, is_expected_to_pass):
    y, distant = draw_observations(1), QuadratureSpec(0, (3.5, 4.0))
    posterior = Posterior(
        build_space(1),
        SerialCommunicator(),
        lambda r: ToyLikelihood(y, bias=error * (r == distant)),
        4,
        True,
    )
    posterior.set_quadrature(distant)
    draws = run_sampler("collapsed", build_posterior(y), ess=200)[0].reshape(-1, 2)
    state = SamplerState(Stage.QUADRATURE_CHECK, quadrature=distant)
    state = state.update_tuning({keys.QUADRATURE_CHECK_COUNT: 0})
    state, is_passed = check_quadrature(posterior, state, draws)
    assert (state.quadrature.level, is_passed) == (0, is_expected_to_pass)
    assert state.quadrature.pivot == pytest.approx(draws.mean(axis=0))


@pytest.mark.parametrize("kind", ["gibbs", "collapsed"])
@pytest.mark.parametrize("fixed", [{"mean": 0.8}, {"width0": 1.0}, {"width0": 1, "width1": 1}])
def test_joint_fit_supports_fixed_parameters(kind, fixed):
    y = draw_observations(2)
    posterior = Posterior(
        build_space(2).apply_overrides(fixed, {}),
        SerialCommunicator(),
        lambda quadrature: ToyLikelihood(y),
    )
    actual, reference = (
        run_sampler(k, posterior)[0].reshape(-1, 3 - len(fixed)) for k in (kind, "ensemble")
    )
    assert np.all(
        np.abs(actual.mean(axis=0) - reference.mean(axis=0)) < 0.12 * reference.std(axis=0)
    )


class ClosedFormLikelihood:
    """A likelihood that wraps a closed-form function."""

    def __init__(self, function):
        self.function = function

    def compute_partial_sums(self, points):
        return self.function(*points.T)[None, :, None]

    def compute_partial_gradients(self, points, totals):
        steps = 1e-20j * np.eye(points.shape[1])  # complex-step differentiation
        return np.stack([self.function(*(points + s).T).imag / 1e-20 for s in steps], 1)[None]

    def compute_log_likelihood(self, totals):
        return totals


def build_closed_form_posterior(function):
    space = ParameterSpace(tuple(Parameter(name, "", "", Prior(-10, 10)) for name in "xy"))
    return Posterior(space, SerialCommunicator(), lambda quadrature: ClosedFormLikelihood(function))


def test_collapsed_recovers_mode_weights():
    def compute_bimodal_density(x, y):
        return np.logaddexp(np.log(0.2) - 50 * (x + 5) ** 2, np.log(0.8) - 50 * (x - 5) ** 2) - y**2

    draws, _ = run_sampler(
        "collapsed", build_closed_form_posterior(compute_bimodal_density), ess=4000
    )
    assert np.mean(draws[..., 0] < 0) == pytest.approx(0.2, abs=0.025)


def test_collapsed_samples_narrow_curved_ridge():
    draws, _ = run_sampler(
        "collapsed", build_closed_form_posterior(lambda x, y: -2 * x**2 - 200 * (y - x**2) ** 2)
    )
    assert draws[..., 0].std() == pytest.approx(0.5, rel=0.05)
    assert draws[..., 1].mean() == pytest.approx(0.25, abs=0.025)


def test_slow_burn_in_adds_walkers_without_bias(monkeypatch):
    y = draw_observations(1)
    assert run_sampler("ensemble", build_posterior(y))[1].walker_count == 32
    monkeypatch.setattr("mpidyn.inference.ensemble._SLOW_BURN_IN_STEPS", 4)
    draws, state = run_sampler("ensemble", build_posterior(y))
    assert state.walker_count == 128
    assert compute_ks_distance(draws, compute_exact_cdfs(y)) < MAX_DISTANCE


def test_long_holding_times_trigger_retuning():
    sampler = create_sampler(
        "collapsed", build_closed_form_posterior(lambda x, y: -0.5 * (x**2 + y**2)), 1, 4
    )
    tuned = run_warmup(sampler)
    key = keys.MIXTURE[2].format(0)
    narrow = {key: 0.15 * tuned.tuning[key]}

    def sample_and_review(state):
        parts = []
        for _ in range(8):
            state, part = sampler.run_sampling_step(state)
            parts.append(part)
        return sampler.review_tuning(state, concatenate_draws(parts, axis=1))

    assert sample_and_review(tuned).is_sampling
    retuned = sample_and_review(replace(tuned, tuning=tuned.tuning | narrow))
    assert not retuned.is_sampling
    assert (
        sampler.run_sampling_step(run_warmup(sampler, retuned))[1].stats["acceptance_rate"].mean()
        > 0.6
    )


@for_every_sampler
def test_zero_likelihood_raises_input_error(kind):
    with pytest.raises(InputError, match="likelihood is zero"):
        run_sampler(kind, build_closed_form_posterior(lambda x, y: np.full(len(x), np.nan)))


def test_wrong_surrogate_lowers_acceptance_without_bias():
    sampler = create_sampler(
        "collapsed", build_closed_form_posterior(lambda x, y: -0.5 * (x**2 + y**2)), 1, 4
    )
    state = run_warmup(sampler)
    assert sampler.run_sampling_step(state)[1].stats["acceptance_rate"].mean() > 0.9
    key = keys.FILTER[0].format(0)
    shifted = {key: state.tuning[key] + 0.15}  # by 0.75 sigma
    state, parts = replace(state, tuning=state.tuning | shifted), []
    for _ in range(40):
        state, part = sampler.run_sampling_step(state)
        parts.append(part)
    draws = concatenate_draws(parts, axis=1)
    assert draws.stats["acceptance_rate"].mean() < 0.75
    assert np.abs(draws.points.mean(axis=(0, 1))).max() < 0.05
