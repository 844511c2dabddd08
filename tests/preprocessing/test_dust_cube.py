"""Cartesian cubes in each published layout, against the integral of an analytic density."""

import tracemalloc

import h5py
import healpy
import numpy as np
import pytest
from astropy.io import fits
from scipy.special import erf

from mpidyn.cli.prepare import run_prepare_command
from mpidyn.errors import InputError
from mpidyn.selection.dust.compact_map import read_dust_map

# A uniform medium and a Gaussian cloud, in A_V per pc, on a grid that is not centred on the Sun.
VOXEL, UNIFORM, PEAK, WIDTH = 10.0, 1e-3, 0.02, 45.0
CLOUD = np.array([120.0, -70.0, 40.0])
LOW, HIGH = np.array([-200.0, -300.0, -100.0]), np.array([400.0, 200.0, 160.0])
SUN = 0.5 - LOW / VOXEL
GRID = LOW + VOXEL * np.moveaxis(np.indices((61, 51, 27)), 0, -1)
DENSITY = UNIFORM + PEAK * np.exp(-((GRID - CLOUD) ** 2).sum(axis=-1) / (2 * WIDTH**2))
DIRECTIONS = np.array(healpy.pix2vec(4, np.arange(192), nest=True)).T
EDGE = np.min(np.where(DIRECTIONS > 0, HIGH, -LOW) / np.maximum(abs(DIRECTIONS), 1e-9), axis=1)
GEOMETRY = ["--voxel-size", "10", "--sun-position", *map(str, SUN)]


@pytest.fixture(autouse=True)
def skip_figure(monkeypatch):
    monkeypatch.setattr("mpidyn.preprocessing.dust.step.plot_dust", lambda *_: None)
    monkeypatch.setattr("mpidyn.preprocessing.dust.step.save_figure", lambda _, path: path.touch())


def integrate_density(distance):
    """Return the exact E(B−V) at (direction, distance in pc), constant beyond the cube's edge."""
    distance, closest = np.minimum(distance, EDGE[:, None]), (DIRECTIONS @ CLOUD)[:, None]
    peak = PEAK * np.exp((closest**2 - CLOUD @ CLOUD) / (2 * WIDTH**2))
    scale = WIDTH * np.sqrt(2)
    cloud = scale * np.sqrt(np.pi) / 2 * (erf((distance - closest) / scale) + erf(closest / scale))
    return (UNIFORM * distance + peak * cloud) / 3.1


def convert_cube(path, *options):
    output = path.with_name("dust.h5")
    grid = ["--nside", "4", "--latitudes", "90", "--output", str(output)]
    run_prepare_command(["dust", str(path), *grid, *options])
    return read_dust_map(output)


def write_fits(path, array, **header):
    fits.writeto(path, array.T.astype("f4"), fits.Header(header))
    return path


def write_hdf5(path, name, array, **attributes):
    with h5py.File(path, "a") as file:
        file.create_dataset(name, data=array, compression="gzip").attrs.update(attributes)
    return path


def build_wcs(axes="XYZ", unit="pc", first=LOW, step=(VOXEL,) * 3):
    keys = {"CTYPE": axes, "CUNIT": [unit] * 3, "CRVAL": first, "CDELT": step, "CRPIX": [1] * 3}
    return {f"{key}{n + 1}": values[n] for key, values in keys.items() for n in range(3)}


def write_vergely(directory, name="cube.fits"):
    header = dict(zip(("SUN_POSX", "SUN_POSY", "SUN_POSZ"), SUN, strict=True))
    return [write_fits(directory / name, DENSITY, STEP=10, UNIT="A0(550nm)/parsec", **header)]


def write_compressed(directory):
    return write_vergely(directory, "cube.fits.gz")


def write_edenhofer(directory, density=DENSITY):
    header = fits.Header(build_wcs() | {"CUNIT": "E of Zhang, Green, and Rix (2023)"})
    arrays = {"MEAN": density.T / 2.8, "STD.": density.T}
    hdus = [fits.ImageHDU(array, header, name) for name, array in arrays.items()]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(directory / "cube.fits")
    return [directory / "cube.fits"]


def write_permuted_wcs(directory):
    """The axes are (z, x, y) in kpc, with y reversed and at half the resolution in z."""
    wcs = build_wcs("ZXY", "kpc", (-0.1, -0.2, 0.2), (0.02, 0.01, -0.01))
    array = DENSITY[:, ::-1, ::2].transpose(2, 0, 1) * 1000 / 3.1
    return [write_fits(directory / "cube.fits", array, BUNIT="E(B-V) mag / kpc", **wcs)]


def write_stilism(directory):
    path = directory / "cube.h5"
    attributes = {"gridstep_values": [10] * 3, "gridstep_unit": np.bytes_("parsec")}
    attributes |= {"sun_position": SUN, "values_unit": "magnitude/parsec"}
    write_hdf5(path, "stilism/cube_err_distance", 0 * DENSITY)
    return [write_hdf5(path, "stilism/cube_datas", DENSITY, **attributes), "--unit", "A0/pc"]


def write_leike(directory):
    path = write_hdf5(directory / "cube.h5", "std", DENSITY)
    write_hdf5(path, "mean", DENSITY * 0.789 * np.log(10) / 2.5)
    return [path, "--axes", "xyz", *GEOMETRY, "--unit", "tauG/pc"]


def write_bare_fits(directory):
    path = write_fits(directory / "cube.fits", 31 * DENSITY.transpose(1, 2, 0))
    geometry = ["--voxel-size", "10", "--sun-position", *map(str, SUN[[1, 2, 0]])]
    return [path, "--axes", "yzx", *geometry, "--unit", "n/pc", "--to-reddening", str(1 / 96.1)]


