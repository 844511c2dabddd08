"""Column resolution, positions and radial velocities, from tables as users save them."""

import numpy as np
import pytest
from astropy import units
from astropy.coordinates import Angle, SkyCoord
from astropy.table import MaskedColumn
from pydantic import ValidationError

from mpidyn.catalogue.column_names import match_columns
from mpidyn.errors import InputError
from mpidyn.settings.catalogue import CatalogueSettings
from tests.catalogue.star_tables import assert_same_catalogue, build_archive_table, select_stars


@pytest.fixture(scope="module")
def expected():
    return select_stars(build_archive_table()).catalogue


@pytest.mark.parametrize(
    ("name", "column_names", "matches"),
    [
        ("b", "B GLON GLAT", "GLAT"),
        ("b", "b glon glat", "glat"),
        ("b", "B GLON", ""),
        ("b", "l B b", "b"),
        ("b", "L B", "B"),
        ("l", "L B GLON_1", "GLON_1"),
        ("b", "b_x GLON", ""),
        ("phot_g_mean_mag", "Plx gmag Gmag", "Gmag"),
        ("phot_g_mean_mag", "Plx gmag GMAG gmag_2", ""),
        ("phot_g_mean_mag", "parallax gmag", ""),
        ("phot_g_mean_mag", "plx gmag rmag", ""),
        ("phot_g_mean_mag", "Plx gmag Gmag_1", "Gmag_1"),
        ("parallax", "PARALLAX Plx", "Plx"),
        ("parallax", "Parallax PARALLAX", "Parallax PARALLAX"),
        ("pmra", "PMRA pmRA", "pmRA"),
        ("ra", "RAJ2000_1 RA_ICRS_1", "RA_ICRS_1"),
        ("radial_velocity", "RV_1 RV", "RV"),
        ("radial_velocity", "RV_1 radial_velocity_2", "radial_velocity_2 RV_1"),
        ("radial_velocity", "rv_x rv_y", "rv_x rv_y"),
    ],
)
def test_match_precedence(name, column_names, matches):
    assert match_columns(name, column_names.split()) == matches.split()


@pytest.mark.parametrize("suffix", ["_1", "_2", "_x"])
def test_cross_match_suffixes_are_resolved_and_logged(expected, suffix):
    table = build_archive_table()
    table.rename_columns(["radial_velocity", "radial_velocity_error"], ["RV", "e_RV"])
    table.rename_columns(table.colnames, [name + suffix for name in table.colnames])
    result = select_stars(table)
    assert_same_catalogue(result.catalogue, expected, rtol=0)
    assert f"RV{suffix} as radial_velocity" in result.notes[0]
    assert "Radial velocities are used for 40 of 40 stars." in result.notes


def test_ambiguous_columns_are_named_and_can_be_mapped(expected):
    table = build_archive_table()
    table.rename_column("radial_velocity", "RV_1")
    table["RV_2"] = 0.0
    with pytest.raises(InputError, match=r'"RV_1" or "RV_2".*\[catalogue.columns\]'):
        select_stars(table)
    assert_same_catalogue(
        select_stars(table, columns={"radial_velocity": "RV_1"}).catalogue, expected
    )


def test_unrecognised_radial_velocity_column_is_suggested():
    table = build_archive_table()
    table.rename_column("radial_velocity", "RV_apogee")
    notes = " ".join(select_stars(table).notes)
    assert "one of RV_apogee" in notes
    assert "used for 0 of 40 stars" in notes


def test_exact_galactic_names_outrank_suffixed_positions_and_johnson_b(expected):
    table = build_archive_table()
    table.remove_columns(["ra", "dec"])
    table["RA_ICRS_1"] = table["DE_ICRS_1"] = table["RA_ICRS_2"] = table["B"] = 30.0
    table["GLON"], table["GLAT"] = np.degrees(expected.l), np.degrees(expected.b)
    assert_same_catalogue(select_stars(table, filter="ruwe < 9").catalogue, expected, rtol=1e-10)


def test_sloan_g_is_not_gaia_g():
    table = build_archive_table()
    table.rename_column("phot_g_mean_mag", "gmag")
    with pytest.raises(InputError, match='"gmag" is not taken for Gaia'):
        select_stars(table)
    assert select_stars(table, magnitude="gmag").catalogue.band is None
    assert select_stars(table, magnitude="gmag", band="G").catalogue.band == "G"


@pytest.mark.parametrize("unit", ["hourangle", "h"])
def test_right_ascension_in_hours_needs_its_unit(expected, unit):
    table = build_archive_table()
    table["ra"] /= 15
    with pytest.raises(InputError, match="looks like hours"):
        select_stars(table)
    assert_same_catalogue(select_stars(table, units={"ra": unit}).catalogue, expected, rtol=1e-10)
    assert len(select_stars(table, units={"ra": "deg"}).catalogue) == 40


