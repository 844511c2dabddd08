"""Integration of a Cartesian density cube along sight lines, one slab of planes at a time."""

from dataclasses import replace

import healpy
import numpy as np
from scipy.ndimage import map_coordinates
from tqdm import tqdm

from mpidyn.astro.distance_modulus import modulus_to_distance
from mpidyn.astro.frames import compute_unit_vector
from mpidyn.numerics.arrays import Array
from mpidyn.preprocessing.dust.cube_file import DustCube
from mpidyn.preprocessing.dust.grid import DustGrid, compute_lost_scatter, draw_test_points
from mpidyn.selection.dust.compact_map import DustMap, quantise_reddening

_SLAB_VOXEL_COUNT, _TEST_RAY_COUNT, _TEST_DISTANCE_COUNT = 2**24, 10_000, 40


def integrate_cube(cube: DustCube, grid: DustGrid, distances: tuple[float, float]) -> DustMap:
    """Tabulate E(B−V) towards the cells' centres, over `distances` (kpc) within the cube."""
    extent = np.maximum(cube.sun_index, np.subtract(cube.array.shape, 1) - cube.sun_index)
    corner = float(np.linalg.norm(extent * cube.voxel_size)) / 1000
    near, far = min(*distances, corner / 2), min(max(distances), corner)
    nside, pixel, moduli = grid.build_cells((near, far))
    theta, l = healpy.pix2ang(nside, pixel, nest=True)
    values, first, last = _integrate_rays(cube, l, np.pi / 2 - theta, modulus_to_distance(moduli))
    if not np.any(quanta := quantise_reddening(values)):
        raise ValueError("the reddening is zero on every sight line; check --unit and --voxel-size")
    dust_map = DustMap(nside, pixel, moduli, quanta, last, unit="ebv")
    l, b, modulus = draw_test_points(_TEST_RAY_COUNT, moduli)
    distance = modulus_to_distance(np.sort(modulus[:_TEST_DISTANCE_COUNT]))
    compact = dust_map.compute_reddening(l[:, None], b[:, None], distance)
    scatter = compute_lost_scatter(_integrate_rays(cube, l, b, distance)[0], compact)
    return replace(dust_map, lost_scatter=scatter, min_reliable_distance=np.minimum(first, last))


def _integrate_rays(cube: DustCube, l: Array, b: Array, knots: Array) -> tuple[Array, Array, Array]:
    """Return E(B−V) at (ray, knot), and each ray's first and last distance with data (kpc).

    The midpoint rule samples the trilinear density at steps of at most half a voxel. NaN and the
    space beyond the outermost voxel centres contribute nothing.
    """
    slope = compute_unit_vector(l, b)[cube.axes] * (1000 / cube.voxel_size)[:, None]  # voxels/kpc
    order = np.argsort(slope[0])  # at one distance, a slab's rays are then contiguous
    slope, sun = slope[:, order], cube.sun_index
    edges = np.union1d(np.arange(0, knots[-1], abs(cube.voxel_size).min() / 2000), knots)
    column = np.zeros((len(knots), len(l)), np.float32)
    first, last = np.full(len(l), np.inf, np.float32), np.zeros(len(l), np.float32)
    plane_count, *plane_shape = cube.array.shape
    slab_size = max(1, _SLAB_VOXEL_COUNT // int(np.prod(plane_shape)))
    for start in tqdm(range(0, plane_count, slab_size), unit="slab", leave=False, disable=None):
        offset = max(start - 1, 0)  # the margin absorbs rounding at the slab's faces
        slab = np.asarray(cube.array[offset : start + slab_size + 2], np.float32)
        origin, faces = sun - (offset, 0, 0), np.array([start, start + slab_size]) - sun[0]
        for near, far, knot in zip(edges, edges[1:], knots.searchsorted(edges[1:]), strict=False):
            rays = slice(*slope[0].searchsorted(faces / (midpoint := (near + far) / 2)))
            indices = origin[:, None] + midpoint * slope[:, rays]
            density = map_coordinates(slab, indices, order=1, cval=np.nan)
            finite = np.isfinite(density)
            column[knot, rays] += np.where(finite, density, 0) * (1000 * cube.factor * (far - near))
            np.minimum(first[rays], near, out=first[rays], where=finite)
            np.maximum(last[rays], far, out=last[rays], where=finite)
    inverse = np.argsort(order)
    return column.cumsum(axis=0, out=column).T[inverse], first[inverse], last[inverse]