@pytest.mark.parametrize(
    "write_cube",
    [
        write_vergely,
        write_compressed,
        write_edenhofer,
        write_permuted_wcs,
        write_stilism,
        write_leike,
        write_bare_fits,
    ],
)
def test_reddening_matches_the_analytic_integral(tmp_path, monkeypatch, write_cube):
    monkeypatch.setattr("mpidyn.preprocessing.dust.cube._SLAB_VOXEL_COUNT", 30_000)
    dust_map = convert_cube(*write_cube(tmp_path))
    distance = 10 ** (dust_map.distance_modulus / 5 + 1)
    expected = integrate_density(distance)
    assert expected.max() > 0.6
    np.testing.assert_allclose(dust_map.quanta * 5e-4, expected, rtol=0.025, atol=2e-3)
    np.testing.assert_allclose(1000 * dust_map.reliable_distance, EDGE, atol=2.6)
    assert not dust_map.min_reliable_distance.any()
    assert dust_map.unit == "ebv"
    assert 0.02 < dust_map.lost_scatter < 0.3


def test_missing_voxels_bound_the_reliable_range(tmp_path):
    radius = np.linalg.norm(GRID, axis=-1)
    density = np.where((radius > 30) & (radius < 95), 0.031, np.nan)
    dust_map = convert_cube(*write_edenhofer(tmp_path, density))
    near, far = dust_map.min_reliable_distance, dust_map.reliable_distance
    assert np.all((near >= 0.03) & (near < 0.05) & (far > 0.075) & (far <= 0.095))
    np.testing.assert_allclose(dust_map.quanta[:, -1] * 5e-4, 10 * (far - near), atol=1e-3)


def test_explore_sun_position_is_reordered(tmp_path):
    attributes = {"gridstep_values": [10] * 3, "sun_position": [5.5, 20.5, 20.5]}
    path = write_hdf5(tmp_path / "c.h5", "explore/cube_datas", np.ones((41, 41, 11)), **attributes)
    edge = np.min([200, 200, 50] / np.maximum(abs(DIRECTIONS), 1e-9), axis=1)
    dust_map = convert_cube(path, "--unit", "A0/kpc")
    np.testing.assert_allclose(1000 * dust_map.reliable_distance, edge, atol=2.6)


@pytest.mark.parametrize("suffix", [".fits", ".h5"])
def test_memory_is_bounded_by_the_slab_size(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr("mpidyn.preprocessing.dust.cube._SLAB_VOXEL_COUNT", 2**18)
    monkeypatch.setattr("mpidyn.preprocessing.dust.cube._TEST_RAY_COUNT", 100)
    array, path = np.ones((200, 200, 200), "f4"), tmp_path / f"cube{suffix}"
    write_fits(path, array) if suffix == ".fits" else write_hdf5(path, "density", array)
    geometry = ["--axes", "xyz", "--voxel-size", "1", "--sun-position", "99", "99", "99"]
    tracemalloc.start()
    convert_cube(path, *geometry, "--unit", "AV/kpc", "--distances", "0.01", "0.03")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < array.nbytes / 3


@pytest.mark.parametrize(
    ("header", "options", "message"),
    [
        ({}, [], "give --axes, --voxel-size, --sun-position, --unit"),
        (build_wcs(), [], "give --unit"),
        (build_wcs() | {"BUNIT": "mag/pc"}, [], "does not state both the quantity and the length"),
        (build_wcs() | {"BUNIT": "A_V"}, [], "does not state both the quantity and the length"),
        (build_wcs("ABC"), ["--unit", "AV/pc"], "give --axes"),
        (build_wcs() | {"PC1_2": 0.3}, [], "rotated"),
        (build_wcs(("GLON-CAR", "GLAT-CAR", "DIST"), "deg", (0, 0, 0)), [], "spherical"),
        (build_wcs(first=(7900, 0, 0)), ["--unit", "AV/pc"], "give --sun-position"),
        (build_wcs(), ["--unit", "AV/pc", "--voxel-size", "1", "2"], "1 or 3 non-zero values"),
        (build_wcs(), ["--unit", "AV/kpc", "--voxel-size", "0.01"], "zero on every sight line"),
        (build_wcs(), ["--dataset", "mean"], "--dataset, from PRIMARY"),
    ],
)
def test_incomplete_metadata_are_rejected(tmp_path, header, options, message):
    with pytest.raises(InputError, match=message):
        convert_cube(write_fits(tmp_path / "cube.fits", DENSITY, **header), *options)
    assert [path.name for path in tmp_path.iterdir()] == ["cube.fits"]


def test_one_of_several_datasets_must_be_named(tmp_path):
    path = write_hdf5(write_hdf5(tmp_path / "c.h5", "a", 2 * DENSITY), "b", DENSITY, unit="AV/pc")
    with pytest.raises(InputError, match="--dataset, from a, b"):
        convert_cube(path)
    dust_map = convert_cube(path, "--dataset", "/b", "--axes", "xyz", *GEOMETRY)
    assert dust_map.quanta.max() * 5e-4 == pytest.approx(integrate_density(1e3).max(), rel=0.02)


@pytest.mark.filterwarnings("ignore:File may have been truncated")
@pytest.mark.parametrize("write_cube", [write_vergely, write_compressed, write_stilism])
def test_truncated_files_are_rejected(tmp_path, write_cube):
    path, *options = write_cube(tmp_path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="cannot convert"):
        convert_cube(path, *options)
