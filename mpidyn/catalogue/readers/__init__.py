"""Readers that convert a file of any supported format to an astropy table of plain columns."""

from mpidyn.catalogue.readers.dispatch import read_table
from mpidyn.catalogue.readers.normalization import normalize_table

__all__ = ["normalize_table", "read_table"]
