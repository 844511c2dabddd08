"""A tabulated effective area: rows z (pc above the Sun) and A, interpolated linearly."""

from pathlib import Path

import numpy as np

from mpidyn.catalogue.readers import read_table
from mpidyn.catalogue.tables import read_column
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array
from mpidyn.settings.selection import SelectionSettings


def normalise_area(z: Array, area: Array) -> Array:
    """Scale to unit integral, and keep at most one zero entry at each end."""
    rows = np.flatnonzero(area)
    kept = slice(max(rows[0] - 1, 0), rows[-1] + 2)
    return np.array([z[kept], area[kept] / np.trapezoid(area, z)])


def read_area_table(path: Path, selection: SelectionSettings) -> Array:
    """Read the columns `z` and `area`, restricted to the hemisphere of `selection.latitude`."""
    table = read_table(path)
    z, area = read_column(table, "z", "pc", path), read_column(table, "area", None, path)
    is_valid = np.isfinite(z + area) & (area >= 0)
    if not is_valid.all():
        raise InputError(f"{path}: row {np.argmin(is_valid) + 1} needs a finite z and area ≥ 0")
    order = np.argsort(z)
    z, area = z[order], area[order]
    if len(z) < 2 or not np.all(np.diff(z) > 0):
        raise InputError(f"{path}: expected at least two rows, with distinct values of z")
    if selection.latitude and 0 in selection.latitude:
        kept = np.union1d(z[z * sum(selection.latitude) > 0], [np.clip(0, z[0], z[-1])])
        z, area = kept, np.interp(kept, z, area)
    if len(z) < 2 or not area.any():
        raise InputError(f"{path}: the area is zero wherever stars are selected; check the table")
    return normalise_area(z, area)


def check_table_cuts(selection: SelectionSettings) -> None:
    """Raise InputError for a cut that cannot be applied to a tabulated area."""
    allowed = {"kind", "luminosity", "effective_area"}
    if selection.latitude in ((0, 90), (-90, 0), (-90, 90)):
        allowed.add("latitude")
    for key in selection.model_dump(exclude_defaults=True, exclude=allowed):
        raise InputError(
            f"selection.{key}: a table of the effective area ignores this key, so the fit "
            "would be biased; remove it, or remove selection.effective_area and give all the cuts "
            "(with a table, only latitude = [0, 90] or [-90, 0] can be normalised)"
        )
