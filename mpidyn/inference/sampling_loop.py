"""The loop for every sampler: warm up, sample, and test convergence at fixed draw counts.

It yields after every step and uses no clock or file, so its caller can checkpoint or stop
anywhere without changing a draw.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched

import numpy as np

from mpidyn.inference import diagnostics as convergence
from mpidyn.interfaces.communicator import Communicator
from mpidyn.interfaces.parameter_space import ParameterSpace
from mpidyn.interfaces.result import Outcome
from mpidyn.interfaces.sampler import Draws, Sampler, SamplerState, has_excess_divergences
from mpidyn.numerics.arrays import Array, Arrays

# Advances every chain, by at most one stride more than the given draw count.
type DrawFunction = Callable[[SamplerState, int], tuple[SamplerState, Draws]]

MIN_MOVE_COUNT = 8  # per walker, for the diagnostics to be defined
_MAX_BROADCAST_COUNT = 2**20  # values in one batch of a convergence test
_MIN_RETUNING_GROWTH = 1.7  # chains that must grow by less finish sooner than a restart would


@dataclass(frozen=True)
class RunState:
    """The progress of a fit. The first three fields determine all later steps."""

    state: SamplerState
    draws: Draws | None = None  # a worker rank has their count, but no parameter or statistic
    next_check: int = 0  # draws per chain at the next convergence test; 0 until sampling
    diagnostics: dict[str, convergence.Diagnostics] = field(default_factory=dict)  # the latest
    outcome: Outcome = Outcome.UNFINISHED

    @property
    def draw_count(self) -> int:
        """Retained draws per chain."""
        return 0 if self.draws is None else self.draws.points.shape[1]

    @property
    def phase(self) -> str:
        """The `PhaseTimer` phase of the step that led to this state."""
        return "sampling" if self.draw_count else "warmup"

    @property
    def is_finished(self) -> bool:
        return self.outcome is not Outcome.UNFINISHED


@dataclass(frozen=True)
class SamplingLoop:
    space: ParameterSpace
    target_ess: int
    max_draws: int  # per chain
    sampler: Sampler
    communicator: Communicator
    advance_chains: DrawFunction | None = None  # replaces `sampler.run_sampling_step`

    def iterate_steps(self, run: RunState) -> Iterator[RunState]:
        """Yield the run after each step, until it is finished. Collective."""
        buffer = _DrawBuffer(run.draws)
        while not run.is_finished:
            if not run.state.is_sampling:
                run, buffer = RunState(self.sampler.run_warmup_step(run.state)), _DrawBuffer(None)
            elif not run.next_check:
                run = replace(run, next_check=self._choose_next_check(run))
                continue
            elif run.draw_count >= (limit := self.get_draw_limit(run)):
                run = self._test_convergence(run, Outcome.UNCONVERGED)
            elif run.draw_count >= run.next_check:
                run = self._run_scheduled_check(run)
            else:
                advance = self.advance_chains or (lambda s, _: self.sampler.run_sampling_step(s))
                state, draws = advance(run.state, min(run.next_check, limit) - run.draw_count)
                if not self.communicator.is_root:
                    draws = Draws(draws.points[..., :0], {})
                run = replace(run, state=state, draws=buffer.append_draws(draws))
            yield run

    def get_draw_limit(self, run: RunState) -> int:
        """Return `max_draws`, rounded to whole moves of the walkers."""
        walker_count = run.state.walker_count
        return max(self.max_draws // walker_count, MIN_MOVE_COUNT) * walker_count

    def get_reported_draws(self, run: RunState) -> Draws | None:
        return run.draws and _truncate_draws(run.draws, self.get_reported_count(run))

    def get_reported_count(self, run: RunState) -> int:
        """The last stride's draws past the limit are kept for an extension, but not reported."""
        limit = self.get_draw_limit(run)
        return limit if limit < run.draw_count < limit + self.sampler.stride else run.draw_count

    def _run_scheduled_check(self, run: RunState) -> RunState:
        run = self._test_convergence(run, Outcome.UNFINISHED)
        draws, run_on_root = run.draws, self.communicator.run_on_root
        assert draws is not None
        state, next_check = run.state, self._choose_next_check(run)
        is_slow = not run.is_finished and next_check > _MIN_RETUNING_GROWTH * run.draw_count
        if is_slow or run_on_root(lambda: has_excess_divergences(draws.stats)):
            state = self.sampler.review_tuning(state, run_on_root(lambda: draws))
        if not state.is_sampling:
            return RunState(state)
        if run.outcome is Outcome.CONVERGED:
            return run  # `next_check` stays due, so a restart tests against its own target
        return replace(run, state=state, next_check=next_check)

    def _test_convergence(self, run: RunState, failure_outcome: Outcome) -> RunState:
        draws = self.get_reported_draws(run)
        assert draws is not None
        diagnostics = self._compute_diagnostics(draws, run.state.walker_count)
        is_converged = convergence.is_converged(diagnostics, self.target_ess)
        outcome = Outcome.CONVERGED if is_converged else failure_outcome
        return replace(run, diagnostics=diagnostics, outcome=outcome)

    def _compute_diagnostics(
        self, draws: Draws, walker_count: int
    ) -> dict[str, convergence.Diagnostics]:
        """Broadcast a few parameters at a time, which bounds the memory of worker ranks."""
        communicator = self.communicator
        diagnostics: dict[str, convergence.Diagnostics] = {}
        values = self.space.split_by_name(draws.points) if communicator.is_root else {}

        def select_values(names: tuple[str, ...]) -> Arrays:
            return {name: np.ascontiguousarray(values[name]) for name in names}

        batch_size = max(_MAX_BROADCAST_COUNT // math.prod(draws.points.shape[:2]), 1)
        for names in batched((p.name for p in self.space.reported), batch_size, strict=False):
            batch = communicator.run_on_root(partial(select_values, names))
            diagnostics |= convergence.compute_diagnostics(batch, walker_count, communicator)
        return diagnostics

    def _choose_next_check(self, run: RunState) -> int:
        ess, stride = self.target_ess, self.sampler.stride
        return convergence.choose_next_check(run.draw_count, run.diagnostics, ess, stride)


class _DrawBuffer:
    """Draws in arrays that double their capacity when full, so that appending takes linear time."""

    def __init__(self, draws: Draws | None) -> None:
        self._storage, self._count = draws, 0 if draws is None else draws.points.shape[1]

    def append_draws(self, new: Draws) -> Draws:
        """Append `new`, and return a view of all the draws."""
        old = self._storage or _truncate_draws(new, 0)
        stats = {name: self._append_array(old.stats[name], new.stats[name]) for name in new.stats}
        self._storage = Draws(self._append_array(old.points, new.points), stats)
        self._count += new.points.shape[1]
        return _truncate_draws(self._storage, self._count)

    def _append_array(self, storage: Array, new: Array) -> Array:
        end = self._count + new.shape[1]
        if end > storage.shape[1]:
            full, storage = storage, np.empty((len(new), 2 * end, *new.shape[2:]), new.dtype)
            storage[:, : self._count] = full[:, : self._count]
        storage[:, self._count : end] = new
        return storage


def concatenate_draws(parts: list[Draws], axis: int) -> Draws:
    """Concatenate the draws of several chains (axis 0) or of several steps (axis 1)."""
    stats = {name: np.concatenate([p.stats[name] for p in parts], axis) for name in parts[0].stats}
    return Draws(np.concatenate([part.points for part in parts], axis), stats)


def _truncate_draws(draws: Draws, count: int) -> Draws:
    return Draws(draws.points[:, :count], {k: v[:, :count] for k, v in draws.stats.items()})
