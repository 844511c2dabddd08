import subprocess
import sys

import numpy as np
import pytest
from astropy import units
from astropy.coordinates import SkyCoord

from mpidyn.errors import InputError
from mpidyn.selection import sample as sample_module
from mpidyn.selection.cuts import evaluate_selection
from mpidyn.selection.sample import select_sample
from mpidyn.settings.sample import SampleSettings
from tests.catalogue.star_tables import build_archive_table, select_stars

CUTS = {
    "parallax": (6.25, 18),
    "min_parallax_over_error": 40,
    "min_magnitude": 7.5,
    "max_magnitude": 13,
    "min_declination": -30,
    "latitude": (-60, 70),
    "absolute_magnitude": (3, 7),
    "min_radius": 8.17,
}


def test_each_count_matches_a_cut_made_with_astropy():
    table = build_archive_table(2000)
    distance = 1000 / table["parallax"].value * units.pc
    sky = SkyCoord(table["ra"], table["dec"], distance, unit=("deg", "deg", "pc")).galactic
    parallax, g = table["parallax"], table["phot_g_mean_mag"]
    absolute = g - sky.distance.distmod.value
    x, y, _ = sky.cartesian.xyz.to_value("kpc")
    masks = [
        (parallax > 6.25) & (parallax < 18),
        parallax / table["parallax_error"] > 40,
        g > 7.5,
        g < 13,
        (table["dec"] > -30) & (sky.b.deg > -60) & (sky.b.deg < 70),
        (absolute > 3) & (absolute < 7),
        np.hypot(x - 8.2, y) > 8.17,
    ]
    expected = np.logical_and.accumulate(masks)
    result = select_stars(table, CUTS, sun_radius=8.2, parallax_systematic=0.3)
    assert [cut.stars for cut in result.cuts[3:]] == expected.sum(axis=1).tolist()
    assert result.catalogue.identifier.tolist() == table["source_id"][expected[-1]].tolist()
    selection, all_stars = SampleSettings(selection=CUTS).selection, select_stars(table).catalogue
    assert (
        evaluate_selection(selection, result.sky, result.dust, all_stars, 8.2) == expected[-1]
    ).all()


def test_dust_enters_the_absolute_magnitude():
    table = build_archive_table(500)
    table["parallax"] /= 10
    sample = SampleSettings(selection={"absolute_magnitude": (-9, 1)}, dust={"kind": "toy"})
    result, stars = select_sample(sample, table=table), select_stars(table).catalogue
    uncorrected = stars.magnitude + 5 * np.log10(stars.parallax / 100)
    extinction = result.dust.compute_extinction(stars.l, stars.b, 1 / stars.parallax)
    assert len(result.catalogue) == np.sum(uncorrected - extinction < 1) > np.sum(uncorrected < 1)


def test_velocity_fit_needs_no_photometry_and_has_default_precision_cut():
    table = build_archive_table(3)
    del table["phot_g_mean_mag"]
    table["parallax_error"] = table["parallax"] / [9, 11, 50]
    result = select_sample(SampleSettings(selection={"kind": "velocities"}), table=table)
    assert result.cuts[-1] == ("parallax over error > 10", 2)
    assert np.isnan(result.catalogue.magnitude).all()
    assert result.catalogue.band is None


def test_dust_must_be_stated_unless_the_area_is_given():
    with pytest.raises(InputError, match=r"dust\.kind is not set"):
        select_sample(SampleSettings(), table=build_archive_table())
    already_cut = SampleSettings(selection={"effective_area": "area.ecsv"})
    assert len(select_sample(already_cut, table=build_archive_table()).catalogue) == 40


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"parallax": (0.005, 0.02)}, r'no star is left after "parallax 0.005 to 0.02 mas" \(rows'),
        ({"min_radius": 3}, "disc model only"),
        ({}, "40 stars pass, over the limit of 39"),
    ],
)
def test_invalid_selections_are_rejected(monkeypatch, selection, message):
    monkeypatch.setattr(sample_module, "MAX_STARS", 39)
    with pytest.raises(InputError, match=message):
        select_stars(build_archive_table(), selection)


def test_selection_imports_no_slow_libraries():
    code = "import sys, mpidyn.selection.sample; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"astropy.coordinates", "healpy", "pyvo", "matplotlib"} & set(modules)
