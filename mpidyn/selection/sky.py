"""The part of the selection that depends on direction and apparent magnitude alone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from mpidyn.astro.bands import check_band
from mpidyn.astro.frames import convert_to_equatorial
from mpidyn.numerics.arrays import Array
from mpidyn.selection.completeness import CompletenessMap, read_completeness
from mpidyn.selection.dust.extinction import Dust
from mpidyn.settings.selection import SelectionSettings


@dataclass(frozen=True, eq=False)
class SkySelection:
    """θ(l, b) C(l, b, m) of Widmark & Monari eq. 30. Angles are Galactic, in radians."""

    selection: SelectionSettings
    dust: Dust
    map: CompletenessMap | None

    @classmethod
    def from_settings(
        cls, selection: SelectionSettings, dust: Dust, band: str | None = None
    ) -> SkySelection:
        if selection.completeness is None:
            return cls(selection, dust, None)
        completeness = read_completeness(selection.completeness)
        check_band(selection.completeness, completeness.band, band)
        return cls(selection, dust, completeness)

    @property
    def magnitudes(self) -> Array:
        """The magnitudes between which the map is linear."""
        return self.map.magnitudes if self.map else np.empty(0)

    @property
    def nside(self) -> int | None:
        return self.map.nside if self.map else None

    @property
    def band(self) -> str | None:
        return self.map.band if self.map else None

    @cached_property
    def magnitude_limits(self) -> tuple[float | None, float | None]:
        """The bright and faint limits, from the cuts or where the map falls to zero."""
        bright, faint = self.selection.min_magnitude, self.selection.max_magnitude
        if self.map and len(self.magnitudes):
            used = np.flatnonzero(self.map.values.any(axis=0))
            knots = self.magnitudes.tolist()
            if used[0] > 0:
                bright = max(knots[used[0] - 1], -np.inf if bright is None else bright)
            if used[-1] + 1 < len(knots):
                faint = min(knots[used[-1] + 1], np.inf if faint is None else faint)
        return bright, faint

    def covers_directions(self, l: ArrayLike, b: ArrayLike) -> Array:
        """Whether a star of some magnitude could be selected in each direction."""
        inside = self._passes_sky_cuts(l, b)
        return inside & self._is_unmasked[self.map.find_pixels(l, b)] if self.map else inside

    def compute_completeness(self, l: ArrayLike, b: ArrayLike, m: ArrayLike) -> Array:
        """Return the selection probability as a function of (l, b, m). Broadcasts."""
        m = np.asarray(m, float)
        bright, faint = self.selection.min_magnitude, self.selection.max_magnitude
        inside = self._passes_sky_cuts(l, b) & np.ones(m.shape, bool)
        if bright is not None:
            inside = inside & (m >= bright)
        if faint is not None:
            inside = inside & (m < faint)
        return inside * (
            self.map.interpolate_values(self.map.find_pixels(l, b), m) if self.map else 1.0
        )

    @cached_property
    def _is_unmasked(self) -> Array:
        assert self.map
        return np.asarray(self.map.values.any(axis=1))

    def _passes_sky_cuts(self, l: ArrayLike, b: ArrayLike) -> Array:
        l, b = np.broadcast_arrays(l, b)
        cuts = self.selection
        inside = self.dust.covers_directions(l, b)
        if cuts.latitude:
            south, north = np.radians(cuts.latitude)
            inside &= (b >= south) & (b <= north)
        if cuts.longitude:
            first, last = cuts.longitude
            width = (last - first) % 360 or 360
            inside &= (np.degrees(l) - first) % 360 <= width
        if cuts.min_declination is not None or cuts.max_declination is not None:
            declination = np.degrees(convert_to_equatorial(l, b)[1])
            if cuts.min_declination is not None:
                inside &= declination >= cuts.min_declination
            if cuts.max_declination is not None:
                inside &= declination <= cuts.max_declination
        for cone in cuts.exclude:
            l0, b0, radius = np.radians([cone.l, cone.b, cone.radius])
            near = abs(b - b0) <= radius
            cosine = np.sin(b[near]) * np.sin(b0)
            cosine += np.cos(b[near]) * np.cos(b0) * np.cos(l[near] - l0)
            inside[near] &= cosine < np.cos(min(radius, np.pi))
        return inside
