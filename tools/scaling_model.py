"""Time one rank of a large job in a single process, by replaying a recorded fit's collectives."""

import math
import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mpidyn.inference.sampling_loop import RunState
from mpidyn.interfaces.communicator import SerialCommunicator
from mpidyn.interfaces.likelihood import PreparedData
from mpidyn.interfaces.sampler import SamplerState
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.exact_sum import LIMB_COUNT
from mpidyn.parallel.mpi_communicator import MpiCommunicator
from mpidyn.pipeline.plan import FitPlan

_STOP_DECISION_BYTES = 24  # of the allreduce after each step
_MAX_REPLAY_COUNT, _MAX_REPLAY_SECONDS = 3, 0.3  # each interval's minimum over the replays is used


class RecordingCommunicator(SerialCommunicator):
    def __init__(self) -> None:
        super().__init__()
        self.results: list[Any] = []
        self.root_seconds = 0.0  # that other ranks would wait for the root rank

    def allreduce_exact_sum(self, partial_sums: Array) -> Array:
        self.results.append(super().allreduce_exact_sum(partial_sums))
        return self.results[-1].copy()

    def run_on_root(self, function: Callable[[], Any]) -> Any:
        start_time = time.process_time()
        self.results.append(function())
        self.root_seconds += time.process_time() - start_time
        return self.results[-1]


class ReplayCommunicator(MpiCommunicator):
    """One rank of a simulated job. It records the CPU time before, and size of, each collective."""

    def __init__(self, rank: int, size: int) -> None:  # the base class's needs a real MPI job
        self.rank, self.size, self.is_root = rank, size, rank == 0
        self._results: Iterator[Any] | None = None  # until a replay, a sum is this rank's part
        self._start_time = 0.0
        self.seconds: list[float] = []
        self.byte_counts: list[int] = []

    def start_replay(self, results: Iterable[Any]) -> None:
        self._results, self.seconds, self.byte_counts = iter(results), [], []
        self._start_time = time.process_time()

    def record_collective(self, byte_count: int, untimed: Callable[[], Any] = lambda: None) -> Any:
        self.seconds.append(time.process_time() - self._start_time)
        self.byte_counts.append(byte_count)
        result = untimed()
        self._start_time = time.process_time()
        return result

    def allreduce_exact_sum(self, partial_sums: Array) -> Array:
        local_sum = SerialCommunicator().allreduce_exact_sum(partial_sums)
        self.record_collective(8 * LIMB_COUNT * local_sum.size)
        return next(self._results).copy() if self._results else local_sum

    def map_and_allgather(
        self, task: Callable[[int], Array], task_count: int, shape: tuple[int, ...]
    ) -> Array:
        local = {i: task(i) for i in self.get_local_range(task_count)}
        return self.record_collective(
            8 * task_count * math.prod(shape),
            lambda: SerialCommunicator().map_and_allgather(
                lambda i: local[i] if i in local else task(i), task_count, shape
            ),
        )

    def run_on_root(self, function: Callable[[], Any]) -> Any:
        assert self._results
        result = next(self._results)
        payload = pickle.dumps(function() if self.is_root else result)
        self.record_collective(8)  # the payload's length is broadcast first
        self.record_collective(len(payload))
        return result


class RecordedFit(NamedTuple):
    plan: FitPlan
    state: SamplerState  # at the start of sampling
    results: list[Any]  # of the collectives from then on
    compute_log_likelihood: Callable[[Array], Array]  # of those sums: it depends on the star count
    step_count: int
    root_warm_up_seconds: float


class RankTiming(NamedTuple):
    table_seconds: float  # to build the rank's quadrature tables once
    seconds: Array  # before each collective
    byte_counts: Array  # of each collective


def record_fit(plan: FitPlan, prepared: PreparedData) -> RecordedFit:
    recorder = RecordingCommunicator()
    shard = prepared.get_shard(range(len(prepared.row_index)))
    loop: Any = plan.build_loop(plan.build_posterior(shard, recorder))
    for run in loop.iterate_steps(RunState(loop.sampler.create_initial_state())):
        if not run.draw_count:
            state, root_seconds, step_count = run.state, recorder.root_seconds, -1
            recorder.results.clear()
        step_count += 1
    evaluate = loop.sampler.posterior.likelihood.compute_log_likelihood
    return RecordedFit(plan, state, recorder.results, evaluate, step_count, root_seconds)


def replay_rank(fit: RecordedFit, prepared: PreparedData, rank: int, rank_count: int) -> RankTiming:
    communicator = ReplayCommunicator(rank, rank_count)
    shard = prepared.get_shard(communicator.get_local_range(len(prepared.row_index)))
    posterior = fit.plan.build_posterior(shard, communicator, table_cache={})
    start_time = time.process_time()
    posterior.set_quadrature(fit.state.quadrature)
    table_seconds = time.process_time() - start_time

    replays: list[list[float]] = []
    while sum(map(sum, replays)) < _MAX_REPLAY_SECONDS and len(replays) < _MAX_REPLAY_COUNT:
        loop: Any = fit.plan.build_loop(posterior)
        loop.sampler.posterior.set_quadrature(fit.state.quadrature)  # the sampler has its own copy
        loop.sampler.posterior.likelihood.compute_log_likelihood = fit.compute_log_likelihood
        run = RunState(loop.sampler.initialize_stars(fit.state))
        communicator.start_replay(fit.results)
        for _ in loop.iterate_steps(run):
            communicator.record_collective(_STOP_DECISION_BYTES)
        replays.append(communicator.seconds)
    return RankTiming(table_seconds, np.min(replays, axis=0), np.array(communicator.byte_counts))


def time_slowest_rank(
    fit: RecordedFit, prepared: PreparedData, rank_count: int, timed_count: int
) -> RankTiming:
    """Return each interval's maximum over evenly spaced ranks, including the root rank."""
    ranks = np.linspace(0, rank_count - 1, timed_count if rank_count > 16 else 2, dtype=int)
    timings = [replay_rank(fit, prepared, rank, rank_count) for rank in np.unique(ranks).tolist()]
    return RankTiming._make(np.max(values, axis=0) for values in zip(*timings, strict=True))
