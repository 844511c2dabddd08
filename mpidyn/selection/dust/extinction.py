"""Extinction along the line of sight: none, the toy model, or a map."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array
from mpidyn.selection.dust.compact_map import DustMap, read_dust_map
from mpidyn.selection.dust.extinction_law import (
    OB_COLOUR,
    SOLAR_COLOUR,
    compute_default_coefficient,
    is_colour_dependent,
)
from mpidyn.selection.dust.toy_model import compute_toy_extinction
from mpidyn.settings.selection import DustSettings

_MAP_SCATTER = 0.1  # the assumed fractional error of a published map, before compaction


@dataclass(frozen=True, eq=False)
class Dust:
    """No dust, and the interface of every kind. Angles are Galactic, in radians; all broadcast.

    A star's true extinction is the computed one × (1 + `scatter` × a standard normal).
    """

    scatter: float = 0.0

    @property
    def is_none(self) -> bool:
        return type(self) is Dust

    @property
    def nside(self) -> int | None:
        """The resolution of a map's finest pixels."""
        return None

    def compute_extinction(self, l: ArrayLike, b: ArrayLike, distance_kpc: ArrayLike) -> Array:
        """Return magnitudes in the catalogue's band, or NaN outside the sky coverage."""
        return np.zeros(np.broadcast(l, b, distance_kpc).shape)

    def covers_directions(self, l: ArrayLike, b: ArrayLike) -> Array:
        return np.ones(np.broadcast(l, b).shape, bool)

    def is_reliable(self, l: ArrayLike, b: ArrayLike, distance_kpc: ArrayLike) -> Array:
        """Whether each position is within the range of distances that the map marks reliable."""
        return np.ones(np.broadcast(l, b, distance_kpc).shape, bool)


@dataclass(frozen=True, eq=False, kw_only=True)
class ToyDust(Dust):
    scale: float

    def compute_extinction(self, l: ArrayLike, b: ArrayLike, distance_kpc: ArrayLike) -> Array:
        return self.scale * compute_toy_extinction(l, b, distance_kpc)


@dataclass(frozen=True, eq=False, kw_only=True)
class MappedDust(Dust):
    map: DustMap
    coefficient: float
    scale: float = 1.0
    coefficient_origin: str = "as given"

    @property
    def nside(self) -> int:
        return self.map.max_nside

    def compute_extinction(self, l: ArrayLike, b: ArrayLike, distance_kpc: ArrayLike) -> Array:
        return self.coefficient * self.scale * self.map.compute_reddening(l, b, distance_kpc)

    def covers_directions(self, l: ArrayLike, b: ArrayLike) -> Array:
        return np.asarray(self.map.find_cells(l, b) >= 0)

    def is_reliable(self, l: ArrayLike, b: ArrayLike, distance_kpc: ArrayLike) -> Array:
        is_near, is_far = self._find_unreliable(l, b, distance_kpc)
        return ~(is_near | is_far)

    def describe_use(self, l: Array, b: Array, distance_kpc: Array) -> list[str]:
        """Return log notes: the coefficient, and the counts of stars at unreliable distances."""
        unit = {"bayestar": "Bayestar unit", "ebv": "magnitude of E(B−V)", None: "map unit"}
        notes = [
            f"dust.coefficient is {self.coefficient:.4g} per {unit[self.map.unit]}, "
            f"{self.coefficient_origin}."
        ]
        descriptions = (
            "are nearer than the dust map's minimum reliable distance, inside which extinction "
            "is taken as proportional to distance",
            "lie beyond the dust map's reliable distance, where its extinction is probably too low",
        )
        for mask, text in zip(self._find_unreliable(l, b, distance_kpc), descriptions, strict=True):
            if mask.any():
                notes.append(f"{np.count_nonzero(mask):,} of {len(mask):,} stars {text}.")
        return notes

    def _find_unreliable(
        self, l: ArrayLike, b: ArrayLike, distance_kpc: ArrayLike
    ) -> tuple[Array, Array]:
        """Return masks of the positions below the minimum and above the maximum distance."""
        cell, distance = self.map.find_cells(l, b), np.asarray(distance_kpc)
        minimum = self.map.min_reliable_distance
        is_near = distance < (0 if minimum is None else minimum[cell])
        return is_near, ~((cell >= 0) & (distance <= self.map.reliable_distance[cell]))


def load_dust(
    settings: DustSettings | None, band: str | None = None, is_disc: bool = False
) -> Dust:
    """Load the dust model. A map's default coefficient is for solar-type, or disc OB, stars."""
    if settings is None or settings.kind == "none":
        return Dust()
    if settings.kind == "toy":
        return ToyDust(scatter=settings.scatter or 0.0, scale=settings.scale)
    if settings.path is None:
        raise InputError(
            'dust.path: kind = "map" needs a file; python -m mpidyn.prepare dust makes one'
        )
    dust_map, colour = read_dust_map(settings.path), OB_COLOUR if is_disc else SOLAR_COLOUR
    coefficient = settings.coefficient or compute_default_coefficient(dust_map.unit, band, colour)
    if settings.coefficient:
        origin = "as given"
    elif dust_map.unit is None:
        origin = "assumed, since the map does not record its unit; prepare it again to record it"
    elif is_colour_dependent(band):
        origin = f"for band {band} at an assumed intrinsic BP − RP of {colour:g}"
    else:
        origin = f"for band {band}"
    default_scatter = float(np.hypot(_MAP_SCATTER, dust_map.lost_scatter))
    return MappedDust(
        scatter=default_scatter if settings.scatter is None else settings.scatter,
        map=dust_map,
        coefficient=coefficient,
        scale=settings.scale,
        coefficient_origin=origin,
    )
