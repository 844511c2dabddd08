"""Check that the proper motions follow the convention that the catalogue declares.

Velocities, less any predicted streaming, have nearly the same distribution in every direction on
the sky. A convention error, such as a missing cos δ, makes that distribution depend on direction.
A velocity ellipsoid with linear shear is fitted to the proper motions as given, and to each
correction of them. The check fails if a correction has the higher likelihood, by Vuong's test for
non-nested models. Structure that no correction removes, such as moving groups, lowers every
likelihood alike. `velocities.horizontal` is not used.
"""

import numpy as np
from scipy.special import ndtr

from mpidyn.astro.frames import (
    KMS_PER_MASYR_KPC,
    compute_proper_motion_rotation,
    convert_to_equatorial,
)
from mpidyn.catalogue.star_catalogue import Catalogue
from mpidyn.interfaces.checks import Check
from mpidyn.numerics.arrays import Array

CONVENTION_CHECK = "proper motions against sky position"

_MIN_STAR_COUNT, _MAX_STAR_COUNT = 100, 4000
_MIN_PARALLAX_OVER_ERROR = 3.0
_STUDENT_DEGREES = 6.0  # heavy tails, so that outliers do not determine the ellipsoid
_ITERATION_COUNT = 12
_PARAMETER_COUNT = 15
# The null hypothesis allows a correction this gain in ln L per star. In a small field a correction
# is nearly constant, and may absorb a real velocity gradient.
_TOLERATED_GAIN = 0.01
# km/s. No field population leads the Sun's rotation; this bound reveals two reversed signs.
_MAX_MEAN_V = 5.0


