"""One auxiliary fit: an ordinary run, by one rank of the pool, in its own output directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mpidyn.errors import InputError, prefix_input_errors
from mpidyn.interfaces.result import FitResult, Outcome
from mpidyn.interfaces.verdict import apply_checks
from mpidyn.parallel.root_value import compute_on_root
from mpidyn.pipeline import model_registry
from mpidyn.pipeline.fit import run_fit
from mpidyn.pipeline.fit_output import record_verdict
from mpidyn.pipeline.fit_session import FitJob, FitSession, open_fit
from mpidyn.pipeline.read_result import read
from mpidyn.pipeline.task_batch import TaskBatch
from mpidyn.runtime.log import open_run_log
from mpidyn.settings.common import ModelSettings
from mpidyn.storage.checkpoint import read_latest_checkpoint
from mpidyn.storage.data_files import DataFiles
from mpidyn.storage.fingerprint import describe_first_difference
from mpidyn.storage.output_directory import SUMMARY_NAME


@dataclass(frozen=True)
class AuxiliaryTask:
    title: str
    settings: ModelSettings
    output_directory: Path
    data_files: DataFiles  # those of the main fit

    def read_result(self) -> FitResult:
        """Raise InputError unless this fit read the same data files as the main fit."""
        result = read(self.output_directory)
        with prefix_input_errors(self.title):
            self.data_files.verify_fit(self.settings, result.checksums)
        return result


class TaskStatus(NamedTuple):
    is_complete: bool = False
    message: str | None = None
    error: str | None = None  # returned instead of raised, so that all ranks fail together


def prepare_task(batch: TaskBatch, task: AuxiliaryTask) -> TaskStatus:
    """Validate the task's input and cache its prepared stars, unless it can resume."""
    try:
        with prefix_input_errors(task.title):
            task.data_files.select_used_by(task.settings).verify_contents()
            change = None
            if checkpoint := read_latest_checkpoint(task.output_directory):
                fingerprint = model_registry.compute_model_fingerprint(task.settings)
                if not (change := describe_first_difference(checkpoint.fingerprint, fingerprint)):
                    return TaskStatus(_is_complete(task))
                model_registry.prepare_data(task.settings)  # an invalid change keeps the old fit
            with _open_task(batch, task, fresh=bool(change)) as session:
                session.setup.save_file()
    except InputError as error:
        return TaskStatus(error=str(error))
    message = (
        f"In {task.title}, {change}. Its old fit is moved aside within {task.output_directory}"
    )
    return TaskStatus(message=message if change else None)


def run_task(batch: TaskBatch, task: AuxiliaryTask) -> bool:
    """Return whether the fit finished."""
    with prefix_input_errors(task.title):
        task.data_files.select_used_by(task.settings).verify_contents()
        with _open_task(batch, task) as session:
            result, run, _ = run_fit(session)
            if run.is_finished:
                record_verdict(apply_checks(result.get_value(), ()), task.output_directory, {})
            return run.is_finished


def _is_complete(task: AuxiliaryTask) -> bool:
    """A finished fit continues if `sampler.ess` or `sampler.max_draws` has been raised."""
    if not (task.output_directory / SUMMARY_NAME).exists():
        return False
    result, sampler = read(task.output_directory), task.settings.sampler
    if result.converged:
        return all(estimate.ess >= sampler.ess for estimate in result.estimates.values())
    at_draw_limit = result.draws + result.walkers > sampler.max_draws
    return result.outcome is Outcome.UNCONVERGED and at_draw_limit


@contextmanager
def _open_task(batch: TaskBatch, task: AuxiliaryTask, fresh: bool = False) -> Iterator[FitSession]:
    rank, directory = batch.single_rank, task.output_directory
    with open_run_log(console=False, auxiliary=True) as log:
        job = FitJob(rank, batch.stop_monitor, log, directory, fresh, on_step=batch.log_progress)
        with open_fit(job, compute_on_root(rank, lambda: task.settings)) as session:
            yield session
