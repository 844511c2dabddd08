"""Text tables: ECSV, CDS machine-readable, IPAC and delimited."""

import re
from itertools import takewhile
from pathlib import Path
from typing import IO

from astropy.table import Table

from mpidyn.catalogue.readers.cds import find_readme, read_cds_with_readme, read_machine_readable
from mpidyn.catalogue.readers.delimited import read_delimited
from mpidyn.catalogue.readers.query_status import check_query_status
from mpidyn.errors import InputError

_HEADER_LINE_COUNT, _COMPARED_ROW_COUNT = 2000, 100
_METADATA_LINE = re.compile(r'[\s"]*[#\\]')


def read_text(stream: IO[bytes], path: Path) -> Table:
    """Read UTF-8 text with any line ending."""
    lines = re.split(r"\r\n?|\n", stream.read().decode("utf-8-sig", errors="replace"))
    check_query_status([line for line in lines if _METADATA_LINE.match(line)], path)
    if (start := _find_line(lines, r"\s*# %ECSV")) is not None:
        # Gaia's bulk files write "null", which the standard does not define.
        fill_values = [("", "0"), ("null", "0")]
        return Table.read(lines[start:], format="ascii.ecsv", fill_values=fill_values)
    if _find_line(lines, r"(?i)\s*Byte-by-byte Description") is not None:
        _check_last_row(lines, path)
        return read_machine_readable(lines)
    if readme_path := find_readme(path):
        _check_last_row(lines, path)
        return read_cds_with_readme(path, readme_path)
    if (start := _find_ipac_header(lines)) is not None:
        _check_last_row(lines, path)
        return _read_ipac(lines[start:], path)
    return read_delimited(lines, path)


def _find_line(lines: list[str], pattern: str) -> int | None:
    """Return the index of the first header line that starts with `pattern`."""
    header = enumerate(lines[:_HEADER_LINE_COUNT])
    return next((index for index, line in header if re.match(pattern, line)), None)


def _check_last_row(lines: list[str], path: Path) -> None:
    """Reject a fixed-width table that ends within a row, which astropy would pad with blanks.

    A complete row may omit its trailing blanks or its line ending, so the test requires both.
    """
    *previous_rows, last_row = lines[-_COMPARED_ROW_COUNT - 1 :]
    previous_rows = list(takewhile(_is_data_row, reversed(previous_rows)))
    width = min((len(row.rstrip()) for row in previous_rows), default=0)
    if last_row.strip() and len(last_row) < width:
        raise InputError(
            f"{path}: the file appears truncated: its last row has no line ending, and "
            f"{len(last_row)} characters where the preceding rows have at least {width}; download "
            "it again, or add the line ending if the row is complete"
        )


def _is_data_row(line: str) -> bool:
    return bool(line.strip("-= ")) and not line.startswith("|")


def _find_ipac_header(lines: list[str]) -> int | None:
    """Return the index of the line of names. IPAC has bars in its header, and none in its rows."""
    start = _find_line(lines, r"\|.*\|\s*$")
    if start is None:
        return None
    following = [line for line in lines[start : start + 8] if line.strip()]
    header = list(takewhile(lambda line: line.startswith("|"), following))
    rows = following[len(header) :]
    if rows and len(header) <= 4 and not any("|" in row for row in rows):
        return None if rows[0].startswith(("#", "+")) else start
    return None


def _read_ipac(lines: list[str], path: Path) -> Table:
    """Read an IPAC table. astropy would drop a character below a bar, so that is an error."""
    lines = [line.rstrip() for line in lines if line.strip()]
    bar_indices = [index for index, character in enumerate(lines[0]) if character == "|"]
    rows = (line for line in lines if not line.startswith(("|", "\\")))
    for row_number, row in enumerate(rows, 1):
        if len(row) > bar_indices[-1] or any(row[i : i + 1].strip() for i in bar_indices):
            raise InputError(
                f"{path}: row {row_number} of the IPAC table is not aligned with the bars of the "
                "header; align its values between them"
            )
    return Table.read(lines, format="ascii.ipac", guess=False)