def check_proper_motion_convention(stars: Catalogue, streaming: Array | None = None) -> list[Check]:
    """Return the check, or nothing for too few stars. Its p-value is conservative.

    `streaming` is the predicted mean of (v_l, v_b) in km/s, with shape (2, star).
    """
    index = np.flatnonzero(stars.parallax > _MIN_PARALLAX_OVER_ERROR * stars.parallax_error)
    if len(index) < _MIN_STAR_COUNT:
        return []
    index = index[:: -(-len(index) // _MAX_STAR_COUNT)]
    stars = stars.take_rows(index)
    streaming = np.zeros((2, len(index))) if streaming is None else streaming[:, index]

    corrections = _build_corrections(stars)
    matrices = np.array([np.broadcast_to(np.eye(2), (len(index), 2, 2)), *corrections.values()])
    speed_per_motion = KMS_PER_MASYR_KPC / stars.parallax
    velocity = np.einsum("knij,nj->ikn", matrices, stars.proper_motion) * speed_per_motion
    noise = stars.covariance[:, 1:, 1:].transpose(1, 2, 0) * speed_per_motion**2
    noise += streaming * streaming[:, None] * (stars.parallax_error / stars.parallax) ** 2
    log_likelihood = _fit_ellipsoids(stars, velocity - streaming[:, None], noise)
    jacobian = matrices[..., 0, 0] * matrices[..., 1, 1] - matrices[..., 0, 1] * matrices[..., 1, 0]
    gain = log_likelihood[1:] + np.log(abs(jacobian[1:])) - log_likelihood[0]

    excess = gain.mean(axis=1) - _TOLERATED_GAIN - _PARAMETER_COUNT / len(index)
    best = int(excess.argmax())
    z_score = max(float(excess[best] * len(index) ** 0.5 / (gain[best].std() + 1e-12)), 0.0)
    p = min(1.0, len(corrections) * float(ndtr(-z_score)))
    cause = list(corrections)[best] if z_score else "the convention of the proper motions"
    return [Check(CONVENTION_CHECK, "", z_score**2, 1, p, (cause,))]


def _build_corrections(stars: Catalogue) -> dict[str, Array]:
    """Map each convention error to the matrices (star, 2, 2) that undo it in (μ_l*, μ_b)."""
    rotation = compute_proper_motion_rotation(stars.l, stars.b)
    identity = np.broadcast_to(np.eye(2), rotation.shape)
    corrections = {
        "reversed signs of both proper motions": -identity,
        "equatorial proper motions given as pml and pmb": rotation,
        "Galactic proper motions given as pmra and pmdec": rotation.mT,
    }
    for first, second, angle, latitude, to_galactic in (
        ("pmra", "pmdec", "δ", convert_to_equatorial(stars.l, stars.b)[1], rotation),
        ("pml", "pmb", "b", stars.b, identity),
    ):
        scale = identity.copy()
        scale[:, 0, 0] = np.maximum(np.cos(latitude), 1e-6)
        inverse_scale = identity.copy()
        inverse_scale[:, 0, 0] /= scale[:, 0, 0]
        for cause, matrix in (
            (f"{first} without the factor cos {angle}", scale),
            (f"{first} with the factor cos {angle} applied twice", inverse_scale),
            (f"swapped {first} and {second}", np.eye(2)[::-1]),
            (f"a reversed sign of {first}", np.diag([-1.0, 1.0])),
            (f"a reversed sign of {second}", np.diag([1.0, -1.0])),
        ):
            corrections[cause] = to_galactic @ matrix @ to_galactic.mT
    return corrections


def _fit_ellipsoids(stars: Catalogue, velocity: Array, noise: Array) -> Array:
    """Fit a projected 3-D Student's t to each set of (v_l, v_b), by expectation-maximisation.

    The mean is linear in the Galactic x and y. `velocity` is (2, set, star) in km/s, and `noise`
    its covariance (2, 2, star). Return each star's ln L up to a constant, as (set, star).
    """
    sin_l, cos_l, sin_b, cos_b = np.sin(stars.l), np.cos(stars.l), np.sin(stars.b), np.cos(stars.b)
    axes = np.array([[-sin_l, cos_l, 0 * sin_l], [-sin_b * cos_l, -sin_b * sin_l, cos_b]])
    rows, columns = [0, 1, 0], [0, 1, 1]  # the elements ll, bb and lb of a symmetric matrix
    products = (axes[rows, :, None] * axes[columns, None]).reshape(3, 9, -1)
    position = np.array([cos_l, sin_l]) * cos_b / stars.parallax
    orthonormal = np.linalg.qr(position.T - position.mean(axis=1))[0].T * len(stars) ** 0.5
    design = (axes[:, :, None] * np.vstack([np.ones(len(stars)), orthonormal])).reshape(2, 9, -1)
    mean = np.zeros((velocity.shape[1], 3, 3))  # (set, U V W, constant and two gradients)
    scatter = np.median((velocity**2).sum(axis=0), axis=1)[:, None, None] / 2 * np.eye(3)
    for _ in range(_ITERATION_COUNT):
        var_l, var_b, cov_lb = scatter.reshape(-1, 9) @ products + noise[rows, columns, None]
        precision = 1 / (var_l * var_b - cov_lb**2)
        residual_l, residual_b = velocity - mean.reshape(-1, 9) @ design
        score_l = (var_b * residual_l - cov_lb * residual_b) * precision
        score_b = (var_l * residual_b - cov_lb * residual_l) * precision
        chi_square = residual_l * score_l + residual_b * score_b
        weight = (_STUDENT_DEGREES + 2) / (_STUDENT_DEGREES + chi_square)
        weight /= weight.mean(axis=1, keepdims=True)
        weighted_l, weighted_b = weight * score_l, weight * score_b
        mean_gradient = weighted_l @ design[0].T + weighted_b @ design[1].T
        scatter_gradient = (
            (weighted_l * score_l - var_b * precision) @ products[0].T
            + (weighted_b * score_b - var_l * precision) @ products[1].T
            + 2 * (weighted_l * score_b + cov_lb * precision) @ products[2].T
        ).reshape(-1, 3, 3)
        mean += scatter @ mean_gradient.reshape(-1, 3, 3) / len(stars)
        mean[:, 1, 0] = np.minimum(mean[:, 1, 0], _MAX_MEAN_V)
        scatter += scatter @ (scatter_gradient + scatter_gradient.mT) @ scatter / (2 * len(stars))
    tail = (_STUDENT_DEGREES + 2) * np.log1p(chi_square / _STUDENT_DEGREES)
    return (np.log(precision) - tail) / 2
