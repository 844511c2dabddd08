"""Equilibrium dynamical models fitted to star catalogues, star by star, under MPI."""

import signal
import sys

# `python -m` imports this package first, with "-m" in `sys.argv[0]`. A signal stays pending from
# here until the command has installed its handlers, instead of killing the process.
if sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)] in ("mpidyn.run", "mpidyn.mock"):
    signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT))

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mpidyn.errors import InputError

if TYPE_CHECKING:
    from mpidyn.pipeline.api import fit, load_settings, log_posterior, read

__all__ = ["INPUTS", "JOBS", "InputError", "fit", "load_settings", "log_posterior", "read"]
__version__ = "0.3.0"

INPUTS = (Path(__file__).parent / "inputs").resolve()  # the example input files
JOBS = (Path(__file__).parent / "jobs").resolve()  # the SLURM templates


def __getattr__(name: str) -> Any:
    """Import the API on first use, so that commands and ranks start without its imports."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("mpidyn.pipeline.api"), name)
