"""Size limits of input tables."""

from pathlib import Path

from mpidyn.errors import InputError

MAX_ROWS = 200_000_000
MAX_PARSED_BYTES = 4 * 2**30  # for text and compressed files, which are parsed in memory


def check_row_count(row_count: int, path: Path) -> None:
    if row_count > MAX_ROWS:
        raise InputError(
            f"{path}: {row_count:,} rows, over the limit of {MAX_ROWS:,}; save a subset of the rows"
        )


def check_byte_count(byte_count: int, path: Path) -> None:
    if byte_count > MAX_PARSED_BYTES:
        raise InputError(
            f"{path}: over the limit of {MAX_PARSED_BYTES / 2**30:g} GiB for text and compressed "
            "tables; save it as uncompressed FITS or as Parquet"
        )
