"""The observed coordinates in which a catalogue may have been cut, and displacements along them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mpidyn.astro.distance_modulus import distance_to_modulus
from mpidyn.astro.frames import (
    compute_galactocentric_radius,
    compute_unit_vector,
    convert_to_equatorial,
    convert_to_galactic,
)
from mpidyn.numerics.arrays import Array
from mpidyn.selection.cuts import ObservedStars, estimate_distance
from mpidyn.selection.dust.extinction import Dust

_MAX_ERROR_SLOPE = 0.35  # dex/mag; Gaia's parallax errors grow by 0.33 at G = 19-21

type Displaced = tuple[ObservedStars, Array | float]
"""Displaced stars, and the Jacobian of the displacement in (volume, apparent magnitude)."""


class Coordinate(NamedTuple):
    name: str
    unit: str
    measure: Callable[[ObservedStars], Array]
    displace: Callable[[ObservedStars, Array], Displaced]
    """Add an offset to this coordinate of each star."""
    is_angle: bool = False
    is_periodic: bool = False


def estimate_height(stars: ObservedStars) -> Array:
    """Return the height above the Sun (pc)."""
    return 1000 * estimate_distance(stars) * np.sin(stars.b)


def estimate_radius(stars: ObservedStars, sun_radius: float) -> Array:
    """Return the Galactocentric radius (kpc)."""
    return compute_galactocentric_radius(stars.l, stars.b, estimate_distance(stars), sun_radius)


def estimate_absolute_magnitude(stars: ObservedStars, dust: Dust) -> Array:
    distance = estimate_distance(stars)
    return (
        stars.magnitude
        - distance_to_modulus(distance)
        - dust.compute_extinction(stars.l, stars.b, distance)
    )


def _compute_precision(stars: ObservedStars) -> Array:
    return stars.parallax / stars.parallax_error


def _compute_declination(stars: ObservedStars) -> Array:
    return np.degrees(convert_to_equatorial(stars.l, stars.b)[1])


def _compute_ra(stars: ObservedStars) -> Array:
    return np.degrees(convert_to_equatorial(stars.l, stars.b)[0])


def _displace_parallax(stars: ObservedStars, offset: Array) -> Displaced:
    moved = stars._replace(parallax=stars.parallax + offset)
    return moved, (estimate_distance(moved) / estimate_distance(stars)) ** 4


def _displace_precision(stars: ObservedStars, offset: Array) -> Displaced:
    """Displace only downwards: an upper limit on ϖ/σ is a floor on errors and removes no star."""
    moved, jacobian = _displace_parallax(stars, offset * stars.parallax_error)
    return moved, jacobian * (offset < 0)


def _displace_magnitude(stars: ObservedStars, offset: Array) -> Displaced:
    error = stars.parallax_error * 10 ** (_MAX_ERROR_SLOPE * np.clip(offset, 0, 10))
    return stars._replace(magnitude=stars.magnitude + offset, parallax_error=error), 1.0


def _displace_longitude(stars: ObservedStars, offset: Array) -> Displaced:
    return stars._replace(l=(stars.l + np.radians(offset)) % (2 * np.pi)), 1.0


def _shift_latitude(latitude: Array, offset: Array) -> tuple[Array, Array]:
    """Return the shifted latitude and the Jacobian, which is zero beyond a pole."""
    shifted = np.clip(latitude + np.radians(offset), -np.pi / 2, np.pi / 2)
    return shifted, np.cos(shifted) / np.cos(latitude) * (abs(shifted) < np.pi / 2)


def _displace_latitude(stars: ObservedStars, offset: Array) -> Displaced:
    b, jacobian = _shift_latitude(stars.b, offset)
    return stars._replace(b=b), jacobian


def _displace_declination(stars: ObservedStars, offset: Array) -> Displaced:
    ra, dec = convert_to_equatorial(stars.l, stars.b)
    dec, jacobian = _shift_latitude(dec, offset)
    l, b = convert_to_galactic(ra, dec)
    return stars._replace(l=l, b=b), jacobian


def _displace_right_ascension(stars: ObservedStars, offset: Array) -> Displaced:
    ra, dec = convert_to_equatorial(stars.l, stars.b)
    l, b = convert_to_galactic(ra + np.radians(offset), dec)
    return stars._replace(l=l, b=b), 1.0


def _set_position(stars: ObservedStars, x: Array, y: Array, z: Array) -> ObservedStars:
    """Move the stars to heliocentric Cartesian positions (kpc) at fixed apparent magnitude."""
    in_plane = np.hypot(x, y)
    l, b = np.arctan2(y, x) % (2 * np.pi), np.arctan2(z, in_plane)
    return stars._replace(l=l, b=b, parallax=1 / np.hypot(in_plane, z))


def _displace_height(stars: ObservedStars, offset: Array) -> Displaced:
    x, y, z = compute_unit_vector(stars.l, stars.b) * estimate_distance(stars)
    return _set_position(stars, x, y, z + offset / 1000), 1.0 * _has_distance(stars)


def _displace_radius(stars: ObservedStars, offset: Array, sun_radius: float) -> Displaced:
    x, y, z = compute_unit_vector(stars.l, stars.b) * estimate_distance(stars)
    scale = np.maximum(1 + offset / estimate_radius(stars, sun_radius), 0)
    moved = _set_position(stars, sun_radius + scale * (x - sun_radius), scale * y, z)
    return moved, scale * _has_distance(stars)


def _has_distance(stars: ObservedStars) -> Array:
    return stars.parallax > stars.parallax_error


HEIGHT = Coordinate("height", " pc", estimate_height, _displace_height)


def list_coordinates(dust: Dust, sun_radius: float | None) -> list[Coordinate]:
    """List them by preference between equivalent cuts. `sun_radius` (kpc) adds the radius."""
    coordinates = [
        Coordinate("parallax", " mas", lambda s: s.parallax, _displace_parallax),
        Coordinate("apparent magnitude", "", lambda s: s.magnitude, _displace_magnitude),
        Coordinate(
            "absolute magnitude",
            "",
            lambda s: estimate_absolute_magnitude(s, dust),
            _displace_magnitude,
        ),
        Coordinate("parallax/error", "", _compute_precision, _displace_precision),
        Coordinate("latitude", "°", lambda s: np.degrees(s.b), _displace_latitude, True),
        Coordinate("declination", "°", _compute_declination, _displace_declination, True),
        Coordinate(
            "longitude", "°", lambda s: np.degrees(s.l) % 360, _displace_longitude, True, True
        ),
        Coordinate("right ascension", "°", _compute_ra, _displace_right_ascension, True, True),
    ]
    if sun_radius is not None:
        coordinates.append(
            Coordinate(
                "Galactocentric radius",
                " kpc",
                lambda s: estimate_radius(s, sun_radius),
                lambda s, offset: _displace_radius(s, offset, sun_radius),
            )
        )
    return [*coordinates, HEIGHT]
