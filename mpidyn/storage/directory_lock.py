"""Allow one run at a time in an output directory."""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from mpidyn.errors import InputError
from mpidyn.interfaces.communicator import Communicator
from mpidyn.runtime.file_lock import acquire_file_lock
from mpidyn.storage.manifest import LOCK_NAME, refuse_foreign_files

_TIMEOUT_SECONDS = 2.0  # the ranks of a killed job can briefly outlive its launcher


@contextmanager
def lock_directory(communicator: Communicator, directory: Path) -> Iterator[None]:
    """Create `directory` if necessary, and hold an exclusive lock on it. Collective."""
    path = directory / LOCK_NAME

    def acquire_lock() -> None:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            refuse_foreign_files([path])
            is_acquired = stack.enter_context(acquire_file_lock(path, _TIMEOUT_SECONDS))
        except OSError as error:
            raise InputError(
                f"{directory}: cannot write there ({error.strerror}); give another --output"
            ) from None
        if not is_acquired:
            raise InputError(
                f"{directory} is in use by another run ({path.read_text() or 'just starting'}); "
                "wait for it to end, or give another --output"
            )
        with suppress(OSError):
            path.write_text(f"process {os.getpid()} on {socket.gethostname()}")

    with ExitStack() as stack:
        communicator.run_on_root(acquire_lock)
        yield
