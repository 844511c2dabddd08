"""`prepare ob-stars`: the rows of a table that pass Li & Binney's cuts."""

import warnings

import numpy as np
from astropy.table import Table

from mpidyn.astro.frames import compute_unit_vector
from mpidyn.catalogue.columns import Columns
from mpidyn.catalogue.positions import SkyPositions
from mpidyn.catalogue.readers import read_table
from mpidyn.catalogue.tables import convert_to_text
from mpidyn.preprocessing.ob_stars.cuts import compute_colours, select_ob_stars
from mpidyn.preprocessing.ob_stars.plots import plot_ob_stars
from mpidyn.preprocessing.output_files import create_outputs
from mpidyn.preprocessing.settings import OBStarsStep
from mpidyn.reporting.plain_text import format_cuts_table
from mpidyn.reporting.plots.style import save_figure
from mpidyn.settings.catalogue import CatalogueSettings


def prepare_ob_stars(step: OBStarsStep, provenance: dict[str, str]) -> None:
    path = step.catalogue
    with create_outputs(step, (".fits",)) as (table_path, figure_path):
        table = read_table(path)
        kept, counts = select_ob_stars(table, step)
        print(format_cuts_table(counts))
        columns = Columns(table[kept], CatalogueSettings(), path)
        direction = compute_unit_vector(*SkyPositions.from_columns(columns).convert_to_galactic())
        xyz = direction / columns.read_numbers("parallax")
        save_figure(plot_ob_stars(compute_colours(table, path), kept, xyz, step), figure_path)
        history = [*provenance.values(), *(f"{c.name}: {c.stars}" for c in counts)]
        with warnings.catch_warnings(action="ignore"):  # on units that FITS cannot represent
            _encode_for_fits(table[kept], history).write(table_path, format="fits")


def _encode_for_fits(table: Table, history: list[str]) -> Table:
    """Convert text columns to fixed-width bytes, and append `history` in ASCII."""
    for name in table.colnames:
        if table[name].dtype.kind in "OU":
            text = convert_to_text(np.asarray(table[name]))
            table[name] = np.strings.encode(np.where(np.ma.getmaskarray(table[name]), "", text))
    lines = [line.encode("unicode_escape").decode("ascii") for line in history]
    table.meta["HISTORY"] = [*np.atleast_1d(table.meta.get("HISTORY", [])), *lines]
    return table
