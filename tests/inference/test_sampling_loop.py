import pickle
from dataclasses import replace

import numpy as np
import pytest

from mpidyn.inference.registry import SAMPLERS, create_sampler
from mpidyn.inference.sampling_loop import RunState, SamplingLoop
from mpidyn.interfaces.communicator import SerialCommunicator
from mpidyn.interfaces.result import Outcome
from mpidyn.interfaces.sampler import Draws, SamplerState, Stage
from tests.inference.toy_model import build_posterior, build_space, draw_observations


def run_loop(run=None, kind="collapsed", ess=400, max_draws=100_000, sampler=None):
    """Return the loop and its state after each step, resuming from `run` if given."""
    sampler = sampler or create_sampler(kind, build_posterior(draw_observations(1)), 1, 2)
    loop = SamplingLoop(build_space(1), ess, max_draws, sampler, SerialCommunicator())
    if run is not None:  # keep only what a checkpoint buffers
        run = pickle.loads(pickle.dumps(RunState(run.state, run.draws, run.next_check)))
    return loop, list(loop.iterate_steps(run or RunState(loop.sampler.create_initial_state())))


class StubSampler:
    """Draws independent normals, with the step as `lp`. The first `failure_count` reviews fail."""

    stride = 50

    def __init__(self, failure_count=0, chain_offset=0.0):
        self.failure_count, self.chain_offset = failure_count, chain_offset

    def create_initial_state(self):
        return SamplerState(Stage.TEMPERING)

    def run_warmup_step(self, state):
        return replace(state, stage=Stage.SAMPLING)

    def run_sampling_step(self, state):
        points = np.random.default_rng(state.step).normal(size=(2, self.stride, 2))
        points[0] += self.chain_offset
        stats = {"lp": np.full((2, self.stride), state.step)}
        return replace(state, step=state.step + 1), Draws(points, stats)

    def review_tuning(self, state, draws):
        self.failure_count -= 1
        return replace(state, stage=Stage.TEMPERING) if self.failure_count >= 0 else state


@pytest.mark.parametrize("kind", SAMPLERS)
def test_restart_from_any_step_reproduces_draws(kind):
    _, uninterrupted = run_loop(kind=kind)
    assert uninterrupted[-1].outcome is Outcome.CONVERGED
    first_sampling_index = next(i for i, run in enumerate(uninterrupted) if run.state.is_sampling)
    for step_index in {
        first_sampling_index // 2,
        first_sampling_index,
        len(uninterrupted) - 2,
        len(uninterrupted) - 1,
    }:
        last = run_loop(uninterrupted[step_index], kind)[1][-1]
        assert last.outcome is Outcome.CONVERGED
        np.testing.assert_array_equal(last.draws.points, uninterrupted[-1].draws.points)


def test_unconverged_run_extends_to_uninterrupted_draws():
    loop, short = run_loop(ess=2000, max_draws=200)
    assert short[-1].outcome is Outcome.UNCONVERGED
    assert loop.get_reported_draws(short[-1]).points.shape == (2, 200, 2)
    extended, uninterrupted = run_loop(short[-1], ess=2000)[1], run_loop(ess=2000)[1]
    np.testing.assert_array_equal(extended[-1].draws.points, uninterrupted[-1].draws.points)


def test_converged_run_extends_to_larger_target_ess():
    first = run_loop(ess=200)[1][-1]
    last = run_loop(first, ess=3000)[1][-1]
    assert min(min(d.ess_bulk, d.ess_tail) for d in last.diagnostics.values()) >= 3000
    np.testing.assert_array_equal(last.draws.points[:, : first.draw_count], first.draws.points)


def test_draws_are_discarded_after_failed_review():
    last = run_loop(ess=300, sampler=StubSampler(failure_count=1))[1][-1]
    assert last.outcome is Outcome.CONVERGED
    expected = np.arange(2, last.state.step).repeat(
        StubSampler.stride
    )  # the first test is step_index 100
    np.testing.assert_array_equal(last.draws.stats["lp"][0], expected)


def test_offset_chains_do_not_converge():
    last = run_loop(ess=1, max_draws=2000, sampler=StubSampler(chain_offset=1.0))[1][-1]
    assert (last.outcome, last.draw_count) == (Outcome.UNCONVERGED, 2000)


def test_draw_buffer_growth_is_amortised():
    runs = run_loop(ess=10**9, max_draws=50_000, sampler=StubSampler())[1]
    buffers = {id(run.draws.points.base): run.draws.points.base for run in runs if run.draw_count}
    assert sum(buffer.shape[1] for buffer in buffers.values()) < 5 * 50_000
