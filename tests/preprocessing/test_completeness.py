import sys
from types import SimpleNamespace

import healpy
import numpy as np
import pytest
from astropy.table import Table

from mpidyn.astro import healpix
from mpidyn.astro.frames import convert_to_equatorial
from mpidyn.cli.prepare import run_prepare_command
from mpidyn.errors import InputError
from mpidyn.preprocessing.completeness.mask import (
    SkyStars,
    compute_pixel_percentile,
    compute_sky_mask,
)
from mpidyn.preprocessing.settings import CompletenessStep
from mpidyn.selection.completeness import read_completeness
from mpidyn.selection.parallax_errors import ParallaxErrors

NSIDE, PIXEL_COUNT = 8, 768


def find_neighbours(pixel):
    return {int(p) for p in healpy.get_all_neighbours(NSIDE, pixel) if p >= 0}


def find_masked_pixels(overrides, observations=None, **options):
    def build_stars(counts):
        pixel = np.repeat(np.arange(PIXEL_COUNT), counts)
        return SkyStars(np.arange(len(pixel)), pixel, np.full(len(pixel), 9.0), NSIDE)

    counts = np.full(PIXEL_COUNT, 100)
    counts[list(overrides)] = list(overrides.values())
    step = CompletenessStep(output="unused", **options)
    mask = compute_sky_mask(
        build_stars(counts), build_stars(np.full(PIXEL_COUNT, 100)), observations, step
    )
    return set(np.flatnonzero(~mask.kept).tolist())


def test_count_rule_tests_the_pixel_and_its_neighbourhood():
    assert find_masked_pixels({400: 84, 100: 85}) == {400}
    assert find_masked_pixels({400: 84}, min_ratio=0.8) == set()
    common_neighbours = find_neighbours(400) & find_neighbours(401)
    assert find_masked_pixels({400: 0, 401: 0}) == {400, 401} | common_neighbours


@pytest.mark.parametrize(
    ("star_count", "count", "is_masked"),
    [(21, 9, True), (19, 9, False), (11, 7, True), (9, 7, False)],
)
def test_observation_rule_masks_neighbours(star_count, count, is_masked):
    observations = np.full((PIXEL_COUNT, 100), 30.0)
    observations[400, :star_count] = count
    assert find_masked_pixels({}, observations.ravel()) == (
        {400} | find_neighbours(400) if is_masked else set()
    )


def test_island_rule_masks_pixels_with_six_masked_neighbours():
    ring = sorted(find_neighbours(400))
    assert 400 in find_masked_pixels(dict.fromkeys(ring[:6], 84))
    assert 400 not in find_masked_pixels(dict.fromkeys(ring[:5], 84))


def test_pixel_percentiles_match_numpy():
    generator = np.random.default_rng(1)
    pixel, values = generator.integers(1, 30, 200), generator.random(200)
    actual = compute_pixel_percentile(pixel, values, 20, 30)
    assert np.isnan(actual[0])
    for p in np.unique(pixel):
        assert actual[p] == pytest.approx(np.percentile(values[pixel == p], 20))


def compute_true_completeness(b, m):
    return 0.97 - 0.06 * np.sin(b) ** 2 - 0.03 * (m - 9.5) ** 2


@pytest.fixture(scope="module", name="survey")
def write_survey(tmp_path_factory):
    """A survey with half the completeness at the north pole, and few scans at the south pole."""
    directory, generator, count = (
        tmp_path_factory.mktemp("survey"),
        np.random.default_rng(2),
        400_000,
    )
    l, b = generator.uniform(0, 2 * np.pi, count), np.arcsin(generator.uniform(-1, 1, count))
    m = generator.uniform(7.2, 11.3, count)
    ra, dec = np.degrees(convert_to_equatorial(l, b))
    table = Table({"ra": ra, "dec": dec, "v_mag": m})
    table.write(directory / "reference.fits")
    table["parallax_error"] = 0.3 * np.exp(0.1 * (m - 9) + 0.2 * generator.standard_normal(count))
    table["astrometric_n_good_obs_al"] = np.where(b < -1.2, 45, 150)
    detected = generator.random(count) < compute_true_completeness(b, m) * np.where(b > 1.0, 0.5, 1)
    table[detected].write(directory / "survey.fits")
    return [
        str(directory / "survey.fits"),
        str(directory / "reference.fits"),
        "--magnitude",
        "v_mag",
    ]


def test_mask_completeness_and_errors_are_recovered(survey, tmp_path):
    run_prepare_command(
        ["completeness", *survey, "--nside", "8", "--output", str(tmp_path / "c.fits")]
    )
    actual, (_, b) = read_completeness(tmp_path / "c.fits"), healpix.compute_pixel_centres(NSIDE)
    kept = actual.values.any(axis=1)
    assert not kept[(b > 1.0) | (b < -1.1)].any()
    assert kept[abs(b) < 0.7].mean() > 0.98
    m, pixel = np.array([7.5, 8.4, 9.5, 11.0]), np.flatnonzero(kept & (abs(b) < 0.7))[:, None]
    np.testing.assert_allclose(
        actual.interpolate_values(pixel, m), compute_true_completeness(b[pixel], m), atol=0.035
    )
    assert (
        np.std(actual.interpolate_values(pixel, m) - compute_true_completeness(b[pixel], m)) < 0.01
    )
    assert not actual.interpolate_values(pixel, [7.4, 11.1]).any()
    errors = ParallaxErrors.read(tmp_path / "c_errors.ecsv", "V")
    assert errors.interpolate_percentile(10.0, 84.1) == pytest.approx(0.3 * np.exp(0.3), rel=0.01)
    assert (actual.band, (tmp_path / "c.png").exists()) == ("V", True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--min-ratio", "2"], "whole sky is masked"),
        (["--nside", "12"], "--nside: expected a power of 2"),
        (["--nside", "4096"], "exceeds the limit"),
        (["--mask-magnitudes", "15", "16"], "magnitudes that both cover"),
        (["--fit-magnitudes", "15", "16"], "no unmasked star"),
        (["--observations", "visits"], 'no column "visits"'),
        (["--reference-magnitude", "Gmag"], "expected magnitudes in band V"),
        (["--gaiaunlimited", "DR3"], "either"),
    ],
)
def test_invalid_options_create_no_files(survey, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        run_prepare_command(
            ["completeness", *survey, *options, "--output", str(tmp_path / "c.fits")]
        )
    assert not list(tmp_path.iterdir())


def test_gaiaunlimited_function_is_tabulated(tmp_path, monkeypatch):
    class Function:
        def __init__(self, limit):
            self.limit = limit

        def query(self, coords, gmag):
            assert coords.shape == gmag.shape
            return np.where(coords.galactic.b.deg > 0, np.minimum(self.limit - gmag, 1), np.nan)

    module = SimpleNamespace(Function=Function)
    monkeypatch.setitem(sys.modules, "gaiaunlimited.selectionfunctions", module)
    options = ["--gaiaunlimited", "Function", "--option", "limit=20.5", "--nside", "4"]
    run_prepare_command(["completeness", *options, "--output", str(tmp_path / "c.fits")])
    actual = read_completeness(tmp_path / "c.fits")
    pixel = actual.find_pixels(2.0, np.array([[0.5], [-0.5]]))
    np.testing.assert_allclose(
        actual.interpolate_values(pixel, [12, 20.1, 21]), [[1, 0.4, 0], [0, 0, 0]], atol=1e-6
    )
