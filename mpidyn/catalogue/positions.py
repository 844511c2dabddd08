"""Sky positions of a star table: decimal or sexagesimal, equatorial or Galactic."""

import re
from typing import NamedTuple, Self

import numpy as np

from mpidyn.astro.frames import convert_to_galactic
from mpidyn.catalogue.column_names import strip_suffix
from mpidyn.catalogue.columns import Columns
from mpidyn.catalogue.readers.missing_values import MISSING_VALUES
from mpidyn.catalogue.tables import convert_to_text, read_column
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array

_DEGREES_PER_HOUR = 15.0
_MIN_ROWS_FOR_UNIT_CHECK = 10
_HOUR_UNITS = ("h", "hr", "hour", "hours", "hourangle")
_SEXAGESIMAL = re.compile(
    r"([-+−–]?)\s*(\d+)\s*([hd°:\s])\s*(\d+(?:\.\d*)?)(?:\s*[m'′:\s]\s*(\d+(?:\.\d*)?))?\s*[ms'\"′″]*"
)
_SUPERSCRIPT_MARKERS = str.maketrans("ʰᵐˢ", "hms")
_CDS_COLUMNS = ("RAh", "RAm", "RAs", "DE-", "DEd", "DEm", "DEs")  # of machine-readable tables


class SkyPositions(NamedTuple):
    """Each row's sky position (deg) in the frame of the file."""

    longitude: Array
    latitude: Array
    equatorial: bool

    @classmethod
    def from_columns(cls, columns: Columns) -> Self:
        has_cds_columns = set(_CDS_COLUMNS) <= set(columns.table.colnames)
        if has_cds_columns and not columns.list_matches("ra") and not columns.is_mapped("l"):
            return cls(*_read_cds_position(columns), equatorial=True)
        equatorial = _rank_frame(columns, "ra", "dec") >= _rank_frame(columns, "l", "b")
        x, y = ("ra", "dec") if equatorial else ("l", "b")
        (longitude, has_unit), (latitude, _) = _read_angle(columns, x), _read_angle(columns, y)
        for name, values, limit in ((x, longitude, 360.0), (y, latitude, 90.0)):
            if np.any(outside := np.abs(values) > limit):
                raise InputError(
                    f"{columns.path}: row {outside.argmax() + 1} has "
                    f'"{columns.require_column(name)}" = {values[outside][0]:g}, beyond {limit:g} '
                    "degrees; leave missing values empty, and give units under [catalogue.units]"
                )
        if not has_unit and np.count_nonzero(np.isfinite(longitude)) >= _MIN_ROWS_FOR_UNIT_CHECK:
            _check_degrees(columns, (x, y), longitude, latitude)
        return cls(longitude, latitude, equatorial)

    def convert_to_galactic(self, rows: Array | slice = slice(None)) -> tuple[Array, Array]:
        """Return l and b (rad) of `rows`."""
        x, y = np.radians(self.longitude[rows]), np.radians(self.latitude[rows])
        return convert_to_galactic(x, y) if self.equatorial else (x % (2 * np.pi), y)


def _rank_frame(columns: Columns, *names: str) -> tuple[bool, ...]:
    """Return a sort key that is greater for the frame whose columns match more exactly."""
    longitudes, latitudes = map(columns.list_matches, names)
    is_unique = len(longitudes) == len(latitudes) == 1
    is_exact = all(
        column == strip_suffix(column) and column not in "LB" for column in longitudes + latitudes
    )
    return any(map(columns.is_mapped, names)), is_unique and is_exact, is_unique, bool(longitudes)


