"""Conversion of Bayestar's HDF5 file (Green et al. 2019) to the compact map, in row chunks."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import healpy
import numpy as np
from scipy.sparse import csr_array
from tqdm import tqdm

from mpidyn.astro.distance_modulus import modulus_to_distance
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array
from mpidyn.preprocessing.dust.grid import TEST_MODULI, DustGrid, compute_lost_scatter
from mpidyn.selection.dust.compact_map import DustMap, check_dust_map_size, quantise_reddening

_CHUNK_SIZE, _TEST_ROW_COUNT, _MAX_NSIDE = 2**16, 50_000, 2**20


def convert_bayestar(file: Any, grid: DustGrid, path: Path) -> DustMap:
    """Average the best fit in the h5py `file` over each cell; omit partly covered cells."""
    pixel_info, best_fit = file["pixel_info"], file["best_fit"]
    moduli = np.asarray(pixel_info.attrs["DM_bin_edges"], float)
    if best_fit.shape != (len(pixel_info), len(moduli)) or not np.all(np.diff(moduli) > 0):
        raise ValueError("/best_fit does not match the pixels and DM_bin_edges")
    check_dust_map_size(len(pixel_info), len(moduli) // 8, path)
    info = pixel_info[:]
    nside, pixel = info["nside"].astype(np.int64), info["healpix_index"].astype(np.int64)
    cell_nside, cell_pixel, cell = _assign_cells(nside, pixel, grid)
    stride = max(1, round(grid.step / np.median(np.diff(moduli))))
    knots = np.union1d(np.arange(0, len(moduli), stride), len(moduli) - 1)
    check_dust_map_size(len(cell_nside), len(knots), path)

    weight = (cell_nside[cell] / nside) ** 2
    mean = np.zeros((len(cell_nside), len(knots)), np.float32)
    test_rows = np.arange(0, len(cell), max(1, len(cell) // _TEST_ROW_COUNT))
    test_knots = (moduli >= TEST_MODULI[0]) & (moduli <= TEST_MODULI[1])
    source = []
    for first in tqdm(range(0, len(cell), _CHUNK_SIZE), unit="chunk", leave=False, disable=None):
        rows = slice(first, first + _CHUNK_SIZE)
        values = best_fit[rows]
        cells, index = np.unique(cell[rows], return_inverse=True)
        mean[cells] += csr_array((weight[rows], (index, np.arange(len(index))))) @ values[:, knots]
        in_chunk = (test_rows >= first) & (test_rows < rows.stop)
        source.append(values[test_rows[in_chunk] - first][:, test_knots])

    covered = np.bincount(cell, weight)
    if covered.max() > 1 + 1e-9:
        raise ValueError("its pixels overlap")
    kept = (covered > 1 - 1e-9) & np.isfinite(mean.sum(axis=1))
    if not kept.any():
        raise InputError(f"{path}: it covers no cell of the grid completely; raise --nside")

    def average_distance(modulus: Array, factor: Array | int = 1) -> Array:
        distance = np.nan_to_num(modulus_to_distance(modulus), posinf=0) * factor
        return np.bincount(cell, weight * distance)[kept].astype(np.float32)

    chunks = np.array_split(np.flatnonzero(kept), 1 + len(mean) // _CHUNK_SIZE)
    quanta = np.concatenate([quantise_reddening(mean[chunk]) for chunk in chunks])
    max_distance = average_distance(info["DM_reliable_max"], info["converged"] > 0)
    cell_nside, cell_pixel = cell_nside[kept].astype(np.int32), cell_pixel[kept]
    dust_map = DustMap(cell_nside, cell_pixel, moduli[knots], quanta, max_distance, unit="bayestar")
    theta, l = healpy.pix2ang(nside[test_rows, None], pixel[test_rows, None], nest=True)
    test_distances = modulus_to_distance(moduli[test_knots])
    compact = dust_map.compute_reddening(l, np.pi / 2 - theta, test_distances)
    scatter = compute_lost_scatter(np.concatenate(source), compact, nside[test_rows, None] ** -2.0)
    min_distance = average_distance(info["DM_reliable_min"])
    return replace(dust_map, lost_scatter=scatter, min_reliable_distance=min_distance)


def _assign_cells(nside: Array, pixel: Array, grid: DustGrid) -> tuple[Array, Array, Array]:
    """Return the cells' nside and pixel, and each source pixel's cell. Pixels are only merged."""
    if np.any((nside < 1) | (nside > _MAX_NSIDE) | (nside & (nside - 1) > 0)):
        raise ValueError("an nside is not a power of 2")
    start = pixel * (_MAX_NSIDE // nside) ** 2
    cell_nside = np.minimum(nside, grid.get_nside(start // (_MAX_NSIDE // grid.min_nside) ** 2))
    size = (_MAX_NSIDE // cell_nside) ** 2
    _, first, cell = np.unique(start // size * size, return_index=True, return_inverse=True)
    return cell_nside[first], (start // size)[first], cell
