"""The command `python -m mpidyn.run`. It imports little before MPI is initialised."""

from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from mpidyn import INPUTS
from mpidyn.cli.arguments import CommandParser
from mpidyn.parallel.failure import run_command
from mpidyn.runtime.log import logger, open_run_log
from mpidyn.runtime.stop_monitor import StopMonitor, unblock_signals

if TYPE_CHECKING:
    from mpidyn.parallel.mpi_communicator import MpiCommunicator
    from mpidyn.settings.common import ModelSettings

EXAMPLE_PATH = INPUTS / "local-mock.toml"
DESCRIPTION = """Fit a model to a star catalogue, on all the ranks that mpirun starts.

The same command again resumes from the checkpoint, on any number of ranks.

exit status:
   0  converged
   2  invalid input
   3  reached sampler.max_draws unconverged; the results are written
   4  converged, but a check of the fit failed; the results are written, and may be wrong
  75  stopped by a signal or a time limit; the same command resumes
   1  any other error
"""


def main() -> None:
    parser = CommandParser("run", DESCRIPTION, "runs")
    add = parser.add_argument
    add("input", nargs="?", type=Path, metavar="INPUT.toml", help="default: the built-in example")
    add("--check", action="store_true", help="validate, show the cuts and the memory, and stop")
    add("--fresh", action="store_true", help="move old results aside, and start again")
    add("--pool", action="store_true", help="distribute whole chains, for small catalogues")
    arguments = parser.parse_args()
    monitor = StopMonitor(arguments.max_time)
    if arguments.check:
        unblock_signals()
    else:
        monitor.install_handlers()
    run_command(partial(_execute_command, arguments, monitor))


def _execute_command(
    arguments: Namespace, monitor: StopMonitor, communicator: MpiCommunicator
) -> int:
    path = arguments.input or EXAMPLE_PATH
    with open_run_log(console=communicator.is_root) as log:
        from mpidyn.parallel.root_value import compute_on_root
        from mpidyn.pipeline.analysis import run_analysis
        from mpidyn.pipeline.fit_session import FitJob

        if arguments.input is None:
            logger.info(f"No input file is given, so this is the built-in example: {path}")
        settings = compute_on_root(communicator, lambda: _read_input(path, arguments.set))
        if arguments.check:
            if communicator.is_root:
                from mpidyn.pipeline.check_input import check_input
            settings.map_value(lambda given: check_input(given, communicator.size, arguments.pool))
            return 0
        directory = arguments.output or Path("runs", path.stem)
        job = FitJob(communicator, monitor, log, directory, arguments.fresh, arguments.pool)
        return run_analysis(job, settings).broadcast_result(lambda result: result.run_outcome.value)


def _read_input(path: Path, overrides: list[str]) -> ModelSettings:
    from mpidyn.pipeline.model_settings import read_settings

    return read_settings(path, overrides)
