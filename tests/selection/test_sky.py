import subprocess
import sys

import healpy
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits

from mpidyn.errors import InputError
from mpidyn.selection.completeness import CompletenessMap, read_completeness
from mpidyn.selection.dust.extinction import Dust
from mpidyn.selection.sky import SkySelection
from mpidyn.settings.selection import SelectionSettings

L, B = np.random.default_rng(2).uniform([0, -1.5], [2 * np.pi, 1.5], (3000, 2)).T
STARS = SkyCoord(L, B, unit="rad", frame="galactic")
VALUES = np.random.default_rng(3).random((768, 3)).astype(np.float32)


def build_sky(band=None, **keys):
    return SkySelection.from_settings(SelectionSettings(**keys), Dust(), band)


@pytest.fixture(name="path")
def write_map(tmp_path):
    CompletenessMap(VALUES, np.array([8.0, 9.0, 11.0]), band="V").write(tmp_path / "map.fits")
    return tmp_path / "map.fits"


@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("coord", "frame"), [("G", "galactic"), ("C", "icrs"), ("E", "barycentricmeanecliptic")]
)
def test_healpy_mask_is_read_in_any_ordering_and_frame(tmp_path, coord, frame, nested, partial):
    mask = np.random.default_rng(4).choice([0.0, 1.0, healpy.UNSEEN], 3072)
    healpy.write_map(tmp_path / "m.fits", mask, nest=nested, coord=coord, partial=partial)
    position = STARS.transform_to(frame).spherical
    expected = (
        mask[healpy.ang2pix(16, position.lon.deg, position.lat.deg, nest=nested, lonlat=True)] > 0
    )
    selection = build_sky(completeness=tmp_path / "m.fits")
    np.testing.assert_array_equal(selection.covers_directions(L, B), expected)
    np.testing.assert_array_equal(selection.compute_completeness(L, B, 9.0), expected)


def test_completeness_is_linear_between_magnitudes_and_constant_beyond(path):
    bright, middle, faint = VALUES[healpy.ang2pix(8, np.pi / 2 - B, L)].T
    actual = build_sky(completeness=path).compute_completeness(
        L[:, None], B[:, None], [5, 8.5, 10.5, 11, 20]
    )
    expected = [bright, (bright + middle) / 2, (middle + 3 * faint) / 4, faint, faint]
    np.testing.assert_allclose(actual.T, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("ORDERING", None, "does not give ORDERING"),
        ("COORDSYS", None, "does not give COORDSYS"),
        ("COORDSYS", "unknown", 'COORDSYS = "UNKNOWN"'),
        ("MAG2", None, "MAG1 to MAG3"),
        ("MAG2", 12.0, "must increase"),
        ("NSIDE", 16, "NSIDE = 16"),
        ("NSIDE", 8192, "exceeds the limit"),
        ("BAND", "G", 'made for band "G"'),
    ],
)
def test_invalid_header_is_rejected(path, key, value, message):
    with fits.open(path, mode="update") as file:
        del file[1].header[key]
        if value is not None:
            file[1].header[key] = value
    with pytest.raises(InputError, match=message):
        build_sky("V", completeness=path)


def test_percentages_and_truncated_files_are_rejected(tmp_path, path):
    CompletenessMap(100 * VALUES[:, :1], np.empty(0)).write(tmp_path / "percent.fits")
    with pytest.raises(InputError, match="fraction from 0 to 1"):
        read_completeness(tmp_path / "percent.fits")
    for length in (100, 8000):
        (tmp_path / "cut.fits").write_bytes(path.read_bytes()[:length])
        with pytest.raises(InputError, match=r"cut\.fits"):
            read_completeness(tmp_path / "cut.fits")


def test_sky_cuts_match_astropy():
    cone = SkyCoord(350, 10, unit="deg", frame="galactic")
    l, b, dec = STARS.l.deg, STARS.b.deg, STARS.icrs.dec.deg
    cases = [
        ({"latitude": (0, 30)}, (b > 0) & (b < 30)),
        ({"longitude": (300, 20)}, (l > 300) | (l < 20)),
        ({"longitude": (-60, 20)}, (l > 300) | (l < 20)),
        ({"longitude": (0, 360)}, l >= 0),
        ({"min_declination": -30, "max_declination": 0}, (dec > -30) & (dec < 0)),
        ({"exclude": [{"l": 350, "b": 10, "radius": 25}]}, STARS.separation(cone).deg > 25),
    ]
    for keys, expected in cases:
        np.testing.assert_array_equal(build_sky(**keys).covers_directions(L, B), expected)
        assert build_sky(**keys).compute_completeness(L[0], B[0], 9.0) == expected[0]
    limited = build_sky(min_magnitude=0.0, max_magnitude=11.0)
    assert limited.compute_completeness(1.0, 0.0, [-1, 5, 12]).tolist() == [0, 1, 0]


def test_reading_a_map_imports_neither_healpy_nor_matplotlib(path):
    code = (
        "import sys, mpidyn.selection.survey_simulator, mpidyn.selection.completeness as c;"
        "c.read_completeness(sys.argv[1]);"
        "sys.exit(bool({'healpy', 'matplotlib'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code, path], check=True)


def test_limits_in_magnitude_are_the_tighter_of_the_cuts_and_the_map(tmp_path, path):
    window = CompletenessMap(np.tile([0.0, 0, 1, 1, 0], (12, 1)), np.array([6.0, 7, 8, 9, 10]))
    window.write(tmp_path / "window.fits")
    limited = build_sky(completeness=tmp_path / "window.fits", min_magnitude=5, max_magnitude=9.5)
    assert limited.magnitude_limits == (7, 9.5)
    assert build_sky(completeness=path).magnitude_limits == (None, None)
