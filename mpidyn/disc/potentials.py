"""Potentials from the built-in model, table files, galpy, AGAMA and callables.

Each is validated, and converted to the spline of `mpidyn.disc.potential`.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy.interpolate import RectBivariateSpline, make_interp_spline

from mpidyn.disc.potential import MAX_RADIUS, RADIAL, VERTICAL, Potential, SplineAxis, value
from mpidyn.disc.potential_file import Grid, read_grid, write_grid
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array

G = 4.30091727e-6
"""Newton's constant in kpc (km/s)² / M☉."""

# A fit to the model of Binney & Vasiliev (2023), as a mass (M☉) and scale lengths (kpc).
# Every mass is positive, and so the density is.
DISCS = (
    (4.68738696e10, 2.72791801, 0.258467393),
    (3.11972200e10, 0.0497870684, 5.67743659),
    (6.34842560e9, 9.74692741, 0.0720685739),
)
BULGE = (1.14864949e10, 0.344298511)
HALO = (5.31383987e11, 16.2108832)

_PLAUSIBLE_SPEEDS = (10.0, 1000.0)
_MIN_CHECKED_RADIUS = 0.5

Function = Callable[[Array, Array], Array]


def evaluate_milky_way(R: Array, z: Array) -> Array:
    """Three Miyamoto-Nagai discs, a Hernquist bulge and an NFW halo: Φ in (km/s)² at kpc."""
    r = np.hypot(R, z)
    discs = sum(mass / np.hypot(R, a + np.hypot(z, b)) for mass, a, b in DISCS)
    return -G * (discs + BULGE[0] / (r + BULGE[1]) + HALO[0] * np.log1p(r / HALO[1]) / r)


@cache
def milky_way() -> Potential:
    """The built-in model."""
    return from_callable(evaluate_milky_way)


def from_callable(function: Function, name: str = "the potential") -> Potential:
    """Tabulate `function(R, z)`: 1-D arrays in kpc to Φ in (km/s)², axisymmetric and even in z."""
    R, z = _build_nodes()
    phi = _sample_function(function, R, z, name)
    subset = np.s_[::16, ::16]
    if not np.allclose(
        _sample_function(function, R[subset], -z[subset], name), phi[subset], rtol=1e-5
    ):
        raise InputError(f"{name}: Φ(R, −z) differs from Φ(R, z); symmetrise it about the plane")
    edge = _sample_function(function, MAX_RADIUS * np.exp([0.0, -1e-3]), np.zeros(2), name)
    offset, _ = _fit_far_field(edge[0], (edge[0] - edge[1]) / 1e-3)
    return _fit_spline(phi - offset, name, MAX_RADIUS, MAX_RADIUS)


def from_galpy(potential: Any) -> Potential:
    """Tabulate a galpy potential, or a list or sum of them, with its own `ro` and `vo`."""
    from galpy.potential import evaluatePotentials
    from galpy.util.conversion import get_physical

    scales = get_physical(potential)
    parts = potential if isinstance(potential, list) else [potential]
    if any(part.isNonAxi for part in parts):
        raise InputError("the galpy potential is not axisymmetric; leave out its bar and spirals")

    def evaluate_natural(R: Any, z: Any) -> Any:
        return sum(evaluatePotentials(part, R, z, use_physical=False) for part in parts)

    def evaluate_physical(R: Array, z: Array) -> Array:
        R, z = R / scales["ro"], z / scales["ro"]
        try:
            return scales["vo"] ** 2 * evaluate_natural(R, z)
        except TypeError, ValueError:  # some of galpy's potentials take only scalars
            return scales["vo"] ** 2 * np.vectorize(evaluate_natural)(R, z)

    return from_callable(evaluate_physical, "the galpy potential")


def from_agama(potential: Any) -> Potential:
    """Tabulate an `agama.Potential` made under `agama.setUnits(length=1, velocity=1, mass=1)`."""

    def evaluate_at(R: Array, z: Array, azimuth: float = 0.0) -> Array:
        return potential.potential(np.column_stack([R * np.cos(azimuth), R * np.sin(azimuth), z]))

    R = np.geomspace(0.5, 30, 16)
    if not np.allclose(evaluate_at(R, R / 50, azimuth=1.0), evaluate_at(R, R / 50), rtol=1e-6):
        raise InputError("the AGAMA potential is not axisymmetric; make it with symmetry='axi'")
    return from_callable(evaluate_at, "the AGAMA potential")


def read(path: str | Path) -> Potential:
    """Load a table file, and continue it beyond its edges."""
    grid = read_grid(Path(path))
    (R_all, R_index), (z_all, z_index) = _mirror_axis(grid.R), _mirror_axis(grid.z)
    table = RectBivariateSpline(R_all, z_all, grid.phi[np.ix_(R_index, z_index)])
    R_max, z_max = grid.R[-1], grid.z[-1]
    edge = float(table.ev(R_max, 0))
    offset, power = _fit_far_field(edge, R_max * float(table.ev(R_max, 0, dx=1)))

    def evaluate_in_plane(r: Array) -> Array:
        return (table.ev(np.minimum(r, R_max), 0) - offset) * np.minimum(R_max / r, 1) ** power

    # Outside the table, Φ falls along each ray in the proportion that it does in the plane.
    R, z = _build_nodes()
    inward = np.minimum(1, np.minimum(R_max / R, z_max / z))
    phi = table.ev(inward * R, inward * z) - offset
    outside = inward < 1
    r = np.hypot(R, z)[outside]
    phi[outside] *= evaluate_in_plane(r) / evaluate_in_plane(inward[outside] * r)
    return _fit_spline(phi, str(path), R_max, z_max)


