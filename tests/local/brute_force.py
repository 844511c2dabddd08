"""An independent implementation of the local model: in data space, on a dense distance grid."""

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.special import logsumexp

from tests.local.cases import LUMINOSITY, MIXTURE

DISTANCE = np.geomspace(30, 1500, 1500)  # pc


def integrate_potential(point, z):
    """Integrate Poisson's equation twice."""
    grid = np.linspace(0, 2000, 40_001)
    if len(point) == 9:
        density = np.maximum(point[0] + point[1] * (grid / 1000) ** 2 / 2, 0)
    else:
        density = point[3] + point[:3] @ np.cosh(grid / np.array([[30], [60], [120]])) ** -2
    force = cumulative_trapezoid(4 * np.pi * 0.00430091727 * density, grid, initial=0)
    return np.interp(abs(z), grid, cumulative_trapezoid(force, grid, initial=0))


def compute_log_densities(point, height):
    alpha, beta = point[-7:-5]
    fractions = np.log([[alpha], [(1 - alpha) * beta], [(1 - alpha) * (1 - beta)]])
    return fractions - integrate_potential(point, height + point[-2]) / point[-5:-2, None] ** 2


def compute_integrand(stars, i, point, used, dust=None, luminosity=True, log_measurement=None):
    """Return ln of star `i`'s terms (Gaussian pair, DISTANCE), and E[W] in each.

    `used` indexes the data (ϖ, μ_l, μ_b, v_r). `log_measurement` replaces the parallax.
    """
    l, b, s = stars.l[i], stars.b[i], DISTANCE
    data = np.array([stars.parallax[i], *stars.proper_motion[i], stars.radial_velocity[i]])
    used = [u for u in used if np.isfinite(data[u])]
    noise = np.diag([0, 0, 0, stars.radial_velocity_error[i] ** 2])
    noise[:3, :3] = stars.covariance[i]
    design = np.zeros((len(s), 4, 3))
    scale = 1000 / (4.740470463 * s[:, None])
    design[:, 1] = scale * [-np.sin(l), np.cos(l), 0]
    design[:, 2] = scale * [-np.sin(b) * np.cos(l), -np.sin(b) * np.sin(l), np.cos(b)]
    design[:, 3] = np.cos(b) * np.cos(l), np.cos(b) * np.sin(l), np.sin(b)
    design = design[:, used]

    log_prior = 3 * np.log(s)
    if log_measurement is not None:
        log_prior += log_measurement
    if luminosity:
        extinction = dust.compute_extinction(l, b, s / 1000) if dust else 0 * s
        x = np.linspace(-5, 5, 101)[:, None] if dust else np.zeros((1, 1))
        extinction = extinction * (1 + x * (dust.scatter if dust else 0))
        density = np.interp(
            stars.magnitude[i] - 5 * np.log10(s / 10) - extinction, *LUMINOSITY, 0, 0
        )
        log_prior += np.log((density * np.exp(-(x**2) / 2)).sum(axis=0) + 1e-300)

    terms, means = [], []
    for log_fraction, sigma in zip(
        compute_log_densities(point, s * np.sin(b)), point[-5:-2], strict=True
    ):
        for weight, u, v, uu, vv, uv in MIXTURE:
            dispersion = np.array([[uu, uv, 0], [uv, vv, 0], [0, 0, sigma**2]])
            residual = data[used] - design @ [u, v, -point[-1]]
            residual[:, 0] -= 1000 / s * (log_measurement is None)
            covariance = design @ dispersion @ design.mT + noise[np.ix_(used, used)]
            score = np.linalg.solve(covariance, residual[..., None])[..., 0]
            log_normal = -0.5 * ((score * residual).sum(axis=1) + np.linalg.slogdet(covariance)[1])
            terms.append(log_prior + log_fraction + np.log(weight) + log_normal)
            means.append(sigma**2 * (design[..., 2] * score).sum(axis=1) - point[-1])
    return np.array(terms), np.array(means)


def compute_log_likelihoods(stars, point, latitude=False, dust=None, velocities_only=False):
    logs = np.zeros(len(stars))
    for i, b in enumerate(np.degrees(stars.b)):
        used = [0, 1, 2, 3] if not latitude else [0, 2] if abs(b) < 20 else [0]
        logs[i] = logsumexp(compute_integrand(stars, i, point, used, dust, not velocities_only)[0])
        if velocities_only:
            logs[i] -= logsumexp(compute_integrand(stars, i, point, [0], None, False)[0])
    return logs
