"""The OB stars of Li & Binney 2022, §2, from a table of Gaia, StarHorse and 2MASS columns."""

from pathlib import Path

import numpy as np
from astropy.table import Table

from mpidyn.astro.distance_modulus import distance_to_modulus
from mpidyn.astro.frames import compute_galactocentric_radius
from mpidyn.catalogue.columns import Columns
from mpidyn.catalogue.positions import SkyPositions
from mpidyn.catalogue.tables import convert_to_text
from mpidyn.errors import InputError
from mpidyn.interfaces.likelihood import CutCount
from mpidyn.numerics.arrays import Array
from mpidyn.preprocessing.settings import OBStarsStep
from mpidyn.settings.catalogue import CatalogueSettings


def compute_colours(table: Table, path: Path) -> tuple[Array, Array, Array]:
    """Return J − H, J − Ks and G − Ks (mag)."""
    columns = Columns(table, CatalogueSettings(), path)
    g, j, h, k = map(columns.read_numbers, ("phot_g_mean_mag", "j_m", "h_m", "ks_m"))
    return j - h, j - k, g - k


def select_ob_stars(table: Table, step: OBStarsStep) -> tuple[Array, tuple[CutCount, ...]]:
    """Return the mask of rows that pass every cut, and the count after each. NaN fails a cut."""
    kept = np.ones(len(table), bool)
    counts = [CutCount("rows read", len(table))]
    for name, mask in _evaluate_cuts(table, step).items():
        kept &= mask
        if not kept.any():
            raise InputError(f'{step.catalogue}: no star is left after "{name}"; relax that cut')
        counts.append(CutCount(name, int(kept.sum())))
    return kept, tuple(counts)


def _evaluate_cuts(table: Table, step: OBStarsStep) -> dict[str, Array]:
    path = step.catalogue
    columns = Columns(table, CatalogueSettings(), path)
    parallax, error = columns.read_numbers("parallax"), columns.read_numbers("parallax_error")
    distance = 1 / np.where(parallax > 0, parallax, np.nan)
    g, extinction = columns.read_numbers("phot_g_mean_mag"), columns.read_numbers("ag50")
    absolute = g - distance_to_modulus(distance) - extinction
    j_h, j_k, g_k = compute_colours(table, path)
    quality = convert_to_text(np.asarray(table[columns.require_column("ph_qual")]))
    l, b = SkyPositions.from_columns(columns).convert_to_galactic()
    radius = compute_galactocentric_radius(l, b, distance, step.sun_radius)
    ratio, colour = step.min_parallax_over_error, step.max_colour
    faintest, coolest = step.max_absolute_magnitude, step.min_temperature
    jh_slope, jh_intercept, jk_slope = step.jh_slope, step.jh_intercept, step.jk_slope
    return {
        f"parallax over error > {ratio:g}": parallax > ratio * error,  # eq. 1
        f"(BP − RP)₀ < {colour:g}": columns.read_numbers("bprp0") < colour,
        f"absolute magnitude < {faintest:g}": absolute < faintest,
        "2MASS quality AAA": quality == "AAA",
        # Eq. 2, against reddened giants.
        f"J − H < {jh_slope:g} (G − Ks) + {jh_intercept:g}": j_h < jh_slope * g_k + jh_intercept,
        f"J − Ks < {jk_slope:g} (G − Ks)": j_k < jk_slope * g_k,
        f"temperature > {coolest:g} K": columns.read_numbers("teff50", "K") > coolest,
        f"radius > {step.min_radius:g} kpc": radius > step.min_radius,
    }
