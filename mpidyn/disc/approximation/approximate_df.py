"""An approximate DF from closed-form actions, which locates quadrature nodes and proposals.

Every use divides by it again, so its errors affect efficiency but not accuracy.
"""

import math
from typing import NamedTuple

import numpy as np

from mpidyn.disc.df import LOG_ZERO, Shape, compute_log_df, compute_rates, compute_taper_argument
from mpidyn.disc.galaxy import ORBIT_CORE, ORBIT_COUNT, ORBIT_STEP, Tables, Vector, add_scaled
from mpidyn.disc.potential import Pair, interpolate_spline, locate_point
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.elementary import exp, log
from mpidyn.numerics.jit import jit_inline, jit_kernel

_CORE, _SPAN = 2.5, 7.0  # in line widths: a scan's uniform core, and its minimum extent
_FOCUS = 3.5  # kpc, of the spheroidal coordinates in which disc orbits nearly separate
_MAX_SPEED = 2.4  # a scan's extent in circular speeds, unless a measurement narrows it


class Site(NamedTuple):
    """The potential at one position, in kpc and km/s."""

    R: float
    escape_energy: float  # the kinetic energy that unbinds
    vertical_potential: float  # Φ(R, z) − Φ(R, 0)
    speed: float  # v_c
    kappa: float
    gamma2: float  # (2Ω/κ)²
    linear: float  # Jz ≈ E_z (linear + nonlinear √E_z)
    nonlinear: float
    tilt: float  # dz/dR of motion that adds nothing to Jz


class VelocityLine(NamedTuple):
    """The cylindrical velocities origin + v × direction, and a Gaussian measurement of v."""

    origin: Vector
    direction: Vector
    centre: float  # roughly, the mean and spread of v under the DF and the measurement
    width: float
    sign: float  # only velocities with this sign of vφ count
    measured: float
    precision: float  # 0 without a measurement


class LineScan(NamedTuple):
    """ln of the approximate DF's integral along a line, and the means of its scores and ln f."""

    log_mass: float
    shift_score: float
    width_score: float
    mean_log_df: float


@jit_kernel
def evaluate_potential(tables: Tables, R: float, z: float) -> Site:
    coefficients, orbits = tables
    x, y, factor = locate_point(R * R, z * z)
    phi = factor * interpolate_spline(coefficients, x, y)
    vertical_potential = max(phi - interpolate_spline(coefficients, x, 0.0), 0.0)
    position = min(log(1 + R / ORBIT_CORE) / ORBIT_STEP, ORBIT_COUNT - 1.001)
    i = int(position)
    t = position - i
    speed = orbits[i, 0] + t * (orbits[i + 1, 0] - orbits[i, 0])
    kappa = orbits[i, 1] + t * (orbits[i + 1, 1] - orbits[i, 1])
    linear = orbits[i, 2] + t * (orbits[i + 1, 2] - orbits[i, 2])
    nonlinear = orbits[i, 3] + t * (orbits[i + 1, 3] - orbits[i, 3])
    gamma2 = min(max((2 * speed / (R * kappa)) ** 2, 1.0), 4.0)
    tilt = R * z / (R * R + _FOCUS**2)
    return Site(R, -phi, vertical_potential, speed, kappa, gamma2, linear, nonlinear, tilt)


@jit_inline
def approximate_actions(site: Site, v: Vector) -> tuple[float, float]:
    """Jr ≈ (L_c(E) − |Jφ|) Ω/κ for a power-law rotation curve, and Jz from the vertical energy."""
    radial, vphi = v[0] / site.speed, abs(v[1]) / site.speed
    y = min((radial * radial + vphi * vphi - 1) / 2, 20.0)
    excess = (site.gamma2 - 1) * (exp(y) - 1 - y) + y + 1 - vphi
    energy = site.vertical_potential + (v[2] - site.tilt * v[0]) ** 2 / 2
    jr = excess * site.speed * site.speed / site.kappa
    return jr, energy * (site.linear + site.nonlinear * math.sqrt(energy))


@jit_inline
def compute_precisions(shape: Shape, site: Site, jphi: float) -> Vector:
    """1/σ² of vR, vφ and vz in the epicyclic approximation."""
    rate_r, rate_z = compute_rates(shape, jphi)
    energy = site.vertical_potential + 1 / (rate_z * site.linear)
    radial = rate_r / site.kappa
    return radial, radial * site.gamma2, rate_z * (site.linear + site.nonlinear * math.sqrt(energy))


