"""Compare a fitted model with its catalogue: the checks, and the report."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mpidyn.interfaces.checks import Check
from mpidyn.interfaces.model import CheckResults, LazyFunction
from mpidyn.interfaces.report import ErrorBlock, Section
from mpidyn.interfaces.result import FitResult
from mpidyn.interfaces.verdict import apply_checks
from mpidyn.pipeline.model_registry import load_model_spec
from mpidyn.runtime.log import logger
from mpidyn.storage import output_directory as files
from mpidyn.storage.data_files import DataFiles
from mpidyn.storage.manifest import ForeignFileError

if TYPE_CHECKING:
    from mpidyn.parallel.report_worker import ReportWorker
    from mpidyn.pipeline.fit_input import FitInput
    from mpidyn.runtime.phase_timer import PhaseTimer

_REPORT_FILES = (files.REPORT_NAME, files.LATEX_NAME, files.ECSV_NAME, files.FIGURES_NAME)


class Evaluation(NamedTuple):
    checks: tuple[Check, ...] = ()
    check_error: str | None = None  # the exception that prevented the checks
    sections: Sequence[Section] = ()  # the model's part of the report, with its plots rendered

    def apply_to(self, result: FitResult) -> FitResult:
        return apply_checks(result, self.checks, self.check_error)


def evaluate_model(
    result: FitResult,
    data_files: DataFiles,
    with_sections: bool,
    figure_directory: Path | None = None,
) -> Evaluation:
    """Run the model's checks and render its sections, from one posterior predictive sample."""
    spec, with_checks = load_model_spec(result.settings.model), result.settings.checks
    if not (result.draws and (with_checks or with_sections)):
        return Evaluation()
    try:
        with data_files.guard_reads():
            checks, predictions = spec.run_checks(result) if spec.run_checks else CheckResults(())
    except Exception as error:  # recorded in the verdict, which then fails
        message = f"{type(error).__name__}: {error}" if with_checks else None
        return Evaluation((), message, _build_error_sections(error))
    evaluation = Evaluation(checks if with_checks else ())
    if not (with_sections and spec.build_report_sections):
        return evaluation
    try:
        from mpidyn.reporting.page import render_plots

        with data_files.guard_reads():
            sections = spec.build_report_sections(result, predictions)
            return evaluation._replace(sections=render_plots(sections, figure_directory))
    except ForeignFileError:
        raise
    except Exception as error:  # an error in the plotting code must not change the verdict
        return evaluation._replace(sections=_build_error_sections(error))


def check_and_report(
    result: FitResult, fit_input: FitInput, report_worker: ReportWorker, timer: PhaseTimer
) -> FitResult:
    """Run the checks and write the report, as the settings request, and record the verdict."""
    from mpidyn.pipeline.fit_output import record_verdict

    settings, directory = fit_input.settings, fit_input.output_directory
    kept_names = (files.FIGURES_NAME,) if settings.report else _REPORT_FILES
    if stale_names := [name for name in kept_names if (directory / name).exists()]:
        logger.info(
            f"From before this run: {', '.join(stale_names)}. To regenerate them: "
            f"python -m mpidyn.report {directory}"
        )
    evaluation = Evaluation()
    if settings.report or settings.checks:
        arguments = replace(result, stars=None), fit_input.data_files, settings.report
        with report_worker.submit_task(partial(evaluate_model, *arguments)) as wait_for_task:
            get_evaluation = cache(wait_for_task)
            if settings.report:
                with log_report_errors(directory):
                    from mpidyn.reporting.fit_page import ReportInput, write_report

                    spec = load_model_spec(settings.model)
                    write_report(
                        result,
                        ReportInput(spec, fit_input.given_settings, fit_input.truth),
                        lambda: (get_evaluation().apply_to(result), get_evaluation().sections),
                        directory,
                        None,
                    )
            evaluation = get_evaluation()
        timer.record_phase("report")
    checked = replace(evaluation.apply_to(result), timings=timer.seconds)
    record_verdict(checked, directory, fit_input.truth)
    return checked


def preload_modules(model: str, with_report: bool) -> None:
    """Import what `evaluate_model` needs. It reports any import error itself."""
    with suppress(Exception):
        spec = load_model_spec(model)
        for function in (spec.run_checks, with_report and spec.build_report_sections):
            if isinstance(function, LazyFunction):
                function.import_function()


@contextmanager
def log_report_errors(directory: Path) -> Iterator[None]:
    """Log an exception instead of raising it: the results are on disk before the report starts."""
    try:
        yield
    except ForeignFileError:
        raise
    except Exception as error:
        logger.warning(
            f"Warning: the report failed ({type(error).__name__}: {error}). The results are "
            f"complete; to try again: python -m mpidyn.report {directory}"
        )


def _build_error_sections(error: Exception) -> list[Section]:
    return [Section("Model", [ErrorBlock.from_error("The model's figures", error)])]
