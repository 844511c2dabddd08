"""The root rank's steps before sampling: validate the input and prepare the output directory."""

from dataclasses import dataclass, replace
from pathlib import Path

from mpidyn import __version__
from mpidyn.interfaces.likelihood import BLOCK_SIZE, PreparedData
from mpidyn.pipeline import mock_catalogue, model_registry, stored_input
from mpidyn.pipeline.plan import FitPlan
from mpidyn.reporting.plain_text import format_cuts_table
from mpidyn.runtime.log import RunLog, log_text, logger
from mpidyn.settings.common import ModelSettings
from mpidyn.storage import output_directory as files
from mpidyn.storage.data_files import DataFiles
from mpidyn.storage.fingerprint import Fingerprint, get_checksums
from mpidyn.storage.manifest import choose_log_path, record_file


@dataclass(frozen=True)
class FitInput:
    given_settings: ModelSettings
    settings: ModelSettings  # as fitted: without a catalogue, they name the run's own mock
    output_directory: Path
    plan: FitPlan
    truth: dict[str, float]  # of that mock
    fingerprint: Fingerprint
    data_files: DataFiles

    @property
    def uses_mock(self) -> bool:
        return mock_catalogue.needs_mock(self.given_settings)


def resolve_input(given: ModelSettings, output_directory: Path) -> FitInput:
    """Raise InputError for everything that can be rejected without touching the directory."""
    settings = mock_catalogue.get_fitted_settings(given, output_directory)
    plan = FitPlan.from_settings(settings)
    truth = mock_catalogue.get_run_truth(given, settings)
    data_files = DataFiles.stamp_files(given)
    fingerprint = model_registry.compute_model_fingerprint(given, mock_catalogue.needs_mock(given))
    logger.info(
        f"mpidyn {__version__}: the {settings.model} model by the {settings.sampler.kind} sampler, "
        f"seed {plan.seed}, into {output_directory}"
    )
    data_files = data_files.with_checksums(get_checksums(fingerprint))
    return FitInput(given, settings, output_directory, plan, truth, fingerprint, data_files)


def open_output_directory(fit_input: FitInput, log: RunLog, fresh: bool) -> FitInput:
    """Prepare the locked directory, start the log file, and draw the mock if there is one."""
    given, directory = fit_input.given_settings, fit_input.output_directory
    mock_path = directory / files.MOCK_NAME
    mock_paths = mock_catalogue.list_mock_paths(given, mock_path) if fit_input.uses_mock else []
    names = [files.REPORT_NAME, files.LATEX_NAME, files.ECSV_NAME] * fit_input.settings.report
    names += [files.VARIANTS_NAME] * bool(fit_input.settings.variant)
    outputs = [*mock_paths, *(directory / name for name in names)]
    outputs += stored_input.list_output_paths(given, directory)
    inputs = fit_input.data_files.paths.values()
    backup_directory = files.prepare_output_directory(directory, inputs, outputs, fresh)
    open_log_file(log, directory / files.LOG_NAME)
    if backup_directory:
        logger.info(f"Moved the old results to {backup_directory}")
    if not fit_input.uses_mock:
        return fit_input
    if not (files.has_checkpoint(directory) and all(path.exists() for path in mock_paths)):
        logger.info(f"No catalogue is given: drawing a mock into {mock_path}")
        mock_catalogue.write_first_mock(given, mock_path, fit_input.data_files)
    data_files = DataFiles.stamp_files(fit_input.settings)
    mock_fingerprint = model_registry.compute_model_fingerprint(fit_input.settings)
    fit_input.data_files.verify_fit(fit_input.settings, get_checksums(mock_fingerprint))
    fingerprint = fit_input.fingerprint | mock_fingerprint
    data_files = data_files.with_checksums(get_checksums(fingerprint))
    return replace(fit_input, fingerprint=fingerprint, data_files=data_files)


def open_log_file(log: RunLog, path: Path) -> None:
    """Log to `path`, or to a numbered file if `path` was not written by mpidyn."""
    if (log_path := choose_log_path(path)) != path:
        logger.info(f"{path} was not written by mpidyn, so the log is {log_path}")
    # A log without a manifest would mark the directory as one of version 0.2.0.
    record_file(log_path)
    log.open_file(log_path)


def prepare_stars(fit_input: FitInput) -> PreparedData:
    logger.info("Preparing the stars and their selection")
    with fit_input.data_files.guard_reads():
        return model_registry.prepare_data(fit_input.settings)


def log_sample(prepared: PreparedData) -> None:
    notes = "".join(f"  {note}\n" for note in prepared.notes)
    log_text(f"\n{format_cuts_table(prepared.cuts)}\n" + (f"\n{notes}" if notes else ""))


def log_idle_ranks(prepared: PreparedData, plan: FitPlan, rank_count: int, use_pool: bool) -> None:
    block_count = len(prepared.row_index)
    if use_pool and rank_count > plan.chain_count + 1:
        logger.info(
            f"More ranks than this fit can use: {plan.chain_count} chains occupy as many of the "
            f"{rank_count} ranks. Raise sampler.chains, or start fewer ranks"
        )
    if not use_pool and rank_count > block_count:
        logger.info(
            f"More ranks than this fit can use: stars are sharded in blocks of {BLOCK_SIZE}, so "
            f"{block_count} of the {rank_count} ranks have any. Start fewer ranks, or try --pool"
        )