@pytest.mark.parametrize(
    ("separator", "ra_unit"), [(":", "hour"), (" ", "hour"), ("fromunit", "hour"), ("dms", "deg")]
)
def test_sexagesimal_positions_match_astropy(separator, ra_unit):
    table = build_archive_table()
    table["dec"][1] = -0.25
    decimal = select_stars(table[1:]).catalogue
    for name, unit in (("ra", ra_unit), ("dec", "deg")):
        text = Angle(table[name], "deg").to_string(unit, sep=separator, precision=8)
        table[name] = MaskedColumn(text, mask=np.arange(40) == 0)
    assert_same_catalogue(select_stars(table).catalogue, decimal, rtol=1e-8)


@pytest.mark.parametrize("cell", ["25:00:00", "12:61:00", "12.5", "noon"])
def test_invalid_sexagesimal_cell_is_named(cell):
    table = build_archive_table(3)
    table["ra"] = ["01:02:03.4", cell, "05:06:07.8"]
    with pytest.raises(InputError, match=f'row 2: "{cell}" is not a sexagesimal angle'):
        select_stars(table)


@pytest.mark.parametrize("is_minus_masked", [False, True])
def test_cds_position_fields_are_combined(expected, is_minus_masked):
    table = build_archive_table()
    table["RAh"], table["RAm"], table["RAs"] = Angle(table["ra"], "deg").hms
    sign, table["DEd"], table["DEm"], table["DEs"] = Angle(table["dec"], "deg").signed_dms
    table["DE-"] = MaskedColumn(np.where(sign < 0, "-", "+"), mask=is_minus_masked & (sign < 0))
    if is_minus_masked:
        table["DE-"].data.data[sign < 0] = "0"
    table.remove_columns(["ra", "dec"])
    assert_same_catalogue(select_stars(table).catalogue, expected, rtol=1e-10)


def test_v_lsr_is_converted_with_the_standard_solar_motion(expected):
    table = build_archive_table()
    sky = SkyCoord(table["ra"], table["dec"], unit="deg").galactic
    # The convention's definition: 20 km/s towards 18h, +30° of B1900.
    apex = SkyCoord(270 * units.deg, 30 * units.deg, frame="fk4", equinox="B1900")
    table["radial_velocity"] += 20 * np.cos(sky.separation(apex).rad)
    table.rename_columns(["radial_velocity", "radial_velocity_error"], ["v_lsr", "v_lsr_error"])
    stars = select_stars(table).catalogue
    np.testing.assert_allclose(stars.radial_velocity, expected.radial_velocity, atol=0.07)
    np.testing.assert_array_equal(stars.radial_velocity_error, expected.radial_velocity_error)


def test_constant_replaces_an_error_column():
    constants = {"parallax_error": 0.1, "pmra_error": 1, "radial_velocity_error": 5.0}
    table = build_archive_table()
    for name, constant in constants.items():
        table[name] = float(constant)
    with_columns = select_stars(table).catalogue
    table.remove_columns(list(constants))
    stars = select_stars(table, columns=constants).catalogue
    assert_same_catalogue(stars, with_columns, rtol=0)
    assert np.all(stars.radial_velocity_error == 5)
    assert "parallax_error" not in table.colnames


@pytest.mark.parametrize("columns", [{"parallax": 5.0}, {"pmra_error": 0}, {"pmra_error": True}])
def test_invalid_constant_is_rejected(columns):
    with pytest.raises(ValidationError):
        CatalogueSettings(columns=columns)


def test_shared_user_files(shared_data):
    directory = shared_data / "user-files"
    control = select_stars(directory / "control.fits").catalogue
    for name in ("johnson_b.csv", "suffixed_rv.csv"):
        assert_same_catalogue(select_stars(directory / name).catalogue, control, rtol=1e-6)
    assert "GLAT as b" in select_stars(directory / "johnson_b.csv").notes[0]
    with pytest.raises(InputError, match="looks like hours"):
        select_stars(directory / "ra_hours.csv")

    selection = {"kind": "velocities", "min_parallax_over_error": 1e-9}
    published, converted = (
        select_stars(shared_data / "young-disc" / name, selection).catalogue
        for name in ("masers_as_published.csv", "masers.csv")
    )
    assert published.identifier.tolist() == converted.identifier.tolist()
    for name in ("l", "b", "parallax", "proper_motion", "covariance", "radial_velocity_error"):
        np.testing.assert_allclose(getattr(published, name), getattr(converted, name), 1e-6, 1e-6)
    # The converted file is rounded to 0.01 km/s.
    np.testing.assert_allclose(published.radial_velocity, converted.radial_velocity, atol=0.0051)
