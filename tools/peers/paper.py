"""Widmark & Monari's own sampler (§2.5) in plain numba: every star's s and W are sampled, and all
steps are random walks. It fits their model alone: parabolic, with `latitude` velocities.
"""

import math
import time
from typing import NamedTuple

import numba
import numpy as np

from mpidyn.astro.constants import FOUR_PI_G
from mpidyn.local.settings import LocalSettings
from mpidyn.local.stars import blocks as row
from mpidyn.numerics.arrays import Array

from .marginal import MarginalLikelihood, PeerDraws

STAR_STEP_COUNT, POPULATION_STEP_COUNT = 20, 40

jit = numba.njit(error_model="numpy")


class PaperData(NamedTuple):
    stars: Array  # (star, row), in the rows of `mpidyn.local.stars.blocks`
    has_velocity: Array
    log_luminosity: Array
    luminosity_axis: Array
    horizontal: Array
    area_height: Array
    area_weight: Array


@jit
def _evaluate_df(point: Array, z: float, w: float, has_velocity: bool) -> float:
    """ν(z) or f(z, w), eqs 14–16."""
    rho, k, alpha, beta = point[0], point[1] * 1e-6, point[2], point[3]
    if z * z * k >= -2 * rho:
        phi = FOUR_PI_G * z * z * (rho / 2 + k * z * z / 24)
    else:
        phi = FOUR_PI_G * rho * (2 / 3 * math.sqrt(-2 * rho / k) * abs(z) + rho / (2 * k))
    energy, total = phi + w * w / 2 if has_velocity else phi, 0.0
    for j, fraction in enumerate((alpha, (1 - alpha) * beta, (1 - alpha) * (1 - beta))):
        sigma = point[4 + j]
        total += (fraction / sigma if has_velocity else fraction) * math.exp(-energy / sigma**2)
    return total


@jit
def _compute_star_log_density(data: PaperData, i: int, point: Array, s: float, w: float) -> float:
    """Eqs 40 and 43, at s in kpc."""
    star = data.stars[i]
    if s <= 0:
        return -math.inf
    absolute = star[row.MAGNITUDE] - 5 * math.log10(s) - 10
    cell = math.floor((absolute - data.luminosity_axis[0]) * data.luminosity_axis[1])
    if not 0 <= cell < len(data.log_luminosity):
        return -math.inf
    parallax_residual, sin = 1 / s - star[row.PARALLAX], star[row.SIN_B]
    exponent = data.log_luminosity[cell] - 0.5 * (parallax_residual * star[row.INVERSE_ERROR]) ** 2
    factor = (
        s * s * _evaluate_df(point, 1000 * s * sin + point[7], w + point[8], data.has_velocity[i])
    )
    if data.has_velocity[i]:
        outward = data.horizontal[1] * star[row.COS_L] + data.horizontal[2] * star[row.SIN_L]
        residual = s * (star[row.MOTION_B] + star[row.SLOPE_B] * parallax_residual)
        residual -= w * star[row.COS_B] - outward * sin
        variance = s * s * star[row.VARIANCE_B] + sin * sin * data.horizontal[3]
        exponent -= 0.5 * residual**2 / variance
        factor *= s / math.sqrt(variance)
    return exponent + math.log(factor)


@jit
def _update_stars(
    data: PaperData,
    point: Array,
    state: Array,
    cholesky_factors: Array,
    step_count: int,
    generator: np.random.Generator,
) -> Array:
    """Move `state` (star, 2) in place, and return the covariances (star, 2, 2) of the walks."""
    covariance = np.empty((len(state), 2, 2))
    for i in range(len(state)):
        s, w = state[i, 0], state[i, 1]
        current = _compute_star_log_density(data, i, point, s, w)
        sum_s = sum_w = sum_ss = sum_sw = sum_ww = 0.0
        for _ in range(step_count):
            x = generator.standard_normal()
            trial_s, trial_w = s + cholesky_factors[i, 0, 0] * x, w
            if data.has_velocity[i]:
                trial_w += (
                    cholesky_factors[i, 1, 0] * x
                    + cholesky_factors[i, 1, 1] * generator.standard_normal()
                )
            trial = _compute_star_log_density(data, i, point, trial_s, trial_w)
            if trial - current > -generator.standard_exponential():
                s, w, current = trial_s, trial_w, trial
            sum_s, sum_w = sum_s + s, sum_w + w
            sum_ss, sum_sw, sum_ww = sum_ss + s * s, sum_sw + s * w, sum_ww + w * w
        state[i, 0], state[i, 1] = s, w
        covariance[i, 0, 0] = (sum_ss - sum_s * sum_s / step_count) / step_count
        covariance[i, 1, 1] = (sum_ww - sum_w * sum_w / step_count) / step_count
        covariance[i, 0, 1] = covariance[i, 1, 0] = (
            sum_sw - sum_s * sum_w / step_count
        ) / step_count
    return covariance


