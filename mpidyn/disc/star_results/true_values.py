"""Each star's posterior distance and velocities, as a mixture of the disc and the outliers.

The fit's nodes keep only their actions, so new ones are placed. They can be coarse, because their
errors do not accumulate over the stars. Proper-motion errors are added as a Gaussian's variance.
"""

from types import MappingProxyType

import numpy as np

from mpidyn.disc import kinematics
from mpidyn.disc.df import LOG_ZERO
from mpidyn.disc.galaxy import Galaxy, Sun, Vector, add_scaled
from mpidyn.disc.kinematics import CELL_COUNT, Star, dot_metric
from mpidyn.disc.latent_draws import compute_node_terms
from mpidyn.disc.outliers import ROTATION, compute_outlier_log_df
from mpidyn.disc.quadrature import node_placement as field
from mpidyn.disc.quadrature.node_placement import QuadratureResolution
from mpidyn.disc.quadrature.parallax_scan import Pivot, build_slice
from mpidyn.disc.quadrature.star_integrals import iterate_block_nodes, pack_star_nodes
from mpidyn.interfaces.likelihood import StarQuantity
from mpidyn.numerics.arrays import Array, Arrays
from mpidyn.numerics.elementary import exp
from mpidyn.numerics.jit import jit_inline, jit_kernel

UNITS = MappingProxyType(
    {"distance": "kpc"} | dict.fromkeys(("v_los", "v_r", "v_phi", "v_z"), "km / s")
)
_FIELDS = [field.DISTANCE, field.V_LOS, field.VR, field.VPHI, field.VZ]
# Its `max_variance` gives each proper motion one node, at the conditional mode.
_RESOLUTION = QuadratureResolution(3, 3, 12, 16, 0.1, 1e9)
_MIN_OUTLIER_PROBABILITY = 1e-5  # below it, outliers add under 1% to a variance
_MAX_OUTLIER_PROBABILITY = 0.999  # above it, a star's many nodes in the disc's tails are omitted
_CELL_STRIDE = 2
_IDENTITY = (1.0, 1.0, 1.0)


def compute_true_values(
    galaxy: Galaxy,
    stars: Arrays,
    pivot: Pivot,
    parameters: tuple[Array, Array | None],
    outliers: tuple[Array, float],
) -> dict[str, StarQuantity]:
    """Average over the points of `parameters`, which are the arguments of `compute_logs`.

    `outliers` are the probabilities (block, star) and the dispersion (km/s).
    """
    probabilities, dispersion = outliers
    moments = np.zeros((len(probabilities), len(UNITS), 2, probabilities.shape[1]))
    is_member = probabilities[..., None] < _MAX_OUTLIER_PROBABILITY
    members = stars | {"stars": np.where(is_member, stars["stars"], 0.0)}
    for block, (nodes, counts) in enumerate(iterate_block_nodes(members, pivot, _RESOLUTION)):
        table, out = stars["stars"][block], moments[block]
        fields = pack_star_nodes(galaxy, nodes, Star(*table.T), counts, parameters[1] is not None)
        _add_node_moments(compute_node_terms(fields, *parameters), nodes[_FIELDS], counts, out)
        _add_motion_variances(table, pivot, out)
        # Without nodes, the broad outlier component leaves the star's values to its data.
        probability = np.where(counts > 0, probabilities[block], 1.0)
        _mix_outliers(table, stars["luminosity"][block], galaxy.sun, dispersion, probability, out)
    return {
        name: StarQuantity.from_moments(unit, moments[:, i, 0], moments[:, i, 1])
        for i, (name, unit) in enumerate(UNITS.items())
    }


