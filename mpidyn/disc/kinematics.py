"""One star's data, and the positions and velocities that they allow.

Its true parallax ϖ, two standard normal deviates of its true proper motion given ϖ, and its
line-of-sight velocity v fix a point of phase space. In those terms (Li & Binney eq. 27)

    L ∝ ∫ dϖ N(ϖ_obs | ϖ) s⁴ Φ(M) (k s)² E_deviates ∫ dv [N(v_obs | v)] f,     s = 1/ϖ

For a distance or a modulus, N is the equivalent Gaussian, and the volume factor corrects it.
"""

import math
from typing import NamedTuple

from mpidyn.astro.distance_residual import PARALLAX_POWER, compute_parallax_residual
from mpidyn.astro.frames import KMS_PER_MASYR_KPC
from mpidyn.disc.approximation import approximate_df
from mpidyn.disc.approximation.approximate_df import Site, VelocityLine
from mpidyn.disc.df import LOG_ZERO, Shape
from mpidyn.disc.galaxy import Position, Sun, Vector, add_scaled, compute_position, to_cylindrical
from mpidyn.disc.potential import Pair
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.elementary import log
from mpidyn.numerics.jit import jit_inline

CELL_COUNT = 48
"""Uniform cells of true parallax, on which a star's luminosity factor Φ(M) is tabulated."""

LOG_ROOT_2PI = math.log(2 * math.pi) / 2

_compute_residual = jit_inline(compute_parallax_residual)


class Star(NamedTuple):
    """One row of the prepared table `stars`, in mas, mas/yr and km/s."""

    cos_l: float
    sin_l: float
    cos_b: float
    sin_b: float
    parallax: float
    parallax_error: float  # with the systematic
    mu_l: float
    mu_b: float
    gain_l: float  # regression slope of the proper motion on the true parallax
    gain_b: float
    first_l: float  # the proper motion that a unit of the first deviate adds
    first_b: float
    second_l: float  # the second deviate moves μ_l* alone
    radial_velocity: float
    radial_variance: float  # negative without a radial velocity
    measurement_power: float  # the power of ϖ in which the error is Gaussian
    first_edge: float  # the lower edge of the cells of parallax
    cell_width: float  # their width; zero in a slot that holds no star


class Motion(NamedTuple):
    """A star's cylindrical velocity at one distance, as a linear function of the unknowns."""

    origin: Vector
    first: Vector
    second: Vector
    direction: Vector


class DeviateGaussian(NamedTuple):
    """A Gaussian for the deviates under the data and the epicyclic DF."""

    first: float
    first_width: float
    second: float
    second_width: float  # given the first
    slope: float  # of the second with the first


@jit_inline
def get_star(t: Array) -> Star:
    return Star(
        t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7], t[8],
        t[9], t[10], t[11], t[12], t[13], t[14], t[15], t[16], t[17],
    )  # fmt: skip


@jit_inline
def get_cell_centre(star: Star, i: int) -> float:
    return star.first_edge + (i + 0.5) * star.cell_width


@jit_inline
def compute_residual(star: Star, parallax: float) -> float:
    """Return the measurement's deviate at a true `parallax`, times `star.parallax_error`."""
    return _compute_residual(parallax, star.parallax, star.measurement_power)


@jit_inline
def compute_log_volume(star: Star, luminosity: Array, parallax: float) -> float:
    """ln of s⁴ Φ(M), with Φ linear between the cells' centres and zero outside the cells.

    It includes the ratio of the measurement's likelihood to the Gaussian in parallax.
    """
    index = (parallax - star.first_edge) / star.cell_width
    if not 0 < index < CELL_COUNT:
        return LOG_ZERO
    index = min(max(index - 0.5, 0.0), CELL_COUNT - 1.000001)
    i = int(index)
    factor = luminosity[i] + (index - i) * (luminosity[i + 1] - luminosity[i])
    log_volume = log(factor / parallax**4)
    if star.measurement_power != PARALLAX_POWER:
        excess = compute_residual(star, parallax) ** 2 - (parallax - star.parallax) ** 2
        log_volume -= excess / (2 * star.parallax_error**2)
    return max(log_volume, LOG_ZERO)


@jit_inline
def compute_log_position_weight(star: Star, luminosity: Array, parallax: float) -> float:
    """ln of p(measurement | ϖ) s⁴ Φ(M), up to a constant."""
    residual = (parallax - star.parallax) / star.parallax_error
    return compute_log_volume(star, luminosity, parallax) - residual * residual / 2


