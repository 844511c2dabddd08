"""Access to a star table's columns by the Gaia archive's names."""

from itertools import chain
from pathlib import Path

import numpy as np
from astropy.table import Column, Table

from mpidyn.catalogue.column_names import QUANTITIES, match_columns
from mpidyn.catalogue.tables import build_no_column_error, convert_to_text, find_column, read_column
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array
from mpidyn.settings.catalogue import CatalogueSettings

_LABEL_NAMES = ("name", "id")  # identifiers only if unique: they often name a cluster instead


class Columns:
    """Resolves quantities by `[catalogue.columns]` first, then by the archives' names."""

    def __init__(self, table: Table, settings: CatalogueSettings, path: Path) -> None:
        self.table = Table(table, copy=False)
        self.path = path
        self._file_names = list(table.colnames)
        self._mapped: dict[str, str] = {}
        self._used: dict[str, str] = {}
        for key, source in settings.columns.items():
            if (name := key.lower()) not in QUANTITIES:
                raise InputError(
                    f'catalogue.columns: "{name}" is not read from {path}; the keys are the '
                    f"archive's names ({', '.join(QUANTITIES)}), and the values the file's"
                )
            if not isinstance(source, str):
                constant, source = source, f"constant {name} of {source:g}"
                self.table.add_column(Column(np.full(len(self), constant)), name=source, copy=False)
            self._mapped[name] = source
            self.require_column(name)
        self._declared_units = set()
        for name, unit in settings.units.items():
            column = name if name in self._file_names and name not in self._mapped else None
            column = column or self.require_column(name)
            self.table[column].unit = unit
            self._declared_units.add(column)

    def __len__(self) -> int:
        return len(self.table)

    def list_matches(self, name: str) -> list[str]:
        """Return the columns that match a quantity or any other name; several if ambiguous."""
        if name not in self._mapped:
            return match_columns(name, self._file_names)
        column = find_column(self.table, self._mapped[name], self.path)
        return [column] if column else []

    def find_column(self, name: str) -> str | None:
        """Return the file's name for a quantity or any other column. Reject an ambiguity."""
        matches = self.list_matches(name)
        if len(matches) > 1:
            choices = " or ".join(f'"{column}"' for column in matches)
            remedy = "give its exact name"
            if name in QUANTITIES:
                remedy = f'choose one under [catalogue.columns], as in {name} = "{matches[0]}"'
            raise InputError(f'{self.path}: "{name}" could be {choices}; {remedy}')
        return matches[0] if matches else None

    def require_column(self, name: str) -> str:
        if column := self.find_column(name):
            return column
        if name in self._mapped:
            remedy = f"correct catalogue.columns.{name}"
            raise build_no_column_error(self.table, self._mapped[name], self.path, remedy)
        remedy = "map it under [catalogue.columns]" if name in QUANTITIES else "check its name"
        if name in QUANTITIES and name.endswith("_error"):
            remedy += ", to a column or to a constant"
        raise build_no_column_error(self.table, name, self.path, remedy)

    def is_mapped(self, name: str) -> bool:
        """Whether `[catalogue.columns]` has the key `name`."""
        return name in self._mapped

    def has_declared_unit(self, name: str) -> bool:
        """Whether `[catalogue.units]` gives the unit of the column for `name`."""
        return self.find_column(name) in self._declared_units

    def read_numbers(self, name: str, unit: str | None = None) -> Array:
        """Return a column as float64, with NaN where missing. QUANTITIES overrides `unit`."""
        if name in QUANTITIES:
            unit = QUANTITIES[name].unit
        column = self.require_column(name)
        self.record_use(name, column)
        return read_column(self.table, column, unit, self.path)

    def record_use(self, name: str, column: str) -> None:
        """Record for the log that the quantity `name` was read from `column`."""
        self._used[name] = column

    def describe_use(self) -> str:
        """Return a log line that lists each column read, with its quantity if the names differ."""
        entries = (
            column if column == name or column not in self._file_names else f"{column} as {name}"
            for name, column in self._used.items()
        )
        return f"Columns used: {', '.join(entries)}."

    def read_identifiers(self, rows: Array) -> tuple[Array, bool]:
        """Return the identifiers of `rows`, as int64 or text, and whether they are row numbers."""
        if column := self.find_column("source_id") or self.find_column("designation"):
            values = self._convert_identifiers(column, rows)
            if repeat := _find_repeat(values):
                first, second = rows[repeat] + 1
                problem = f'"{column}" {values[repeat[0]]} is in rows {first} and {second}'
                raise InputError(f"{self.path}: {problem}; keep one row per star")
            return self._accept_identifiers(column, values)
        for column in chain.from_iterable(map(self.list_matches, _LABEL_NAMES)):
            if self.table[column].dtype.kind != "f":
                values = self._convert_identifiers(column, rows)
                if not _find_repeat(values):
                    return self._accept_identifiers(column, values)
        return rows + 1, True

    def _accept_identifiers(self, column: str, values: Array) -> tuple[Array, bool]:
        """Integers that do not exceed the row count are a row counter, whatever their name."""
        self.record_use("source_id", column)
        return values, values.dtype.kind == "i" and bool(values.max(initial=0) <= len(self))

    def _convert_identifiers(self, column: str, rows: Array) -> Array:
        source = self.table[column]
        values = np.asarray(source)[rows]
        missing = np.ma.getmaskarray(source)[rows]
        if values.dtype.kind not in "iuf":
            text = convert_to_text(values)
            placeholders = np.strings.add("row ", convert_to_text(rows + 1))
            return np.where(missing | (text == ""), placeholders, text)
        if values.dtype.kind == "f":
            missing = missing | np.isnan(values)
            if np.any(np.abs(values[~missing]) > 2.0 ** np.finfo(values.dtype).nmant):
                raise InputError(
                    f'{self.path}: "{column}" was saved as floating point, which loses the last '
                    "digits of identifiers; save it as integers or text, or remove the column"
                )
        # A missing identifier becomes the negated row number, which is unique.
        return np.where(missing, -(rows + 1), np.where(missing, 0, values).astype(np.int64))


def _find_repeat(values: Array) -> list[int]:
    """Return the indices of two equal values, or an empty list."""
    ordered = np.sort(values)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    return np.flatnonzero(values == repeated[0])[:2].tolist() if len(repeated) else []
