"""Weighted expectation-maximisation (Dempster et al. 1977), with a component count set by AIC."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mpidyn.inference.independence.mixture import Mixture
from mpidyn.numerics.arrays import Array

type _Support = Callable[[Array], Array]

_MAX_COMPONENT_COUNT = 32
_ITERATION_COUNT = 10  # at each component count
_SHRINKAGE = 2.0  # weight of the overall covariance in each component, in points per dimension
_MAX_OUTSIDE_RATIO = 3.0  # proposals outside the prior, per proposal inside
_MIN_LOG_SHARE = np.float32(-40)  # avoids subnormal numbers, which are very slow
_get_index_pairs = cache(np.triu_indices)


class _Gaussians(NamedTuple):
    weights: Array
    means: Array
    covariances: Array


def fit_mixture(
    x: Array, mass: Array, rng: Generator, is_inside: _Support | None, start: Mixture | None
) -> Mixture:
    """Fit points `x`, each worth `mass` effective draws, starting at one Gaussian or `start`.

    Proposals that fail `is_inside` are redrawn, so the fitted mixture is truncated: its mode may
    lie on or beyond a bound of the prior.
    """
    count = mass.sum()
    weights = mass / count
    centre = weights @ x
    covariance = (weights * (x - centre).T) @ (x - centre)
    variance = np.maximum(np.diag(covariance), (1e-9 * centre) ** 2 + 1e-200)
    factor = np.linalg.cholesky(covariance + np.diag(variance * (1e-6 + 0.01 / count)))
    whitened = np.linalg.solve(factor, (x - centre).T).T
    size, features = x.shape[1], _compute_features(whitened)

    best, best_score = _Gaussians(np.ones(1), np.zeros((1, size)), np.eye(size)[None]), -np.inf
    trial, step_count = best, _ITERATION_COUNT if start else 1
    if start:
        kept = np.argsort(-start.weights, kind="stable")[:_MAX_COMPONENT_COUNT]
        means = np.linalg.solve(factor, (start.means[kept] - centre).T).T
        factors = np.linalg.solve(factor, start.factors[kept])
        trial = _Gaussians(start.weights[kept], means, factors @ factors.mT)
    while len(trial.weights) <= _MAX_COMPONENT_COUNT:
        trial, score = _run_em(trial, features, mass, step_count)
        score -= len(trial.weights) * len(features)  # Akaike's penalty: 1 per fitted parameter
        if score <= best_score:
            break
        best, best_score = trial, score
        trial, step_count = _split_components(best, whitened, features, mass), _ITERATION_COUNT

    for _ in range(4):
        if is_inside is None:
            break
        counts = rng.multinomial(int(np.clip(2 * count, 500, 4000)), best.weights)
        parts = zip(best.means, best.covariances, counts, strict=True)
        drawn = np.vstack([rng.multivariate_normal(*p, method="cholesky") for p in parts])
        outside = drawn[~is_inside(centre + drawn @ factor.T)]
        if len(outside) < 0.05 * len(drawn):
            break
        # Treat the truncated region as missing data, imputed from the current fit.
        ratio = min(len(outside) / (len(drawn) + 1 - len(outside)), _MAX_OUTSIDE_RATIO)
        completed = np.append(mass, np.full(len(outside), count * ratio / len(outside)))
        best, _ = _run_em(best, np.hstack([features, _compute_features(outside)]), completed, 3)

    factors = factor @ np.linalg.cholesky(best.covariances)
    return Mixture(best.weights, centre + best.means @ factor.T, factors)


def _compute_features(x: Array) -> Array:
    """Return the monomials up to degree 2 (feature, point), so that a step is a matrix product.

    Single precision halves the time, and is sufficient for whitened points.
    """
    row, column = _get_index_pairs(1 + x.shape[1])
    padded = np.vstack([np.ones(len(x)), x.T], dtype=np.float32)
    return padded[row] * padded[column]


def _run_expectation_step(fit: _Gaussians, features: Array, mass: Array) -> tuple[Array, float]:
    """The E step: return the responsibilities (component, point) times `mass`, and ln L."""
    row, column = _get_index_pairs(fit.means.shape[1])
    precision = np.linalg.inv(fit.covariances)
    linear = np.einsum("kij,kj->ki", precision, fit.means)
    constant = np.log(fit.weights) - 0.5 * np.linalg.slogdet(fit.covariances)[1]
    constant -= 0.5 * np.sum(linear * fit.means, axis=1)
    quadratic = precision[:, row, column] * np.where(row == column, -0.5, -1.0)
    shares = np.column_stack([constant, linear, quadratic]).astype(np.float32) @ features
    peak = shares.max(axis=0)
    shares -= peak
    np.exp(np.maximum(shares, _MIN_LOG_SHARE, out=shares), out=shares)
    total = shares.sum(axis=0)
    shares *= mass.astype(np.float32) / total
    return shares, float(mass @ (peak + np.log(total)))


def _run_em(
    fit: _Gaussians, features: Array, mass: Array, step_count: int
) -> tuple[_Gaussians, float]:
    size = fit.means.shape[1]
    row, column = _get_index_pairs(size)
    prior_count = _SHRINKAGE * size
    for _ in range(step_count):
        shares, score = _run_expectation_step(fit, features, mass)
        sums = (shares @ features.T).astype(float)
        count = sums[:, 0] + 1e-9
        means = sums[:, 1 : 1 + size] / count[:, None]
        scatter = np.empty_like(fit.covariances)
        scatter[:, row, column] = scatter[:, column, row] = sums[:, 1 + size :]
        scatter -= count[:, None, None] * means[:, :, None] * means[:, None, :]
        covariances = (scatter + prior_count * np.eye(size)) / (count + prior_count)[:, None, None]
        fit = _Gaussians(count / count.sum(), means, covariances)
    return fit, score


def _split_components(fit: _Gaussians, x: Array, features: Array, mass: Array) -> _Gaussians:
    """Split the half of the components with most weight, each along its skewness vector."""
    shares, _ = _run_expectation_step(fit, features, mass)
    weights, means, covariances = map(list, fit)
    for k in np.argsort(-fit.weights)[: (len(weights) + 1) // 2]:
        factor = np.linalg.cholesky(covariances[k])
        unit = (x - means[k]) @ np.linalg.inv(factor).T
        skew = (shares[k] * np.sum(unit**2, axis=1)) @ unit + 1e-12
        step = 0.7 * factor @ skew / np.linalg.norm(skew)
        weights[k] /= 2
        covariances[k] = covariances[k] - np.outer(step, step)
        weights.append(weights[k])
        covariances.append(covariances[k])
        means.append(means[k] + step)
        means[k] = means[k] - step
    return _Gaussians(np.array(weights), np.array(means), np.array(covariances))
