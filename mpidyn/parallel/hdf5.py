"""HDF5 files that all ranks write together, and any number of ranks read, without parallel h5py.

The root rank allocates contiguous datasets, and every rank writes its rows through MPI-IO.
`/header` is JSON, and each row of `/checksums` is the offset, length and CRC-32 of a byte extent.
Only the root rank imports h5py, and it passes h5py a file object, so that HDF5 takes no locks.
"""

import errno
import json
import math
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from mpidyn.numerics.arrays import Array, Arrays, view_as_bytes

if TYPE_CHECKING:
    from mpidyn.parallel.mpi_communicator import MpiCommunicator

_CRC_START = 1  # so that a zeroed row of checksums is not a valid empty extent
_READ_SIZE = 2**24

type _Extents = list[tuple[int, Array]]  # arrays, and their byte offsets in the file


class CorruptFileError(Exception):
    """A file is truncated, or fails its checksums."""


class DatasetLocation(NamedTuple):
    """The byte offset, shape and type of a contiguous dataset."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape[1:])

    def read_array(self, file: BinaryIO, rows: range | None = None) -> Array:
        shape = self.shape if rows is None else (len(rows), *self.shape[1:])
        array = np.empty(shape, self.dtype)
        offset = file.seek(self.offset + (0 if rows is None else rows.start * self.row_bytes))
        byte_count = file.readinto(view_as_bytes(array).data)  # type: ignore[attr-defined]
        if byte_count != array.nbytes:
            raise CorruptFileError(
                f"truncated dataset at offset {offset}: expected {array.nbytes} bytes, "
                f"read {byte_count}"
            )
        return array


class FileIndex(NamedTuple):
    """The metadata that a rank needs to read a file without h5py."""

    header: dict[str, Any]
    locations: dict[str, DatasetLocation]
    checksums: Array

    def verify_checksums(self, file: BinaryIO, extents: range) -> bool:
        return all(_verify_extent(file, *self.checksums[index].tolist()) for index in extents)

    def get_group(self, name: str) -> dict[str, DatasetLocation]:
        """Return the datasets in group `name`, keyed by their relative names."""
        prefix, items = name + "/", self.locations.items()
        return {key.removeprefix(prefix): value for key, value in items if key.startswith(prefix)}

    def read_group(self, file: BinaryIO, name: str, rows: range | None = None) -> Arrays:
        return {
            key: location.read_array(file, rows) for key, location in self.get_group(name).items()
        }


def prefix_with_group(name: str, arrays: Arrays) -> Arrays:
    return {f"{name}/{key}": array for key, array in arrays.items()}


def read_version(file: BinaryIO) -> int:
    """Return the `format_version` attribute, which every format version has."""
    with _open_hdf5(file) as contents:
        return int(contents.attrs["format_version"])


def read_index(file: BinaryIO) -> FileIndex:
    with _open_hdf5(file) as contents:
        checksums = contents["checksums"][...]
        if not _verify_extent(file, *checksums[0].tolist()):
            raise CorruptFileError("checksum mismatch in /header")
        header = json.loads(contents["header"][...].tobytes())
        locations = {name: _locate_dataset(contents[name]) for name in header.pop("arrays")}
    return FileIndex(header, locations, checksums)


def read_verified_index(
    communicator: MpiCommunicator, file: BinaryIO, read: Callable[[], FileIndex]
) -> FileIndex:
    """Broadcast the root rank's `read()`, and verify all checksums in parallel. Collective."""

    def try_read_index() -> FileIndex | CorruptFileError:
        try:
            return read()
        except CorruptFileError as error:
            return error

    if isinstance(index := communicator.run_on_root(try_read_index), CorruptFileError):
        raise index
    is_valid = index.verify_checksums(file, communicator.get_local_range(len(index.checksums)))
    if communicator.allreduce_max([not is_valid])[0]:
        raise CorruptFileError("checksum mismatch in a dataset")
    return index


