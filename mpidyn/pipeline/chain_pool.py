"""`run --pool`: whole chains are distributed over pool workers, each of which holds every star."""

import time
from dataclasses import replace
from functools import partial

from mpidyn.inference.sampling_loop import concatenate_draws
from mpidyn.interfaces.communicator import SerialCommunicator, StepCancelled
from mpidyn.interfaces.likelihood import Shard
from mpidyn.interfaces.sampler import Draws, Sampler, SamplerState
from mpidyn.numerics.arrays import Arrays
from mpidyn.parallel.mpi_communicator import MpiCommunicator
from mpidyn.parallel.task_pool import TaskPool, run_with_pool
from mpidyn.pipeline.plan import FitPlan
from mpidyn.runtime.stop_monitor import StopMonitor

TARGET_TASK_SECONDS = 2.0  # a stop discards the draws of the running tasks

type Segment = tuple[SamplerState, Draws]


class ChainPool:
    """Replaces `Sampler.run_sampling_step` in the sampling loop, with identical draws.

    Every method is collective. Between calls, a rank's state holds only its own `shard`.
    """

    def __init__(
        self, communicator: MpiCommunicator, plan: FitPlan, shard: Shard, monitor: StopMonitor
    ) -> None:
        gathered = _gather_blocks(communicator, shard.stars)
        block_count = int(communicator.allreduce_max([shard.blocks.stop])[0])
        all_stars = Shard(
            range(block_count), communicator.run_on_root(lambda: gathered), shard.shared
        )
        posterior = plan.build_posterior(all_stars, SerialCommunicator(monitor.is_stop_requested))
        self._sampler = plan.build_sampler(posterior)
        self._communicator = communicator
        self._blocks = slice(shard.blocks.start, shard.blocks.stop)
        self._max_step_count = 1  # per task; it has no effect on the draws

    def draw_samples(self, state: SamplerState, draw_count: int) -> Segment:
        gathered = replace(state, stars=_gather_blocks(self._communicator, state.stars))
        advance = partial(self._advance_chains, gathered, draw_count)
        if (segment := run_with_pool(self._communicator, advance, self._sampler)) is None:
            raise StepCancelled
        gathered, draws = segment
        stars = {name: array[self._blocks].copy() for name, array in gathered.stars.items()}
        return replace(gathered, stars=stars), draws

    def _advance_chains(
        self, state: SamplerState, draw_count: int, pool: TaskPool
    ) -> Segment | None:
        """Advance every chain by the same number of steps. Return None if any is cancelled."""
        step_count = min(-(-draw_count // self._sampler.stride), self._max_step_count)
        chains, start_time = state.split_chains(), time.perf_counter()
        segments: dict[int, Segment | None] = {}
        advance = partial(_advance_chain, step_count)
        pool.map(advance, chains, segments.__setitem__, lambda: None in segments.values())
        completed = [segment for index in sorted(segments) if (segment := segments[index])]
        if len(completed) < len(chains):
            return None
        elapsed = time.perf_counter() - start_time
        self._max_step_count = max(1, int(step_count * TARGET_TASK_SECONDS / elapsed))
        states, draws = zip(*completed, strict=True)
        return SamplerState.join_chains(list(states)), concatenate_draws(list(draws), axis=0)


def _gather_blocks(communicator: MpiCommunicator, arrays: Arrays) -> Arrays:
    """Return every rank's blocks on the root rank, and an empty dictionary on the others."""
    gathered = {name: communicator.gather_rows(rows) for name, rows in arrays.items()}
    return {name: array for name, array in gathered.items() if array is not None}


def _advance_chain(step_count: int, sampler: Sampler, state: SamplerState) -> Segment | None:
    parts = []
    try:
        for _ in range(step_count):
            state, draws = sampler.run_sampling_step(state)
            parts.append(draws)
    except StepCancelled:  # the pool would report an exception as a failed task
        return None
    return state, concatenate_draws(parts, axis=1)
