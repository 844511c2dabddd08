import sys
import warnings

import numpy as np
import pytest
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.table import MaskedColumn, Table
from zero_point import zpt

from mpidyn.catalogue.duplicates import check_disjoint
from mpidyn.errors import InputError
from tests.catalogue.star_tables import assert_same_catalogue, build_archive_table, select_stars

MOTION = units.mas / units.yr
VIZIER = (
    "Source RA_ICRS DE_ICRS Plx e_Plx pmRA e_pmRA pmDE e_pmDE PlxpmRAcor PlxpmDEcor pmRApmDEcor "
    "RV e_RV Gmag RUWE"
)


def convert_with_astropy(ra, dec, pmra, pmdec):
    ra, dec, pmra, pmdec = (np.array(values, float) for values in (ra, dec, pmra, pmdec))
    sky = SkyCoord(ra, dec, unit="deg", pm_ra_cosdec=pmra * MOTION, pm_dec=pmdec * MOTION).galactic
    return sky.l.rad, sky.b.rad, np.stack([sky.pm_l_cosb.value, sky.pm_b.value], axis=-1)


def assert_matches_astropy(stars, ra, dec, pmra, pmdec):
    expected = convert_with_astropy(ra, dec, pmra, pmdec)
    for actual, reference in zip((stars.l, stars.b, stars.proper_motion), expected, strict=True):
        np.testing.assert_allclose(actual, reference, rtol=1e-10, atol=1e-10)


def test_astrometry_and_covariance_match_astropy():
    table = build_archive_table()
    table["dec"][:2] = [89.999, -89.999]
    stars = select_stars(table, parallax_systematic=0.3).catalogue
    assert_matches_astropy(stars, *table["ra", "dec", "pmra", "pmdec"].itercols())

    names = ("parallax", "pmra", "pmdec")
    covariance = np.tile(np.eye(3), (40, 1, 1))
    for i, j in ((0, 1), (0, 2), (1, 2)):
        covariance[:, i, j] = covariance[:, j, i] = table[f"{names[i]}_{names[j]}_corr"]
    errors = np.column_stack([table[f"{name}_error"] for name in names])
    covariance *= errors[:, :, None] * errors[:, None, :]
    covariance[:, 0, 0] += 0.09
    jacobian = np.tile(np.eye(3), (40, 1, 1))
    for axis, motion in enumerate(np.eye(2)[:, :, None] * np.ones(40), 1):
        jacobian[:, 1:, axis] = convert_with_astropy(table["ra"], table["dec"], *motion)[2]
    np.testing.assert_allclose(stars.covariance, jacobian @ covariance @ jacobian.mT, atol=1e-10)
    np.testing.assert_array_equal(stars.parallax_error, table["parallax_error"])


def test_galactic_astrometry_is_not_rotated():
    table = build_archive_table()
    stars = select_stars(table).catalogue
    table.remove_columns([name for name in table.colnames if "pm" in name] + ["ra", "dec"])
    table["GLON"], table["GLAT"] = np.degrees(stars.l) - 360, np.degrees(stars.b)
    table["pml"], table["pmb"] = stars.proper_motion.T
    errors = np.sqrt(np.einsum("nii->in", stars.covariance))
    table["pml_error"], table["pmb_error"] = errors[1:]
    for name, (i, j) in {"parallax_pml": (0, 1), "parallax_pmb": (0, 2), "pml_pmb": (1, 2)}.items():
        table[f"{name}_corr"] = stars.covariance[:, i, j] / errors[i] / errors[j]
    assert_same_catalogue(select_stars(table).catalogue, stars)


@pytest.mark.parametrize("case", [str, str.upper, str.lower])
def test_vizier_names_match_in_any_letter_case(case):
    table = build_archive_table()
    table.rename_columns(table.colnames, case(VIZIER).split())
    assert_same_catalogue(
        select_stars(table).catalogue, select_stars(build_archive_table()).catalogue
    )


