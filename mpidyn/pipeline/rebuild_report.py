"""The report command: the page of one run, of a batch of mocks, or of several runs compared."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from mpidyn.errors import InputError
from mpidyn.interfaces.report import Section
from mpidyn.interfaces.result import FitResult
from mpidyn.interfaces.verdict import format_verdict
from mpidyn.parallel.report_worker import ReportWorker
from mpidyn.pipeline.evaluation import evaluate_model
from mpidyn.pipeline.mock_batch import BATCH_NAME, read_recovery
from mpidyn.pipeline.mock_catalogue import get_run_truth
from mpidyn.pipeline.model_registry import load_model_spec
from mpidyn.pipeline.model_settings import read_settings
from mpidyn.pipeline.read_result import read
from mpidyn.reporting.comparison_page import MAX_RUN_COUNT, build_comparison_page, derive_run_names
from mpidyn.reporting.fit_page import ReportInput, write_page, write_report
from mpidyn.reporting.recovery_page import write_recovery_report
from mpidyn.runtime.log import log_text
from mpidyn.storage import output_directory as files
from mpidyn.storage.data_files import DataFiles
from mpidyn.storage.manifest import refuse_foreign_files
from mpidyn.storage.manifest_migration import adopt_legacy_files

_MAX_NAME_LENGTH = 60


def rebuild_report(
    directories: Sequence[Path], output: Path | None, report_worker: ReportWorker
) -> None:
    """Write the page, and each figure as PDF and PNG."""
    if len(directories) > MAX_RUN_COUNT:
        raise InputError(
            f"{len(directories)} runs are too many for one page; give at most {MAX_RUN_COUNT}"
        )
    first = directories[0]
    if len(directories) > 1:
        names, results = derive_run_names(directories), list(map(read, directories))
        spec = load_model_spec(results[0].settings.model)
        page = build_comparison_page(dict(zip(names, results, strict=True)), spec)
        output = _prepare_directory(output or Path("reports", _join_names(names)), None)
        write_page(page, output, output / files.FIGURES_NAME)
    elif (first / BATCH_NAME).exists():
        recovery, output = read_recovery(first), _prepare_directory(output or first, first)
        write_recovery_report(recovery, first.resolve().name, output, output / files.FIGURES_NAME)
    else:
        _report_run(first, output or first, report_worker)


def _report_run(directory: Path, output: Path, report_worker: ReportWorker) -> None:
    """Report the stored verdict. The checks' results are used only for a run that stored none."""
    result, given = read(directory), read_settings(directory / files.INPUT_NAME)
    _prepare_directory(output, directory, *(files.LATEX_NAME, files.ECSV_NAME) * bool(result.draws))
    report_input = ReportInput(
        load_model_spec(given.model), given, get_run_truth(given, result.settings)
    )
    data_files = DataFiles.from_settings(result.settings, result.checksums)
    figure_directory = output / files.FIGURES_NAME
    task = partial(evaluate_model, replace(result, stars=None), data_files, True, figure_directory)
    with report_worker.submit_task(task) as wait_for_task:

        def wait_for_model() -> tuple[FitResult, Sequence[Section]]:
            checked, evaluation = result, wait_for_task()
            if result.draws and not (result.checks or result.check_error):
                checked = evaluation.apply_to(result)
            log_text(format_verdict(checked))
            return checked, evaluation.sections

        write_report(result, report_input, wait_for_model, output, figure_directory)


def _prepare_directory(output: Path, source: Path | None, *table_names: str) -> Path:
    """Raise InputError if the report of `source` would replace another run's, or a user's file."""
    holds_run = any((output / name).exists() for name in (files.INPUT_NAME, BATCH_NAME))
    if holds_run and not (source and output.samefile(source)):
        raise InputError(f"{output} has a run and a report of its own; give another --output")
    refuse_foreign_files(
        path for path in (output, output / files.FIGURES_NAME) if not path.is_dir()
    )
    output.mkdir(parents=True, exist_ok=True)
    adopt_legacy_files(output)
    # A figure's name is known only once it is drawn, so `write_atomically` checks those.
    refuse_foreign_files(output / name for name in (files.REPORT_NAME, *table_names))
    return output


def _join_names(names: list[str]) -> str:
    joined = "+".join(names).replace("/", "-")
    if len(joined) <= _MAX_NAME_LENGTH:
        return joined
    return f"{joined[:_MAX_NAME_LENGTH]}-{hashlib.sha256(joined.encode()).hexdigest()[:8]}"
