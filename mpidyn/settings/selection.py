"""The `[selection]` and `[dust]` tables: the conditions for a star to be in the sample."""

from typing import Literal

from mpidyn.settings.fields import File, Interval, Latitude, NonNegative, Positive, SettingsTable


class Cone(SettingsTable):
    l: float
    """Galactic longitude of the centre (deg)."""
    b: Latitude
    """Galactic latitude of the centre (deg)."""
    radius: Positive
    """Radius (deg)."""


class SelectionSettings(SettingsTable):
    kind: Literal["full", "velocities"] = "full"
    """`velocities` fits velocities given positions, and needs no selection function."""
    parallax: Interval | None = None
    """Range of observed parallax (mas), or of the inverse of an observed distance."""
    absolute_magnitude: Interval | None = None
    """Range of absolute magnitude, from the observed parallax and the dust."""
    min_magnitude: float | None = None
    """Bright limit in apparent magnitude."""
    max_magnitude: float | None = None
    """Faint limit in apparent magnitude."""
    min_parallax_over_error: Positive | None = None
    """Minimum parallax over its catalogued error, or distance over its error."""
    min_declination: Latitude | None = None
    """Southern limit (deg)."""
    max_declination: Latitude | None = None
    """Northern limit (deg)."""
    latitude: Interval | None = None
    """Range of Galactic latitude (deg)."""
    longitude: tuple[float, float] | None = None
    """Range of Galactic longitude (deg), eastwards from the first; it may wrap."""
    exclude: tuple[Cone, ...] = ()
    """Cones on the sky to exclude, such as clusters."""
    min_radius: Positive | None = None
    """Minimum Galactocentric radius, from the observed parallax (kpc). Disc model only."""
    completeness: File | None = None
    """HEALPix mask or completeness map."""
    luminosity: File | None = None
    """Luminosity function. By default, the built-in one for the band."""
    parallax_errors: File | None = None
    """Distribution of parallax errors against magnitude. By default, the catalogue's own."""
    effective_area: File | None = None
    """Effective area against height, for a catalogue that is already cut. Local model only."""


class DustSettings(SettingsTable):
    kind: Literal["none", "toy", "map"]
    """There is no default: dust removes stars, so the choice affects the result."""
    path: File | None = None
    """The compact dust map, for `map`."""
    coefficient: Positive | None = None
    """Extinction in the catalogue's band per unit of the map.

    The [default](selection.md#dust) follows the map's unit, the band and the stars' colours.
    """
    scale: NonNegative = 1.0
    """A factor on all extinctions."""
    scatter: NonNegative | None = None
    """Scatter of a star's true extinction about the model's, as a fraction of it.

    By default 0, or for a map 0.1 in quadrature with the scatter lost in compacting it.
    """
