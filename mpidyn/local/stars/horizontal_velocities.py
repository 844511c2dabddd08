"""The Gaussian mixture of heliocentric in-plane velocities: u to the centre, v along rotation.

A mixture is an array (Gaussian, COLUMNS) in km/s.
"""

from pathlib import Path

import numpy as np

from mpidyn.astro.constants import LSR_VELOCITY
from mpidyn.astro.frames import KMS_PER_MASYR_KPC
from mpidyn.catalogue.readers import read_table
from mpidyn.catalogue.star_catalogue import Catalogue
from mpidyn.catalogue.tables import read_column
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array

_SPEED, _VARIANCE = "km / s", "km2 / s2"
COLUMNS = {"weight": None, "u": _SPEED, "v": _SPEED}
COLUMNS |= dict.fromkeys(("var_u", "var_v", "cov_uv"), _VARIANCE)
MAX_COMPONENT_COUNT = 64

_MAX_FIT_STAR_COUNT, _EM_STEP_COUNT = 8000, 40
_MAX_FIT_COMPONENT_COUNT, _STARS_PER_COMPONENT = 5, 300
_PRIOR_VARIANCE = 20.0**2  # (km/s)²: one pseudo-observation per Gaussian regularises the fit


def load_mixture(horizontal: float | Path) -> Array:
    """Read a table, or build an isotropic Gaussian about the LSR (Widmark & Monari §2.2)."""
    if not isinstance(horizontal, Path):
        return np.array([[1.0, *LSR_VELOCITY[:2], horizontal**2, horizontal**2, 0.0]])
    table = read_table(horizontal)
    mixture = np.column_stack([read_column(table, *item, horizontal) for item in COLUMNS.items()])
    if not 1 <= len(mixture) <= MAX_COMPONENT_COUNT:
        raise InputError(
            f"{horizontal}: expected 1 to {MAX_COMPONENT_COUNT} rows, one per Gaussian"
        )
    weight, _, _, var_u, var_v, cov_uv = mixture.T
    is_valid = np.isfinite(mixture).all(axis=1) & (weight > 0) & (var_u > 0)
    is_valid &= var_u * var_v > cov_uv**2
    if not is_valid.all():
        raise InputError(
            f"{horizontal}: row {np.argmin(is_valid) + 1} needs finite values, weight > 0, "
            "var_u > 0 and var_u × var_v > cov_uv²"
        )
    weight /= weight.sum()
    return mixture


def get_covariances(mixture: Array) -> Array:
    return mixture[:, [3, 5, 5, 4]].reshape(-1, 2, 2)


def draw_horizontal_velocities(mixture: Array, count: int, generator: np.random.Generator) -> Array:
    component = generator.choice(len(mixture), count, p=mixture[:, 0])
    cholesky = np.linalg.cholesky(get_covariances(mixture))[component]
    deviates = generator.normal(size=(count, 2))
    return mixture[component, 1:3] + np.einsum("nij,nj->ni", cholesky, deviates)


