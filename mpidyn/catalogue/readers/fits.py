"""FITS binary, ASCII and column-oriented tables."""

from pathlib import Path
from typing import IO, Any

import numpy as np
from astropy.io import fits
from astropy.table import Table

from mpidyn.catalogue.readers.missing_values import mask_column
from mpidyn.catalogue.readers.query_status import check_query_status
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array


def read_fits(stream: IO[bytes], path: Path) -> Table:
    """Read the first table that has rows. The columns of an uncompressed file are memory-mapped."""
    with fits.open(stream, character_as_bytes=True) as hdus:
        primary = hdus[0]
        for hdu in hdus:
            check_query_status([f"{key}={value}" for key, value in hdu.header.items()], path)
        if primary.header.get("VOTMETA"):
            # TOPCAT stores the table's metadata as VOTable text in the primary array.
            check_query_status(np.asarray(primary.data).tobytes(), path)
        table_hdus = [hdu for hdu in hdus if isinstance(hdu, fits.BinTableHDU | fits.TableHDU)]
        if not table_hdus:
            raise InputError(f"{path}: the FITS file has no table extension")
        hdu = next((hdu for hdu in table_hdus if hdu.header["NAXIS2"]), table_hdus[0])
        masks = _extract_null_masks(hdu)
        table = Table.read(hdu, unit_parse_strict="silent", mask_invalid=False, strip_spaces=False)
    for name, mask in masks.items():
        if name in table.colnames:
            mask_column(table, name, mask.reshape(table[name].shape))
    return _transpose_table(table) if _is_column_oriented(table) else table


def _extract_null_masks(hdu: Any) -> dict[str, Array]:
    """Find the undefined cells from the stored bytes, and remove TNULL from the columns.

    astropy converts an undefined ASCII integer to 0 and an undefined logical to false, and it
    compares TNULL with the values after TSCAL and TZERO instead of before.
    """
    stored = hdu.data.view(np.ndarray)
    masks = {}
    for column in hdu.data.columns:
        name, null = column.name, column.null
        if isinstance(hdu, fits.TableHDU):
            cells = np.strings.strip(stored[name])
            masks[name] = (cells == b"") | (cells == str(null or "").strip().encode())
        elif column.format.format == "L":
            masks[name] = stored[name] == 0
        elif null is not None and column.format.format in "BIJK":
            masks[name] = stored[name] == null
        if null is not None:
            hdu.data.field(name)  # The conversion needs TNULL, and its result is cached.
            column.null = None
    return masks


def _is_column_oriented(table: Table) -> bool:
    """Test for one row whose cells are whole columns, as TOPCAT (colfits) and IDL write."""
    lengths = [column.shape[1] for column in table.itercols() if column.ndim > 1]
    return len(table) == 1 and len(set(lengths)) == 1 and 2 * len(lengths) > len(table.columns)


def _transpose_table(table: Table) -> Table:
    """Expand the single row's arrays to columns. A scalar cell becomes a constant column."""
    row_count = next(column.shape[1] for column in table.itercols() if column.ndim > 1)
    columns = {
        name: column.reshape(column.shape[1:]) if column.ndim > 1 else column.repeat(row_count)
        for name, column in table.columns.items()
    }
    return Table(columns, meta=table.meta, copy=False)
