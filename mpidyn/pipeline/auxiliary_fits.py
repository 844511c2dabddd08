"""The collective steps of a run's auxiliary fits: each sample alone, and each variant."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from mpidyn.analysis.tension import compute_tension
from mpidyn.interfaces.result import FitResult
from mpidyn.parallel.root_value import RootValue
from mpidyn.parallel.task_pool import TaskPool
from mpidyn.pipeline.fit import FitOutput
from mpidyn.pipeline.fit_session import FitSession
from mpidyn.pipeline.task_batch import TaskBatch, run_batch

if TYPE_CHECKING:
    from mpidyn.pipeline.auxiliary_plan import AuxiliaryPlan

TENSION_DRAW_COUNT = 2000  # from each posterior


def prepare_auxiliary_fits(session: FitSession) -> RootValue[AuxiliaryPlan] | None:
    """Validate them before the main fit starts. Return None if there are none."""
    if session.job.communicator.is_root:
        from mpidyn.pipeline.auxiliary_plan import AuxiliaryPlan
    plan = session.fit_input.map_value(lambda fit_input: AuxiliaryPlan.from_input(fit_input))
    if not plan.broadcast_result(lambda x: len(x.tasks)):
        return None
    prepared = _run_on_pool(
        session, lambda batch, pool: plan.get_value().prepare_tasks(batch, pool)
    )
    prepared.map_value(lambda x: x.report_statuses())
    return prepared


def run_auxiliary_fits(
    session: FitSession, plan: RootValue[AuxiliaryPlan], main_result: RootValue[FitResult]
) -> bool:
    """Log the main fit's estimates, run the incomplete fits, and return whether all finished."""
    if session.job.communicator.is_root:
        from mpidyn.pipeline.fit_output import log_estimates
    main_result.map_value(lambda result: log_estimates(result, session.fit_input.get_value().truth))
    finished = _run_on_pool(session, lambda batch, pool: plan.get_value().run_tasks(batch, pool))
    return finished.broadcast_result(bool)


def attach_auxiliary_results(
    session: FitSession, plan: RootValue[AuxiliaryPlan], output: FitOutput
) -> RootValue[FitResult]:
    """Return the main result with the auxiliary fits' estimates and the samples' tension."""
    with session.timer.pause_timing():
        collected = plan.map_value(
            lambda x: x.collect_results(output.result.get_value(), TENSION_DRAW_COUNT)
        )
        result = collected.map_value(lambda pair: pair[0])
        if not (sample_draws := collected.broadcast_result(lambda pair: pair[1])):
            return result
        joint_draws = result.broadcast_result(
            lambda main: main.space.extract_free_values(main.points(TENSION_DRAW_COUNT))
        )
        # Every ln L uses the joint fit's quadrature, so that its offset cancels.
        output.posterior.set_quadrature(output.run.state.quadrature)
        evaluate = output.posterior.compute_log_likelihood
        joint = evaluate(joint_draws)
        separate = {name: evaluate(x)[:, i] for i, (name, x) in enumerate(sample_draws.items())}
        return result.map_value(
            lambda main: replace(main, tension=compute_tension(joint, separate))
        )


def _run_on_pool[T](
    session: FitSession, submit_tasks: Callable[[TaskBatch, TaskPool], T]
) -> RootValue[T]:
    with session.timer.pause_timing():  # the auxiliary fits record their own timings
        return run_batch(session.job.communicator, session.job.stop_monitor, submit_tasks)
