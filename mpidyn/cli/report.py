"""The command `python -m mpidyn.report`."""

import argparse
from pathlib import Path

from mpidyn.parallel.failure import run_command
from mpidyn.parallel.launch import initialize_mpi
from mpidyn.runtime.log import open_run_log

DESCRIPTION = """Rebuild report.html, and write each of its figures as PDF and PNG.

Give one run, finished or not; or a batch of mocks; or several runs, to compare them on one page.
"""


def main() -> None:
    run_command(lambda _: run_report_command())


def run_report_command(argv: list[str] | None = None) -> int:
    """Collective."""
    communicator = initialize_mpi()
    from mpidyn.parallel.report_worker import ReportWorker  # it needs MPI to be initialised

    arguments = communicator.run_on_root(lambda: _build_parser().parse_args(argv))
    worker = ReportWorker(communicator)
    if communicator.is_root or worker.is_this_rank:  # both import it in parallel
        from mpidyn.pipeline.rebuild_report import rebuild_report
    with open_run_log(console=communicator.is_root):
        worker.compute_on_root(lambda: rebuild_report(arguments.runs, arguments.output, worker))
    return 0


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m mpidyn.report", description=DESCRIPTION)
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN_DIR")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="DIR",
        help="default: the run's own directory, or reports/<their names> for several",
    )
    return parser
