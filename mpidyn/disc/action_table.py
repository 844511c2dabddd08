"""Tabulates the Stäckel fudge (Binney 2012) over E, Lz and the third integral I₃.

Prolate spheroidal coordinates of focal distance Δ are R = r cos θ, z = √(r² + Δ²) sin θ, which
holds for Δ = 0 too. In a Stäckel potential the motions in r and θ separate. I₃, in (kpc km/s)², has
its maximum for given E and Lz on the shell orbit, of constant r. Each action is an integral over a
one-dimensional well: Jr in the plane, and Jz on the star's own spheroid.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mpidyn.disc.potential import (
    MAX_RADIUS,
    Potential,
    differentiate_at_squares,
    evaluate_at_squares,
    value,
)
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.jit import jit_kernel

ENERGY_COUNT, LZ_COUNT, I3_COUNT = 128, 48, 16
CIRCULAR_COUNT = 32 * (ENERGY_COUNT - 1) + 1

_RADII = np.geomspace(0.03, 20 * MAX_RADIUS, 16384)
_DENSEST_RADIUS = 8.0  # kpc: energies are densest at this circular orbit's
_STRETCH = 4.0
_WELL_SAMPLES = np.sin(np.linspace(0, np.pi / 2, 48)) ** 2
_FOCUS_HEIGHT = 0.8  # of the shell orbit's height
_MIN_SHELL_RADIUS = 0.7  # in units of the circular orbit's radius


class ActionFinder(NamedTuple):
    """The lookup tables of `actions`."""

    coefficients: Array  # of the potential
    energy_axis: Array
    """Φ₀ at the centre; then ln((E − Φ₀)/−E) where nodes are densest, at the first and the last."""
    circular: Array
    """(CIRCULAR_COUNT, 2): the radius and angular momentum of the circular orbit of each energy."""
    shells: Array
    """(energy, Lz, 2): the shell's r and Δ², in units of that radius."""
    ratios: Array
    """(energy, Lz, I₃, 4): Jr and Jz on the shell over their Keplerian values, then
    the linear and quadratic terms of ln Jz in the offset from the shell."""


def stretch_energy(x: Array) -> Array:
    """Return the energy grid's coordinate for x = ln((E − Φ₀)/−E) minus its value in the disc."""
    return x / np.sqrt(x * x + _STRETCH * _STRETCH)


def compute_kepler_jr(Lz: Array, radial: Array, vertical: Array) -> Array:
    """Return Jr around a point mass. The true Jr divided by it is smooth, even for cold orbits."""
    L2 = Lz * Lz + 2 * vertical
    return 2 * radial / (np.sqrt(L2 + 2 * radial) + np.sqrt(L2))


def compute_kepler_jz(Lz: Array, vertical: Array) -> Array:
    """Jz = L − Lz around a point mass."""
    return 2 * vertical / (np.sqrt(Lz * Lz + 2 * vertical) + Lz)


def compute_shell_offset(r: Array, shell: Array) -> Array:
    """Return the distance of the spheroid `r` from the shell, scaled to (−1, 1)."""
    return (r - shell) / (r + shell)


def compute_vertical_well(
    E: Array, r2: Array, focus2: Array, sin2: Array, phi: Array, phi_plane: Array
) -> Array:
    """Return the I₃ needed to reach θ from the plane on the spheroid r, when Lz = 0."""
    return focus2 * sin2 * (E - phi) + (r2 + focus2) * (phi - phi_plane)


def compute_max_i3(E: Array, Lz: Array, r2: Array, focus2: Array, phi_plane: Array) -> Array:
    """Return I₃ of an orbit with a turning point at r. It is greatest on the shell."""
    return (r2 + focus2) * (E - phi_plane - Lz * Lz / (2 * r2))


