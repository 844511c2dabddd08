"""Set up a fit on every rank: lock the output directory, and load or prepare the shards."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from mpidyn.interfaces.likelihood import QuadratureSpec, QuadratureTables
from mpidyn.parallel.mpi_communicator import MpiCommunicator
from mpidyn.parallel.root_value import RootValue
from mpidyn.pipeline.plan import FitPlan
from mpidyn.runtime.log import RunLog, logger
from mpidyn.runtime.phase_timer import PhaseTimer
from mpidyn.runtime.stop_monitor import StopMonitor
from mpidyn.storage.checkpoint import Checkpoint, load_checkpoint
from mpidyn.storage.directory_lock import lock_directory
from mpidyn.storage.draw_files import DrawWriter
from mpidyn.storage.fingerprint import Fingerprint
from mpidyn.storage.setup_cache import SetupData, load_setup, save_setup, scatter_setup

if TYPE_CHECKING:
    from mpidyn.pipeline.fit_input import FitInput
    from mpidyn.settings.common import ModelSettings


@dataclass(frozen=True)
class FitJob:
    """Where and how a fit runs. Nothing here affects its draws."""

    communicator: MpiCommunicator
    stop_monitor: StopMonitor
    log: RunLog
    output_directory: Path
    fresh: bool = False
    use_pool: bool = False
    on_step: Callable[[], None] = lambda: None


class SetupCache:
    """A rank's shard and quadrature tables, and their copy in prepared.h5."""

    def __init__(
        self, job: FitJob, fingerprint: Fingerprint, setup: SetupData, is_saved: bool
    ) -> None:
        self._job, self._fingerprint = job, fingerprint
        self.shard, self.summary = setup.shard, setup.summary  # None on worker ranks
        self.tables: dict[QuadratureSpec, QuadratureTables] = {}
        if setup.quadrature and setup.tables:
            self.tables[setup.quadrature] = setup.tables
        self._is_saved, self._saved_quadrature = is_saved, setup.quadrature

    def evict_other_tables(self, quadrature: QuadratureSpec) -> None:
        for other in self.tables.keys() - {quadrature}:
            del self.tables[other]

    def save_file(self, quadrature: QuadratureSpec | None = None) -> None:
        """Write the shards and the tables of `quadrature`, unless the file has them. Collective."""
        tables = self.tables.get(quadrature) if quadrature else None
        setup = SetupData(self.summary, self.shard, quadrature if tables else None, tables)
        if not self._is_saved or self._saved_quadrature != setup.quadrature:
            save_setup(self._job.communicator, self._job.output_directory, self._fingerprint, setup)
            self._is_saved, self._saved_quadrature = True, setup.quadrature


@dataclass(frozen=True)
class FitSession:
    """A fit that is ready to sample."""

    job: FitJob
    fit_input: RootValue[FitInput]
    plan: FitPlan
    fingerprint: Fingerprint
    checkpoint: Checkpoint | None
    draw_writer: DrawWriter
    setup: SetupCache
    timer: PhaseTimer


@contextmanager
def open_fit(job: FitJob, settings: RootValue[ModelSettings]) -> Iterator[FitSession]:
    """Yield a session, holding the lock on the output directory. Collective."""
    communicator, directory = job.communicator, job.output_directory
    with PhaseTimer() as timer:
        if communicator.is_root:  # these import astropy and pydantic, which workers do not need
            from mpidyn.pipeline import fit_input as steps
        logger.info(communicator.describe_ranks())
        fit_input = settings.map_value(lambda given: steps.resolve_input(given, directory))
        with lock_directory(communicator, directory):
            fit_input = fit_input.map_value(
                lambda x: steps.open_output_directory(x, job.log, job.fresh)
            )
            plan, fingerprint = fit_input.broadcast_result(lambda x: (x.plan, x.fingerprint))
            checkpoint = load_checkpoint(communicator, directory, fingerprint)
            setup = _load_or_prepare_setup(job, fit_input, fingerprint)
            fit_input.map_value(lambda x: _record_input(job, x, setup))
            writer = DrawWriter(directory, checkpoint.draw_file_name if checkpoint else None)
            yield FitSession(job, fit_input, plan, fingerprint, checkpoint, writer, setup, timer)


def _load_or_prepare_setup(
    job: FitJob, fit_input: RootValue[FitInput], fingerprint: Fingerprint
) -> SetupCache:
    communicator = job.communicator
    if setup := load_setup(communicator, job.output_directory, fingerprint):
        return SetupCache(job, fingerprint, setup, is_saved=True)
    if communicator.is_root:
        from mpidyn.pipeline.fit_input import prepare_stars
    prepared = fit_input.map_value(lambda x: prepare_stars(x))
    setup = scatter_setup(communicator, prepared.get_value() if communicator.is_root else None)
    return SetupCache(job, fingerprint, setup, is_saved=False)


def _record_input(job: FitJob, fit_input: FitInput, setup: SetupCache) -> None:
    """Store the input, which is now known to be valid, and log the sample."""
    from mpidyn.pipeline.fit_input import log_idle_ranks, log_sample
    from mpidyn.pipeline.stored_input import write_input

    assert setup.summary is not None
    write_input(fit_input.given_settings, job.output_directory)
    log_sample(setup.summary)
    log_idle_ranks(setup.summary, fit_input.plan, job.communicator.size, job.use_pool)
