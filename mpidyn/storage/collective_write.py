"""Atomically replace a file that all ranks write: a checkpoint or prepared.h5."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mpidyn.interfaces.communicator import Communicator
from mpidyn.runtime.atomic_write import rename_durably
from mpidyn.storage.manifest import get_temporary_path, record_file, refuse_foreign_files


def rename_state_file(source: Path, target: Path) -> None:
    """Raise ForeignFileError if `target` is a file that mpidyn did not write."""
    refuse_foreign_files([target])
    record_file(target)
    rename_durably(source, target)


@contextmanager
def replace_collectively(
    communicator: Communicator, path: Path, backup_path: Path | None = None
) -> Iterator[Path]:
    """Yield a path to write and sync, then rename it to `path`, and `path` to `backup_path`."""
    temporary_path = get_temporary_path(path)
    try:
        yield temporary_path
    except OSError as error:
        if communicator.is_root:
            with suppress(OSError):
                temporary_path.unlink()
        advice = "Check the free space, the quota and the directory's permissions, and run again"
        message = f"not written ({error.strerror}). {advice}. Earlier checkpoints are intact."
        raise OSError(error.errno, message, str(path)) from error

    def rotate_files() -> None:
        if backup_path and path.exists():
            refuse_foreign_files([path])
            rename_state_file(path, backup_path)
        rename_state_file(temporary_path, path)

    communicator.run_on_root(rotate_files)
