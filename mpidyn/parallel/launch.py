"""Initialise MPI. Importing this module does not import numpy, so threads can be limited."""

import gc
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from mpidyn.errors import InputError
from mpidyn.runtime.launcher import get_launcher_size_and_rank

if TYPE_CHECKING:
    from mpidyn.parallel.mpi_communicator import MpiCommunicator

_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")

_NO_LIBRARY = """no MPI library could be loaded ({reason}). Either
  install one:  pip install mpich   (or `make install`), or
  on a cluster, load the site's own:  module load openmpi   (then `make install MPI=site`)"""

_SEPARATE_WORLDS = """the launcher started {size} processes, but each has an MPI world of size 1, \
so all would write the same files. The launcher does not belong to this MPI ({library}). Use that \
MPI's own mpirun (with `make install`, .venv/bin/mpirun), or srun with the --mpi option that it \
needs (`srun --mpi=list`; pmi2 for MPICH, pmix for Open MPI)."""

_PMIX_LAUNCHER = """the launcher uses PMIx (Open MPI's mpirun, or srun --mpi=pmix), which the \
MPICH wheel does not support. Use the wheel's own mpirun (with `make install`, .venv/bin/mpirun) \
or srun --mpi=pmi2; or, to use the site's MPI, load its module and run `make install MPI=site`."""


def limit_library_threads() -> None:
    """Limit libraries that load later to one thread, unless the user has set a thread count."""
    if not any(name in os.environ for name in _THREADS):
        os.environ.update(dict.fromkeys(_THREADS, "1"))


@contextmanager
def raise_gc_threshold() -> Iterator[None]:
    """Make collections rare, since each one traverses every imported library."""
    previous = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*previous)


@cache
def initialize_mpi() -> MpiCommunicator:
    """Initialise MPI, and return the communicator of all ranks."""
    if _is_oversubscribed():
        # MPICH's waiting ranks would otherwise spin on the cores that the working ones need.
        os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")
    os.environ.setdefault("MPIR_CVAR_SUPPRESS_ABORT_MESSAGE", "1")
    try:
        if uses_pmix := "PMIX_RANK" in os.environ and "PMI_RANK" not in os.environ:
            import mpi4py

            # Defer MPI_Init, in which a library without PMIx aborts the process.
            mpi4py.rc(initialize=False, finalize=True)
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise _create_launch_error(_NO_LIBRARY.format(reason=str(error).splitlines()[-1])) from None
    if uses_pmix and not MPI.Is_initialized():
        # Only the wheel is known to lack PMIx; a site's MPICH may have been built with it.
        if MPI.get_vendor()[0] == "MPICH" and "pypi" in MPI.Get_library_version():
            raise _create_launch_error(_PMIX_LAUNCHER)
        MPI.Init_thread()
    from mpidyn.parallel.mpi_communicator import MpiCommunicator, get_mpi_library_name

    size, _ = get_launcher_size_and_rank()
    if MPI.COMM_WORLD.size == 1 and size > 1:
        raise _create_launch_error(
            _SEPARATE_WORLDS.format(size=size, library=get_mpi_library_name())
        )
    return MpiCommunicator(MPI.COMM_WORLD)


def _create_launch_error(message: str) -> BaseException:
    """Return an InputError on the root rank, and a silent exit on the others."""
    if get_launcher_size_and_rank()[1] == 0:
        return InputError(message)
    time.sleep(2)  # after an earlier exit, the launcher could kill the root previous it prints
    return SystemExit(2)


def _is_oversubscribed() -> bool:
    core_count = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity") and len(affinity := os.sched_getaffinity(0)) > 1:
        core_count = len(
            affinity
        )  # a single core means that the launcher bound each rank to its own
    return int(os.environ.get("MPI_LOCALNRANKS", 1)) > core_count
