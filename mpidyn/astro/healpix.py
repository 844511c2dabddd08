"""HEALPix pixel indices (Górski et al. 2005).

A fit needs only these two conversions. Importing healpy instead was measured to cost each worker
rank 63 MiB and 0.8 s.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from mpidyn.numerics.arrays import Array
from mpidyn.numerics.jit import jit_inline, jit_kernel


def find_pixels(nside: int, lon: ArrayLike, lat: ArrayLike, nested: bool = False) -> Array:
    """Return the pixel of each direction (rad), or −1 where the direction is not finite."""
    lon, lat = np.broadcast_arrays(lon, lat)
    index = np.empty(lon.shape, np.int64)
    lon, lat = flatten_to_float64(lon), flatten_to_float64(lat)
    _fill_pixels(int(nside), lon, lat, bool(nested), index.reshape(-1))
    return index


def compute_pixel_centres(nside: int) -> tuple[Array, Array]:
    """Longitude and latitude (rad) of every pixel's centre, in RING order."""
    ring = np.arange(1, 4 * nside)
    quarter = np.minimum(np.minimum(ring, 4 * nside - ring), nside)
    polar = np.sign(2 * nside - ring) * (1 - quarter**2 / (3 * nside**2))
    z = np.where(quarter < nside, polar, (4 - 2 * ring / nside) / 3)
    shift = np.where((quarter < nside) | ((ring - nside) % 2 == 0), 0.5, 0.0)
    length = 4 * quarter
    offset = np.arange(12 * nside**2) - np.repeat(np.cumsum(length) - length - shift, length)
    return offset * np.repeat(2 * np.pi / length, length), np.repeat(np.arcsin(z), length)


def flatten_to_float64(values: ArrayLike) -> Array:
    """Return a writable, flat float64 copy, so that a kernel is compiled for one array type."""
    return np.array(values, np.float64, order="C").reshape(-1)


@jit_inline
def _compute_face_coordinates(nside: int, lon: float, lat: float) -> tuple[int, int, int]:
    """Return the base pixel, and the north-east and north-west offsets from its south corner."""
    z = math.sin(lat)
    turn = lon * (2 / math.pi)
    turn = min(turn - 4 * math.floor(turn / 4), 4 - 1e-15)
    if abs(z) <= 2 / 3:
        rising = int(nside * (0.5 + turn - 0.75 * z))
        falling = int(nside * (0.5 + turn + 0.75 * z))
        first, second = rising // nside, falling // nside
        face = 4 + first % 4 if first == second else first if first < second else 8 + second
        return face, falling - second * nside, nside - 1 - (rising - first * nside)
    quadrant = int(turn)
    from_pole = nside * math.sqrt(3 * (1 - abs(z)))
    east = min(int((turn - quadrant) * from_pole), nside - 1)
    west = min(int((1 + quadrant - turn) * from_pole), nside - 1)
    if z > 0:
        return quadrant, nside - 1 - west, nside - 1 - east
    return 8 + quadrant, east, west


@jit_inline
def _interleave_zero_bits(value: int) -> int:
    value = (value | value << 16) & 0x0000FFFF0000FFFF
    value = (value | value << 8) & 0x00FF00FF00FF00FF
    value = (value | value << 4) & 0x0F0F0F0F0F0F0F0F
    value = (value | value << 2) & 0x3333333333333333
    return (value | value << 1) & 0x5555555555555555


@jit_inline
def _compute_ring_index(nside: int, face: int, x: int, y: int) -> int:
    ring = (2 + face // 4) * nside - x - y - 1
    if ring < nside:
        quarter, ring_start, shift = ring, 2 * ring * (ring - 1), 0
    elif ring > 3 * nside:
        quarter = 4 * nside - ring
        ring_start, shift = 12 * nside * nside - 2 * quarter * (quarter + 1), 0
    else:
        quarter, shift = nside, (ring - nside) & 1
        ring_start = 2 * nside * (nside - 1) + 4 * nside * (ring - nside)
    meridian = 2 * (face & 3) + (face // 4 != 1)
    offset = (meridian * quarter + x - y - 1 + shift) // 2
    return ring_start + (offset + 4 * quarter if offset < 0 else offset)


@jit_kernel
def _fill_pixels(nside: int, lon: Array, lat: Array, nested: bool, index: Array) -> None:
    for i in range(len(index)):
        if not abs(lon[i] + lat[i]) < math.inf:
            index[i] = -1
            continue
        face, x, y = _compute_face_coordinates(nside, lon[i], lat[i])
        if nested:
            index[i] = (
                face * nside * nside + _interleave_zero_bits(x) + 2 * _interleave_zero_bits(y)
            )
        else:
            index[i] = _compute_ring_index(nside, face, x, y)
