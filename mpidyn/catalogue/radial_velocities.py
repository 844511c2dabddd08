"""Barycentric radial velocities, from `radial_velocity` or from `v_lsr`."""

import re
from typing import NamedTuple

import numpy as np

from mpidyn.astro.frames import compute_unit_vector
from mpidyn.catalogue.columns import Columns
from mpidyn.catalogue.star_catalogue import Catalogue
from mpidyn.catalogue.unit_checks import check_radial_velocity_units
from mpidyn.numerics.arrays import Array

STANDARD_SOLAR_MOTION = (10.3, 15.3, 7.7)
"""U, V and W (km/s) that define the kinematic LSR of radio astronomy. This is a convention, and is
independent of the solar motion that a model adopts or fits."""

_SIMILAR_NAME = re.compile(
    r"(.*_)?(h?rv(el)?|radial_?vel(ocity)?|vr|v_?(hel(io)?|los|rad|lsr))(_.*|dr\d)?", re.IGNORECASE
)
_PLACEHOLDERS = np.array([9.9, 9.99, 9.999, 99, 99.9, 99.99, 99.999, 999, 999.9, 999.99, 999.999])


class RadialVelocities(NamedTuple):
    quantity: str  # "radial_velocity" or "v_lsr"
    velocity: Array  # barycentric, km/s; NaN if it is missing or has no positive error
    error: Array
    notes: list[str]


def read_radial_velocities(
    columns: Columns, rows: Array, l: Array, b: Array, is_used: bool
) -> RadialVelocities:
    """Read the velocities of `rows`, which lie at `l` and `b` (rad).

    Unless `is_used`, an ambiguous column is treated as absent and units are not checked.
    """

    def read_column(name: str) -> Array:
        match_count = len(columns.list_matches(name))
        if match_count == 1 or (match_count and is_used):
            return columns.read_numbers(name)[rows]
        return np.full(len(rows), np.nan)

    names = quantity, error_name = _choose_quantities(columns)
    velocity, error = read_column(quantity), read_column(error_name)
    notes = []
    if len(placeholders := _find_placeholders(velocity, error)):
        notes.append(
            f"{len(placeholders):,} radial velocities are placeholders, such as "
            f"{velocity[placeholders[0]]:g}, and are not used."
        )
        velocity[placeholders] = np.nan
    usable = np.isfinite(velocity) & np.isfinite(error) & (error > 0)
    if count := np.count_nonzero(np.isfinite(velocity) & ~usable):
        notes.append(f"{count:,} radial velocities have no positive error, and are not used.")
        if not columns.list_matches(error_name):
            notes.append(f"Set catalogue.columns.{error_name} to a column or to a constant.")
    similar_names = [column for column in columns.table.colnames if _SIMILAR_NAME.fullmatch(column)]
    if is_used and similar_names and not columns.list_matches(quantity):
        notes.append(
            f"No radial velocity column was recognised. To use one of {', '.join(similar_names)}, "
            "map radial_velocity and radial_velocity_error under [catalogue.columns]."
        )
    velocity[~usable] = error[~usable] = np.nan
    if is_used:
        check_radial_velocity_units(columns, names, velocity[usable], error[usable])
    if quantity == "v_lsr":
        (u, v, w), (x, y, z) = STANDARD_SOLAR_MOTION, compute_unit_vector(l, b)
        velocity -= u * x + v * y + w * z
        notes.append(
            "v_lsr is converted to barycentric velocities with the standard solar motion, "
            f"({u}, {v}, {w}) km/s."
        )
    return RadialVelocities(quantity, velocity, error, notes)


def _find_placeholders(velocity: Array, error: Array) -> Array:
    """Return the indices of velocities such as −999 or 99.99 ± 9.99, which denote a missing value.

    A speed of 99.9 km/s is plausible, so it is a placeholder only if its error is one too.
    """

    def is_placeholder(values: Array) -> Array:
        return np.isin(np.abs(values).astype(np.float32), _PLACEHOLDERS.astype(np.float32))

    rows = np.flatnonzero(np.abs(velocity) >= 99)
    rows = rows[is_placeholder(velocity[rows])]
    return rows[(np.abs(velocity[rows]) >= 999) | is_placeholder(error[rows])]


def _choose_quantities(columns: Columns) -> tuple[str, str]:
    """Return the names of the velocity and its error. A mapped column takes precedence."""
    quantity = max(
        ("radial_velocity", "v_lsr"),
        key=lambda name: (columns.is_mapped(name), bool(columns.list_matches(name))),
    )
    if columns.is_mapped("radial_velocity_error") and not columns.is_mapped("v_lsr_error"):
        return quantity, "radial_velocity_error"
    return quantity, f"{quantity}_error"


def describe_radial_velocity_use(stars: Catalogue, is_used: bool) -> str:
    """Return the log line that counts the radial velocities in the fit."""
    count = np.count_nonzero(np.isfinite(stars.radial_velocity))
    if is_used or not count:
        return f"Radial velocities are used for {count:,} of {len(stars):,} stars."
    return f"{count:,} of {len(stars):,} stars have radial velocities; [velocities] uses none."
