"""The command `python -m mpidyn.mock`."""

from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from mpidyn.cli.arguments import CommandParser
from mpidyn.parallel.failure import run_command
from mpidyn.runtime.log import open_run_log
from mpidyn.runtime.stop_monitor import StopMonitor

if TYPE_CHECKING:
    from mpidyn.parallel.mpi_communicator import MpiCommunicator

MAX_MOCK_COUNT = 1_000_000
DESCRIPTION = """Draw mock catalogues at the input's [truth], on all the ranks that mpirun starts.

Mock k is the same on any number of ranks, and the same command again resumes the batch.

exit status:
   0  done
   2  invalid input
   3  done, but some fits did not converge
   4  done, but a check of the fits failed
  75  stopped early
   1  any other error
"""


def main() -> None:
    parser = CommandParser("mock", DESCRIPTION, "mocks")
    add = parser.add_argument
    add("input", type=Path, metavar="INPUT.toml")
    add("--count", type=int, default=1, metavar="N", help="the number of mocks; default: 1")
    add("--fit", action="store_true", help="fit each mock, and show how the truth is recovered")
    arguments = parser.parse_args()
    if not 1 <= arguments.count <= MAX_MOCK_COUNT:
        parser.error(f"--count must be from 1 to {MAX_MOCK_COUNT:,}")
    monitor = StopMonitor(arguments.max_time)
    monitor.install_handlers()
    run_command(partial(_execute_command, arguments, monitor))


def _execute_command(
    arguments: Namespace, monitor: StopMonitor, communicator: MpiCommunicator
) -> int:
    from mpidyn.pipeline.mock_batch import run_mock_batch
    from mpidyn.pipeline.model_settings import read_settings

    settings = communicator.run_on_root(lambda: read_settings(arguments.input, arguments.set))
    directory = arguments.output or Path("mocks", arguments.input.stem)
    with open_run_log(console=communicator.is_root) as log:
        count, with_fits = arguments.count, arguments.fit
        return run_mock_batch(
            communicator, settings, directory, count, with_fits, log, monitor
        ).value
