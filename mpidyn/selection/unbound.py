"""Exclusion of stars that are certainly unbound, which no equilibrium model contains."""

from pathlib import Path

import numpy as np

from mpidyn.astro.frames import KMS_PER_MASYR_KPC
from mpidyn.catalogue.star_catalogue import Catalogue
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array
from mpidyn.settings.sample import UsedVelocities

ESCAPE_SPEED = 580.0
"""km/s at the Sun: near the upper end of measured values, so that bound runaways are kept."""
_SUN_RADIUS, _MIN_RADIUS = 8.2, 0.1  # kpc
_SUN_VELOCITY = (11.1, 250.0, 7.25)  # Galactocentric, km/s
_CIRCULAR_SPEED = 240.0  # km/s
_VELOCITY_SIGMAS, _PARALLAX_SIGMAS = 3.0, 4.0
_MAX_DISTANCE = 1000.0  # kpc; replaces an infinite upper limit
_MAX_UNBOUND_FRACTION, _ALWAYS_TOLERATED_COUNT = 0.05, 3
_MAX_NAMED_COUNT = 20


def exclude_unbound_stars(
    stars: Catalogue, used: UsedVelocities, path: Path
) -> tuple[Catalogue, list[str]]:
    """Return the other stars, and a note that names the unbound ones if there are any."""
    unbound = _find_unbound_stars(stars, used)
    if not (count := len(unbound)):
        return stars, []
    names = ", ".join(map(str, stars.identifier[unbound[:_MAX_NAMED_COUNT]]))
    names += ", …" * (count > _MAX_NAMED_COUNT)
    summary = f"{count:,} of {len(stars):,} stars move too fast to be bound to the Galaxy"
    tolerated_count = max(_MAX_UNBOUND_FRACTION * len(stars), _ALWAYS_TOLERATED_COUNT)
    if count > tolerated_count or count == len(stars):
        raise InputError(
            f"{path}: {summary} ({names}); check the units of the parallaxes, proper motions and "
            "radial velocities, and leave missing values empty"
        )
    kept = np.delete(np.arange(len(stars)), unbound)
    return stars.take_rows(kept), [f"Unbound stars are excluded. {summary}: {names}."]


def _find_unbound_stars(stars: Catalogue, used: UsedVelocities) -> Array:
    """Return the indices of stars whose lowest allowed speed exceeds the escape speed."""
    parallax_margin = _PARALLAX_SIGMAS * np.sqrt(stars.covariance[:, 0, 0])
    highest_parallax = stars.offset_parallax(parallax_margin)
    nearest = 1 / np.where(highest_parallax > 0, highest_parallax, np.inf)

    # Only stars that are fast relative to the Sun need the trigonometry below.
    motion = np.hypot(*stars.proper_motion.T)
    radial_speed = np.nan_to_num(np.abs(stars.radial_velocity))
    relative_speed = np.hypot(KMS_PER_MASYR_KPC * motion * nearest, radial_speed)
    fast = np.flatnonzero(relative_speed > ESCAPE_SPEED - np.linalg.norm(_SUN_VELOCITY))

    lowest_parallax = stars.offset_parallax(-parallax_margin)[fast]
    distances = nearest[fast], 1 / np.maximum(lowest_parallax, 1 / _MAX_DISTANCE)
    candidates = stars.take_rows(fast)
    speed = _compute_lowest_speed(candidates, used, distances)
    return fast[speed > _compute_highest_escape_speed(candidates, distances)]


def _compute_lowest_speed(
    stars: Catalogue, used: UsedVelocities, distances: tuple[Array, Array]
) -> Array:
    """Return the lowest Galactocentric speed (km/s) in the range `distances` (kpc).

    Measurement errors are subtracted, and a component that is not used contributes nothing.
    """
    u, v, w = _SUN_VELOCITY
    cos_l, sin_l, cos_b, sin_b = np.cos(stars.l), np.sin(stars.l), np.cos(stars.b), np.sin(stars.b)
    outward = u * cos_l + v * sin_l
    radial = np.abs(stars.radial_velocity + outward * cos_b + w * sin_b)
    radial = used.radial * np.fmax(radial - _VELOCITY_SIGMAS * stars.radial_velocity_error, 0)

    is_latitude_used = np.abs(stars.b) <= np.radians(used.max_latitude)
    is_used = np.array([np.full(len(stars), used.longitude), is_latitude_used])
    sun = is_used * np.array([v * cos_l - u * sin_l, w * cos_b - outward * sin_b])
    gradient = is_used * KMS_PER_MASYR_KPC * stars.proper_motion.T  # km/s per kpc
    squared_norm = np.maximum(np.sum(gradient**2, axis=0), np.finfo(float).eps)
    distance = np.clip(-np.sum(sun * gradient, axis=0) / squared_norm, *distances)
    motion_error = np.sqrt(stars.covariance[:, 1, 1] + stars.covariance[:, 2, 2])
    margin = _VELOCITY_SIGMAS * KMS_PER_MASYR_KPC * motion_error * distance
    tangential = np.maximum(np.hypot(*(sun + gradient * distance)) - margin, 0)
    return np.hypot(radial, tangential)


def _compute_highest_escape_speed(stars: Catalogue, distances: tuple[Array, Array]) -> Array:
    """Return the escape speed (km/s) at the smallest Galactocentric radius within `distances`.

    It rises inside the Sun's radius as for a flat rotation curve, and is constant outside.
    """
    closest_approach = _SUN_RADIUS * np.cos(stars.l) * np.cos(stars.b)
    distance = np.clip(closest_approach, *distances)
    squared_radius = _SUN_RADIUS**2 + distance * (distance - 2 * closest_approach)
    squared_radius = np.clip(squared_radius, _MIN_RADIUS**2, _SUN_RADIUS**2)
    return np.sqrt(ESCAPE_SPEED**2 + _CIRCULAR_SPEED**2 * np.log(_SUN_RADIUS**2 / squared_radius))
