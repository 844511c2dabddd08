"""Draw and fit a batch of mocks on the pool. A mock's own files record whether it is complete."""

from dataclasses import dataclass
from pathlib import Path

from mpidyn.analysis.recovery import RANK_TEST_ERROR_RATE, Recovery, compare_with_truth
from mpidyn.errors import InputError, prefix_input_errors
from mpidyn.interfaces.result import Outcome
from mpidyn.numerics.random import derive_key
from mpidyn.parallel.mpi_communicator import MpiCommunicator
from mpidyn.parallel.task_pool import TaskPool
from mpidyn.pipeline import mock_catalogue, model_registry
from mpidyn.pipeline.evaluation import log_report_errors
from mpidyn.pipeline.fit_input import open_log_file
from mpidyn.pipeline.plan import FitPlan
from mpidyn.pipeline.serial_fit import fit_serially
from mpidyn.pipeline.task_batch import TaskBatch, run_batch
from mpidyn.reporting.plain_text import format_recovery_table
from mpidyn.runtime.log import RunLog, log_text, logger
from mpidyn.runtime.stop_monitor import StopMonitor
from mpidyn.settings.common import ModelSettings
from mpidyn.settings.load import override_settings
from mpidyn.settings.save import format_toml
from mpidyn.storage import output_directory as files
from mpidyn.storage.batch_files import (
    read_batch,
    read_mock_fit,
    write_batch,
    write_mock_fit,
    write_recovery,
)
from mpidyn.storage.data_files import DataFiles
from mpidyn.storage.directory_lock import lock_directory
from mpidyn.storage.fingerprint import Fingerprint, describe_first_difference, get_checksums
from mpidyn.storage.manifest import has_recorded_name, refuse_foreign_files
from mpidyn.storage.manifest_migration import adopt_legacy_files

BATCH_NAME, RECOVERY_NAME, FIT_NAME = "batch.json", "recovery.json", "fit.json"
LOG_NAME = "mock.log"


@dataclass(frozen=True)
class MockBatch:
    settings: ModelSettings
    directory: Path
    with_fits: bool
    data_files: DataFiles
    fingerprints: dict[str, Fingerprint]  # of the "mocks", and of the sampler of their "fits"
    max_draws: int

    def get_mock_directory(self, number: int) -> Path:
        return self.directory / f"mock-{number:04d}"

    def is_complete(self, number: int) -> bool:
        """An unconverged fit is incomplete if `sampler.max_draws` has been raised since."""
        path = self.get_mock_directory(number) / (FIT_NAME if self.with_fits else files.INPUT_NAME)
        if not (path.exists() and self.with_fits):
            return path.exists()
        fit = read_mock_fit(path)
        return fit.converged or fit.max_draws >= self.max_draws

    def run_task(self, tasks: TaskBatch, number: int) -> None:
        directory, settings = self.get_mock_directory(number), self.settings
        stars_path, truth = directory / files.STARS_NAME, mock_catalogue.get_truth(settings, number)
        fitted = override_settings(
            mock_catalogue.build_mock_fit_settings(settings, stars_path),
            {"seed": derive_key(settings.seed, "fit", number), "truth": truth, "mock.truth": ""},
        )
        if not (directory / files.INPUT_NAME).exists():
            with self.data_files.guard_reads():
                if "simulator" not in tasks.cache:
                    tasks.cache["simulator"] = model_registry.build_simulator(settings)
                stars = mock_catalogue.draw_mock(settings, tasks.cache["simulator"], number)
            directory.mkdir(exist_ok=True)
            mock_catalogue.write_catalogues(settings, stars, stars_path)
            files.write_text(directory / files.INPUT_NAME, format_toml(fitted, directory))
        if self.with_fits:
            with prefix_input_errors(f"in the fit of {directory}"), self.data_files.guard_reads():
                result = fit_serially(fitted, is_stop_due=tasks.is_stop_due)
            if result.outcome is not Outcome.UNFINISHED:
                truth = mock_catalogue.get_comparable_truth(settings, fitted, number)
                write_mock_fit(directory / FIT_NAME, compare_with_truth(number, result, truth))


def run_mock_batch(
    communicator: MpiCommunicator,
    settings: ModelSettings,
    directory: Path,
    mock_count: int,
    with_fits: bool,
    log: RunLog,
    stop_monitor: StopMonitor,
) -> Outcome:
    """Draw, and optionally fit, the incomplete ones of mocks 1 to `mock_count`. Collective."""
    logger.info(communicator.describe_ranks())
    batch = communicator.run_on_root(lambda: _plan_batch(settings, directory.resolve(), with_fits))
    numbers = range(1, mock_count + 1)

    def submit_tasks(tasks: TaskBatch, pool: TaskPool) -> Outcome:
        _refuse_foreign_outputs(batch, numbers)
        _record_fingerprints(batch)
        open_log_file(log, directory / LOG_NAME)
        pending = [number for number in numbers if not batch.is_complete(number)]
        logger.info(
            f"Mocks in {directory}: {mock_count - len(pending)} done, and {len(pending)} to do"
        )
        tasks.run_tasks(pool, batch.run_task, pending, "mocks")
        if not all(map(batch.is_complete, pending)):
            logger.info("Stopped early. The same command resumes from here")
            return Outcome.UNFINISHED
        if with_fits:
            return _report_recovery(batch, numbers)
        first = directory / batch.get_mock_directory(1).name
        command = f"python -m mpidyn.run {first / files.INPUT_NAME} --output {first / 'run'}"
        logger.info(f"Done. Fit one by: {command}")
        return Outcome.CONVERGED

    with lock_directory(communicator, directory):
        stop_monitor.query_time_limit(communicator)
        return run_batch(communicator, stop_monitor, submit_tasks).broadcast_result(lambda x: x)


