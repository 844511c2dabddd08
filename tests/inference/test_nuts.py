"""What `nuts` must do beyond the contract of test_samplers.py."""

import numpy as np
import pytest

from mpidyn.errors import InputError
from mpidyn.inference.nuts.metric import Metric, choose_dense_block, fit_metric, unwhiten_vector
from mpidyn.inference.nuts.step_size import create_step_states
from mpidyn.inference.nuts.trajectory import run_transitions
from mpidyn.inference.posterior import Posterior
from mpidyn.inference.registry import check_sampler_support, create_sampler
from mpidyn.interfaces import state_keys as keys
from mpidyn.interfaces.communicator import SerialCommunicator, StepCancelled
from mpidyn.interfaces.sampler import Draws
from tests.inference.test_samplers import build_closed_form_posterior
from tests.inference.toy_model import run_sampler, run_warmup
from tools.bench_nuts import CorrelatedGaussian


def compute_inverse_mass(metric):
    columns = np.empty((len(metric.scale),) * 2)
    for unit, column in zip(np.eye(len(columns)), columns, strict=True):
        unwhiten_vector(metric, unit, column)
    return columns.T @ columns


@pytest.mark.parametrize("step_size", [0.15, 1.1])
def test_transitions_preserve_a_skewed_density(step_size):
    """ln of Gamma(3) variates, whose exponentials have mean and variance 3, from exact starts."""

    def evaluate(u):
        return np.sum(3 * u - np.exp(u), axis=1), 3 - np.exp(u)

    starts = np.log(np.random.default_rng(1).gamma(3, size=(8000, 2)))
    metric, steps = Metric.from_scale(np.array([0.6, 0.3])), np.full(8000, np.log(step_size))
    out = run_transitions(evaluate, metric, starts, create_step_states(steps), [*range(8000)], 12)
    x, records = np.exp(out.points[:, 2:]), out.statistics
    np.testing.assert_allclose(x.mean(axis=(0, 1)), 3, atol=0.035)
    np.testing.assert_allclose(x.var(axis=(0, 1)), 3, atol=0.1)
    assert np.mean(records["energy"] + records["lp"]) == pytest.approx(1, abs=0.02)  # kinetic
    assert np.all(records["n_steps"] >= 2 ** records["tree_depth"] - 1)
    assert np.median(records["n_steps"] / 2 ** records["tree_depth"]) < 2


def test_subdivided_steps_preserve_a_funnel_without_divergences():
    """y ~ N(0, 1.5²) and x ~ N(0, e^(2y)): a step of 0.5 is unstable in a fifth of the draws."""

    def evaluate(u):
        x, y, precision = *u.T, np.exp(-2 * u[:, 1])
        gradient = np.column_stack([-x * precision, x**2 * precision - 1 - y / 2.25])
        return np.fmax(-0.5 * x**2 * precision - y - y**2 / 4.5, -np.inf), np.nan_to_num(gradient)

    z = np.random.default_rng(2).normal(size=(2, 4000))
    starts, steps = np.column_stack([z[0] * np.exp(1.5 * z[1]), 1.5 * z[1]]), np.full(4000, -0.7)
    arguments = starts, create_step_states(steps), [*range(4000)], 25, 0.0, 5
    with np.errstate(all="ignore"):
        out = run_transitions(evaluate, Metric.from_scale(np.ones(2)), *arguments)
    x, y = out.points[:, 10:].T
    assert (y.mean(), y.std(), np.std(x / np.exp(y))) == pytest.approx((0, 1.5, 1), abs=0.04)
    assert np.mean(y < -2) == pytest.approx(0.0912, abs=0.008)
    assert out.statistics["diverging"].mean() < 0.005
    assert np.mean(np.diff(y, axis=0)[y[1:] < -2] != 0) > 0.4  # the chains move in the neck


def test_crossing_a_discontinuity_is_a_divergence():
    def evaluate(u):
        return -0.5 * u[:, 0] ** 2 - 100 * (u[:, 0] > 0.5), -u

    arguments = np.zeros((1, 1)), create_step_states(np.array([-1.0])), [1], 200
    out = run_transitions(evaluate, Metric.from_scale(np.ones(1)), *arguments)
    assert out.points.max() <= 0.5
    assert out.statistics["diverging"].mean() > 0.2


