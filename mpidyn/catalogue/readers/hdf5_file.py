"""Opening of HDF5 files without HDF5's file lock."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal


@contextmanager
def open_hdf5(source: Path | IO[bytes], mode: Literal["r", "x"] = "r") -> Iterator[Any]:
    """Yield the h5py.File of `source`, to read (`mode` "r") or newly created ("x").

    HDF5 locks a file that it opens by name, and flock fails on Cray and some NFS file systems. A
    Python file object is never locked. Unlike `locking=False`, it is also independent of
    HDF5_USE_FILE_LOCKING and of the flags with which this process already has the file open.
    """
    import h5py

    if isinstance(source, Path):
        with source.open("rb" if mode == "r" else "x+b") as stream, open_hdf5(stream, mode) as file:
            yield file
    else:
        with h5py.File(source, "r" if mode == "r" else "w") as file:
            yield file