@jit_inline
def approximate_log_df(shape: Shape, site: Site, line: VelocityLine, v: float) -> float:
    """Return ln of the approximate DF at `v` on the line, times the measurement's Gaussian."""
    velocity = add_scaled(line.origin, line.direction, v)
    jr, jz = approximate_actions(site, velocity)
    value = compute_log_df(shape, jr, jz, site.R * velocity[1])
    value -= line.precision * (v - line.measured) ** 2 / 2
    bound = velocity[0] ** 2 + velocity[1] ** 2 + velocity[2] ** 2 < 2 * site.escape_energy
    return value if bound & (velocity[1] * line.sign > 0) & (value > LOG_ZERO) else LOG_ZERO


@jit_inline
def compute_taper_scores(shape: Shape, site: Site, line: VelocityLine, v: float) -> Pair:
    """Return ln f's derivatives by the taper's location and width, which a rule must resolve."""
    x = compute_taper_argument(shape, site.R * (line.origin[1] + v * line.direction[1]))
    inside = 1 / (1 + exp(min(x, 50.0)))
    return inside, inside * x


@jit_kernel
def scan_line(shape: Shape, site: Site, line: VelocityLine, v: Array, weight: Array) -> LineScan:
    """Fill `v` with a sinh-spaced grid along the line, and `weight` with its normalised weights.

    The grid is wide because the integrand of a hot star can peak far from the circular orbit.
    """
    core = _CORE * line.width
    extent = min(_MAX_SPEED * site.speed, _SPAN / math.sqrt(line.precision))
    extent = max(extent, _SPAN * line.width)
    step = 2 * log(2 * extent / core) / len(v)
    for i in range(len(v)):
        growth = exp((i - (len(v) - 1) / 2) * step)
        position = v[i] = line.centre + core * (growth - 1 / growth) / 2
        weight[i] = approximate_log_df(shape, site, line, position)
    peak = LOG_ZERO
    for i in range(len(v)):
        peak = weight[i] if weight[i] > peak else peak
    total = shift = width = mean_log_df = 0.0
    for i in range(len(v)):
        part = exp(weight[i] - peak) * math.sqrt(core * core + (v[i] - line.centre) ** 2)
        mean_log_df += part * weight[i]
        weight[i] = part
        scores = compute_taper_scores(shape, site, line, v[i])
        total += part
        shift += part * scores[0]
        width += part * scores[1]
    for i in range(len(v)):
        weight[i] /= total
    return LineScan(peak + log(total * step), shift / total, width / total, mean_log_df / total)


@jit_inline
def build_vphi_line(shape: Shape, site: Site) -> VelocityLine:
    """The prograde vφ axis."""
    width = 1 / math.sqrt(compute_precisions(shape, site, site.R * site.speed)[1])
    # Inside the taper radius, most stars have guiding centres outside it.
    shift = min(max(shape.taper / site.R - site.speed, 0.0), shape.sharpness * site.R * width**2)
    width = min(1.2 * width, site.speed / 4)
    centre = site.speed + min(shift, 4 * width)
    return VelocityLine((0.0, 0.0, 0.0), (0.0, 1.0, 0.0), centre, width, 1.0, 0.0, 0.0)


@jit_inline
def compute_mean_and_std(x: Array, weight: Array) -> tuple[float, float]:
    """`weight` must sum to 1."""
    mean = variance = 0.0
    for i in range(len(x)):
        mean += weight[i] * x[i]
    for i in range(len(x)):
        variance += weight[i] * (x[i] - mean) ** 2
    return mean, math.sqrt(variance)


@jit_kernel
def fill_local_moments(shape: Shape, tables: Tables, R: Array, z: Array, out: Array) -> None:
    """Fill `out` (5, position) with the approximate ln ρ, mean vφ, σ_R, σ_φ and σ_z."""
    v, weight = np.empty(32), np.empty(32)
    for n in range(len(R)):
        site = evaluate_potential(tables, R[n], z[n])
        line = build_vphi_line(shape, site)
        log_mass = scan_line(shape, site, line, v, weight).log_mass
        mean, spread = compute_mean_and_std(v, weight)
        radial, _, vertical = compute_precisions(shape, site, R[n] * mean)
        out[0, n], out[1, n] = log_mass - log(radial * vertical) / 2, mean
        out[2, n] = min(1 / math.sqrt(radial), site.speed)
        out[3, n] = max(spread, line.width / 4)
        out[4, n] = min(1 / math.sqrt(vertical), site.speed)