def fit_mixture(catalogue: Catalogue) -> Array:
    """Fit a strided subsample by expectation-maximisation, deconvolving each star's errors."""
    error = np.sqrt(catalogue.covariance[:, 0, 0])
    usable = np.flatnonzero(catalogue.parallax > 4 * error)
    if len(usable) < min(10, len(catalogue)):
        raise InputError(
            "velocities.horizontal: too few stars have parallax / error > 4 to fit the mixture;"
            " give a table or a dispersion"
        )
    stars = catalogue.take_rows(usable[:: -(-len(usable) // _MAX_FIT_STAR_COUNT)])
    u, v, uu, vv, uv = _estimate_velocities(stars)

    # Start from one broad Gaussian, and narrower ones on a ring about it.
    count = min(_MAX_FIT_COMPONENT_COUNT, 1 + len(stars) // _STARS_PER_COMPONENT)
    angle, ring = 2 * np.pi * np.arange(count) / max(count - 1, 1), np.arange(count) > 0
    scale = np.sqrt(np.median((u - np.median(u)) ** 2 + (v - np.median(v)) ** 2)) + 1
    variance = np.where(ring, 0.4, 4.0) * scale**2
    centres = np.median([u, v], axis=1)[:, None] + ring * scale / 2 * [np.cos(angle), np.sin(angle)]
    mixture = np.array([np.where(ring, 1, 0.2), *centres, variance, variance, np.zeros(count)])

    for _ in range(_EM_STEP_COUNT):
        weight, mean_u, mean_v, var_u, var_v, cov_uv = mixture[..., None]
        a, b, c = var_u + uu, var_v + vv, cov_uv + uv
        inverse_det, du, dv = 1 / (a * b - c * c), u - mean_u, v - mean_v
        score_u, score_v = (b * du - c * dv) * inverse_det, (a * dv - c * du) * inverse_det
        chi_square = du * score_u + dv * score_v
        chi_square -= chi_square.min(axis=0)
        membership = weight * np.sqrt(inverse_det) * np.exp(-0.5 * chi_square)
        membership /= membership.sum(axis=0)
        member_count = membership.sum(axis=1) + 1e-3
        score = np.stack([(membership * p).sum(axis=1) for p in (score_u, score_v)], axis=1)
        cross = score_u * score_v + c * inverse_det
        excess = (score_u**2 - b * inverse_det, cross, cross, score_v**2 - a * inverse_det)
        scatter = np.stack([(membership * e).sum(axis=1) for e in excess], axis=1)
        old, n = get_covariances(mixture.T), member_count[:, None, None]
        step = old @ score[..., None] / n
        new = old + old @ scatter.reshape(-1, 2, 2) @ old / n - step * step.mT
        new = (n * new + _PRIOR_VARIANCE * np.eye(2)) / (n + 1)
        mixture[0] = member_count / member_count.sum()
        mixture[1:3] += step[..., 0].T
        mixture[3:] = new[:, 0, 0], new[:, 1, 1], new[:, 0, 1]
    return mixture.T.copy()


def _estimate_velocities(stars: Catalogue) -> tuple[Array, Array, Array, Array, Array]:
    """Return each star's u, v, var(u), var(v) and cov(u, v), at its observed distance."""
    speed = KMS_PER_MASYR_KPC / stars.parallax
    v_l, v_b = stars.proper_motion.T * speed
    relative = stars.covariance[:, 0, 0] / stars.parallax**2
    var_l = stars.covariance[:, 1, 1] * speed**2 + relative * v_l**2
    var_b = stars.covariance[:, 2, 2] * speed**2 + relative * v_b**2
    sin, cos = np.sin(stars.b), np.cos(stars.b)
    has_radial = np.isfinite(stars.radial_velocity)

    # Without a radial velocity, v_b = W cos b − h sin b gives the in-plane velocity h along the
    # sight line, with the mean and variance of W among the stars that measure it precisely.
    v_r, v_r_error = stars.radial_velocity, stars.radial_velocity_error
    is_precise = has_radial | (abs(sin) <= np.quantile(abs(sin), 0.15))
    w = np.where(has_radial, v_b * cos + v_r * sin, v_b)[is_precise]
    slope = np.copysign(np.maximum(abs(sin), 1e-2), sin)
    h = np.where(has_radial, v_r * cos - v_b * sin, (w.mean() * cos - v_b) / slope)
    inferred_variance = (w.var() * cos**2 + var_b) / slope**2
    var_h = np.where(has_radial, (v_r_error * cos) ** 2 + var_b * sin**2, inferred_variance)
    sin, cos = np.sin(stars.l), np.cos(stars.l)
    var_u, var_v = var_h * cos**2 + var_l * sin**2, var_h * sin**2 + var_l * cos**2
    return h * cos - v_l * sin, h * sin + v_l * cos, var_u, var_v, (var_h - var_l) * sin * cos