@pytest.mark.parametrize("seed", range(4))
def test_dense_metric_of_a_gaussian_is_exact_from_arbitrary_points(seed):
    generator, size = np.random.default_rng(seed), 3 + 7 * seed
    scale = 10 ** generator.uniform(-4, 4, size)
    factor = generator.normal(size=(size, 2 * size))
    covariance, x = factor @ factor.T, generator.uniform(-5, 5, size=(2 * size, size))
    gradients = -np.linalg.solve(covariance, x.T).T
    metric = fit_metric(x * scale, gradients / scale, np.full(size, True), None)
    actual = compute_inverse_mass(metric) / np.outer(scale, scale)
    np.testing.assert_allclose(actual, covariance, atol=0.01)


def test_dense_block_is_limited_to_scalars_in_large_spaces():
    assert choose_dense_block(np.arange(100) >= 10).all()
    assert choose_dense_block(np.arange(500) >= 10).sum() == 10
    assert not choose_dense_block(np.full(500, False)).any()


def test_large_correlated_gaussian_converges_with_a_low_rank_metric():
    target = CorrelatedGaussian(110)
    draws, state = run_sampler("nuts", target.build_posterior(), ess=400)
    assert len(state.tuning[keys.METRIC[1]]) <= 32
    assert np.abs(draws.mean(axis=(0, 1)) / target.sigma).max() < 0.2
    np.testing.assert_allclose(draws.std(axis=(0, 1)), target.sigma, rtol=0.1)


def test_chains_avoid_a_negligible_local_maximum():
    def compute_density(x, y):  # the wide mode attracts most starts, and has e⁻³⁰ of the mass
        main, wide = -2 * ((x - 6) ** 2 + y**2), -30 - 0.5 * ((x + 6) ** 2 + y**2)
        return np.where(main.real > wide.real, main, wide)

    draws, _ = run_sampler("nuts", build_closed_form_posterior(compute_density), ess=200)
    assert draws[..., 0].min() > 3


def test_jumps_recover_the_weights_of_separated_modes():
    def compute_density(x, y):
        left, right = np.log(0.3) - 8 * (x + 3) ** 2, np.log(0.7) - 8 * (x - 3) ** 2
        return np.where(x.real < 0, left, right) - y**2

    draws, _ = run_sampler("nuts", build_closed_form_posterior(compute_density), ess=600)
    assert np.mean(draws[..., 0] < 0) == pytest.approx(0.3, abs=0.06)


def test_rounding_errors_do_not_collapse_the_step_size():
    def compute_density(x, y):
        return -0.5 * (x**2 + y**2) + np.sin(1e6 * (x + y).real)

    sampler = create_sampler("nuts", build_closed_form_posterior(compute_density), 1, 4)
    assert sampler.run_sampling_step(run_warmup(sampler))[1].stats["n_steps"].mean() < 12


def test_divergences_lower_the_step_size_a_limited_number_of_times():
    posterior = build_closed_form_posterior(lambda x, y: -0.5 * (x**2 + y**2))
    sampler, step_sizes = create_sampler("nuts", posterior, 1, 2), []
    state = run_warmup(sampler)
    for is_expected_to_retune in True, True, False:
        points, stats = draws = sampler.run_sampling_step(state)[1]
        assert sampler.review_tuning(state, draws).is_sampling
        step_sizes.append(stats["step_size"].mean())
        state = sampler.review_tuning(state, Draws(points, {"diverging": ~stats["diverging"]}))
        assert state.is_sampling != is_expected_to_retune
        state = run_warmup(sampler, state)
    assert step_sizes == sorted(step_sizes, reverse=True)


def test_cancelled_step_leaves_the_state_reusable():
    reference = build_closed_form_posterior(lambda x, y: -0.5 * (x**2 + y**2))
    sampler = create_sampler("nuts", reference, 1, 2)
    state, calls = run_warmup(sampler), iter(range(10**6))
    expected = sampler.run_sampling_step(state)[1]
    communicator = SerialCommunicator(lambda: next(calls) == 20)
    posterior = Posterior(reference.space, communicator, reference.build_likelihood)
    sampler = create_sampler("nuts", posterior, 1, 2)
    with pytest.raises(StepCancelled):
        sampler.run_sampling_step(state)
    np.testing.assert_equal(sampler.run_sampling_step(state)[1], expected)


def test_model_without_gradient_is_rejected():
    with pytest.raises(InputError, match="lacks compute_partial_gradients"):
        check_sampler_support("nuts", lambda shard, communicator: None, "toy")
