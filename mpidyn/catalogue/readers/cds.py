"""CDS and AAS machine-readable tables: fixed-width rows with a byte-by-byte description."""

import re
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
from astropy.table import Table

from mpidyn.catalogue.readers.missing_values import mask_column

_DESCRIBED_FILES = re.compile(r"^Byte-by-byte Description of file: (.+)$", re.I | re.M)
# astropy applies "?=value" only if no note marker ("*") precedes it.
_NULL_AFTER_NOTE = re.compile(r"\*\s*(?:[\[\]]\S*[\[\]])?\?=([-+]?\d+\.?\d*)")


def read_machine_readable(lines: list[str]) -> Table:
    """Read a table whose description precedes its rows."""
    lines = [line for line in lines if line.strip()]
    return _mask_annotated_nulls(Table.read(lines, format="ascii.mrt", guess=False))


def find_readme(path: Path) -> Path | None:
    """Return the CDS ReadMe in the directory of `path`, if it describes that file."""
    readme_path = path.with_name("ReadMe")
    if not readme_path.is_file():
        return None
    descriptions = _DESCRIBED_FILES.findall(readme_path.read_text(errors="replace"))
    patterns = " ".join(descriptions).replace(",", " ").split()
    is_described = any(fnmatch(path.name.removesuffix(".gz"), pattern) for pattern in patterns)
    return readme_path if is_described else None


def read_cds_with_readme(path: Path, readme_path: Path) -> Table:
    table = Table.read(str(path), format="ascii.cds", readme=str(readme_path), guess=False)
    return _mask_annotated_nulls(table)


def _mask_annotated_nulls(table: Table) -> Table:
    for name, column in list(table.columns.items()):
        match = _NULL_AFTER_NOTE.match(column.description or "")
        if match and column.dtype.kind in "if":
            mask_column(table, name, np.asarray(column) == float(match[1]))
    return table
