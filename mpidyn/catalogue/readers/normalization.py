"""Format-independent conversion of a table to plain, optionally masked, columns."""

from pathlib import Path

import numpy as np
from astropy.table import Column, Table, represent_mixins_as_columns

from mpidyn.catalogue.readers.missing_values import mask_column
from mpidyn.catalogue.readers.query_status import check_query_status

_MASK_SUFFIX = ".mask"
_COORDINATE_COLUMNS = {
    "icrs": {"ra": "ra", "dec": "dec", "pm_ra_cosdec": "pmra", "pm_dec": "pmdec"},
    "galactic": {"l": "l", "b": "b", "pm_l_cosb": "pml", "pm_b": "pmb"},
}
"""For each frame, the column name of each SkyCoord component."""


def normalize_table(table: Table, source: Path | str) -> Table:
    """Return a view of `table` without mixin columns and with its `NAME.mask` columns applied.

    Raise InputError, naming `source`, if the metadata marks a truncated or failed query.
    """
    check_query_status(table.meta, source)
    table = table.copy(copy_data=False)
    if not all(isinstance(column, Column) for column in table.itercols()):
        _convert_coordinates(table)
        table = Table(represent_mixins_as_columns(table), copy=False)
    _apply_mask_columns(table)
    _rename_coordinate_components(table)
    return table


def _convert_coordinates(table: Table) -> None:
    """Express each SkyCoord column in spherical Galactic or ICRS components."""
    from astropy.coordinates import SkyCoord

    for name, column in list(table.columns.items()):
        if isinstance(column, SkyCoord):
            frame = column.frame if column.frame.name == "galactic" else column.icrs.frame
            table[name] = SkyCoord(
                frame.replicate(
                    representation_type="spherical", differential_type="sphericalcoslat"
                )
            )


def _apply_mask_columns(table: Table) -> None:
    """Merge the mask columns that astropy writes when it saves no metadata to decode them."""
    for mask_name in table.colnames:
        name = mask_name[: -len(_MASK_SUFFIX)]
        if mask_name.lower().endswith(_MASK_SUFFIX) and name in table.colnames:
            mask = np.asarray(table[mask_name])
            if mask.dtype.kind in "SUO":
                mask = np.isin(np.strings.lower(mask.astype(str)), ("true", "t", "1"))
            mask_column(table, name, mask.astype(bool))
            table.remove_column(mask_name)


def _rename_coordinate_components(table: Table) -> None:
    """Rename `NAME.ra` to `ra` and so on, unless the table has that column or several SkyCoords."""
    coordinates = {
        name: attributes
        for name, attributes in table.meta.pop("__serialized_columns__", {}).items()
        if attributes.get("__class__", "").endswith(".SkyCoord")
    }
    if len(coordinates) != 1:
        return
    [(name, attributes)] = coordinates.items()
    existing_names = {column_name.casefold() for column_name in table.colnames}
    new_names = _COORDINATE_COLUMNS.get(attributes["frame"], {})
    for component, new_name in (new_names | {"radial_velocity": "radial_velocity"}).items():
        if f"{name}.{component}" in table.colnames and new_name not in existing_names:
            table.rename_column(f"{name}.{component}", new_name)