class _Shells(NamedTuple):
    """One spheroid per row, with the integrals of motion of its orbit."""

    potential: Potential
    E: Array
    Lz: Array
    r: Array
    focus2: Array

    def compute_i3(self, r: Array) -> Array:
        phi = value(self.potential, r, 0.0)
        return compute_max_i3(self.E, self.Lz, r * r, self.focus2, phi)

    def compute_barrier(self, theta: Array) -> Array:
        r2, sin2 = self.r**2, np.sin(theta) ** 2
        phi = evaluate_at_squares(self.potential, r2 * (1 - sin2), (r2 + self.focus2) * sin2)
        phi_plane = value(self.potential, self.r, 0.0)
        well = compute_vertical_well(self.E, r2, self.focus2, sin2, phi, phi_plane)
        return well + self.Lz**2 * sin2 / (2 * (1 - sin2))

    def find_max_theta(self, total: Array) -> Array:
        """The θ at which an orbit with this third integral turns."""
        return _bisect_log(lambda x: self.compute_barrier(x) < total, 1e-6, np.pi / 2 - 1e-6, 14)

    def compute_force(self, sin2: Array | float) -> Array:
        """∂/∂(r²) of p²/2 for the motion in r, at θ."""
        r2, cos2 = self.r**2, 1 - sin2
        squares = r2 * cos2, (r2 + self.focus2) * sin2
        d_R2, d_z2, _ = differentiate_at_squares(self.potential, *squares)
        gravity = (r2 + self.focus2 * cos2) * (d_R2 * cos2 + d_z2 * sin2)
        centrifugal = self.Lz**2 * self.focus2 / (2 * r2 * r2)
        return self.E - evaluate_at_squares(self.potential, *squares) + centrifugal - gravity

    def solve_radius(self, radius: Array, step_count: int) -> _Shells:
        """Solve for the r with zero force in the plane, near the circular orbit's `radius`."""
        bracket = _MIN_SHELL_RADIUS * radius, 1.5 * radius
        r = _bisect_log(lambda r: self._replace(r=r).compute_force(0.0) > 0, *bracket, step_count)
        return self._replace(r=r)

    def solve_focus(self, radius: Array) -> _Shells:
        """Solve for the Δ that makes the force equal in the plane and high on the shell.

        This is exact for a Stäckel potential. At low Lz, Δ is limited to the largest value that
        leaves a shell near the circular orbit.
        """
        sin2 = np.sin(_FOCUS_HEIGHT * self.find_max_theta(self.compute_i3(self.r))) ** 2
        inner = self._replace(r=_MIN_SHELL_RADIUS * radius)

        def is_too_small(focus2: Array) -> Array:
            trial = self._replace(focus2=focus2)
            has_shell = inner._replace(focus2=focus2).compute_force(0.0) > 0
            return (trial.compute_force(sin2) < trial.compute_force(0.0)) & has_shell

        return self._replace(focus2=_bisect_log(is_too_small, 1e-4 * self.r**2, 4 * self.r**2, 12))


