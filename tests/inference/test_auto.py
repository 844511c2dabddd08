import numpy as np
import pytest

from mpidyn.inference.registry import choose_first_sampler, create_sampler
from mpidyn.inference.sampling_loop import RunState, SamplingLoop
from mpidyn.interfaces import state_keys as keys
from mpidyn.interfaces.result import Outcome
from mpidyn.interfaces.sampler import Draws
from tests.inference.toy_model import ToyLikelihood, build_posterior, draw_observations, run_warmup
from tools.bench_nuts import CorrelatedGaussian


def create_auto_sampler(kind="collapsed", may_change=True):
    return create_sampler(kind, build_posterior(draw_observations(1)), 1, 2, may_change)


def run_to_convergence(sampler, state=None):
    posterior = build_posterior(draw_observations(1))
    loop = SamplingLoop(posterior.space, 200, 10**5, sampler, posterior.communicator)
    *_, run = loop.iterate_steps(RunState(state or sampler.create_initial_state()))
    assert run.outcome is Outcome.CONVERGED
    return run


@pytest.mark.parametrize("kind", ["gibbs", "collapsed"])
def test_efficient_fit_has_the_draws_of_the_first_sampler(kind):
    auto, named = (run_to_convergence(create_auto_sampler(kind, flag)) for flag in (True, False))
    np.testing.assert_equal(auto.draws, named.draws)


@pytest.mark.parametrize(
    ("size", "build_likelihood", "expected"),
    [
        (11, ToyLikelihood, ("collapsed", True)),
        (30, ToyLikelihood, ("nuts", False)),
        (11, lambda shard, communicator: None, ("collapsed", False)),
        (30, lambda shard, communicator: None, ("collapsed", False)),
    ],
)
def test_first_sampler_depends_on_parameter_count_and_gradient(size, build_likelihood, expected):
    space = CorrelatedGaussian(size).build_posterior().space
    assert choose_first_sampler("collapsed", build_likelihood, space) == expected


def test_stalled_tempering_changes_to_nuts(monkeypatch):
    monkeypatch.setattr(
        "mpidyn.inference.independence.tempering._find_max_inverse_temperature", lambda *_: 1e-3
    )
    run = run_to_convergence(create_auto_sampler())
    assert run.state.is_nuts
    assert "diverging" in run.draws.stats
    assert keys.PARTICLES not in run.state.tuning


@pytest.mark.parametrize("uses_pivot", [False, True])
def test_wide_posterior_with_a_pivot_changes_to_nuts_at_once(uses_pivot, monkeypatch):
    monkeypatch.setattr("mpidyn.inference.auto._MIN_WIDE_FREE_COUNT", 2)
    posterior = build_posterior(draw_observations(1, star_count=10))
    posterior.uses_pivot = uses_pivot
    sampler = create_sampler("collapsed", posterior, 1, 2, may_change_to_nuts=True)
    assert sampler.run_warmup_step(sampler.create_initial_state()).is_nuts == uses_pivot


def test_inefficient_sampling_changes_to_nuts():
    sampler, generator = create_auto_sampler(), np.random.default_rng(1)
    state, stats = run_warmup(sampler), dict.fromkeys(("lp", "acceptance_rate"), np.ones((2, 4000)))
    points = generator.uniform(1, 2, size=(2, 4000, 2))
    assert sampler.review_tuning(state, Draws(points, stats)).is_sampling
    changed = sampler.review_tuning(state, Draws(points[:, :10].repeat(400, axis=1), stats))
    assert changed.is_nuts
    assert run_to_convergence(create_auto_sampler(), changed).state.is_nuts