def test_column_mapping_and_units_take_precedence():
    table = build_archive_table()
    table["Mine"], table["parallax"] = table["parallax"] / 1000, 1.0
    table["ra"], table["dec"] = np.radians(table["ra"]), np.radians(table["dec"])
    with pytest.raises(InputError, match="look like radians"):
        select_stars(table)
    given = {"mine": "arcsec", "ra": "rad", "dec": "rad"}
    stars = select_stars(table, columns={"parallax": "mine"}, units=given).catalogue
    assert_same_catalogue(stars, select_stars(build_archive_table()).catalogue)
    assert table["ra"].unit is None, "the caller's table is left alone"


def test_missing_values_are_counted_and_never_zero():
    table = build_archive_table()
    table["pmra"] = MaskedColumn(table["pmra"], mask=np.arange(40) < 3)
    table["pmra_pmdec_corr"][3] = table["phot_g_mean_mag"][4] = np.nan
    table["radial_velocity"][5], table["radial_velocity_error"][6] = np.nan, 0
    del table["parallax_pmra_corr"]
    result = select_stars(table)
    assert result.cuts == (("rows read", 40), ("with astrometry", 36), ("with magnitude", 35))
    assert np.isnan(result.catalogue.radial_velocity).tolist() == [True] * 2 + [False] * 33
    assert "no parallax_pmra_corr: taken as zero" in " ".join(result.notes)
    assert "1 radial velocities" in " ".join(result.notes)


def test_identifiers_keep_every_digit(tmp_path):
    table = build_archive_table()
    table["source_id"] = MaskedColumn(table["source_id"], mask=np.arange(40) < 2)
    table.write(tmp_path / "a.csv")
    identifiers = select_stars(tmp_path / "a.csv").catalogue.identifier.tolist()
    assert identifiers == [-1, -2, *table["source_id"][2:].tolist()]


def test_name_is_an_identifier_only_if_it_is_unique():
    table = build_archive_table(3)
    del table["source_id"]
    table["Name"] = ["Hyades", "Hyades", "M67"]
    assert select_stars(table).catalogue.identifier.tolist() == [1, 2, 3]
    table["Name"][0] = "M45"
    assert select_stars(table).catalogue.identifier.tolist() == ["M45", "Hyades", "M67"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"source_id": 6_000_000_000_000_000_001}, "6000000000000000001 is in rows 1 and 8"),
        ({"pmra_error": 0}, 'row 8: "pmra_error" is not positive'),
        ({"pmra_pmdec_corr": 1.2}, "row 8: .* not positive definite"),
        (
            {"parallax_pmra_corr": 0.9, "parallax_pmdec_corr": 0.9, "pmra_pmdec_corr": -0.9},
            "row 8: .* not positive definite",
        ),
        (
            {"parallax_pmra_corr": 2, "parallax_pmdec_corr": 2, "pmra_pmdec_corr": 2},
            "row 8: .* not positive definite",
        ),
        ({"dec": 95}, 'row 8 has "dec" = 95'),
        ({"radial_velocity": -9999}, 'row 8: "radial_velocity" = -9999'),
        ({"phot_g_mean_mag": 99}, 'row 8: "phot_g_mean_mag" = 99'),
    ],
)
def test_invalid_row_is_reported_by_number(changes, message):
    table = build_archive_table()
    for name, value in changes.items():
        table[name][7] = value
    with pytest.raises(InputError, match=message):
        select_stars(table)


def test_duplicate_rows_and_float_identifiers_are_rejected():
    table = build_archive_table()
    table["source_id"] = table["source_id"].astype(float)
    with pytest.raises(InputError, match="floating point"):
        select_stars(table)
    del table["source_id"]
    table.add_row(table[4])
    with pytest.raises(InputError, match="rows 5 and 41 have the same astrometry"):
        select_stars(table)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, r'no column "pmra_error" \(found "pmra_err".*\[catalogue.columns\]'),
        ({"columns": {"pmra_error": "nope"}}, "correct catalogue.columns.pmra_error"),
        ({"columns": {"pmra_err": "pmra_error"}}, "the keys are the archive's names"),
        ({"columns": {"pmra_error": "pmra_err"}, "magnitude": "v_mag"}, 'no column "v_mag"'),
    ],
)
def test_missing_column_error_names_the_remedy(settings, message):
    table = build_archive_table()
    table.rename_column("pmra_error", "pmra_err")
    with pytest.raises(InputError, match=message):
        select_stars(table, **settings)


