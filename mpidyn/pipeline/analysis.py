"""Everything that `run` does: the main fit, the auxiliary fits, the checks and the report."""

from dataclasses import replace
from typing import TYPE_CHECKING

from mpidyn.interfaces.result import FitResult, Outcome
from mpidyn.parallel.report_worker import ReportWorker
from mpidyn.parallel.root_value import RootValue
from mpidyn.pipeline.fit import run_fit
from mpidyn.pipeline.fit_session import FitJob, open_fit
from mpidyn.runtime.log import format_duration, logger

if TYPE_CHECKING:
    from mpidyn.settings.common import ModelSettings


def run_analysis(job: FitJob, settings: RootValue[ModelSettings]) -> RootValue[FitResult]:
    """Collective. The result's `run_outcome` is the worst outcome of all the fits."""
    communicator, report_worker = job.communicator, ReportWorker(job.communicator)
    model, with_report, with_checks, has_auxiliary_fits = settings.broadcast_result(
        lambda s: (s.model, s.report, s.checks, bool(s.variant) or len(s.samples) > 1)
    )
    # Each rank imports only what it runs: a worker's memory is multiplied by the rank count.
    if communicator.is_root or (report_worker.is_this_rank and (with_report or with_checks)):
        from mpidyn.pipeline import evaluation
    if report_worker.is_this_rank and (with_report or with_checks):
        evaluation.preload_modules(model, with_report)  # while the root rank prepares the stars
    if has_auxiliary_fits:
        from mpidyn.pipeline import auxiliary_fits

    with open_fit(job, settings) as session:
        if seconds_left := job.stop_monitor.query_time_limit(communicator):
            time_left = format_duration(seconds_left)
            logger.info(f"The job has {time_left} left; the run will stop itself in time")
        auxiliary = auxiliary_fits.prepare_auxiliary_fits(session) if has_auxiliary_fits else None
        output = run_fit(session)
        result = output.result
        if not output.run.is_finished:
            return result
        if auxiliary:
            if not auxiliary_fits.run_auxiliary_fits(session, auxiliary, result):
                logger.info("Stopped early, in the auxiliary fits. The same command resumes them")
                return result.map_value(lambda x: replace(x, outcome=Outcome.UNFINISHED))
            result = auxiliary_fits.attach_auxiliary_results(session, auxiliary, output)
        return report_worker.compute_on_root(
            lambda: evaluation.check_and_report(
                result.get_value(), session.fit_input.get_value(), report_worker, session.timer
            )
        )
