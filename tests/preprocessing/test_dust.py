from dataclasses import replace

import h5py
import healpy
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from dustmaps.bayestar import BayestarQuery

from mpidyn.cli.prepare import run_prepare_command
from mpidyn.errors import InputError
from mpidyn.preprocessing.dust import bayestar
from mpidyn.preprocessing.dust.grid import DustGrid
from mpidyn.preprocessing.dust.query import tabulate_dust_query
from mpidyn.selection.dust.compact_map import QUANTUM, read_dust_map

MODULI = np.linspace(4, 18.875, 120)
L, B, MODULUS = np.random.default_rng(1).uniform([0, -1.5, 2], [6.28, 1.5, 20], (5000, 3)).T
DISTANCE = 10 ** (MODULUS / 5 - 2)
POINTS = SkyCoord(L, B, DISTANCE, unit=("rad", "rad", "kpc"), frame="galactic")


@pytest.fixture(scope="module", name="source")
def write_bayestar(tmp_path_factory):
    """Bayestar's layout: shuffled nested pixels of nside 2, 8 and 16, with a hole in the sky."""
    generator = np.random.default_rng(2)
    nside = np.repeat([2, 8, 16], [10, 240, 1090])
    pixel = np.r_[0:10, 160:400, 1600:2690]
    fields = [("nside", "u4"), ("healpix_index", "u8"), ("converged", "u1")]
    info = np.zeros(len(pixel), [*fields, ("DM_reliable_min", "f4"), ("DM_reliable_max", "f4")])
    info["nside"], info["healpix_index"], info["converged"] = nside, pixel, 1
    info["DM_reliable_max"] = generator.choice([9.0, 14.0, np.nan], len(pixel))
    info["DM_reliable_min"] = generator.choice([3.0, 6.5, 8.4], len(pixel))
    growth = generator.lognormal(0, 0.2, (len(pixel), 1)) * generator.random((len(pixel), 120))
    best_fit = (growth / 50).cumsum(axis=1).astype("f4")
    path = tmp_path_factory.mktemp("dust") / "bayestar.h5"
    with h5py.File(path, "w") as file:
        file["pixel_info"] = generator.permutation(info)
        file["pixel_info"].attrs["DM_bin_edges"] = MODULI
        file["best_fit"], file["samples"] = best_fit, best_fit[:, None]
    return path


def test_full_resolution_values_and_reliable_range_match_dustmaps(source, monkeypatch):
    monkeypatch.setattr(bayestar, "_CHUNK_SIZE", 100)
    with h5py.File(source) as file:
        compact = bayestar.convert_bayestar(file, DustGrid(16, (), 0.125), source)
    expected, flags = BayestarQuery(str(source)).query(POINTS, mode="best", return_flags=True)
    assert 0.1 < np.isnan(expected).mean() < 0.3
    profile = replace(compact, min_reliable_distance=None).compute_reddening(L, B, DISTANCE)
    np.testing.assert_allclose(profile, expected, atol=0.51 * QUANTUM)
    cell = compact.find_cells(L, B)
    reliable = (cell >= 0) & (compact.reliable_distance[cell] >= DISTANCE)
    reliable &= compact.min_reliable_distance[cell] <= DISTANCE
    np.testing.assert_array_equal(reliable, flags["reliable_dist"])
    assert compact.lost_scatter < 1e-3


def test_merged_cells_store_the_mean_and_the_lost_scatter(source, tmp_path):
    options = ["--nside", "4", "--latitudes", "90", "--output", str(tmp_path / "d.h5")]
    run_prepare_command(["dust", str(source), *options])
    compact, query = read_dust_map(tmp_path / "d.h5"), BayestarQuery(str(source))
    l, b = healpy.pix2ang(16, np.arange(3072), nest=True, lonlat=True)
    fine = query.query(
        SkyCoord(l, b, 1.0, unit=("deg", "deg", "kpc"), frame="galactic"), mode="best"
    )
    mean = np.repeat(fine.reshape(-1, 16).mean(axis=1), 16)
    np.testing.assert_allclose(
        compact.compute_reddening(*np.radians([l, b]), 1.0), mean, atol=QUANTUM
    )
    measured = np.sqrt(np.nanmean((fine - mean) ** 2) / np.nanmean(mean**2))
    assert compact.lost_scatter == pytest.approx(measured, rel=0.1)
    assert (compact.unit, (tmp_path / "d.png").exists()) == ("bayestar", True)
    assert 0.03 < compact.min_reliable_distance.min() < compact.min_reliable_distance.max() < 0.48


def test_cells_are_smallest_in_the_plane():
    def query_reddening(coords):
        distance = coords.distance.kpc
        return np.where(
            (distance > 0.09) & (distance < 1.1) & (coords.b.deg < 60), distance, np.nan
        )

    compact = tabulate_dust_query(
        query_reddening, DustGrid(32, (10.0, 30.0), 0.25), (0.01, 10.0), 0.5
    )
    assert compact.nside[compact.find_cells(1.0, np.radians([1, -20, 45]))].tolist() == [32, 16, 8]
    actual = compact.compute_reddening(1.0, 0.0, [0.005, 0.03, 0.5, 5.0])
    np.testing.assert_allclose(actual, [0.0025, 0.015, 0.25, 0.5], atol=1e-3)
    np.testing.assert_allclose(compact.reliable_distance, 1, rtol=1e-6)
    assert compact.find_cells(1.0, 1.4) == -1


@pytest.mark.parametrize("values", [lambda c: np.cos(c.b.rad), lambda c: 1 / c.distance.kpc])
def test_non_cumulative_query_is_rejected(values):
    with pytest.raises(InputError, match="do not grow with distance"):
        tabulate_dust_query(values, DustGrid(2, (), 1.0), (0.1, 1.0), 1.0)


@pytest.mark.parametrize(("factor", "unit"), [(1, "bayestar"), (2, "ebv")])
def test_dustmaps_class_is_tabulated_with_its_unit(source, tmp_path, factor, unit):
    arguments = ["dust", "--query", "bayestar.BayestarQuery", "--option", f"map_fname={source}"]
    arguments += ["--nside", "16", "--latitudes", "90", "--output", str(tmp_path / "d.h5")]
    with pytest.raises(InputError, match="--to-reddening"):
        run_prepare_command(arguments)
    arguments += ["--to-reddening", str(factor), "--distances", "0.01", "100", "--step", "0.125"]
    run_prepare_command(arguments)
    compact = read_dust_map(tmp_path / "d.h5")
    assert compact.unit == unit
    actual = compact.compute_reddening(L, B, DISTANCE)
    expected = factor * BayestarQuery(str(source)).query(POINTS, mode="best")
    np.testing.assert_allclose(actual, expected, atol=2 * QUANTUM)


def test_unknown_files_and_oversized_grids_are_rejected(tmp_path):
    h5py.File(tmp_path / "empty.h5", "w").close()
    with pytest.raises(InputError, match="pixel_info"):
        run_prepare_command(
            ["dust", str(tmp_path / "empty.h5"), "--output", str(tmp_path / "d.h5")]
        )
    with pytest.raises(InputError, match="exceeds the limit"):
        tabulate_dust_query(np.cos, DustGrid(4096, (), 0.25), (0.1, 10.0), 1.0)
