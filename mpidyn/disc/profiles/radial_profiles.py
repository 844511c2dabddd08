"""Radial profiles of a DF: Σ(R), the dispersions in the plane, and the radius of Σ's peak.

Each draw has its own quadrature in Jφ, over a `MomentTable` that holds for every DF. A draw's
profiles therefore do not depend on the other draws.
"""

import math

import numpy as np

from mpidyn.disc.df import Shape, compute_ln_jv, compute_log_df, compute_log_rates, get_shape
from mpidyn.disc.galaxy import Galaxy
from mpidyn.disc.normalisation.position_integrals import compute_cubic_weights
from mpidyn.disc.profiles import moment_table
from mpidyn.disc.profiles.moment_table import LOG_RATE_MAX, LOG_RATE_MIN, LOG_RATE_STEP, MomentTable
from mpidyn.disc.settings import DiscSettings
from mpidyn.interfaces.profile import Profile, ProfileAxis
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.jit import jit_inline, jit_kernel

RADII = np.arange(2.0, 16.1, 0.25)
_RADIAL_PROFILE = {"ln_jphi0", "ln_jtaper", "ln_jtrans"}

_MAX_NODE_COUNT = 8192  # in Jφ; the coldest DF needs about 2,500
_LOG_NEGLIGIBLE = -15.0  # a node's contribution, relative to the largest at its radius
_JPHI, _LOG_WEIGHT, _LOG_BOTH_SENSES, _RATE_R, _INDEX_R, _INDEX_Z, _SCALE_R, _SCALE_Z = range(8)


def compute_derived_quantities(settings: DiscSettings, points: Array) -> dict[str, Profile]:
    """Σ is relative to the Sun's. The dispersions are at z = 0, and of prograde stars.

    The peak is left out if any of the radial profile is fixed, since its error would be false.
    """
    galaxy = Galaxy.from_settings(settings)
    table = moment_table.build_moment_table(galaxy, np.append(RADII, galaxy.sun.radius))
    values = np.empty((4, len(points), len(table.radius)))
    _integrate_profiles(table, galaxy.build_shapes(points), values)
    log_surface, sigmas = values[0], values[1:, :, :-1]
    axis = ProfileAxis("R", "kpc", RADII)
    names = ("sigma_r", "sigma_phi", "sigma_z")
    profiles = {
        "surface_density": Profile("", np.exp(log_surface[:, :-1] - log_surface[:, -1:]), axis),
        **{name: Profile("km / s", sigma, axis) for name, sigma in zip(names, sigmas, strict=True)},
    }
    if _RADIAL_PROFILE.isdisjoint(settings.fixed):
        profiles["peak_radius"] = Profile("kpc", _find_peak_radius(log_surface[:, :-1]))
    return profiles


@jit_kernel
def _compute_jphi_step(shape: Shape, jphi: float) -> float:
    """Return a step that resolves the epicyclic width in Jφ, the taper and the power laws."""
    rate_r = math.exp(min(compute_log_rates(shape, compute_ln_jv(shape, jphi))[0], LOG_RATE_MAX))
    epicyclic = 2.5 * rate_r / (jphi + 60)
    taper = 5 / ((2 / shape.sharpness) ** 2 + (jphi - shape.taper) ** 2)
    return 1 / math.sqrt(epicyclic + taper + (15 / (jphi + 60)) ** 2)


@jit_kernel
def _build_jphi_rule(shape: Shape, max_jphi: float, nodes: Array) -> int:
    """Fill `nodes` with the midpoint rule in t, where dJφ/dt is the step; return their count.

    A DF colder than the table is in the epicyclic limit. It has the surface density of the
    table's coldest DF, and dispersions smaller by the factors `_SCALE_R` and `_SCALE_Z`.
    """
    jphi, count = _compute_jphi_step(shape, _compute_jphi_step(shape, 0.0) / 4) / 2, 0
    while jphi < max_jphi and count < len(nodes):
        step, node = _compute_jphi_step(shape, jphi), nodes[count]
        ln_r, ln_z = compute_log_rates(shape, compute_ln_jv(shape, jphi))
        excess_r, excess_z = max(ln_r - LOG_RATE_MAX, 0.0), max(ln_z - LOG_RATE_MAX, 0.0)
        prograde = compute_log_df(shape, 0.0, 0.0, jphi)
        retrograde = compute_log_df(shape, 0.0, 0.0, -jphi)
        node[_JPHI], node[_RATE_R] = jphi, math.exp(ln_r - excess_r)
        node[_LOG_WEIGHT] = prograde + math.log(step) - excess_r - excess_z
        node[_LOG_BOTH_SENSES] = math.log1p(math.exp(retrograde - prograde))
        node[_INDEX_R] = max(ln_r - excess_r - LOG_RATE_MIN, 0.0) / LOG_RATE_STEP
        node[_INDEX_Z] = max(ln_z - excess_z - LOG_RATE_MIN, 0.0) / LOG_RATE_STEP
        node[_SCALE_R], node[_SCALE_Z] = math.exp(-excess_r / 2), math.exp(-excess_z / 2)

        # Fourth-order Runge-Kutta, so that the weight `step` matches the spacing of the nodes.
        second = _compute_jphi_step(shape, jphi + step / 2)
        third = _compute_jphi_step(shape, jphi + second / 2)
        jphi += (step + 2 * second + 2 * third + _compute_jphi_step(shape, jphi + third)) / 6
        count += 1
    return count


