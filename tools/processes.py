"""Run a Python process or an MPI job, and measure each rank's time and memory."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

_EXIT_CHECKS_FAILED, _EXIT_UNFINISHED = 4, 75
_MPIRUN = Path(sys.executable).with_name("mpirun")
_RANK_VARIABLES = ("PMI_RANK", "OMPI_COMM_WORLD_RANK")


class UnfinishedError(RuntimeError):
    """The command stopped cleanly before it finished, for example at its --max-time."""


class ResourceUsage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float  # summed over the ranks
    peak_mib: list[float]  # resident memory, by rank
    output: str


def run_python(
    *arguments: object, cwd: Path, rank_count: int = 1, environment: Mapping[str, str] | None = None
) -> ResourceUsage:
    """Run `python ARGUMENTS`. Raise RuntimeError unless its status is 0, or 4 (a failed check)."""
    launcher = [_MPIRUN, "-n", rank_count] if rank_count > 1 else []
    with TemporaryDirectory() as usage_directory:
        command = [*launcher, sys.executable, "-S", __file__, usage_directory, *arguments]
        process = subprocess.run(
            list(map(str, command)),
            cwd=cwd,
            env={**os.environ, **(environment or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if (status := process.returncode) not in (0, _EXIT_CHECKS_FAILED):
            error_type = UnfinishedError if status == _EXIT_UNFINISHED else RuntimeError
            text = " ".join(map(str, arguments))
            raise error_type(f"python {text} exited with status {status}:\n{process.stdout}")
        paths = (Path(usage_directory, str(rank)) for rank in range(rank_count))
        wall, cpu, peaks = zip(*(json.loads(path.read_text()) for path in paths), strict=True)
    return ResourceUsage(max(wall), sum(cpu), list(peaks), process.stdout)


def format_set_options(changes: Mapping[str, Any]) -> list[str]:
    return [f"--set={key}={value}" for key, value in changes.items()]


def _measure_rank(usage_directory: str, *arguments: str) -> int:
    """Run one rank as a child: only `wait4` reports a process's usage up to its exit."""
    start_time = time.perf_counter()
    child = os.posix_spawn(sys.executable, [sys.executable, *arguments], os.environ)
    _, status, usage = os.wait4(child, 0)
    peak_mib = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 2**20
    rank = next((os.environ[name] for name in _RANK_VARIABLES if name in os.environ), "0")
    record = time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime, peak_mib
    Path(usage_directory, rank).write_text(json.dumps(record))
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(_measure_rank(*sys.argv[1:]))
