import numpy as np
import pytest
from astropy import units
from astropy.coordinates import CartesianDifferential, Galactocentric, SkyCoord

from mpidyn.errors import InputError
from mpidyn.pipeline.model_settings import parse_settings
from mpidyn.selection.sample import select_sample
from tests.catalogue.star_tables import build_archive_table

LOCAL = {"model": "local"}
LATITUDE = {"model": "local", "velocities": {"use": "latitude", "max_latitude": 90}}
DISC = {"model": "disc", "outliers": {"allow": True}}
RADIAL_DISC = DISC | {"velocities": {"radial": True}}


def select_stars(table, model):
    table["source_id"] = np.arange(len(table))
    return select_sample(parse_settings(model | {"dust": {"kind": "none"}}), table=table)


@pytest.mark.parametrize(
    ("model", "excluded"),
    [(LOCAL, [1, 2, 3, 4]), (RADIAL_DISC, [1, 2, 3, 4]), (DISC, [4]), (LATITUDE, [4])],
)
def test_unbound_stars_are_excluded_where_the_velocity_is_used(model, excluded):
    table = build_archive_table(200)
    # Along the Sun's motion and against it, where the Galactocentric speed is lowest.
    table["ra"][1:3], table["dec"][1:3] = [318.0, 138.0], [48.3, -48.3]
    table["radial_velocity"][1:4] = [-900, 890, 910]
    table["ra"][4], table["dec"][4] = 266.4, -28.9  # +μ_b is along (−0.85, 0.52) here
    table["pmra"][4], table["pmdec"][4], table["parallax"][4] = -1700, 1040, 10
    table["radial_velocity"][5], table["radial_velocity_error"][5] = 900, 300
    table["pmra"][6], table["parallax"][6], table["parallax_error"][6] = 50, 0.05, 0.3
    result = select_stars(table, model)
    assert np.setdiff1d(np.arange(200), result.catalogue.identifier).tolist() == excluded
    assert result.cuts[-1] == ("bound to the Galaxy", 200 - len(excluded))
    assert any(note.endswith(f": {', '.join(map(str, excluded))}.") for note in result.notes)


def test_exclusion_follows_astropys_galactocentric_speed():
    table, generator = build_archive_table(4000), np.random.default_rng(2)
    for name in ("pmra", "pmdec"):
        table[name] = generator.normal(0, 150, 4000) * table["parallax"] / 4.74
    table["radial_velocity"] = generator.normal(0, 150, 4000)
    table["parallax_error"] = 0.02
    sun = CartesianDifferential([11.1, 250, 7.25] * units.km / units.s)
    stars = SkyCoord(
        table["ra"].value * units.deg,
        table["dec"].value * units.deg,
        distance=units.kpc / table["parallax"].value,
        pm_ra_cosdec=table["pmra"].value * units.mas / units.yr,
        pm_dec=table["pmdec"].value * units.mas / units.yr,
        radial_velocity=table["radial_velocity"].value * units.km / units.s,
    ).transform_to(Galactocentric(galcen_v_sun=sun))
    speed = stars.velocity.norm().to_value("km/s")
    is_kept = np.isin(np.arange(4000), select_stars(table, RADIAL_DISC).catalogue.identifier)
    assert np.count_nonzero(~is_kept) > 20
    assert speed[~is_kept].min() > 580
    assert speed[is_kept].max() < 600


def test_many_unbound_stars_are_an_error():
    table = build_archive_table()
    table["radial_velocity"][:10] = 900.0 + np.arange(10)
    with pytest.raises(InputError, match="10 of 40 stars move too fast"):
        select_stars(table, LOCAL)
