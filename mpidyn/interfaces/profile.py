"""A profile or scalar that a model derives from its parameters, once for each posterior draw."""

from typing import NamedTuple

from mpidyn.numerics.arrays import Array


class ProfileAxis(NamedTuple):
    name: str
    unit: str
    values: Array


class Profile(NamedTuple):
    unit: str
    values: Array  # (point, axis), or (point,) for a scalar
    axis: ProfileAxis | None = None