@jit_kernel
def _add_node_moments(terms: Array, values: Array, counts: Array, out: Array) -> None:
    """Add the moments of `values` (quantity, node), weighted by exp(`terms`) (point, node)."""
    weights, end = np.empty(terms.shape[1]), 0
    for s in range(len(counts)):
        start, end = end, end + counts[s]
        for point in range(len(terms)):
            peak, total = LOG_ZERO, 0.0
            for n in range(start, end):
                peak = max(peak, terms[point, n])
            for n in range(start, end):
                weights[n] = exp(terms[point, n] - peak)
                total += weights[n]
            for q in range(len(values)):
                first = second = 0.0
                for n in range(start, end):
                    first += weights[n] * values[q, n]
                    second += weights[n] * values[q, n] ** 2
                if total > 0:
                    out[q, 0, s] += first / (total * len(terms))
                    out[q, 1, s] += second / (total * len(terms))


@jit_inline
def _add_variance(step: Vector, direction: Vector, weight: float, out: Array) -> None:
    """Add to `out` (quantity, moment) the variance of the velocity `step` × a standard normal."""
    out[1, 1] += weight * dot_metric(_IDENTITY, step, direction) ** 2
    for axis in range(3):
        out[2 + axis, 1] += weight * step[axis] ** 2


@jit_kernel
def _add_motion_variances(stars: Array, pivot: Pivot, out: Array) -> None:
    """Add the variance of the true proper motion, at the mean distance in `out`."""
    work = np.empty((2, _RESOLUTION.step_count))
    for s in range(len(stars)):
        if out[0, 0, s] > 0:
            section = build_slice(kinematics.get_star(stars[s]), pivot, 1 / out[0, 0, s], 1.0, work)
            motion, normal = section.motion, section.deviates
            first = add_scaled(motion.first, motion.second, normal.slope)
            for step, width in ((first, normal.first_width), (motion.second, normal.second_width)):
                projected = kinematics.project_step(section.metric, section.line, step)
                _add_variance(projected, motion.direction, width * width, out[:, :, s])


@jit_kernel
def _mix_outliers(
    stars: Array, luminosity: Array, sun: Sun, dispersion: float, probability: Array, out: Array
) -> None:
    """Mix the moments in `out` with an outlier's, whose v_los is Gaussian at any distance."""
    sums = np.empty(out.shape[:2])
    for s in range(len(stars)):
        star = kinematics.get_star(stars[s])
        if star.cell_width == 0 or probability[s] < _MIN_OUTLIER_PROBABILITY:
            continue
        gain = 0.0
        if star.radial_variance >= 0:
            gain = dispersion**2 / (dispersion**2 + star.radial_variance)
        peak, total, sums[:] = LOG_ZERO, 0.0, 0.0
        for i in range(0, CELL_COUNT, _CELL_STRIDE):
            parallax = kinematics.get_cell_centre(star, i)
            position = kinematics.locate_star(star, sun, parallax)
            motion = kinematics.build_motion(star, sun, position, parallax)
            v = ROTATION * motion.direction[1] - dot_metric(
                _IDENTITY, motion.origin, motion.direction
            )
            v += gain * (star.radial_velocity - v)
            velocity = add_scaled(motion.origin, motion.direction, v)
            value = kinematics.compute_log_position_weight(star, luminosity[s], parallax)
            value += kinematics.compute_log_jacobian(parallax)
            value += compute_outlier_log_df(star, position, velocity, v, dispersion)
            if value > peak:
                scale, peak = exp(peak - value), value
                total *= scale
                sums *= scale
            weight = exp(value - peak)
            total += weight
            for q, mean in enumerate((1 / parallax, v, *velocity)):
                sums[q, 0] += weight * mean
                sums[q, 1] += weight * mean * mean
            direction = motion.direction
            _add_variance(direction, direction, weight * (1 - gain) * dispersion**2, sums)
            _add_variance(motion.first, direction, weight, sums)
            _add_variance(motion.second, direction, weight, sums)
        for q in range(len(sums)):
            for moment in range(2):
                out[q, moment, s] += probability[s] * (sums[q, moment] / total - out[q, moment, s])
