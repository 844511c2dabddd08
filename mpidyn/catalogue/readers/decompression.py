"""Decompression into memory, within the size limit."""

import io
import zipfile
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import IO

from mpidyn.catalogue.readers.formats import reject_zip_based_format
from mpidyn.catalogue.readers.limits import check_byte_count
from mpidyn.errors import InputError

_CODEC_MODULES = {"gzip": "gzip", "bzip2": "bz2", "xz": "lzma", "Zstandard": "compression.zstd"}
COMPRESSION_FORMATS = (*_CODEC_MODULES, "zip")
_CHUNK_BYTES = 2**20


def decompress_stream(stream: IO[bytes], format_name: str, path: Path) -> io.BytesIO:
    """Return the content of `stream`, whose format is one of COMPRESSION_FORMATS."""
    if format_name == "zip":
        source = _open_zip_member(stream, path)
    else:
        source = import_module(_CODEC_MODULES[format_name]).open(stream)
    content = io.BytesIO()
    with source:
        # read(n) allocates n bytes, so the limit cannot be the argument.
        while chunk := source.read(_CHUNK_BYTES):
            content.write(chunk)
            check_byte_count(content.tell(), path)
    content.seek(0)
    return content


def _open_zip_member(stream: IO[bytes], path: Path) -> IO[bytes]:
    """Open the archive's only file. Hidden files, which macOS adds, do not count."""
    archive = zipfile.ZipFile(stream)
    reject_zip_based_format(archive.namelist(), path)
    names = [
        member.filename
        for member in archive.infolist()
        if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
    ]
    if len(names) != 1:
        raise InputError(
            f"{path}: expected one file in the zip archive, found {len(names)} "
            f"({', '.join(names[:5])}); extract the table"
        )
    return archive.open(names[0])
