"""Fit several resumable batches of mocks, and evaluate pass/fail criteria on their recovery."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mpidyn import INPUTS
from mpidyn.parallel.failure import run_command
from mpidyn.runtime.log import open_run_log
from mpidyn.runtime.stop_monitor import StopMonitor

if TYPE_CHECKING:
    from mpidyn.analysis.recovery import Recovery
    from mpidyn.parallel.mpi_communicator import MpiCommunicator

type Recoveries = dict[str, Recovery]  # by batch name
type Criteria = dict[str, bool]  # whether each holds, by its description


class Batch(NamedTuple):
    example: str  # a file name in `INPUTS`
    changes: dict[str, Any]
    mock_count: int


def create_study_parser(description: str, default_output: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--output", type=Path, default=Path(default_output))
    return parser


def report_criteria(criteria: Criteria) -> int:
    """Print each criterion, and return the exit status."""
    for description, passed in criteria.items():
        print(f"{'ok    ' if passed else 'FAILED'} {description}", flush=True)
    return int(not all(criteria.values()))


def run_study(
    arguments: argparse.Namespace,
    batches: dict[str, Batch],
    evaluate_criteria: Callable[[Recoveries], Criteria],
    prepare_inputs: Callable[[], None] = lambda: None,
) -> None:
    """Fit each batch in a directory of its name. Exit with status 1 if any criterion fails."""
    monitor = StopMonitor()
    monitor.install_handlers()

    def run_batches(communicator: MpiCommunicator) -> int:
        from dataclasses import replace

        from mpidyn import load_settings
        from mpidyn.interfaces.result import Outcome
        from mpidyn.pipeline.mock_batch import read_recovery, run_mock_batch

        communicator.run_on_root(prepare_inputs)
        recoveries = {}
        for name, (example, changes, mock_count) in batches.items():
            settings = load_settings(INPUTS / example, changes | {"seed": arguments.seed})
            directory = arguments.output / name
            with open_run_log(console=communicator.is_root) as log:
                outcome = run_mock_batch(
                    communicator, settings, directory, mock_count, True, log, monitor
                )
            # Some batches fit a wrong model on purpose, so a failed check does not end the study.
            if outcome not in (Outcome.CONVERGED, Outcome.CHECKS_FAILED):
                return outcome.value
            if communicator.is_root:  # the directory may hold more fits, from a larger --count
                recovery = read_recovery(directory)
                recoveries[name] = replace(recovery, fits=recovery.fits[:mock_count])
        return communicator.run_on_root(lambda: report_criteria(evaluate_criteria(recoveries)))

    run_command(run_batches)
