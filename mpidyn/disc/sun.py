"""The Sun's Galactocentric velocity, which must be consistent with the potential."""

from typing import TYPE_CHECKING

from mpidyn.disc import potentials
from mpidyn.disc.potential import Potential, epicycle
from mpidyn.errors import InputError

if TYPE_CHECKING:
    from mpidyn.disc.settings import DiscSettings

type Velocity = tuple[float, float, float]

_PECULIAR_VELOCITY = 11.1, 12.24, 7.25  # km/s
# Li & Binney's Galactocentric V (km/s). It is the default wherever it implies the peculiar V to
# within the tolerance, as in the built-in potential.
_REFERENCE_V, _REFERENCE_TOLERANCE = 250.24, 1.0
_MAX_PECULIAR_OFFSET = 15.0  # km/s, from the default, in each component


def load_potential(settings: DiscSettings) -> Potential:
    path = settings.potential.path
    return potentials.read(path) if path else potentials.milky_way()


def resolve_sun_velocity(settings: DiscSettings) -> Velocity:
    """Return `sun.velocity` (km/s), or its default for the potential and `sun.radius`."""
    return settings.sun.velocity or _compute_default_velocity(_compute_circular_speed(settings))


def resolve_defaults(settings: DiscSettings) -> DiscSettings:
    """Return `settings` with the `sun.velocity` that the fit uses, for its fingerprint."""
    sun = settings.sun.model_copy(update={"velocity": resolve_sun_velocity(settings)})
    return settings.model_copy(update={"sun": sun})


def validate_sun_velocity(settings: DiscSettings) -> None:
    """Raise InputError if `sun.velocity` implies an implausible peculiar velocity.

    Only new fits and mocks call this, so that a stored run opens whatever its velocity.
    """
    if settings.sun.velocity is None:
        return
    circular_speed = _compute_circular_speed(settings)
    default = _compute_default_velocity(circular_speed)
    peculiar_origin = 0.0, circular_speed, 0.0
    for name, given, expected, origin in zip(
        "UVW", settings.sun.velocity, default, peculiar_origin, strict=True
    ):
        if abs(given - expected) > _MAX_PECULIAR_OFFSET:
            raise InputError(
                f"sun.velocity: {name} = {given:g} km/s implies a peculiar velocity of "
                f"{given - origin:.1f} km/s, expected {expected - origin:.1f} ± "
                f"{_MAX_PECULIAR_OFFSET:g} (the potential's circular speed at sun.radius = "
                f"{settings.sun.radius:g} kpc is {circular_speed:.1f} km/s); correct it, or "
                f"remove sun.velocity to use {list(default)}"
            )


def describe_sun_velocity(settings: DiscSettings) -> str:
    u, v, w = resolve_sun_velocity(settings)
    return (
        f"The Sun's Galactocentric velocity is (U, V, W) = ({u:g}, {v:g}, {w:g}) km/s; the "
        f"circular speed at {settings.sun.radius:g} kpc is "
        f"{_compute_circular_speed(settings):.1f} km/s."
    )


def _compute_circular_speed(settings: DiscSettings) -> float:
    return float(epicycle(load_potential(settings), settings.sun.radius).speed)


def _compute_default_velocity(circular_speed: float) -> Velocity:
    u, peculiar_v, w = _PECULIAR_VELOCITY
    # Rounded because a checkpoint's fingerprint holds V, and must match on any machine.
    v = round(circular_speed + peculiar_v, 2)
    return u, _REFERENCE_V if abs(v - _REFERENCE_V) < _REFERENCE_TOLERANCE else v, w