def write(potential: Potential, path: str | Path) -> None:
    """Save a new table file, for `potential.kind = "table"`."""
    # The grid's corner stays within MAX_RADIUS, so that the table is smooth throughout.
    R, z = (np.append(0, x[x < 0.7 * MAX_RADIUS]) for x in (RADIAL.centres, VERTICAL.centres))
    write_grid(Grid(R, z, value(potential, R[:, None], z)), Path(path))


def _build_nodes() -> tuple[Array, ...]:
    return np.meshgrid(RADIAL.centres, VERTICAL.centres, indexing="ij")


def _mirror_axis(x: Array) -> tuple[Array, Array]:
    """An axis extended to negative values, and the index in `x` of each."""
    index = np.arange(len(x))
    below = index[x > 0][::-1]
    return np.concatenate([-x[below], x]), np.concatenate([below, index])


def _sample_function(function: Function, R: Array, z: Array, name: str) -> Array:
    result: Any = function(R.flatten(), z.flatten())
    phi = np.asarray(result.to_value("km2/s2") if hasattr(result, "unit") else result, np.float64)
    if phi.shape != (R.size,):
        raise InputError(f"{name}: got shape {phi.shape} for {R.size} points; return one Φ each")
    for i in np.flatnonzero(~np.isfinite(phi))[:1]:
        raise InputError(
            f"{name}: Φ is {phi[i]} at R = {R.flat[i]:.4g}, z = {z.flat[i]:.4g} kpc; it must "
            f"be finite out to {MAX_RADIUS:g} kpc (a table file may end sooner)"
        )
    return phi.reshape(R.shape)


def _fit_far_field(phi: float, speed2: float) -> tuple[float, float]:
    """Φ at infinity, and the power of 1/r that leads there from an edge with this Φ and v_c².

    The given zero point is kept if a positive density can reach it at a plausible rate. Otherwise
    (a logarithmic halo, an arbitrary constant) the mass is taken to end at the edge.
    """
    power = -speed2 / phi if phi < 0 else 0.0
    return (0.0, power) if 0.2 < power < 1.1 else (phi + speed2, 1.0)


def _fit_spline(phi: Array, name: str, R_max: float, z_max: float) -> Potential:
    _validate_potential(phi, name, R_max, z_max)
    coefficients = _fit_coefficients(VERTICAL, _fit_coefficients(RADIAL, phi).T).T
    return Potential(np.ascontiguousarray(coefficients))


def _fit_coefficients(axis: SplineAxis, values: Array) -> Array:
    """Uniform B-spline coefficients, along the first axis, from values at the cells' centres."""
    # A quintic spline interpolates the values to the knots, and gives the slope at each end.
    smooth = make_interp_spline(np.arange(axis.cell_count) + 0.5, values, k=5)
    knots = np.arange(-3.0, axis.cell_count + 4)
    ends = [(1, smooth(0, nu=1))], [(1, smooth(axis.cell_count, nu=1))]
    return make_interp_spline(knots[3:-3], smooth(knots[3:-3]), t=knots, bc_type=ends).c


def _validate_potential(phi: Array, name: str, R_max: float, z_max: float) -> None:
    """Raise InputError unless disc orbits are stable throughout the region where Φ was given."""
    R, z = _build_nodes()
    radii = np.sqrt(R[1:, 0] * R[:-1, 0])
    speed2 = np.diff(phi[:, 0]) / np.diff(np.log(R[:, 0]))
    checked = (radii > _MIN_CHECKED_RADIUS) & (radii < R_max)
    for radius in radii[checked & (speed2 <= 0)][:1]:
        raise InputError(
            f"{name}: Φ does not rise outwards at R = {radius:.3g} kpc in the plane; check its "
            "sign (gravity is −∇Φ), and that it is smooth"
        )
    speed = np.sqrt(np.interp(8.0, radii, speed2))
    if not _PLAUSIBLE_SPEEDS[0] < speed < _PLAUSIBLE_SPEEDS[1]:
        raise InputError(
            f"{name}: the circular speed at 8 kpc is {speed:.3g} km/s; give R and z in kpc and "
            "Φ in (km/s)², or state their units"
        )
    for radius in radii[1:][checked[1:] & (np.diff(radii**2 * speed2) <= 0)][:1]:
        raise InputError(
            f"{name}: circular orbits are unstable (κ² < 0) at R = {radius:.3g} kpc; smooth the "
            "potential, or give it with more digits"
        )
    given = (R > _MIN_CHECKED_RADIUS) & (R_max > R) & (z < z_max)
    dip = np.maximum.accumulate(phi, axis=1) - phi
    for i in np.flatnonzero(given & (dip > 1e-5 * np.abs(phi)))[:1]:
        raise InputError(
            f"{name}: Φ falls away from the plane at R = {R.flat[i]:.3g}, z = {z.flat[i]:.3g} "
            "kpc; it must rise with |z|, so check for negative densities or noise"
        )
