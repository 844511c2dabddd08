"""Start real MPI jobs from tests, with the MPI that is installed next to this Python."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
MPIRUN = shutil.which("mpirun", path=Path(sys.executable).parent) or "mpirun"
ENVIRONMENT = {
    "PYTHONPATH": str(ROOT),
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}


def start_job(rank_count, *arguments, env=None, **options):
    """Start Python on `rank_count` ranks, or without a launcher if 0. stderr joins stdout."""
    launcher = [MPIRUN, "-n", str(rank_count)] if rank_count else []
    return subprocess.Popen(
        [*launcher, sys.executable, *map(str, arguments)],
        env=os.environ | ENVIRONMENT | (env or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def wait_for_job(job, timeout=200):
    """Return the exit status and output of `job`. Kill it after `timeout` seconds."""
    try:
        output, _ = job.communicate(timeout=timeout)
    except BaseException:
        kill_job(job)
        raise
    return job.returncode, output


def run_job(rank_count, *arguments, timeout=200, **options):
    return wait_for_job(start_job(rank_count, *arguments, **options), timeout)


def run_on_ranks(rank_count, function, *arguments, **options):
    """Run `function(communicator, *arguments)`, from the top level of a test file, as a command."""
    path = function.__code__.co_filename
    return run_job(
        rank_count, "-m", "tests.parallel.ranks", path, function.__name__, *arguments, **options
    )


def assert_passes_on_ranks(rank_count, function, *arguments, **options):
    status, output = run_on_ranks(rank_count, function, *arguments, **options)
    assert status == 0, output
    return output


def list_descendants(pid):
    """Return the descendants of `pid`. Launchers start their ranks in separate sessions."""
    listing = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, check=True)
    parents = dict(tuple(map(int, line.split())) for line in listing.stdout.splitlines())
    pids = [pid]
    for parent in pids:
        pids += [child for child in parents if parents[child] == parent]
    return pids[1:]


def kill_job(job, processes=None):
    """Send SIGKILL to a job's ranks and then its launcher, as when a node is lost."""
    for pid in reversed([job.pid, *(processes or list_descendants(job.pid))]):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return job.communicate()[0]


if __name__ == "__main__":
    from importlib import import_module

    from mpidyn.parallel.failure import run_command

    def main(communicator):
        file, name, *arguments = sys.argv[1:]
        module = ".".join(Path(file).relative_to(ROOT).with_suffix("").parts)
        return getattr(import_module(module), name)(communicator, *arguments) or 0

    run_command(main)
