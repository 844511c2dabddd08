"""Reading of PARSEC (Bressan et al. 2012) and MIST (Choi et al. 2016) isochrones."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from astropy.table import Table, vstack

from mpidyn.catalogue.readers import read_table
from mpidyn.catalogue.tables import find_column, read_column
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array

_HEADER_LINE = re.compile(r"(?i)(?=.*[\s#](int_IMF|initial_mass)\s).*[\s#](logAge|\w*age_yr)\s")
_BAND_COLUMN = re.compile(r"(?i).*mag|(Gaia|Bessell|2MASS)_.*")
POST_AGB_LABEL, _MIST_POST_AGB = 9, 6  # in PARSEC's `label` and MIST's `phase`


class Isochrones(NamedTuple):
    """Rows of one metallicity, with PARSEC's columns. `path` is used in error messages."""

    table: Table
    path: Path

    def read_values(self, name: str) -> Array:
        return read_column(self.table, name, None, self.path)

    def find_band_column(self, band: str) -> str:
        """Return the column named `band`, or else the one that holds that band."""
        if name := find_column(self.table, band, self.path):
            return name
        columns = list(filter(_BAND_COLUMN.fullmatch, self.table.colnames))
        matches = [name for name in columns if get_band_name(name) == get_band_name(band)]
        if not "".join(self.table.colnames).islower():  # then gmag is Sloan's, and not Gaia's
            matches = [name for name in matches if not re.fullmatch("[ugri](_fSB)?mag", name)]
        matches = [name for name in matches if name.upper().endswith("_EDR3")] or matches
        if len(matches) != 1:
            raise InputError(
                f'{self.path}: {len(matches)} columns match band "{band}"; name one of '
                + ", ".join(matches or columns or self.table.colnames)
            )
        return matches[0]


def get_band_name(column: str) -> str:
    """Return the band of a column such as Vmag, G_BP_fSBmag, GAIAEDR3_GBPMAG or Gaia_G_EDR3."""
    band = re.sub(r"(_FSB|_)?MAG$|_(EDR3|DR2REV|MAW.?)$", "", column.upper()).split("_")[-1]
    return {"GBP": "BP", "GRP": "RP", "KS": "Ks"}.get(band, band)


def read_isochrones(paths: tuple[Path, ...], metallicity: float | None) -> Isochrones:
    """Concatenate the files, and select the rows of `metallicity`, or of the only [M/H]."""
    tables, path = [_read_file(path) for path in paths], paths[0]
    if any(table.colnames != tables[0].colnames for table in tables):
        raise InputError(f"{path}: the other --isochrones files have different columns")
    table = vstack(tables, metadata_conflicts="silent")
    if find_column(table, "initial_mass", path) and not find_column(table, "int_IMF", path):
        _add_parsec_columns(Isochrones(table, path))
    values = read_column(table, "MH", None, path)
    matches = np.unique(values if metallicity is None else values[abs(values - metallicity) < 5e-3])
    if len(matches) != 1:
        available = ", ".join(f"{value:g}" for value in np.unique(values))
        raise InputError(f"{path}: found [M/H] = {available}; choose one with --metallicity")
    return Isochrones(table[values == matches[0]], path)


def _read_file(path: Path) -> Table:
    """Both services repeat the header line before each isochrone, with or without a "#"."""
    try:
        lines = [f" {line} " for line in path.read_text("utf-8-sig", "replace").splitlines()]
        headers = [line for line in lines if _HEADER_LINE.match(line)]
        if len(headers) < 2 and "#" not in "".join(headers):
            return read_table(path)
        names, *other_names = {tuple(line.replace("#", " ").split()) for line in headers}
        if other_names:
            raise ValueError("the header lines differ; put each set of columns in its own file")
        header_set = set(headers)
        rows = [line for line in lines[lines.index(headers[0]) :] if line not in header_set]
        return Table(np.loadtxt(rows, ndmin=2), names=names)
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot read the isochrones ({error})") from error


def _add_parsec_columns(mist: Isochrones) -> None:
    """MIST has no IMF, so integrate Kroupa's (2001, eq. 2): slope −1.3, and −2.3 above 0.5 M☉."""
    table, mass = mist.table, mist.read_values("initial_mass")
    low, high = np.minimum(mass, 0.5), np.maximum(mass, 0.5)
    table["int_IMF"] = -(low**-0.3) / 0.3 - 0.5 * high**-1.3 / 1.3
    if find_column(table, "isochrone_age_yr", mist.path):
        table["logAge"] = np.log10(mist.read_values("isochrone_age_yr"))
    else:
        table["logAge"] = mist.read_values("log10_isochrone_age_yr")
    table["MH"], table["logTe"] = mist.read_values("[Fe/H]_init"), mist.read_values("log_Teff")
    table["label"] = np.where(mist.read_values("phase") == _MIST_POST_AGB, POST_AGB_LABEL, 0)
