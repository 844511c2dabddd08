"""Each star's measured motions minus the disc's prediction, in predicted standard deviations.

The prediction is conditional on the star's position, parallax and magnitude, and includes its
measurement errors. The velocity moments are those of the approximate DF.
"""

import math

import numpy as np

from mpidyn.disc import kinematics
from mpidyn.disc.approximation.approximate_df import fill_local_moments
from mpidyn.disc.df import LOG_ZERO, Shape
from mpidyn.disc.galaxy import Galaxy, Position, add_scaled, to_cylindrical
from mpidyn.disc.kinematics import CELL_COUNT, dot_metric
from mpidyn.disc.quadrature.parallax_scan import Pivot
from mpidyn.interfaces.likelihood import StarQuantity
from mpidyn.numerics.arrays import Array, Arrays
from mpidyn.numerics.elementary import exp
from mpidyn.numerics.jit import jit_inline, jit_kernel

_NAMES = "pm_l_residual", "pm_b_residual", "radial_velocity_residual"
# The table is uniform in √R and √|z|, up to 41 and 6.1 kpc.
_R_COUNT, _Z_COUNT, _R_STEP, _Z_STEP = 80, 32, 0.08, 0.08
_CELL_STRIDE = 2
_IDENTITY = (1.0, 1.0, 1.0)


def compute_residuals(
    galaxy: Galaxy, stars: Arrays, pivot: Pivot, has_rv: bool
) -> dict[str, StarQuantity]:
    """Return the residuals (block, star) against the DF of `pivot`."""
    table = _tabulate_moments(galaxy, pivot.shape)
    out = np.empty((len(stars["stars"]), len(_NAMES), stars["stars"].shape[1]))
    for rows, luminosity, residuals in zip(stars["stars"], stars["luminosity"], out, strict=True):
        _fill_residuals(rows, luminosity, pivot, table, residuals)
    return {name: StarQuantity("", out[:, i]) for i, name in enumerate(_NAMES[: 2 + has_rv])}


def _tabulate_moments(galaxy: Galaxy, shape: Shape) -> Array:
    """Return ln ρ, the mean vφ and the three dispersions: (R, z, moment)."""
    R, z = (_R_STEP * np.arange(1, _R_COUNT + 1)) ** 2, (_Z_STEP * np.arange(_Z_COUNT)) ** 2
    out = np.empty((5, _R_COUNT * _Z_COUNT))
    fill_local_moments(shape, galaxy.tables, np.repeat(R, _Z_COUNT), np.tile(z, _R_COUNT), out)
    return np.ascontiguousarray(out.T).reshape(_R_COUNT, _Z_COUNT, -1)


@jit_inline
def _interpolate_moments(table: Array, position: Position, out: Array) -> None:
    x = min(max(math.sqrt(position.R) / _R_STEP - 1, 0.0), _R_COUNT - 1.001)
    y = min(math.sqrt(abs(position.z)) / _Z_STEP, _Z_COUNT - 1.001)
    i, j = int(x), int(y)
    for k in range(len(out)):
        inner = table[i, j, k] + (y - j) * (table[i, j + 1, k] - table[i, j, k])
        outer = table[i + 1, j, k] + (y - j) * (table[i + 1, j + 1, k] - table[i + 1, j, k])
        out[k] = inner + (x - i) * (outer - inner)


@jit_kernel
def _fill_residuals(
    stars: Array, luminosity: Array, pivot: Pivot, table: Array, out: Array
) -> None:
    """Fill `out` (residual, star). The residual of a missing radial velocity is NaN."""
    local, sums = np.empty(table.shape[2]), np.empty((len(out), 2))
    out[:] = np.nan
    for s in range(len(stars)):
        star = kinematics.get_star(stars[s])
        if star.cell_width == 0:
            continue
        measured, precision = kinematics.get_measured_rv(star, pivot.rv_offset, pivot.rv_scatter)
        east = -star.sin_l, star.cos_l, 0.0
        north = -star.sin_b * star.cos_l, -star.sin_b * star.sin_l, star.cos_b
        peak, total, sums[:] = 4 * LOG_ZERO, 0.0, 0.0
        for i in range(0, CELL_COUNT, _CELL_STRIDE):
            parallax = kinematics.get_cell_centre(star, i)
            position = kinematics.locate_star(star, pivot.sun, parallax)
            _interpolate_moments(table, position, local)
            value = kinematics.compute_log_position_weight(star, luminosity[s], parallax) + local[0]
            if value > peak:
                scale, peak = exp(peak - value), value
                total *= scale
                sums *= scale
            weight = exp(value - peak)
            total += weight
            motion = kinematics.build_motion(star, pivot.sun, position, parallax)
            offset = add_scaled(motion.origin, (0.0, 1.0, 0.0), -local[1])
            variances = local[2] ** 2, local[3] ** 2, local[4] ** 2
            axes = to_cylindrical(position, east), to_cylindrical(position, north), motion.direction
            for k, axis in enumerate(axes):
                residual = dot_metric(_IDENTITY, offset, axis)
                variance = dot_metric(variances, axis, axis)
                if k < 2:  # a proper motion is proportional to velocity × parallax
                    variance += dot_metric(_IDENTITY, motion.first, axis) ** 2
                    variance += dot_metric(_IDENTITY, motion.second, axis) ** 2
                    residual, variance = residual * parallax, variance * parallax**2
                else:
                    residual += measured
                sums[k, 0] += weight * residual
                sums[k, 1] += weight * (residual * residual + variance)
        for k in range(2 + (precision > 0)):
            mean = sums[k, 0] / total
            variance = sums[k, 1] / total - mean * mean + (1 / precision if k == 2 else 0.0)
            out[k, s] = mean / math.sqrt(variance)
