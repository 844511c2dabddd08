"""Representations of missing values."""

import numpy as np
from astropy.table import MaskedColumn, Table

from mpidyn.numerics.arrays import Array

_WORDS = ("null", "NaN", "NA", "N/A", "#N/A", "None", "<NA>")
MISSING_VALUES = (
    *("", "-", "--", "---", "...", "…", "\\N"),
    *sorted({form for w in _WORDS for form in (w, w.lower(), w.upper(), w.capitalize())} - {"Na"}),
)
"""The text cells that denote a missing value."""


def mask_column(table: Table, name: str, mask: Array) -> None:
    """Mask the cells of column `name` where `mask` is true, without copying the data."""
    if mask.any():
        column = table[name]
        masked_column = MaskedColumn(
            np.asarray(column),
            mask=mask | np.ma.getmask(column),
            unit=column.unit,
            description=column.description,
            copy=False,
        )
        table.replace_column(name, masked_column, copy=False)
