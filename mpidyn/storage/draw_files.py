"""The draws of checkpoints, in two files that grow by appending.

Checkpoints alternate between the files, so that the newest and the previous one share no bytes.
After its signature, a file has one fixed-size record for each draw of all chains. A checkpoint's
header names its file, and holds the layout, the count and the CRC-32 of its records.
"""

import os
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mpidyn.interfaces.sampler import Draws
from mpidyn.numerics.arrays import Array
from mpidyn.parallel.hdf5 import CorruptFileError, prefix_with_group
from mpidyn.storage.headers import DrawsHeader
from mpidyn.storage.manifest import DRAWS_SIGNATURE, record_file, refuse_foreign_files

DRAW_FILE_NAMES = "checkpoint.draws-a.bin", "checkpoint.draws-b.bin"


class _Extent(NamedTuple):
    """The records that this process has written to a file."""

    draw_count: int = 0
    checksum: int = 0
    last_record: bytes = b""


class DrawWriter:
    """Writes on the root rank. `newest_name` is the file of the newest checkpoint, if it has one.

    Each file is written whole once per process, which repairs any corruption in it.
    """

    def __init__(self, directory: Path, newest_name: str | None) -> None:
        self._directory, self._newest_name = directory, newest_name
        self._extents: dict[str, _Extent] = {}

    def write_draws(self, draws: Draws) -> DrawsHeader:
        """Bring the other file up to date with `draws`, and sync it."""
        name = next(name for name in DRAW_FILE_NAMES if name != self._newest_name)
        path, extent = self._directory / name, self._extents.pop(name, _Extent())
        draw_count = draws.points.shape[1]
        # A sampler that returns to warm-up discards its draws, and never repeats one.
        last_record = _pack_records(
            draws, slice(extent.draw_count - 1, extent.draw_count)
        ).tobytes()
        if last_record != extent.last_record or not path.exists():
            extent = _Extent()
        records = _pack_records(draws, slice(extent.draw_count, None))
        refuse_foreign_files([path])
        record_file(path)
        path.touch()
        # Not truncated first, so that the previous checkpoint stays intact if it has these draws.
        with path.open("r+b") as file:
            file.write(DRAWS_SIGNATURE)
            file.seek(extent.draw_count * records.itemsize, os.SEEK_CUR)
            file.write(records.data)
            file.truncate()
            os.fsync(file.fileno())
        checksum = zlib.crc32(records.data, extent.checksum)
        last_record = _pack_records(draws, slice(-1, None)).tobytes()
        self._extents[name], self._newest_name = _Extent(draw_count, checksum, last_record), name
        return DrawsHeader(file=name, count=draw_count, fields=records.dtype.descr, crc32=checksum)


def read_draws(directory: Path, header: DrawsHeader) -> Draws:
    """Raise CorruptFileError if the file is missing, is truncated or fails its checksum."""
    name, dtype = header["file"], _build_dtype(header)
    try:
        records = np.fromfile(directory / name, dtype, header["count"], offset=len(DRAWS_SIGNATURE))
    except (FileNotFoundError, ValueError) as error:
        raise CorruptFileError(f"{name} is missing or truncated") from error
    if len(records) != header["count"] or zlib.crc32(records.data) != header["crc32"]:
        raise CorruptFileError(f"{name} is truncated or has a checksum mismatch")
    arrays = {key: records[key].swapaxes(0, 1).copy() for key, _, _ in header["fields"]}
    points = arrays.pop("points")
    return Draws(points, {key.removeprefix("stats/"): array for key, array in arrays.items()})


def _build_dtype(header: DrawsHeader) -> np.dtype[Any]:
    return np.dtype([(key, dtype, tuple(shape)) for key, dtype, shape in header["fields"]])


def _pack_records(draws: Draws, selection: slice) -> Array:
    arrays = {"points": draws.points} | prefix_with_group("stats", draws.stats)
    by_draw = {key: array[:, selection].swapaxes(0, 1) for key, array in arrays.items()}
    dtype = [(key, array.dtype, array.shape[1:]) for key, array in by_draw.items()]
    records = np.empty(len(by_draw["points"]), dtype)
    for key, array in by_draw.items():
        records[key] = array
    return records
