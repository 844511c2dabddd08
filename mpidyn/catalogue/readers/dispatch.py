"""Selection of a file's reader from the file's content."""

import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import IO

from astropy.table import Table

from mpidyn.catalogue.readers.decompression import COMPRESSION_FORMATS, decompress_stream
from mpidyn.catalogue.readers.fits import read_fits
from mpidyn.catalogue.readers.formats import (
    HEADER_BYTES,
    build_unsupported_format_error,
    detect_format,
)
from mpidyn.catalogue.readers.hdf5 import read_hdf5
from mpidyn.catalogue.readers.limits import check_byte_count, check_row_count
from mpidyn.catalogue.readers.normalization import normalize_table
from mpidyn.catalogue.readers.parquet import read_parquet
from mpidyn.catalogue.readers.text import read_text
from mpidyn.catalogue.readers.votable import read_votable
from mpidyn.errors import InputError

_READERS: dict[str, Callable[[IO[bytes], Path], Table]] = {
    "FITS": read_fits,
    "HDF5": read_hdf5,
    "Parquet": read_parquet,
    "VOTable": read_votable,
    "text": read_text,
}
_MAX_COMPRESSION_DEPTH = 2


def read_table(path: Path) -> Table:
    """Read a table in any supported format, compressed or not. The file name is not significant."""
    path = Path(path)
    if not path.is_file():
        problem = "is a directory, not a table" if path.is_dir() else "no such file"
        raise InputError(f"{path}: {problem}; check the path, which is relative to the input file")
    try:
        # Archive files cause many warnings about units and keywords that are not used here.
        with warnings.catch_warnings(action="ignore"), path.open("rb") as stream:
            table = _read_stream(stream, path)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror})") from error
    check_row_count(len(table), path)
    return table


def _read_stream(stream: IO[bytes], path: Path, compression_depth: int = 0) -> Table:
    format_name = detect_format(stream.read(HEADER_BYTES))
    if format_name in ("text", "VOTable"):
        check_byte_count(stream.seek(0, io.SEEK_END), path)
    stream.seek(0)
    try:
        if format_name in _READERS:
            return normalize_table(_READERS[format_name](stream, path), path)
        if format_name in COMPRESSION_FORMATS and compression_depth < _MAX_COMPRESSION_DEPTH:
            content = decompress_stream(stream, format_name, path)
            return _read_stream(content, path, compression_depth + 1)
    except InputError, MemoryError:
        raise
    except Exception as error:  # The parsers raise many exception types for a corrupt file.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{path}: cannot be read as {format_name} ({reason}); check that the file is not "
            "truncated or corrupt"
        ) from error
    raise build_unsupported_format_error(format_name, path)
