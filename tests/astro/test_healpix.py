import healpy
import numpy as np
import pytest

from mpidyn.astro import healpix


@pytest.mark.parametrize(
    ("nside", "nested"), [(1, False), (3, False), (64, False), (1, True), (16, True), (4096, True)]
)
def test_pixels_match_healpy(nside, nested):
    generator = np.random.default_rng(1)
    lon = np.r_[generator.uniform(-7, 14, 50_000), 0.3, 0.3, 0.0, -1e-20]
    lat = np.r_[np.arcsin(generator.uniform(-1, 1, 50_000)), np.pi / 2, -np.pi / 2, 1.0, 0.123]
    expected = healpy.ang2pix(nside, np.pi / 2 - lat, lon, nest=nested)
    actual = healpix.find_pixels(nside, lon, lat, nested)
    np.testing.assert_array_equal(actual[:-1], expected[:-1])
    assert actual[-1] in healpy.ang2pix(nside, np.pi / 2 - lat[-1], [-1e-9, 1e-9], nest=nested)


@pytest.mark.parametrize("nside", [1, 3, 16])
def test_pixel_centres_match_healpy(nside):
    colatitude, lon = healpy.pix2ang(nside, np.arange(12 * nside**2))
    np.testing.assert_allclose(
        healpix.compute_pixel_centres(nside), [lon, np.pi / 2 - colatitude], atol=1e-13
    )


def test_non_finite_direction_has_pixel_minus_one():
    assert healpix.find_pixels(4, [np.nan, 1.0], [0.0, np.inf]).tolist() == [-1, -1]