def _check_degrees(
    columns: Columns, names: tuple[str, str], longitude: Array, latitude: Array
) -> None:
    """Reject positions without a unit whose range is that of radians or hours."""
    x, y = names
    largest = np.nanmax(np.abs(longitude))
    if largest <= 2 * np.pi and not np.any(np.abs(latitude) > np.pi / 2):
        raise InputError(
            f'{columns.path}: "{x}" and "{y}" have no unit and look like radians; '
            'set each to "rad" or "deg" under [catalogue.units]'
        )
    if x == "ra" and largest <= 24:
        raise InputError(
            f'{columns.path}: "{columns.require_column(x)}" has no unit and never exceeds 24, so '
            'it looks like hours; set ra = "hourangle" or ra = "deg" under [catalogue.units]'
        )


def _read_angle(columns: Columns, name: str) -> tuple[Array, bool]:
    """Return an angle in degrees, and whether the table states its unit."""
    column = columns.require_column(name)
    source = columns.table[column]
    columns.record_use(name, column)
    if source.ndim == 1 and source.dtype.kind in "OSU":
        cells = convert_to_text(np.asarray(source))
        present = np.flatnonzero(~(np.ma.getmaskarray(source) | np.isin(cells, MISSING_VALUES)))
        if len(present) and _match_sexagesimal(cells[present[0]]):
            in_degrees = name != "ra" or (columns.has_declared_unit(name) and source.unit == "deg")
            degrees = np.full(len(cells), np.nan)
            for row, cell in zip(present.tolist(), cells[present].tolist(), strict=True):
                if (angle := _parse_sexagesimal(cell, in_degrees)) is None:
                    expected = "degrees" if in_degrees else "hours below 24"
                    raise InputError(
                        f'{columns.path}: column "{column}", row {row + 1}: "{cell}" is not a '
                        f"sexagesimal angle ({expected}, then minutes and seconds below 60)"
                    )
                degrees[row] = angle
            return degrees, True
    if str(source.unit).lower() in _HOUR_UNITS:
        return _DEGREES_PER_HOUR * read_column(columns.table, column, None, columns.path), True
    return columns.read_numbers(name), bool(source.unit)


def _match_sexagesimal(text: str) -> re.Match[str] | None:
    return _SEXAGESIMAL.fullmatch(text.translate(_SUPERSCRIPT_MARKERS))


def _parse_sexagesimal(text: str, in_degrees: bool) -> float | None:
    """Return degrees, or None if `text` is invalid. A marker (h, d, °) overrides `in_degrees`."""
    if not (match := _match_sexagesimal(text)):
        return None
    sign, whole, marker, minutes, seconds = match.groups("0")
    in_hours = marker == "h" or not (in_degrees or marker in "d°")
    value = int(whole) + float(minutes) / 60 + float(seconds) / 3600
    # Rounding gives 60.0 seconds in published tables.
    if float(minutes) > 60 or float(seconds) > 60 or (in_hours and value > 24):
        return None
    return (1 if sign in ("", "+") else -1) * value * (_DEGREES_PER_HOUR if in_hours else 1)


def _read_cds_position(columns: Columns) -> tuple[Array, Array]:
    def combine_fields(name: str, *field_names: str) -> Array:
        columns.record_use(name, " ".join(field_names))
        whole, minutes, seconds = (
            read_column(columns.table, column, None, columns.path) for column in field_names
        )
        return np.abs(whole) + minutes / 60 + seconds / 3600

    signs = convert_to_text(np.asarray(columns.table["DE-"]))
    is_missing = np.ma.getmaskarray(columns.table["DE-"])
    is_negative = np.isin(signs, ("-", "−"))
    if np.any(is_missing) and not np.any(is_negative):
        # Delimited text reads "-" as a missing value, which leaves "+" as the only sign.
        if not np.any(signs[~is_missing] == "+"):
            raise InputError(
                f'{columns.path}: column "DE-" has no "+", so its missing values could be either '
                "sign; give the declination as one column"
            )
        is_negative = is_missing
    ra = _DEGREES_PER_HOUR * combine_fields("ra", *_CDS_COLUMNS[:3])
    return ra, np.where(is_negative, -1, 1) * combine_fields("dec", *_CDS_COLUMNS[4:])