def write_collectively(
    communicator: MpiCommunicator,
    path: Path,
    version: int,
    header: dict[str, Any],
    root_arrays: Arrays,
    sharded: Arrays,
) -> None:
    """Write and sync a file. Collective.

    Only the root rank's `header` and `root_arrays` are used. The `sharded` arrays have the same
    names on every rank, and are concatenated along their first axis.
    """
    mpi_comm = communicator.mpi_comm
    unsharded: Arrays = {}
    sharded = {name: np.asarray(array, order="C") for name, array in sharded.items()}
    row_counts = np.zeros((communicator.size, len(sharded)), np.int64)
    mpi_comm.Allgather(np.array([len(array) for array in sharded.values()], np.int64), row_counts)
    if communicator.is_root:
        text = json.dumps(header | {"arrays": [*root_arrays, *sharded]}).encode()
        unsharded = {"header": np.frombuffer(text, np.uint8)}
        unsharded |= {name: np.asarray(array, order="C") for name, array in root_arrays.items()}
    layouts = {name: (array.shape, array.dtype) for name, array in unsharded.items()}
    for (name, array), row_count in zip(sharded.items(), row_counts.sum(0).tolist(), strict=True):
        layouts[name] = (row_count, *array.shape[1:]), array.dtype
    layouts["checksums"] = (len(unsharded) + row_counts.size, 3), np.dtype(np.int64)
    locations = communicator.run_on_root(lambda: _allocate_datasets(path, version, layouts))

    first_rows = row_counts[: communicator.rank].sum(0).tolist()
    independent = [(locations[name].offset, array) for name, array in unsharded.items()]
    collective = [
        (locations[name].offset + first_row * locations[name].row_bytes, array)
        for (name, array), first_row in zip(sharded.items(), first_rows, strict=True)
    ]
    checksums = [_compute_checksum_row(*extent) for extent in independent + collective]
    if gathered := mpi_comm.gather(checksums):
        table = np.array([row for rows in gathered for row in rows], np.int64)
        independent.append((locations["checksums"].offset, table))
        checksums.append(_compute_checksum_row(*independent[-1]))
    if not (message := _write_extents(communicator, path, independent, collective)):
        with path.open("rb") as file:  # MPI-IO may not report a failed write to a full disk
            if not all(_verify_extent(file, *row) for row in checksums):
                message = "checksum mismatch after writing"
    if messages := list(filter(None, mpi_comm.allgather(message))):
        raise OSError(errno.EIO, messages[0], str(path))


def _compute_checksum_row(offset: int, array: Array) -> tuple[int, int, int]:
    return offset, array.nbytes, zlib.crc32(view_as_bytes(array).data, _CRC_START)


def _write_extents(
    communicator: MpiCommunicator, path: Path, independent: _Extents, collective: _Extents
) -> str:
    """Return the first error message, if any. Every collective call is made even after an error."""
    from mpi4py import MPI

    messages = []

    @contextmanager
    def record_mpi_error() -> Iterator[None]:
        try:
            yield
        except MPI.Exception as error:
            messages.append(error.Get_error_string().splitlines()[-1].strip())

    # MPICH parses the text before a colon as a file system name.
    has_colon = ":" in str(path)
    hints = MPI.Info.Create({"romio_ds_write": "disable"})  # data sieving needs file locks
    with chdir(path.parent) if has_colon else nullcontext():
        name = path.name if has_colon else str(path)
        file = MPI.File.Open(communicator.mpi_comm, name, MPI.MODE_WRONLY, hints)
        hints.Free()
        for write, extents in ((file.Write_at, independent), (file.Write_at_all, collective)):
            for offset, array in extents:
                # Counted in rows, because Open MPI cannot count 2 GiB of bytes.
                row_bytes = max(array.itemsize * math.prod(array.shape[1:]), 1)
                row = MPI.BYTE.Create_contiguous(row_bytes).Commit()
                with record_mpi_error():
                    write(offset, [view_as_bytes(array), array.nbytes // row_bytes, row])
                row.Free()
        for finish in (file.Sync, file.Close):
            with record_mpi_error():
                finish()
    return messages[0] if messages else ""


def _allocate_datasets(
    path: Path, version: int, layouts: dict[str, Any]
) -> dict[str, DatasetLocation]:
    import h5py

    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    locations = {}
    with path.open("w+b") as file:
        # From this version on, HDF5 checksums its own structure.
        with h5py.File(file, "w", libver=("v108", "v108")) as contents:
            contents.attrs["format_version"] = version
            for name, (shape, dtype) in layouts.items():
                # HDF5 has no UTF-32 strings: store opaque bytes, with NumPy's dtype string.
                stored_dtype = np.dtype(f"V{dtype.itemsize}") if dtype.kind == "U" else dtype
                dataset = contents.create_dataset(
                    name, shape, stored_dtype, dcpl=properties.copy(), fill_time="never"
                )
                if dtype.kind == "U":
                    dataset.attrs["dtype"] = np.bytes_(dtype.str)
                if not shape:  # h5py ignores the early allocation of a scalar
                    dataset[()] = np.zeros((), stored_dtype)
                locations[name] = _locate_dataset(dataset)
        file.flush()
        os.fsync(file.fileno())
    return locations


def _locate_dataset(dataset: Any) -> DatasetLocation:
    dtype = np.dtype(dataset.attrs.get("dtype", dataset.dtype))
    return DatasetLocation(dataset.id.get_offset() if dataset.nbytes else 0, dataset.shape, dtype)


@contextmanager
def _open_hdf5(file: BinaryIO) -> Iterator[Any]:
    import h5py

    try:
        with h5py.File(file, "r") as contents:
            yield contents
    except (OSError, KeyError, RuntimeError, ValueError) as error:
        raise CorruptFileError("truncated or invalid HDF5 file") from error


def _verify_extent(file: BinaryIO, offset: int, length: int, checksum: int) -> bool:
    if min(offset, length) < 0 or (length and offset + length > os.fstat(file.fileno()).st_size):
        return False
    crc = _CRC_START
    for start in range(0, length, _READ_SIZE):
        chunk = os.pread(file.fileno(), min(_READ_SIZE, length - start), offset + start)
        crc = zlib.crc32(chunk, crc)
    return crc == checksum
