"""`mpirun python -m mpidyn.parallel.check`: check that ranks span hosts and share files."""

import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING

from mpidyn.errors import InputError
from mpidyn.parallel.failure import run_command

if TYPE_CHECKING:
    from mpidyn.parallel.mpi_communicator import MpiCommunicator

_REPEAT_COUNT = 100


def _check_cluster(communicator: MpiCommunicator) -> int:
    import numpy as np

    from mpidyn.parallel import hdf5

    def print_on_root(text: str) -> None:
        communicator.run_on_root(lambda: print(text, flush=True))

    print_on_root(communicator.describe_ranks())
    if len(set(communicator.hosts)) < 2:
        raise InputError("every rank is on one host; request two nodes, and use the site's mpirun")
    start = time.perf_counter()
    for _ in range(_REPEAT_COUNT):
        communicator.allreduce_max([0.0])
    latency = (time.perf_counter() - start) / _REPEAT_COUNT
    print_on_root(f"An allreduce takes {latency * 1e6:.0f} µs")

    directory = communicator.run_on_root(lambda: tempfile.mkdtemp(prefix="mpi-check-", dir="."))
    path, rows = Path(directory, "ranks.h5"), {"rank": np.array([communicator.rank])}
    try:
        hdf5.write_collectively(communicator, path, 0, {}, {}, rows)
    finally:
        if communicator.is_root:
            path.unlink(missing_ok=True)
            path.parent.rmdir()
    print_on_root("MPI spans the hosts, and all ranks wrote one file in this directory")
    return 0


if __name__ == "__main__":
    run_command(_check_cluster)