def read_recovery(directory: Path) -> Recovery:
    """Return the recovery over every fit that the batch in `directory` has completed."""
    if not (paths := sorted(directory.glob(f"mock-*/{FIT_NAME}"))):
        raise InputError(f"{directory} has no fitted mock yet; run the mock command with --fit")
    truth = read_batch(directory / BATCH_NAME)["mocks"]["mock.truth"]
    return Recovery(tuple(map(read_mock_fit, paths)), from_prior=truth == "prior")


def _plan_batch(settings: ModelSettings, directory: Path, with_fits: bool) -> MockBatch:
    """Validate the settings of the mocks and of their fits, and fingerprint both."""
    data_files = DataFiles.stamp_files(settings)
    mock_catalogue.get_truth(settings, 1)
    fitted = mock_catalogue.build_mock_fit_settings(settings, directory / files.STARS_NAME)
    max_draws = FitPlan.from_settings(fitted).max_draws
    fingerprint = model_registry.compute_model_fingerprint(settings, mocks=True)
    fits = {f"sampler.{key}": value for key, value in settings.sampler}
    mocks = {key: value for key, value in fingerprint.items() if key not in fits}
    del fits["sampler.max_draws"]
    mocks.pop("mock.fit.sampler.max_draws", None)
    data_files = data_files.with_checksums(get_checksums(mocks))
    fingerprints = {"mocks": mocks, "fits": fits}
    return MockBatch(settings, directory, with_fits, data_files, fingerprints, max_draws)


def _refuse_foreign_outputs(batch: MockBatch, numbers: range) -> None:
    """Raise InputError if the batch would replace a file that it did not write."""
    adopt_legacy_files(batch.directory)
    names = [BATCH_NAME, RECOVERY_NAME] if batch.with_fits else [BATCH_NAME]
    if batch.with_fits and batch.settings.report:
        if files.has_checkpoint(batch.directory):
            raise InputError(f"{batch.directory} holds a run and its report; give another --output")
        names.append(files.REPORT_NAME)
    refuse_foreign_files(batch.directory / name for name in names)
    for directory in map(batch.get_mock_directory, numbers):
        paths = [directory / FIT_NAME] if batch.with_fits else []
        if not (directory / files.INPUT_NAME).exists():  # the mock will be drawn
            paths += mock_catalogue.list_mock_paths(batch.settings, directory / files.STARS_NAME)
        elif not has_recorded_name(directory / files.INPUT_NAME):  # it would count as a mock
            paths.append(directory / files.INPUT_NAME)
        refuse_foreign_files(paths)


def _record_fingerprints(batch: MockBatch) -> None:
    """Write batch.json. Raise InputError if the directory holds mocks or fits of other settings."""
    path, fingerprints = batch.directory / BATCH_NAME, dict(batch.fingerprints)
    stored = read_batch(path) if path.exists() else None
    for kind, name in (("mocks", files.INPUT_NAME), ("fits", FIT_NAME)):
        if any(batch.directory.glob(f"mock-*/{name}")):
            difference: str | None = f"no {BATCH_NAME}"
            if stored:
                difference = describe_first_difference(stored[kind], fingerprints[kind])
                fingerprints[kind] = stored[kind]
            if difference and (batch.with_fits or kind == "mocks"):
                raise InputError(
                    f"{batch.directory} holds other {kind}: {difference}. Undo that, or give "
                    "another --output (the same seed gives the same mocks there)"
                )
    write_batch(path, fingerprints)


def _report_recovery(batch: MockBatch, numbers: range) -> Outcome:
    settings, directory, count = batch.settings, batch.directory, len(numbers)
    fits = tuple(read_mock_fit(batch.get_mock_directory(n) / FIT_NAME) for n in numbers)
    recovery = Recovery(fits, from_prior=settings.mock.truth == "prior")
    path = directory / RECOVERY_NAME
    write_recovery(path, fits, recovery.statistics, recovery.from_prior, recovery.miscalibrated)
    log_text(f"\n{format_recovery_table(recovery)}\n")
    log_text(
        f"By chance alone, a batch of {count} leaves ±{count**-0.5:.2f} in the bias, "
        + " and ".join(f"±{(p * (1 - p) / count) ** 0.5:.0%} about {p:.0%}" for p in (0.68, 0.95))
    )
    if recovery.from_prior:
        names = ", ".join(recovery.miscalibrated)
        verdict = f"are NOT uniform for {names}" if names else "pass the test of uniformity"
        log_text(f"The ranks of the truths {verdict} (family-wise {RANK_TEST_ERROR_RATE:.0%})")
    if numerical_failures := recovery.describe_numerical_failures():
        logger.info(numerical_failures)
    unconverged = ", ".join(str(fit.number) for fit in fits if not fit.converged)
    advice = "Run again with a larger sampler.max_draws to refit those"
    logger.info(
        f"NOT converged, but counted above: mocks {unconverged}. {advice}"
        if unconverged
        else "Every fit converged"
    )
    if settings.report:
        with log_report_errors(directory):
            from mpidyn.reporting.recovery_page import write_recovery_report

            write_recovery_report(recovery, directory.name, directory, None)
    if unconverged:
        return Outcome.UNCONVERGED
    has_failed = numerical_failures or (settings.checks and recovery.miscalibrated)
    return Outcome.CHECKS_FAILED if has_failed else Outcome.CONVERGED
