"""The fixed parts of the model: the potential and its actions, the Sun, J_v0 and J_d0.

Cartesian axes point from the Sun to the centre, along the rotation and to the north pole.
Cylindrical vectors are ordered (R, φ, z), with φ increasing along the rotation.
"""

import math
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from mpidyn.disc.actions import ActionFinder, Actions, action_finder, actions
from mpidyn.disc.df import Shape, build_shape_table
from mpidyn.disc.potential import Potential, epicycle
from mpidyn.numerics.arrays import Array, Arrays
from mpidyn.numerics.jit import jit_inline

if TYPE_CHECKING:
    from mpidyn.disc.settings import DiscSettings

Vector = tuple[float, float, float]
Tables = tuple[Array, Array]  # the potential's spline coefficients, and `Galaxy.orbits`

MAX_DISTANCE = 30.0
"""kpc. The model has no stars further than this from the Sun."""

ORBIT_CORE, ORBIT_STEP, ORBIT_COUNT = 0.5, 0.01, 512
"""The table of orbits is uniform in ln(1 + R/ORBIT_CORE)."""


class Sun(NamedTuple):
    """kpc and Galactocentric km/s."""

    radius: float
    height: float
    u: float
    v: float
    w: float


class Position(NamedTuple):
    """A point of the Galaxy (kpc), and the Cartesian components of the outward unit vector."""

    R: float
    z: float
    x: float
    y: float


class Galaxy(NamedTuple):
    finder: ActionFinder
    orbits: Array
    """Against R: v_c, κ, and a and b such that Jz ≈ E_z (a + b √E_z)."""
    sun: Sun
    jv0: float
    jd0: float

    @classmethod
    def from_settings(cls, settings: DiscSettings) -> Self:
        # Imports scipy, which sampling ranks never need.
        from mpidyn.disc.sun import load_potential, resolve_sun_velocity

        finder = action_finder(load_potential(settings))
        sun = Sun(settings.sun.radius, settings.sun.height, *resolve_sun_velocity(settings))
        return cls(finder, _tabulate_orbits(finder), sun, settings.df.jv0, settings.df.jd0)

    @classmethod
    def from_arrays(cls, shared: Arrays) -> Self:
        finder = ActionFinder(*(shared[f"finder_{name}"] for name in ActionFinder._fields))
        *sun, jv0, jd0 = shared["constants"].tolist()
        return cls(finder, shared["orbits"], Sun(*sun), jv0, jd0)

    def to_arrays(self) -> Arrays:
        finder = {f"finder_{name}": array for name, array in self.finder._asdict().items()}
        constants = np.array([*self.sun, self.jv0, self.jd0])
        return finder | {"orbits": self.orbits, "constants": constants}

    @property
    def potential(self) -> Potential:
        return Potential(self.finder.coefficients)

    @property
    def tables(self) -> Tables:
        """The arrays that `approximate_df.evaluate_potential` reads."""
        return self.finder.coefficients, self.orbits

    def build_shapes(self, points: Array) -> Array:
        return build_shape_table(points, self.jv0, self.jd0)

    def shape(self, point: Array) -> Shape:
        return Shape(*self.build_shapes(np.array(point, float)[None])[0].tolist())

    def actions(self, R: Array, z: Array, velocity: Array) -> Actions:
        """Compute the actions of cylindrical velocities (3, ...) in km/s."""
        return actions(self.finder, R, z, velocity[0], velocity[2], velocity[1])

    def to_positions(self, l: Array, b: Array, distance: Array) -> tuple[Array, ...]:
        """The fields of `Position` for Galactic coordinates (rad) and distances (kpc)."""
        projected = distance * np.cos(b)
        x, y = projected * np.cos(l) - self.sun.radius, projected * np.sin(l)
        R = np.maximum(np.hypot(x, y), 1e-9)
        return R, self.sun.height + distance * np.sin(b), x / R, y / R

    def to_heliocentric(self, l: Array, b: Array, distance: Array, velocity: Array) -> Array:
        """(n, 3) of U, V and W from cylindrical velocities (3, n)."""
        _, _, x, y = self.to_positions(l, b, distance)
        vR, vphi, vz = velocity
        cartesian = vR * x + vphi * y, vR * y - vphi * x, vz
        return np.column_stack(cartesian) - self.sun[2:]


@jit_inline
def compute_position(sun: Sun, direction: Vector, distance: float) -> Position:
    x, y = distance * direction[0] - sun.radius, distance * direction[1]
    R = max(math.sqrt(x * x + y * y), 1e-9)
    return Position(R, sun.height + distance * direction[2], x / R, y / R)


@jit_inline
def to_cylindrical(position: Position, a: Vector) -> Vector:
    return a[0] * position.x + a[1] * position.y, a[0] * position.y - a[1] * position.x, a[2]


@jit_inline
def add_scaled(a: Vector, b: Vector, t: float) -> Vector:
    return a[0] + t * b[0], a[1] + t * b[1], a[2] + t * b[2]


def _tabulate_orbits(finder: ActionFinder) -> Array:
    R = ORBIT_CORE * np.expm1(ORBIT_STEP * np.maximum(np.arange(ORBIT_COUNT), 1))
    speed, kappa, _ = epicycle(Potential(finder.coefficients), R)
    vz = np.array([[0.03], [0.18]]) * speed
    root = vz / math.sqrt(2)
    slow, fast = actions(finder, R, 0.0, 0.0, vz, speed).Jz / root**2
    slope = np.maximum((fast - slow) / (root[1] - root[0]), 0.0)
    return np.column_stack([speed, kappa, np.maximum(slow - slope * root[0], slow / 2), slope])