@jit_inline
def compute_log_jacobian(parallax: float) -> float:
    """ln (k s)², from proper motions to velocities."""
    return 2 * log(KMS_PER_MASYR_KPC / parallax)


@jit_inline
def _get_direction(star: Star) -> Vector:
    return star.cos_b * star.cos_l, star.cos_b * star.sin_l, star.sin_b


@jit_inline
def locate_star(star: Star, sun: Sun, parallax: float) -> Position:
    return compute_position(sun, _get_direction(star), 1 / parallax)


@jit_inline
def build_motion(star: Star, sun: Sun, position: Position, parallax: float) -> Motion:
    scale, residual, zero = KMS_PER_MASYR_KPC / parallax, parallax - star.parallax, (0.0, 0.0, 0.0)
    east = to_cylindrical(position, (-star.sin_l, star.cos_l, 0.0))
    north = -star.sin_b * star.cos_l, -star.sin_b * star.sin_l, star.cos_b
    north = to_cylindrical(position, north)
    origin = to_cylindrical(position, (sun.u, sun.v, sun.w))
    origin = add_scaled(origin, east, scale * (star.mu_l + star.gain_l * residual))
    origin = add_scaled(origin, north, scale * (star.mu_b + star.gain_b * residual))
    first = add_scaled(add_scaled(zero, east, scale * star.first_l), north, scale * star.first_b)
    second = add_scaled(zero, east, scale * star.second_l)
    return Motion(origin, first, second, to_cylindrical(position, _get_direction(star)))


@jit_inline
def dot_metric(metric: Vector, a: Vector, b: Vector) -> float:
    return metric[0] * a[0] * b[0] + metric[1] * a[1] * b[1] + metric[2] * a[2] * b[2]


@jit_inline
def get_measured_rv(star: Star, offset: float, scatter: float) -> tuple[float, float]:
    """The measured v_los and its 1/σ², which is zero if there is none."""
    is_measured = star.radial_variance >= 0
    precision = 1 / (star.radial_variance + scatter**2) if is_measured else 0.0
    return star.radial_velocity + offset, precision


@jit_inline
def build_metric(shape: Shape, site: Site) -> Vector:
    return approximate_df.compute_precisions(shape, site, site.R * site.speed)


@jit_inline
def build_line(
    motion: Motion, site: Site, metric: Vector, deviates: Pair, sign: float, measured: Pair
) -> VelocityLine:
    """Return the line of velocities, parametrised by v_los, for given proper-motion deviates."""
    origin = add_scaled(motion.origin, motion.first, deviates[0])
    origin = add_scaled(origin, motion.second, deviates[1])
    offset = -origin[0], sign * site.speed - origin[1], -origin[2]
    precision = dot_metric(metric, motion.direction, motion.direction) + measured[1]
    centre = (dot_metric(metric, motion.direction, offset) + measured[0] * measured[1]) / precision
    width = min(1 / math.sqrt(precision), site.speed / 3)
    return VelocityLine(origin, motion.direction, centre, width, sign, measured[0], measured[1])


@jit_inline
def project_step(metric: Vector, line: VelocityLine, step: Vector) -> Vector:
    """Return `step` plus the change of v_los that restores its conditional mode."""
    precision = dot_metric(metric, line.direction, line.direction) + line.precision
    return add_scaled(step, line.direction, -dot_metric(metric, line.direction, step) / precision)


@jit_inline
def fit_deviates(motion: Motion, site: Site, metric: Vector, line: VelocityLine) -> DeviateGaussian:
    """`line` must be that of zero deviates."""
    mode = add_scaled(line.origin, line.direction, line.centre)
    offset = -mode[0], line.sign * site.speed - mode[1], -mode[2]
    first = project_step(metric, line, motion.first)
    second = project_step(metric, line, motion.second)
    cross = dot_metric(metric, first, motion.second)
    inverse = 1 + dot_metric(metric, second, motion.second)
    gradient, slope = dot_metric(metric, motion.second, offset), -cross / inverse
    marginal = 1 + dot_metric(metric, first, motion.first) + cross * slope
    mean = (dot_metric(metric, motion.first, offset) + slope * gradient) / marginal
    second_mean = gradient / inverse + slope * mean
    first_width, second_width = 1 / math.sqrt(marginal), 1 / math.sqrt(inverse)
    return DeviateGaussian(mean, first_width, second_mean, second_width, slope)
