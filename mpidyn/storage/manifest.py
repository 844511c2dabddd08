"""Which files in an output directory mpidyn wrote, and may therefore replace, move or delete.

Each directory has an append-only manifest of SHA-256 digests and file names. A writer appends the
digest before it renames the file into position, so after a kill both the old and the new version
are listed. Logs, checkpoints and the lock change too often to hash: their format identifies them.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mpidyn.errors import InputError

MANIFEST_NAME, LOCK_NAME = ".mpidyn-manifest", ".lock"
TEMPORARY_SUFFIX = ".mpidyn.partial"
DRAWS_SIGNATURE = b"mpidyn draws 1\n\0"

_NO_DIGEST = "-"
_LOG_HEADER = re.compile(rb"==== \d{4}-\d\d-\d\d \d\d:\d\d:\d\d ")
_LOCK_TEXT = re.compile(rb"(process \d+ on .*)?")  # empty until its holder has written to it
_HDF5_SIGNATURE = b"\x89HDF"
_STATE_FILE = re.compile(r"(checkpoint(\.previous|\.damaged)?|prepared)\.h5")
_DRAW_FILE = re.compile(r"checkpoint\.draws-[ab]\.bin")


class ForeignFileError(InputError):
    """A command would replace, move or delete a file that mpidyn did not write."""


def get_temporary_path(path: Path) -> Path:
    """Return the name, reserved for mpidyn, under which `path` is written before its rename."""
    return path.with_name(path.name + TEMPORARY_SUFFIX)


def format_entry(path: Path, content_path: Path | None = None) -> str:
    """Return the manifest line for `path` with the contents of `content_path`, or with any."""
    digest = _NO_DIGEST
    if content_path is not None:
        with content_path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    return f"{digest} {json.dumps(path.name)}"


def record_file(path: Path, content_path: Path | None = None) -> None:
    """Durably record that mpidyn is about to rename `content_path` to `path`."""
    entry = format_entry(path, content_path)
    if entry not in _read_entries(path.parent):
        # The leading newline isolates this entry from a truncated one.
        with (path.parent / MANIFEST_NAME).open("ab", buffering=0) as file:
            file.write(f"\n{entry}".encode())
            os.fsync(file.fileno())


def has_recorded_name(path: Path) -> bool:
    """Whether mpidyn ever wrote a file at `path`, whatever it holds now."""
    suffix = f" {json.dumps(path.name)}"
    return any(entry.endswith(suffix) for entry in _read_entries(path.parent))


def is_own_file(path: Path) -> bool:
    """Whether `path` is a regular file that mpidyn wrote, and that is unmodified since."""
    if path.is_symlink() or not path.is_file():
        return False
    if path.suffix == ".log" or path.name == LOCK_NAME:
        with path.open("rb") as file:
            head = file.read(512)
        return bool(_LOG_HEADER.match(head) if path.suffix else _LOCK_TEXT.fullmatch(head))
    if _DRAW_FILE.fullmatch(path.name):
        with path.open("rb") as file:
            return file.read(len(DRAWS_SIGNATURE)) == DRAWS_SIGNATURE or has_recorded_name(path)
    if _STATE_FILE.fullmatch(path.name):
        return _is_own_state_file(path)
    return has_recorded_name(path) and format_entry(path, path) in _read_entries(path.parent)


def refuse_foreign_files(paths: Iterable[Path]) -> None:
    """Raise ForeignFileError for the first of `paths` that exists and is not mpidyn's own."""
    for path in paths:
        if os.path.lexists(path) and not is_own_file(path):
            edited = has_recorded_name(path)
            reason = "has changed since mpidyn wrote it" if edited else "was not written by mpidyn"
            raise ForeignFileError(
                f"{path} {reason}, so mpidyn will not replace or move it; move it elsewhere, or "
                "give another --output"
            )


def choose_log_path(path: Path) -> Path:
    """Return `path`, or NAME.1.log and so on if a file such as a shell's `> run.log` is there."""
    candidate, number = path, 0
    while os.path.lexists(candidate) and not is_own_file(candidate):
        number += 1
        candidate = path.with_suffix(f".{number}.log")
    return candidate


def _read_entries(directory: Path) -> set[str]:
    with suppress(FileNotFoundError, NotADirectoryError):
        return set((directory / MANIFEST_NAME).read_text("ascii", "replace").splitlines())
    return set()


def _is_own_state_file(path: Path) -> bool:
    """Identify a checkpoint or `prepared.h5` by its layout, and a corrupt one by its name."""
    import h5py  # only the root rank calls this

    with path.open("rb") as file:
        has_signature = file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE
        with suppress(OSError, KeyError, RuntimeError, ValueError), h5py.File(file) as contents:
            return "format_version" in contents.attrs and "checksums" in contents
    # Users may delete prepared.h5 and reuse its name, so that one must at least be HDF5.
    return has_recorded_name(path) and (has_signature or path.name.startswith("checkpoint"))