def test_offsets_are_added_before_the_cuts():
    table = build_archive_table(3)
    table["parallax"], table["shift"] = [4.9, 5.0, 9.9], [0.2, np.nan, 0.05]
    cut = {"parallax": (5, 10)}
    by_number = select_stars(table, cut, parallax_offset=0.2).catalogue
    np.testing.assert_allclose(by_number.parallax, [5.1, 5.2])
    by_column = select_stars(table, cut, parallax_offset="shift")
    np.testing.assert_allclose(by_column.catalogue.parallax, [5.1, 9.95])
    assert ("with parallax offset", 2) in by_column.cuts


def test_lindegren_zero_point_is_subtracted(monkeypatch):
    table = build_archive_table(4)
    table["phot_g_mean_mag"] = [17.0, 17.0, 5.0, 17.0]
    table["nu_eff_used_in_astrometry"] = [1.5, np.nan, 1.5, np.nan]
    table["pseudocolour"] = [np.nan, 1.5, np.nan, np.nan]
    table["ecl_lat"] = 20.0
    table["astrometric_params_solved"] = [31, 95, 31, 3]
    added = select_stars(table, parallax_offset="lindegren2021").catalogue.parallax
    added -= table["parallax"][:3]
    assert np.all((added[:2] > 0.01) & (added[:2] < 0.04)), "Gaia's parallaxes are too small"
    assert added[1] == pytest.approx(-zpt.get_zpt([17], [np.nan], [1.5], [20], [95])[0])
    assert np.isfinite(added[2]), "a star outside the calibration is not lost"
    monkeypatch.setitem(sys.modules, "zero_point", None)
    with pytest.raises(InputError, match="pip install gaiadr3-zeropoint"):
        select_stars(table, parallax_offset="lindegren2021")


def test_star_in_two_samples_is_rejected():
    first, other = (select_stars(build_archive_table(seed=seed)).catalogue for seed in (0, 1))
    check_disjoint({"a": first, "b": other})  # The same numbering, but other stars.
    later = build_archive_table()[:3]
    later["ra"] += 1e-4
    anonymous = build_archive_table()[:2]
    del anonymous["source_id"]
    for table in (later, anonymous):
        with pytest.raises(InputError, match=f'"a" and "b" share {len(table)} stars'):
            check_disjoint({"a": first, "b": select_stars(table).catalogue})


def test_real_archive_files_match_astropy(shared_data):
    paths = sorted((shared_data / "archive-formats").iterdir())
    paths += [shared_data / "young-disc" / name for name in ("clusters.csv", "cluster_members.csv")]
    for path in paths:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            table = Table.read(path, format="votable" if path.suffix == ".vot" else None)
        vizier = "Plx" in table.colnames
        names = "RA_ICRS DE_ICRS pmRA pmDE Plx" if vizier else "ra dec pmra pmdec parallax"
        values = np.array([np.ma.filled(table[name], np.nan) for name in names.split()], float)
        kept = np.isfinite(values).all(axis=0) & (values[4] > 0)
        no_cuts = {"kind": "velocities", "min_parallax_over_error": 1e-9}
        stars = select_stars(path, no_cuts, keep_unbound=True).catalogue
        assert_matches_astropy(stars, *values[:4, kept])


def test_column_of_offsets_in_microarcseconds_needs_its_unit():
    table = build_archive_table()
    table["shift"] = 17.0
    with pytest.raises(InputError, match='row 1 has "shift" = 17 mas'):
        select_stars(table, parallax_offset="shift")
    stars = select_stars(table, parallax_offset="shift", units={"shift": "uas"}).catalogue
    np.testing.assert_allclose(stars.parallax, table["parallax"] + 0.017)