@jit_inline
def _interpolate_moments(moments: Array, x: float, y: float, z: float) -> tuple[float, ...]:
    """Interpolate the four columns of `moments` tricubically at fractional indices."""
    i0, x_weights = compute_cubic_weights(x, moments.shape[0])
    j0, y_weights = compute_cubic_weights(y, moments.shape[1])
    k0, z_weights = compute_cubic_weights(z, moments.shape[2])
    surface = plane = radial = vertical = 0.0
    for i in range(4):
        for j in range(4):
            for k in range(4):
                weight = x_weights[i] * y_weights[j] * z_weights[k]
                at = i0 + np.uint64(i), j0 + np.uint64(j), k0 + np.uint64(k)
                surface += weight * moments[at[0], at[1], at[2], 0]
                plane += weight * moments[at[0], at[1], at[2], 1]
                radial += weight * moments[at[0], at[1], at[2], 2]
                vertical += weight * moments[at[0], at[1], at[2], 3]
    return surface, plane, radial, vertical


@jit_kernel
def _integrate_at_radius(table: MomentTable, i: int, nodes: Array, work: Array, out: Array) -> None:
    """Fill `out` with ln Σ, σ_R, σ_φ and σ_z at radius `i`."""
    R, lookup, moments = table.radius[i], table.lookup[i], table.log_moments[i]
    peak, count = -np.inf, 0
    for n in range(len(nodes)):
        position = nodes[n, _JPHI] / (R * table.escape_speed[i]) * (len(lookup) - 1)
        if position >= len(lookup) - 1:
            break
        k, count = int(position), n + 1
        root_jr = lookup[k, 0] + (position - k) * (lookup[k + 1, 0] - lookup[k, 0])
        index = lookup[k, 1] + (position - k) * (lookup[k + 1, 1] - lookup[k, 1])
        log_weight = nodes[n, _LOG_WEIGHT] - nodes[n, _RATE_R] * root_jr**2
        nearby = moments[int(index), int(nodes[n, _INDEX_R]), int(nodes[n, _INDEX_Z]), 0]
        work[n, 0], work[n, 1], work[n, 2] = index, log_weight, log_weight + nearby
        peak = max(peak, log_weight + nearby)

    surface = plane = radial = vertical = drift = drift_squared = 0.0
    for n in range(count):
        if work[n, 2] < peak + _LOG_NEGLIGIBLE:
            continue
        logs = _interpolate_moments(moments, work[n, 0], nodes[n, _INDEX_R], nodes[n, _INDEX_Z])
        log_weight, scale_r, scale_z = work[n, 1] - peak, nodes[n, _SCALE_R], nodes[n, _SCALE_Z]
        surface += math.exp(log_weight + logs[0] + nodes[n, _LOG_BOTH_SENSES])
        density = math.exp(log_weight + logs[1]) / scale_z
        offset = (nodes[n, _JPHI] / R - table.circular_speed[i]) * scale_r
        plane += density
        radial += density * math.exp(logs[2] - logs[1]) * scale_r**2
        vertical += density * math.exp(logs[3] - logs[1]) * scale_z**2
        drift += density * offset
        drift_squared += density * offset**2
    out[0] = peak + math.log(surface / R)
    out[1], out[3] = math.sqrt(radial / plane), math.sqrt(vertical / plane)
    out[2] = math.sqrt(max(drift_squared / plane - (drift / plane) ** 2, 0.0))


@jit_kernel
def _integrate_profiles(table: MomentTable, shapes: Array, out: Array) -> None:
    """Fill `out` (4, point, radius) with ln Σ, up to a constant, and the three dispersions."""
    nodes, work = np.empty((_MAX_NODE_COUNT, 8)), np.empty((_MAX_NODE_COUNT, 3))
    max_jphi = 0.0
    for i in range(len(table.radius)):
        max_jphi = max(max_jphi, table.radius[i] * table.escape_speed[i])
    for point in range(len(shapes)):
        count = _build_jphi_rule(get_shape(shapes, point), max_jphi, nodes)
        for i in range(len(table.radius)):
            _integrate_at_radius(table, i, nodes[:count], work, out[:, point, i])


def _find_peak_radius(log_surface: Array) -> Array:
    """Fit a parabola to the highest three values; return the end of `RADII` if Σ is monotonic."""
    peak = np.clip(log_surface.argmax(axis=1), 1, len(RADII) - 2)
    before, at, after = (
        np.take_along_axis(log_surface, peak[:, None] + k, 1)[:, 0] for k in (-1, 0, 1)
    )
    shift = (after - before) / (2 * np.maximum(2 * at - before - after, 1e-12))
    return RADII[peak] + np.clip(shift, -1, 1) * (RADII[1] - RADII[0])
