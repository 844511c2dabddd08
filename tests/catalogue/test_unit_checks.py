import numpy as np
import pytest

from mpidyn.errors import InputError
from tests.catalogue.star_tables import assert_same_catalogue, build_archive_table, select_stars


@pytest.mark.parametrize(
    ("names", "unit", "factor"),
    [
        ("pmra pmdec pmra_error pmdec_error", "arcsec/yr", 1e-3),
        ("pmra pmdec", "arcsec/yr", 1e-3),
        ("pmdec", "arcsec/yr", 1e-3),
        ("pmra pmdec pmra_error pmdec_error", "uas/yr", 1e3),
        ("pmra pmdec", "deg/yr", 1 / 3.6e6),
        ("pmra_error pmdec_error", "arcsec/yr", 1e-3),
        ("pmra_error pmdec_error", "uas/yr", 1e3),
        ("parallax parallax_error", "arcsec", 1e-3),
        ("parallax parallax_error", "uas", 1e3),
        ("parallax_error", "arcsec", 1e-3),
        ("parallax_error", "uas", 1e3),
        ("radial_velocity radial_velocity_error", "m/s", 1e3),
        ("radial_velocity_error", "m/s", 1e3),
    ],
)
def test_wrong_unit_is_named_and_can_be_declared(names, unit, factor):
    table, names = build_archive_table(), names.split()
    for name in names:
        table[name] *= factor
    with pytest.raises(InputError, match=f'"{names[0]}" appears to be in {unit}, not'):
        select_stars(table)
    stars = select_stars(table, units=dict.fromkeys(names, unit)).catalogue
    assert_same_catalogue(stars, select_stars(build_archive_table()).catalogue, rtol=1e-9)


def test_all_astrometry_in_arcseconds_is_rejected_though_the_speeds_are_right():
    table = build_archive_table()
    for name in ("parallax", "pmra", "pmdec"):
        table[name] /= 1000
        table[f"{name}_error"] /= 1000
    with pytest.raises(InputError, match="arcsec"):
        select_stars(table)


def test_slow_cluster_and_fast_halo_are_accepted():
    generator = np.random.default_rng(0)
    for dispersion in (0.4, 300.0):  # km/s
        table = build_archive_table(200)
        for name in ("pmra", "pmdec"):
            table[name] = generator.normal(0, dispersion, 200) * table["parallax"] / 4.74
        table["radial_velocity"] = generator.normal(0, dispersion, 200)
        assert len(select_stars(table, keep_unbound=True).catalogue) == 200


def test_declared_unit_overrides_the_check():
    table = build_archive_table()
    table["pmra"] /= 1000
    assert len(select_stars(table, units={"pmra": "mas/yr"}).catalogue) == 40
