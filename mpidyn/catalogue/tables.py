"""Conversion of a table's columns to numbers or text."""

import re
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path

import numpy as np
from astropy.table import Table
from astropy.units import Unit, UnitBase

from mpidyn.catalogue.column_names import fold_name
from mpidyn.catalogue.readers.missing_values import MISSING_VALUES
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array


def find_column(table: Table, name: str, path: Path) -> str | None:
    """Return the table's spelling of `name`, ignoring case and spaces for underscores."""
    if name in table.colnames:
        return name
    matches = [column for column in table.colnames if fold_name(column) == fold_name(name)]
    if len(matches) > 1:
        choices = f'"{matches[0]}" or "{matches[1]}"'
        raise InputError(f'{path}: "{name}" could be {choices}; give its exact name')
    return matches[0] if matches else None


def build_no_column_error(table: Table, name: str, path: Path, remedy: str) -> InputError:
    folded = {column.casefold(): column for column in table.colnames}
    similar = [folded[match] for match in get_close_matches(name.casefold(), folded, 3, 0.5)]
    found = ", ".join(f'"{column}"' for column in similar or table.colnames[:8])
    return InputError(f'{path}: no column "{name}" (found {found or "none"}); {remedy}')


def read_column(table: Table, name: str, unit: str | UnitBase | None, path: Path) -> Array:
    """Return a column as float64 in `unit`, with NaN for missing values.

    No conversion is applied if `unit` is None or the column has no unit.
    """
    if (column_name := find_column(table, name, path)) is None:
        raise build_no_column_error(table, name, path, "add it, or rename its column")
    column, location = table[column_name], f'{path}: column "{column_name}"'
    raw, mask = np.asarray(column), np.ma.getmask(column)
    if raw.ndim != 1:
        raise InputError(f"{location} holds arrays; expected one number per row")
    if raw.dtype.kind in "biuf":
        values = raw.astype(np.float64)
    else:
        values = _parse_numbers(np.where(mask, "", convert_to_text(raw)), location)
    values[mask] = np.nan
    if unit is not None and (factor := compute_unit_factor(column.unit, unit, location)) != 1.0:
        values *= factor
    return values


def convert_to_text(values: Array) -> Array:
    """Convert values of any type to strings without padding."""
    if values.dtype.kind == "O":
        values = np.array([value if isinstance(value, bytes) else str(value) for value in values])
    if values.dtype.kind == "S":
        values = np.strings.decode(values, "utf-8", "replace")
    return np.strings.strip(values.astype(str))


def _parse_numbers(cells: Array, location: str) -> Array:
    """Parse strings, with NaN for MISSING_VALUES. An unambiguous decimal comma is accepted."""
    text = np.strings.replace(np.where(np.isin(cells, MISSING_VALUES), "nan", cells), "−", "-")
    if len(commas := np.flatnonzero(np.strings.find(text, ",") >= 0)):
        is_grouped = all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for cell in text[commas])
        if is_grouped or np.any(np.strings.find(text, ".") >= 0):
            raise InputError(
                f'{location}, row {commas[0] + 1}: the comma in "{cells[commas[0]]}" could mark '
                "decimals or thousands; write numbers with a decimal point and no commas"
            )
        text = np.strings.replace(text, ",", ".")
    values = np.empty(len(text))
    for row, cell in enumerate(text.tolist()):
        try:
            values[row] = float(cell)
        except ValueError:
            raise InputError(
                f'{location}, row {row + 1}: "{cells[row]}" is not a number; write a plain '
                "decimal, or leave it empty if it is missing"
            ) from None
    return values


def compute_unit_factor(
    source: str | UnitBase | None, target: str | UnitBase, location: str
) -> float:
    """Return the factor from `source` to `target`, or 1 if `source` is no unit."""
    # Gaia DR1 writes "Angle[mas]" and "Dimensionless[see description]"; VizieR writes "---".
    text = re.sub(r"^[A-Za-z ]+\[(.*)\]$", r"\1", str(source or "")).strip()
    if text.casefold() in ("", "-", "---", "none", "dimensionless", "see description"):
        return 1.0
    for spelling in (text, text.lower().replace("degrees", "deg")):
        with suppress(ValueError, TypeError):
            return float(Unit(spelling, parse_strict="silent").to(target))
    raise InputError(
        f'{location} is in "{source}", which does not convert to "{target}"; correct its unit'
    )
