"""A complete fit in one process that writes no files: for pool workers, benchmarks and tests."""

from collections.abc import Callable
from dataclasses import replace

from mpidyn.inference.sampling_loop import RunState
from mpidyn.interfaces.likelihood import PreparedData
from mpidyn.interfaces.result import FitResult
from mpidyn.numerics.threads import limit_blas_threads
from mpidyn.pipeline.model_registry import prepare_data
from mpidyn.pipeline.plan import FitPlan
from mpidyn.pipeline.results import build_result
from mpidyn.runtime.phase_timer import PhaseTimer
from mpidyn.settings.common import ModelSettings


def fit_serially(
    settings: ModelSettings,
    prepared: PreparedData | None = None,
    is_stop_due: Callable[[], bool] = lambda: False,
) -> FitResult:
    """Return the same draws as `mpidyn.fit`, without MPI, profiles or per-star posteriors.

    The result is unfinished if `is_stop_due()` is true after some step.
    """
    with PhaseTimer() as timer, limit_blas_threads():
        plan = FitPlan.from_settings(settings)
        prepared = prepared or prepare_data(settings)
        loop = plan.build_loop(plan.build_serial_posterior(prepared))
        timer.record_phase("setup")
        for run in loop.iterate_steps(RunState(loop.sampler.create_initial_state())):
            timer.record_phase(run.phase)
            if not run.is_finished and is_stop_due():
                break
    result = build_result(settings, run, loop.get_reported_draws(run))
    return replace(result, cuts=prepared.cuts, notes=prepared.notes, timings=timer.seconds)