@jit
def _compute_population_log_density(
    data: PaperData, point: Array, height: Array, w: Array
) -> float:
    """Eq. 44 without the prior."""
    count = total = 0.0
    for i in range(len(data.area_height)):
        count += data.area_weight[i] * _evaluate_df(
            point, data.area_height[i] + point[7], 0.0, False
        )
    for i in range(len(height)):
        total += math.log(
            _evaluate_df(point, height[i] + point[7], w[i] + point[8], data.has_velocity[i])
        )
    return total - len(height) * math.log(count)


class Chain:
    def __init__(self, marginal: MarginalLikelihood, seed: int) -> None:
        stars, shared = marginal.prepared.stars, marginal.prepared.shared
        if marginal.layers or shared["horizontal"].shape[1] > 1 or stars["extinction"].size:
            raise ValueError("the paper's model is parabolic, with one Gaussian and no dust")
        is_star = marginal.prepared.row_index >= 0
        values = stars["values"].transpose(0, 2, 1)[is_star].astype(float)
        self.data = PaperData(
            values,
            np.broadcast_to(stars["component_count"][:, None] > 0, is_star.shape)[is_star],
            shared["log_luminosity"][0, 0],
            shared["luminosity_axes"][0],
            shared["horizontal"][0, 0],
            *marginal.area,
        )
        self.space, self.generator = marginal.space, np.random.default_rng(seed)
        self.point = marginal.initial_point
        self.cholesky_factor = np.diag([0.002, 1.0, 0.003, 0.003, 0.05, 0.1, 0.4, 0.6, 0.06])
        s = 1 / values[:, row.PARALLAX]
        self.state = np.column_stack([s, s * values[:, row.MOTION_B]])
        self.cholesky_factors = np.zeros((len(s), 2, 2))
        self.cholesky_factors[:, 0, 0], self.cholesky_factors[:, 1, 1] = (
            s * s / values[:, row.INVERSE_ERROR],
            3.0,
        )

    def update_stars(self, step_count: int, tune: bool = False) -> None:
        covariance = _update_stars(
            self.data, self.point, self.state, self.cholesky_factors, step_count, self.generator
        )
        if tune:
            scale = 2.38 / np.sqrt(1 + self.data.has_velocity)
            self.cholesky_factors = scale[:, None, None] * np.linalg.cholesky(
                covariance + np.diag([1e-12, 1e-4])
            )

    def update_population(self, step_count: int) -> Array:
        height, w = 1000 * self.state[:, 0] * self.data.stars[:, row.SIN_B], self.state[:, 1].copy()

        def compute_log_posterior(point: Array) -> float:
            prior = float(self.space.compute_log_prior(point))
            return (
                prior + _compute_population_log_density(self.data, point, height, w)
                if prior > -np.inf
                else prior
            )

        current, path = compute_log_posterior(self.point), np.empty((step_count, len(self.point)))
        for step in range(step_count):
            point = self.point + self.cholesky_factor @ self.generator.standard_normal(
                len(self.point)
            )
            if (
                trial := compute_log_posterior(point)
            ) - current > -self.generator.standard_exponential():
                self.point, current = point, trial
            path[step] = self.point
        return path

    def run_iteration(self, star_step_count: int, population_step_count: int) -> Array:
        self.update_stars(star_step_count)
        return self.update_population(population_step_count)[-1]

    def tune_proposal(self, points: Array) -> None:
        self.cholesky_factor = (
            2.38 / np.sqrt(len(self.point)) * np.linalg.cholesky(np.cov(points.T))
        )

    def run_burn_in(self) -> None:
        """The five stages of §2.5.3."""
        self.update_stars(200, tune=True)
        self.update_stars(500, tune=True)
        for _ in range(100):
            self.run_iteration(10, 10)
        self.tune_proposal(self.update_population(500))
        self.tune_proposal(self.update_population(1000))
        self.update_stars(1000, tune=True)
        self.tune_proposal(np.diff([self.run_iteration(10, 20) for _ in range(500)], axis=0))


def draw_samples(settings: LocalSettings, seed: int, budget_seconds: float) -> PeerDraws:
    if settings.velocities.use != "latitude":
        raise ValueError('the paper\'s model has velocities.use = "latitude"')
    chain = Chain(MarginalLikelihood(settings), seed)
    chain.run_iteration(1, 1)  # compiles
    start_time = time.process_time()
    chain.run_burn_in()
    sampling_start, draws = time.process_time(), []
    while time.process_time() - sampling_start < budget_seconds:
        draws.append(chain.run_iteration(STAR_STEP_COUNT, POPULATION_STEP_COUNT))
    return PeerDraws(
        chain.space.split_by_name(np.array([draws])),
        sampling_start - start_time,
        time.process_time() - sampling_start,
    )
