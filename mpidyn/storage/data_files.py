"""Detect a data file that changes after a run has taken its fingerprint."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from mpidyn.errors import InputError
from mpidyn.settings.common import ModelSettings
from mpidyn.settings.save import flatten_settings
from mpidyn.storage.fingerprint import compute_digest

type FileStamp = tuple[int, int, int, int] | None


@dataclass(frozen=True)
class DataFiles:
    """The data files of a fit, and the SHA-256 that each must have, by settings key."""

    paths: dict[str, Path]
    checksums: dict[str, str] = field(default_factory=dict)
    stamps: dict[str, FileStamp] = field(default_factory=dict)  # taken before `checksums`

    @classmethod
    def from_settings(cls, settings: ModelSettings, checksums: Mapping[str, str]) -> Self:
        """For `checksums` from an earlier time: every `guard_reads` hashes the files."""
        values = flatten_settings(settings)
        paths = {key: value for key, value in values.items() if isinstance(value, Path)}
        return cls(paths).with_checksums(checksums)

    @classmethod
    def stamp_files(cls, settings: ModelSettings) -> Self:
        """Call before hashing the files. `guard_reads` then hashes only those with a new stamp."""
        files = cls.from_settings(settings, {})
        return replace(files, stamps={key: _read_stamp(path) for key, path in files.paths.items()})

    def with_checksums(self, checksums: Mapping[str, str]) -> Self:
        return replace(self, checksums={k: v for k, v in checksums.items() if k in self.paths})

    def select_used_by(self, settings: ModelSettings) -> Self:
        """Return the subset of the files that `settings` also name, under any key."""
        used = set(self.from_settings(settings, {}).paths.values())
        paths = {key: path for key, path in self.paths.items() if path in used}
        return replace(self, paths=paths).with_checksums(self.checksums)

    def verify_contents(self) -> dict[str, FileStamp]:
        """Raise InputError unless each file has its checksum. Return the current stamps."""
        stamps = {key: _read_stamp(self.paths[key]) for key in self.checksums}
        for key, stamp in stamps.items():
            unmodified = stamp is not None and stamp == self.stamps.get(key)
            if not unmodified and compute_digest(key, self.paths[key]) != self.checksums[key]:
                raise self._build_error(key)
        return stamps

    def verify_fit(self, settings: ModelSettings, checksums: Mapping[str, str]) -> None:
        """Raise InputError if another fit recorded a different checksum for one of the files."""
        other = self.from_settings(settings, checksums)
        digests = {other.paths[key]: digest for key, digest in other.checksums.items()}
        for key, expected in self.checksums.items():
            if digests.get(self.paths[key], expected) != expected:
                raise self._build_error(key)

    @contextmanager
    def guard_reads(self) -> Iterator[None]:
        """Raise InputError unless the files have their checksums throughout the block."""
        stamps = self.verify_contents()
        try:
            yield
        finally:  # a replaced file is also the likely cause of an exception in the block
            for key, stamp in stamps.items():
                if _read_stamp(self.paths[key]) != stamp:
                    raise self._build_error(key)

    def _build_error(self, key: str) -> InputError:
        return InputError(f"{self.paths[key]} ({key}) has changed since the fit began; restore it")


def _read_stamp(path: Path) -> FileStamp:
    """Return metadata that any write or replacement changes, or None if `path` is inaccessible."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