def action_finder(potential: Potential) -> ActionFinder:
    """Build the tables for one potential."""
    energy_axis, E, circular = _tabulate_circular_orbits(potential)
    stride = np.s_[:: (CIRCULAR_COUNT - 1) // (ENERGY_COUNT - 1)]
    E, radius, Lc = (np.repeat(x[stride], LZ_COUNT)[:, None] for x in (E, *circular.T))
    # The end points of each axis are singular, so they are moved slightly inwards.
    circularity = np.clip((1 - np.linspace(0, 1, LZ_COUNT) ** 4) ** 2, 1e-6, 1 - 3e-7)
    Lz = Lc * np.tile(circularity, ENERGY_COUNT)[:, None]
    shells = _Shells(potential, E, Lz, radius, 0.1 * radius**2)
    for _ in range(2):
        shells = shells.solve_radius(radius, 14).solve_focus(radius)
    shells = shells.solve_radius(radius, 28)
    grid = ENERGY_COUNT, LZ_COUNT, -1
    geometry = np.hstack([shells.r / radius, shells.focus2 / radius**2]).reshape(grid)
    ratios = _remove_interpolation_bias(_tabulate_ratios(shells).reshape(*grid, 4))
    tables = energy_axis, circular, geometry, ratios.astype(np.float32)
    return ActionFinder(potential.coefficients, *tables)


def _tabulate_circular_orbits(potential: Potential) -> tuple[Array, Array, Array]:
    """The energy axis, its energies, and the radius and angular momentum at each."""
    phi = value(potential, _RADII, 0.0)
    speed2 = 2 * _RADII**2 * differentiate_at_squares(potential, _RADII**2, 0.0)[0]
    energy = phi + speed2 / 2
    phi_centre = min(float(value(potential, 0.0, 0.0)), phi.min())
    # Exclude radii where the energy is not increasing, as where the spline oscillates at a cusp.
    keep = (speed2 > 0) & (energy < np.append(np.minimum.accumulate(energy[::-1])[-2::-1], 0))
    radii, scaled = _RADII[keep], np.log((energy[keep] - phi_centre) / -energy[keep])
    pivot = np.interp(_DENSEST_RADIUS, radii, scaled)
    low, high = stretch_energy(scaled[[0, -1]] - pivot)
    uniform = np.linspace(low, high, CIRCULAR_COUNT)
    nodes = pivot + _STRETCH * uniform / np.sqrt(1 - uniform**2)
    E = phi_centre / (1 + np.exp(nodes))
    radius = np.exp(np.interp(nodes, scaled, np.log(radii)))
    Lc = radius * np.sqrt(2 * (E - value(potential, radius, 0.0)))
    return np.array([phi_centre, pivot, nodes[0], nodes[-1]]), E, np.column_stack([radius, Lc])


def _tabulate_ratios(shells: _Shells) -> Array:
    total = shells.compute_i3(shells.r)
    fraction = np.clip(np.linspace(0, 1, I3_COUNT) ** 2, 1e-6, 1 - 1e-3)
    Jz = _integrate_jz(shells, total, fraction)
    Jr, offsets, slopes = np.zeros_like(Jz), [], []
    for side in (-1, 1):
        half, turn = _integrate_half_jr(shells, side, 1 - fraction)
        Jr += half
        # Jz on a spheroid 70% of the way to that turning point.
        x = side * np.maximum(0.7 * np.abs(compute_shell_offset(turn, shells.r)), 0.02)
        displaced = shells._replace(r=shells.r * (1 + x) / (1 - x))
        offsets.append(x)
        slopes.append(np.log(_integrate_jz(displaced, total, fraction) / Jz) / x)
    curvature = (slopes[1] - slopes[0]) / (offsets[1] - offsets[0])
    kepler_Jr = compute_kepler_jr(shells.Lz, total * (1 - fraction), total * fraction)
    kepler_Jz = compute_kepler_jz(shells.Lz, total * fraction)
    slope = slopes[0] - curvature * offsets[0]
    return np.stack([Jr / kepler_Jr, Jz / kepler_Jz, slope, curvature], axis=-1)


def _integrate_half_jr(shells: _Shells, side: int, fraction: Array) -> tuple[Array, Array]:
    """(1/π) ∫ p du inside (−1) or outside (+1) the shell, and where the planar orbit turns."""
    r, total = shells.r, shells.compute_i3(shells.r)
    farthest = 1 - 1e-9 if side < 0 else 1e3
    extent = _bisect_log(lambda x: shells.compute_i3(r * (1 + side * x)) > 0, 1e-6, farthest, 14)
    turn = 1 + side * np.minimum(1.002 * extent, farthest)
    samples = r * (1 + (np.sqrt(turn) - 1) * _WELL_SAMPLES) ** 2  # in √r, to follow a deep plunge
    u = np.arcsinh(samples / np.sqrt(shells.focus2))
    well = 1 - shells.compute_i3(samples) / total
    integral = _integrate_well(np.abs(u - u[:, :1]), well, fraction)
    return np.sqrt(2 * total) / np.pi * integral, samples[:, -1:]


def _integrate_jz(shells: _Shells, total: Array, fraction: Array) -> Array:
    """(2/π) ∫ p dθ."""
    theta = np.minimum(1.002 * shells.find_max_theta(total), np.pi / 2 - 1e-7) * _WELL_SAMPLES
    integral = _integrate_well(theta, shells.compute_barrier(theta) / total, fraction)
    return 2 * np.sqrt(2 * total) / np.pi * integral


def _integrate_well(x: Array, well: Array, levels: Array) -> Array:
    """Return ∫ √(level − well) dx from the minimum to the turning point: (row, level)."""
    out = np.zeros((len(x), len(levels)))
    _integrate_wells(x, well, levels, out)
    return out


@jit_kernel
def _integrate_wells(x: Array, well: Array, levels: Array, out: Array) -> None:
    # Each step is integrated exactly with y = √(well/level) linear in x. So no turning point is
    # needed, and a harmonic well is exact at any level, however few samples lie below it.
    for row in range(x.shape[0]):
        for l in range(len(levels)):
            y, p, area, total = 0.0, 1.0, 0.0, 0.0
            for n in range(1, x.shape[1]):
                ratio = well[row, n] / levels[l]
                y_next, p_next = math.sqrt(max(ratio, 0.0)), math.sqrt(max(1 - ratio, 0.0))
                area_next = (y_next * p_next + math.asin(min(y_next, 1.0))) / 2
                sloping = abs(y_next - y) > 1e-6 and max(p, p_next) <= 1
                # For a negative well, the harmonic mean is exact even near a point mass.
                mean = (area_next - area) / (y_next - y) if sloping else 2 / (1 / p + 1 / p_next)
                total += mean * (x[row, n] - x[row, n - 1])
                if ratio >= 1:
                    break
                y, p, area = y_next, p_next, area_next
            out[row, l] = math.sqrt(levels[l]) * total


def _remove_interpolation_bias(table: Array) -> Array:
    """Shift the nodes so that linear interpolation in E and Lz is unbiased over a cell."""
    for view in (table, table.swapaxes(0, 1)):
        limit = 0.05 * np.abs(view[1:-1])
        view[1:-1] -= np.clip(np.diff(view, 2, axis=0) / 12, -limit, limit)
    return table


def _bisect_log(
    is_too_small: Callable[[Array], Array], low: Array | float, high: Array | float, step_count: int
) -> Array:
    """Bisect in the logarithm, for all rows at once."""
    middle, ratio = np.sqrt(low * high), np.sqrt(high / low)
    for _ in range(step_count):
        ratio = np.sqrt(ratio)
        middle = np.where(is_too_small(middle), middle * ratio, middle / ratio)
    return middle
