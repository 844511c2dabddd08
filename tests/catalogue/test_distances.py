import numpy as np
import pytest

from mpidyn.astro.distance_residual import compute_parallax_residual
from mpidyn.catalogue import distance_measurements as kinds
from mpidyn.errors import InputError
from mpidyn.selection.error_distribution import estimate_parallax_errors
from mpidyn.selection.parallax_errors import ParallaxErrors
from mpidyn.selection.sample import check_distance_errors, select_sample
from mpidyn.settings.sample import SampleSettings
from tests.catalogue.distance_tables import replace_parallaxes
from tests.catalogue.star_tables import build_archive_table, select_stars

ARCHIVE = build_archive_table()
KINDS = (kinds.PARALLAX, kinds.MODULUS, kinds.DISTANCE, kinds.PROPORTIONAL_DISTANCE)


def build_table(value_name, error_name, factor=1.0, unit=None):
    table = replace_parallaxes(ARCHIVE, "distance", 0.05)
    value, error = (np.asarray(table[name]) * factor for name in ("distance", "distance_error"))
    table.remove_columns(["distance", "distance_error"])
    table[value_name], table[error_name] = value, error
    table[value_name].unit = unit
    return table


def assert_equivalent_parallaxes(stars, relative_error=0.05):
    np.testing.assert_allclose(stars.parallax, ARCHIVE["parallax"])
    np.testing.assert_allclose(stars.parallax_error, relative_error * ARCHIVE["parallax"])
    assert not stars.covariance[:, 0, 1:].any()


@pytest.mark.parametrize(
    ("names", "factor", "unit", "settings"),
    [
        (("distance", "distance_error"), 1, None, {}),
        (("distance", "distance_error"), 1000, None, {}),
        (("Dist", "e_Dist"), 1000, "pc", {}),
        (("DIST_PC", "DIST_ERR_PC"), 1000, None, {}),
        (("distance_kpc", "distance_kpc_error"), 1, None, {}),
        (("distance", "distance_error"), 3261.563777, None, {"units": {"distance": "lyr"}}),
        (("r", "s"), 1000, "pc", {"columns": {"distance": "r", "distance_error": "s"}}),
    ],
)
def test_distance_names_and_units(names, factor, unit, settings):
    selected = select_stars(build_table(*names, factor, unit), **settings)
    assert_equivalent_parallaxes(selected.catalogue)
    assert selected.catalogue.measurement is kinds.PROPORTIONAL_DISTANCE
    assert any("relative distance errors" in note for note in selected.notes)


def test_constant_errors_are_in_the_unit_of_the_value():
    table = build_table("distance", "unused", 1000, "pc")
    stars = select_stars(table, columns={"distance_error": 3.0}).catalogue
    assert stars.measurement is kinds.DISTANCE
    np.testing.assert_allclose(stars.error_scale, 0.003)

    table = replace_parallaxes(ARCHIVE, "distance_modulus", 0.3)
    table.rename_columns(["distance_modulus", "distance_modulus_error"], ["DM", "unused"])
    stars = select_stars(table, columns={"distance_modulus_error": 0.1}).catalogue
    assert_equivalent_parallaxes(stars, 0.1 * np.log(10) / 5)


def test_parallax_is_used_unless_the_distance_is_mapped():
    table = ARCHIVE.copy()
    table["distance"], table["distance_error"] = 1 / table["parallax"], 0.05 / table["parallax"]
    selected = select_stars(table)
    assert selected.catalogue.measurement is kinds.PARALLAX
    assert any('from "parallax"' in note and '"distance"' in note for note in selected.notes)
    selected = select_stars(table, columns={"distance": "distance"})
    assert_equivalent_parallaxes(selected.catalogue)
    assert any('from "distance"' in note for note in selected.notes)


