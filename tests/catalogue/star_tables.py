"""A generated star table in the Gaia archive's columns, and shortcuts for selecting stars."""

import numpy as np
from astropy.table import Table

from mpidyn.selection.sample import select_sample
from mpidyn.settings.sample import SampleSettings


def build_archive_table(star_count=40, seed=0):
    rng = np.random.default_rng(seed)
    table = Table()
    table["source_id"] = 6_000_000_000_000_000_001 + 3 * np.arange(star_count)
    table["ra"] = rng.uniform(0, 360, star_count)
    table["dec"] = np.degrees(np.arcsin(rng.uniform(-1, 1, star_count)))
    table["parallax"] = rng.uniform(5, 20, star_count)
    table["parallax_error"] = rng.uniform(0.02, 0.3, star_count)
    for name in ("pmra", "pmdec"):
        table[name] = rng.normal(0, 50, star_count)
        table[f"{name}_error"] = rng.uniform(0.02, 0.5, star_count)
    for name in ("parallax_pmra", "parallax_pmdec", "pmra_pmdec"):
        table[f"{name}_corr"] = rng.uniform(-0.45, 0.45, star_count)
    table["radial_velocity"] = rng.normal(0, 30, star_count)
    table["radial_velocity_error"] = rng.uniform(0.2, 3, star_count)
    table["phot_g_mean_mag"] = rng.uniform(7, 14, star_count)
    table["ruwe"] = rng.uniform(0.8, 2, star_count)
    return table


def select_stars(stars, selection=None, sun_radius=None, keep_unbound=False, **catalogue):
    """Call `select_sample` on a path or a table, without dust."""
    table = stars if isinstance(stars, Table) else None
    if table is None:
        catalogue["path"] = stars
    sample = SampleSettings(catalogue=catalogue, selection=selection or {}, dust={"kind": "none"})
    return select_sample(sample, sun_radius, table, keep_unbound=keep_unbound)


def assert_same_catalogue(actual, expected, rtol=1e-12):
    np.testing.assert_array_equal(actual.identifier, expected.identifier)
    for name in (
        "l",
        "b",
        "parallax",
        "proper_motion",
        "covariance",
        "radial_velocity",
        "magnitude",
    ):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), rtol, 1e-12)
