"""`auto`: an independence sampler while it is efficient, and `nuts` otherwise.

Every decision depends on counts alone, so it is the same on any machine and after any restart.
"""

from dataclasses import replace

import numpy as np

from mpidyn.inference.diagnostics import compute_diagnostics
from mpidyn.inference.independence.sampler import IndependenceSampler
from mpidyn.inference.nuts.sampler import NutsSampler
from mpidyn.interfaces import state_keys as keys
from mpidyn.interfaces.parameter_space import ParameterSpace
from mpidyn.interfaces.sampler import Draws, SamplerState, Stage

_MAX_GROUP_SIZE = 20  # the cubic surrogate's memory grows as its sixth power
_MAX_FREE_COUNT = 100
# Both must be exceeded, since a large catalogue stalls often, but in small and cheap batches.
_MAX_STALLED_STEP_COUNT, _MAX_STALLED_DRAW_COUNT = 8, 12_000  # of tempering, in total
# Tempering enlarges its batches for a small catalogue, whose wide posterior then needs fine and
# costly levels of a quadrature with a pivot. With few parameters it is fast nevertheless.
_MAX_BATCH_GROWTH, _MIN_WIDE_FREE_COUNT = 8, 6
_MAX_DRAWS_PER_EFFECTIVE_DRAW = 150
_MIN_REVIEW_DRAW_COUNT = 6000  # over all chains; fewer cannot show so low an efficiency


def is_too_large_for_independence(space: ParameterSpace) -> bool:
    group_size = int(np.bincount(space.groups).max())
    return group_size > _MAX_GROUP_SIZE or len(space.free) > _MAX_FREE_COUNT


class AutoSampler:
    """Until it changes to `nuts`, its draws are those of `first`, whose states it can resume."""

    def __init__(self, first: IndependenceSampler, nuts: NutsSampler) -> None:
        self._first, self._nuts = first, nuts
        self.stride = first.stride  # a multiple of that of `nuts`

    def create_initial_state(self) -> SamplerState:
        return self._first.create_initial_state()

    def run_warmup_step(self, state: SamplerState) -> SamplerState:
        advanced = self._get_active_sampler(state).run_warmup_step(state)
        if state.stage != Stage.TEMPERING:
            return advanced
        if advanced.tuning[keys.BATCH_SIZE] > _MAX_BATCH_GROWTH * state.tuning[keys.BATCH_SIZE]:
            posterior = self._nuts.posterior
            if posterior.uses_pivot and len(posterior.space.free) >= _MIN_WIDE_FREE_COUNT:
                return self._change_to_nuts(advanced)
        if not advanced.tuning[keys.STALL_COUNT]:
            return advanced
        stalled_count = int(state.tuning.get(keys.STALLED_STEP_COUNT, 0)) + 1
        draw_count = stalled_count * int(state.tuning[keys.BATCH_SIZE])
        if stalled_count > _MAX_STALLED_STEP_COUNT and draw_count > _MAX_STALLED_DRAW_COUNT:
            return self._change_to_nuts(advanced)
        return advanced.update_tuning({keys.STALLED_STEP_COUNT: stalled_count})

    def run_sampling_step(self, state: SamplerState) -> tuple[SamplerState, Draws]:
        return self._get_active_sampler(state).run_sampling_step(state)

    def review_tuning(self, state: SamplerState, draws: Draws) -> SamplerState:
        if state.is_nuts:
            return self._nuts.review_tuning(state, draws)
        if self._nuts.posterior.communicator.run_on_root(lambda: self._is_inefficient(draws)):
            return self._change_to_nuts(state)
        return self._first.review_tuning(state, draws)

    def _get_active_sampler(self, state: SamplerState) -> IndependenceSampler | NutsSampler:
        return self._nuts if state.is_nuts else self._first

    def _is_inefficient(self, draws: Draws) -> bool:
        if (draw_count := draws.stats["lp"].size) < _MIN_REVIEW_DRAW_COUNT:
            return False
        diagnostics = compute_diagnostics(self._nuts.posterior.space.split_by_name(draws.points))
        ess = min(min(d.ess_bulk, d.ess_tail) for d in diagnostics.values())
        return draw_count > _MAX_DRAWS_PER_EFFECTIVE_DRAW * ess

    def _change_to_nuts(self, state: SamplerState) -> SamplerState:
        self._first.posterior.release_quadrature()
        return replace(self._nuts.create_initial_state(), step=state.step)