def test_missing_and_sentinel_values_are_counted():
    for name in ("distance", "distance_modulus"):
        table = replace_parallaxes(ARCHIVE, name, 0.05)
        table[name][:2] = np.nan, -99
        assert select_stars(table).cuts[1] == ("with astrometry", len(table) - 2)


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [("distance_modulus", -9.99, 0.2), ("distance_modulus", 0, 0.2), ("distance", 9999, 999)],
)
def test_placeholders_are_rejected(name, value, error):
    table = replace_parallaxes(ARCHIVE, name, 0.05)
    table[name][3], table[f"{name}_error"][3] = value, error
    with pytest.raises(InputError, match=f'row 4: "{name}" is implausible'):
        select_stars(table)


def test_invalid_inputs_are_rejected():
    table = build_table("distance", "distance_error")
    both = table.copy()
    both["DM"], both["e_DM"] = 5.0, 0.1
    for stars, settings, message in (
        (build_table("distance", "distance_error", 200), {}, "could be in pc or kpc"),
        (build_table("distance", "distance_error", 1000, "kpc"), {}, "tangential speed"),
        (build_table("distance", "distance_error", 1, "mag"), {}, "does not convert"),
        (build_table("distance", "unused"), {}, 'no column "distance_error"'),
        (table, {"parallax_offset": 0.02}, "parallax_offset applies to parallaxes"),
        (table, {"parallax_systematic": 0.02}, "parallax_systematic applies to parallaxes"),
        (both, {}, "both a distance and a distance modulus"),
    ):
        with pytest.raises(InputError, match=message):
            select_stars(stars, **settings)
    stars = select_stars(replace_parallaxes(ARCHIVE, "distance_modulus", 0.6)).catalogue
    with pytest.raises(InputError, match="over 50% in distance"):
        check_distance_errors(SampleSettings(), stars)


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.scale_name)
def test_conversions_are_inverses(kind):
    rng = np.random.default_rng(0)
    true, scale, deviate = rng.uniform([0.5, 0.01, -3], [1.5, 0.1, 3], (200, 3)).T
    observed = kind.observe_parallax(true, scale, deviate)
    value = kind.transform_parallax(observed)
    np.testing.assert_allclose(kind.compute_deviate(value, true, scale), deviate)
    residual = compute_parallax_residual(true, observed, kind.power)
    np.testing.assert_allclose(kind.invert_residual(observed, residual), true)


def test_error_distribution_precedes_the_cut(tmp_path):
    relative_error = np.random.default_rng(0).uniform(0.05, 0.15, 2000)
    table = replace_parallaxes(build_archive_table(2000), "distance_modulus", relative_error)
    catalogue, cuts = {"path": tmp_path / "stars.fits"}, {"min_parallax_over_error": 10.0}
    sample = SampleSettings(catalogue=catalogue, selection=cuts, dust={"kind": "none"})
    table.write(catalogue["path"])
    estimate_parallax_errors(sample, select_sample(sample).catalogue).write(
        tmp_path / "g.ecsv", "G"
    )
    errors = ParallaxErrors.read(tmp_path / "g.ecsv", "G", kinds.MODULUS)
    rule = errors.build_selection_rule(np.array([9.0, 12.0]), 4, 10.0)
    assert rule.weight.sum(axis=1) == pytest.approx(0.5, abs=0.06)
    assert rule.error.max() < 0.5 / np.log(10)

    table[relative_error < 0.1].write(catalogue["path"], overwrite=True)
    with pytest.raises(InputError, match="already cut"):
        estimate_parallax_errors(sample, select_sample(sample).catalogue)


def test_outside_disc_catalogues_load(shared_data):
    def select_file(name):
        return select_stars(shared_data / "young-disc" / name, {"kind": "velocities"}, 8.2)

    cepheids = select_file("cepheids.csv")
    assert cepheids.catalogue.measurement is kinds.MODULUS
    assert dict(cepheids.cuts)["parallax over error > 10"] == 1382
    for name in ("clusters.csv", "young_clusters.fits", "cluster_members.csv"):
        assert len(select_file(name).catalogue) > 900
    published, converted = (select_file(f"masers{s}.csv").catalogue for s in ("_as_published", ""))
    np.testing.assert_array_equal(published.identifier, converted.identifier)
    np.testing.assert_allclose(published.radial_velocity, converted.radial_velocity, atol=0.01)
    np.testing.assert_allclose(published.proper_motion, converted.proper_motion, atol=1e-5)
