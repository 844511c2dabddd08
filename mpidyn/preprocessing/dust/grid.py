"""The cells and distances of a compact dust map, and its error against its source."""

from typing import NamedTuple

import healpy
import numpy as np

from mpidyn.astro.distance_modulus import distance_to_modulus
from mpidyn.numerics.arrays import Array
from mpidyn.selection.dust.compact_map import check_dust_map_size

TEST_MODULI = (7.0, 14.0)  # a compact map is compared with its source from 0.25 to 6 kpc


class DustGrid(NamedTuple):
    """Cells are smallest in the Galactic plane, which holds the young stars and the dust."""

    nside: int  # in the plane
    latitudes: tuple[float, ...]  # nside halves beyond each of these |b| (deg)
    step: float  # in distance modulus

    @property
    def min_nside(self) -> int:
        return max(self.nside >> len(self.latitudes), 1)

    def get_nside(self, pixel: Array) -> Array:
        """Return the nside of the cells inside each nested `pixel` of `min_nside`."""
        latitude = healpy.pix2ang(self.min_nside, pixel, nest=True, lonlat=True)[1]
        return np.maximum(self.nside >> np.searchsorted(np.sort(self.latitudes), abs(latitude)), 1)

    def build_cells(self, distances: tuple[float, float]) -> tuple[Array, Array, Array]:
        """Return the all-sky cells' nside and nested pixel, and moduli over `distances` (kpc)."""
        near, far = distance_to_modulus(sorted(distances))
        moduli = np.linspace(near, far, max(1, round((far - near) / self.step)) + 1)
        check_dust_map_size(12 * self.min_nside**2, len(moduli), "--nside")
        parent = np.arange(12 * self.min_nside**2)
        nside = self.get_nside(parent)
        child_count = (nside // self.min_nside) ** 2
        check_dust_map_size(child_count.sum(), len(moduli), "--nside")
        offset = parent * child_count - (np.cumsum(child_count) - child_count)
        pixel = np.arange(child_count.sum()) + np.repeat(offset, child_count)
        return np.repeat(nside, child_count).astype(np.int32), pixel, moduli


def draw_test_points(point_count: int, moduli: Array) -> tuple[Array, Array, Array]:
    """Return isotropic (l, b) in rad, and distance moduli within TEST_MODULI and `moduli`."""
    u, v, w = np.random.default_rng(0).random((3, point_count))
    modulus = np.interp(w, (0, 1), np.clip(TEST_MODULI, moduli[0], moduli[-1]))
    return 2 * np.pi * u, np.arcsin(2 * v - 1), modulus


def compute_lost_scatter(source: Array, compact: Array, weight: Array | float = 1.0) -> float:
    """Return the rms difference over the rms reddening, which the dustiest directions dominate."""
    valid = np.isfinite(source + compact)
    total = np.sum(weight * compact**2, where=valid)
    error = np.sum(weight * (source - compact) ** 2, where=valid)
    return float(np.sqrt(error / total)) if total else 0.0
