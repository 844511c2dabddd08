"""Tabulation of a three-dimensional dustmaps query as a compact map."""

import inspect
from collections.abc import Callable
from dataclasses import replace

import healpy
import numpy as np
from astropy.coordinates import SkyCoord
from tqdm import tqdm

from mpidyn.astro.distance_modulus import modulus_to_distance
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array
from mpidyn.preprocessing.dust.grid import DustGrid, compute_lost_scatter, draw_test_points
from mpidyn.selection.dust.compact_map import DustMap, quantise_reddening

_CHUNK_SIZE, _TEST_POINT_COUNT = 2**13, 100_000


def tabulate_dust_query(
    query: Callable[..., Array], grid: DustGrid, distances: tuple[float, float], factor: float
) -> DustMap:
    """Sample `factor` × `query(SkyCoord)`, a cumulative E(B−V) or NaN, over `distances` (kpc)."""
    # Several maps return a random draw by default.
    mode = inspect.signature(query).parameters.get("mode")
    options = {"mode": "mean"} if mode and str(mode.default).startswith("random") else {}

    def sample_reddening(l: Array, b: Array, modulus: Array) -> Array:
        points = np.broadcast_arrays(l, b, modulus_to_distance(modulus))
        coordinates = SkyCoord(*map(np.ravel, points), unit=("rad", "rad", "kpc"), frame="galactic")
        return factor * np.asarray(query(coordinates, **options), float).reshape(points[0].shape)

    nside, pixel, moduli = grid.build_cells(distances)
    chunks, change = [], np.zeros(2)
    for first in tqdm(range(0, len(pixel), _CHUNK_SIZE), unit="chunk", leave=False, disable=None):
        rows = slice(first, first + _CHUNK_SIZE)
        theta, l = healpy.pix2ang(nside[rows, None], pixel[rows, None], nest=True)
        values = sample_reddening(l, np.pi / 2 - theta, moduli)
        steps, covered = np.diff(values), np.isfinite(values).any(axis=1)
        change += np.sum(steps, where=steps > 0), -np.sum(steps, where=steps < 0)
        filled, max_distance = _fill_gaps(values[covered], modulus_to_distance(moduli))
        chunks.append((covered, quantise_reddening(filled), max_distance))
    rise, fall = change
    if fall >= rise / 2:
        raise InputError(
            "--query: its values do not grow with distance, so it is a map of density, or has only "
            "two dimensions; choose a cumulative one (for Edenhofer's, --option integrated=true)"
        )
    kept, quanta, max_distance = map(np.concatenate, zip(*chunks, strict=True))
    dust_map = DustMap(nside[kept], pixel[kept], moduli, quanta, max_distance, unit="ebv")
    l, b, modulus = draw_test_points(_TEST_POINT_COUNT, moduli)
    compact = dust_map.compute_reddening(l, b, modulus_to_distance(modulus))
    scatter = compute_lost_scatter(sample_reddening(l, b, modulus), compact)
    return replace(dust_map, lost_scatter=scatter)


def _fill_gaps(values: Array, distance: Array) -> tuple[Array, Array]:
    """Return the profiles without NaN, and the last distance at which each was finite.

    A profile is proportional to distance before its first finite value, and constant in later gaps.
    """
    finite = np.isfinite(values)
    first = finite.argmax(axis=1)[:, None]
    latest = np.maximum.accumulate(np.where(finite, np.arange(len(distance)), first), axis=1)
    filled = np.take_along_axis(values, latest, axis=1) * np.minimum(distance / distance[first], 1)
    return filled, distance[latest[:, -1]].astype(np.float32)
