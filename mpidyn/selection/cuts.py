"""The cuts of `[selection]`, as predicates on the observables of catalogue or mock stars."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mpidyn.astro.distance_modulus import distance_to_modulus
from mpidyn.astro.frames import compute_galactocentric_radius
from mpidyn.catalogue.rows import CatalogueRows
from mpidyn.catalogue.star_catalogue import Catalogue
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array
from mpidyn.selection.dust.extinction import Dust
from mpidyn.selection.sky import SkySelection
from mpidyn.settings.selection import SelectionSettings

_VELOCITY_PARALLAX_OVER_ERROR = 10.0  # a fit of velocities alone is biased at 5, and not at 10
_SKY_KEYS = ("min_declination", "max_declination", "latitude", "longitude", "completeness")


class ObservedStars(NamedTuple):
    """Angles in radians; parallaxes in mas, with the offset added and the error as catalogued."""

    l: Array
    b: Array
    parallax: Array
    parallax_error: Array
    magnitude: Array


type Observables = ObservedStars | Catalogue | CatalogueRows
type Predicates = dict[str, Callable[[Observables], Array]]


def get_min_parallax_over_error(selection: SelectionSettings) -> float | None:
    """Return the effective ϖ/σ cut, which has a default in a fit of velocities alone."""
    default = _VELOCITY_PARALLAX_OVER_ERROR if selection.kind == "velocities" else None
    return selection.min_parallax_over_error or default


def build_cuts(
    selection: SelectionSettings, sky: SkySelection, dust: Dust, sun_radius: float | None
) -> Predicates:
    """Return each cut by its label in the log. The cheapest, which need no position, are first."""
    cuts: Predicates = {}
    if parallax := selection.parallax:
        label = "parallax {:g} to {:g} mas".format(*parallax)
        cuts[label] = lambda s: _is_within(s.parallax, parallax)
    if ratio := get_min_parallax_over_error(selection):
        cuts[f"parallax over error > {ratio:g}"] = lambda s: s.parallax > ratio * s.parallax_error
    if (bright := selection.min_magnitude) is not None:
        cuts[f"magnitude ≥ {bright:g}"] = lambda s: s.magnitude >= bright
    if (faint := selection.max_magnitude) is not None:
        cuts[f"magnitude < {faint:g}"] = lambda s: s.magnitude < faint
    has_sky_limits = any(getattr(selection, key) is not None for key in _SKY_KEYS)
    if has_sky_limits or selection.exclude or not dust.is_none:
        cuts["on the sky covered"] = lambda s: sky.covers_directions(s.l, s.b)
    if selection.completeness and selection.kind == "full":
        cuts["completeness > 0"] = lambda s: sky.compute_completeness(s.l, s.b, s.magnitude) > 0
    if absolute := selection.absolute_magnitude:
        label = "absolute magnitude {:g} to {:g}".format(*absolute)
        cuts[label] = lambda s: _is_within(_compute_absolute_magnitude(s, dust), absolute)
    if radius := selection.min_radius:
        if sun_radius is None:
            raise InputError("selection.min_radius is a cut of the disc model only; remove it")
        cuts[f"radius > {radius:g} kpc"] = lambda s: (
            compute_galactocentric_radius(s.l, s.b, _invert_parallax(s), sun_radius) > radius
        )
    return cuts


def evaluate_selection(
    selection: SelectionSettings,
    sky: SkySelection,
    dust: Dust,
    stars: Observables,
    sun_radius: float | None = None,
) -> Array:
    """Return a mask of the `stars` that pass every cut."""
    mask = np.ones(len(stars.parallax), bool)
    for predicate in build_cuts(selection, sky, dust, sun_radius).values():
        mask &= predicate(stars)
    return mask


def estimate_distance(stars: Observables) -> Array:
    """Return 1/ϖ in kpc, with a parallax below its error replaced by that error."""
    return 1 / np.maximum(stars.parallax, stars.parallax_error)


def _invert_parallax(stars: Observables) -> Array:
    """Return 1/ϖ in kpc, or NaN, which fails every cut, where ϖ ≤ 0."""
    parallax = stars.parallax
    return 1 / np.where(parallax > 0, parallax, np.nan)


def _compute_absolute_magnitude(stars: Observables, dust: Dust) -> Array:
    distance = _invert_parallax(stars)
    absolute = stars.magnitude - distance_to_modulus(distance)
    if dust.is_none:
        return absolute
    return absolute - dust.compute_extinction(stars.l, stars.b, np.nan_to_num(distance, nan=1.0))


def _is_within(values: Array, limits: tuple[float, float]) -> Array:
    return (values >= limits[0]) & (values < limits[1])
