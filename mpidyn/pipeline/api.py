"""The Python interface, which the package `mpidyn` exports."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mpidyn.catalogue.table_store import store_tables
from mpidyn.interfaces.result import FitResult
from mpidyn.numerics.threads import limit_blas_threads
from mpidyn.parallel.failure import abort_on_partial_failure
from mpidyn.parallel.launch import initialize_mpi, raise_gc_threshold
from mpidyn.parallel.root_value import compute_on_root
from mpidyn.pipeline.log_posterior import LogPosterior
from mpidyn.pipeline.model_settings import parse_settings, read_settings
from mpidyn.pipeline.read_result import read
from mpidyn.pipeline.run_name import derive_run_name
from mpidyn.runtime.log import open_run_log
from mpidyn.runtime.stop_monitor import StopMonitor
from mpidyn.settings.common import ModelSettings
from mpidyn.settings.load import apply_changes

__all__ = ["fit", "load_settings", "log_posterior", "read"]

type SettingsSource = ModelSettings | Mapping[str, Any] | str | Path


def load_settings(
    source: SettingsSource, changes: Mapping[str, Any] | None = None
) -> ModelSettings:
    """Load settings from an input file or nested dictionaries, and apply `changes` like `--set`."""
    if isinstance(source, str | Path):
        source = read_settings(source)
    elif isinstance(source, Mapping):
        source = parse_settings(store_tables(source))
    if not changes:
        return source
    return parse_settings(apply_changes(source, store_tables(changes), "settings"))


def fit(
    settings: SettingsSource,
    output: str | Path | None = None,
    *,
    max_time: float | None = None,
    fresh: bool = False,
    pool: bool = False,
    quiet: bool = False,
) -> FitResult:
    """Do what `python -m mpidyn.run` does, and return the result.

    Under mpirun, every rank must call it, and every rank gets the result. `max_time` is in
    seconds. Invalid input raises `mpidyn.InputError`.
    """
    monitor = StopMonitor(max_time)
    with monitor.handle_signals(), raise_gc_threshold(), limit_blas_threads():
        communicator = initialize_mpi()
        from mpidyn.pipeline.analysis import run_analysis  # these need MPI to be initialised
        from mpidyn.pipeline.fit_session import FitJob

        console = communicator.is_root and not quiet
        with abort_on_partial_failure(communicator), open_run_log(console) as log:
            loaded = compute_on_root(communicator, lambda: load_settings(settings))
            if not output:
                is_file = isinstance(settings, str | Path)
                name = (
                    Path(str(settings)).stem
                    if is_file
                    else loaded.broadcast_result(derive_run_name)
                )
                output = Path("runs", name)
            job = FitJob(communicator, monitor, log, Path(output), fresh, pool)
            return run_analysis(job, loaded).broadcast_result(lambda result: result)


def log_posterior(settings: SettingsSource) -> LogPosterior:
    """Return the log posterior as a plain function of the free parameters."""
    return LogPosterior(load_settings(settings))
