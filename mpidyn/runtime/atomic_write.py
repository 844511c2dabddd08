"""Replace a file atomically, so that a kill at any moment leaves its old or its new version."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replace_atomically(path: Path, temporary_path: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path to write. Sync it and rename it to `path`, or delete it on an error.

    The default `temporary_path` is unique, so writers may race, and ends with the name of `path`,
    so that a library can infer the format from it.
    """
    temporary_path = temporary_path or path.with_name(f".{os.urandom(8).hex()}.{path.name}")
    try:
        yield temporary_path
        _sync_path(temporary_path)
        rename_durably(temporary_path, path)
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def rename_durably(source: Path, target: Path) -> None:
    """Rename `source`, replacing `target`, and sync the directory entry."""
    source.replace(target)
    with suppress(OSError):  # some file systems cannot sync a directory
        _sync_path(target.parent)


def _sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
