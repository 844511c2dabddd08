"""Parquet files.

pyarrow is called directly: astropy's reader needs pandas, and converts an integer column that has
nulls to floating point, which loses the last digits of Gaia identifiers.
"""

from pathlib import Path
from typing import IO, Any

import numpy as np
from astropy.table import Table
from astropy.table.meta import get_header_from_yaml

from mpidyn.catalogue.readers.limits import check_row_count
from mpidyn.catalogue.readers.missing_values import mask_column
from mpidyn.catalogue.readers.query_status import check_query_status
from mpidyn.catalogue.readers.votable import parse_votable
from mpidyn.numerics.arrays import Array

_ASTROPY_KEY = b"table_meta_yaml"
_VOTABLE_KEY = b"IVOA.VOTable-Parquet.content"


def read_parquet(stream: IO[bytes], path: Path) -> Table:
    """Read all columns, with units from field, astropy or VOParquet metadata."""
    from pyarrow import parquet

    file = parquet.ParquetFile(stream)
    check_row_count(file.metadata.num_rows, path)
    metadata = file.metadata.metadata or {}
    check_query_status({key.decode(): value for key, value in metadata.items()}, path)
    # The other cores belong to other ranks.
    arrow_table = file.read(use_threads=False)
    names = arrow_table.column_names
    table = Table([_convert_column(column) for column in arrow_table], names=names, copy=False)
    for field, column in zip(arrow_table.schema, arrow_table, strict=True):
        if column.null_count:
            mask_column(table, field.name, column.is_null().to_numpy())
        field_metadata = field.metadata or {}
        if unit := field_metadata.get(b"unit", field_metadata.get(b"units")):
            table[field.name].unit = unit.decode()
    if _ASTROPY_KEY in metadata:
        header = get_header_from_yaml(metadata[_ASTROPY_KEY].decode().splitlines())
        table.meta.update(header.get("meta", {}))
        _set_units(table, {entry["name"]: entry.get("unit") for entry in header["datatype"]})
    if _VOTABLE_KEY in metadata:
        fields = parse_votable(metadata[_VOTABLE_KEY], path).get_first_table().fields
        _set_units(table, {field.name: field.unit for field in fields})
    return table


def _set_units(table: Table, units: dict[str, Any]) -> None:
    for name, unit in units.items():
        if unit is not None and name in table.colnames:
            table[name].unit = unit


def _convert_column(column: Any) -> Array:
    """Convert an Arrow column to a NumPy array, with an arbitrary value at each null."""
    import pyarrow as pa
    from pyarrow import types

    if types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if types.is_decimal(column.type):
        column = column.cast(pa.float64() if column.type.scale else pa.int64())
    if types.is_null(column.type):
        column = column.cast(pa.float64())
    if column.type in (pa.string(), pa.large_string(), pa.string_view()):
        return _convert_strings(column.cast(pa.large_string()).fill_null(""))
    if column.null_count and (types.is_integer(column.type) or types.is_boolean(column.type)):
        column = column.fill_null(pa.scalar(0).cast(column.type))
    return column.to_numpy()


def _convert_strings(column: Any) -> Array:
    """Convert to fixed-width UTF-8 bytes without creating a Python object for each row."""
    import pyarrow as pa
    from pyarrow import compute

    width = compute.max(compute.binary_length(column)).as_py() or 1
    padded = compute.ascii_rpad(column, width, padding="\0").cast(pa.binary(width)).combine_chunks()
    return np.frombuffer(padded.buffers()[1], f"S{width}", len(padded))
