"""A hierarchical model whose posterior can be computed exactly on a grid.

Sample s has true values x ~ N(mean, width_s), measured as y ~ N(x, ERROR), and kept if y > 0.
"""

import numpy as np
from scipy import stats
from scipy.special import ndtr

from mpidyn.inference.posterior import Posterior
from mpidyn.inference.registry import create_sampler
from mpidyn.inference.sampling_loop import RunState, SamplingLoop
from mpidyn.interfaces.communicator import SerialCommunicator
from mpidyn.interfaces.parameter_space import Parameter, ParameterSpace
from mpidyn.interfaces.result import Outcome
from mpidyn.numerics.priors import Prior

ERROR = 0.4
MEAN, WIDTH = Prior(0.0, 4.0), Prior(0.5, 5.0)


def draw_observations(sample_count, star_count=60):
    generator = np.random.default_rng(5)
    y = generator.normal(
        0.8, np.hypot(1 + 0.4 * np.arange(sample_count), ERROR), (10 * star_count, sample_count)
    )
    return np.array([column[column > 0][:star_count] for column in y.T])


class ToyLikelihood:
    """`bias` models the error of a coarse quadrature: it shifts the data."""

    def __init__(self, y, selection=True, bias=0.0):
        self.y, self.selection = y + bias, selection
        self.moments = self.y.mean(axis=1), self.y.var(axis=1)

    def _compute_sums(self, moments, points, error):
        mean, width = points[:, :1], points[:, 1:]
        sigma = np.hypot(width, error)
        squares = moments[1] + (moments[0] - mean) ** 2
        stars = -self.y.shape[1] * (0.5 * squares / sigma**2 + np.log(sigma))
        selected = ndtr(mean / np.hypot(width, ERROR)) ** self.selection
        return np.concatenate([stars, selected], axis=1)[None]

    def compute_partial_sums(self, points):
        return self._compute_sums(self.moments, points, ERROR)

    def compute_partial_gradients(self, points, totals):
        mean, width = points[:, :1], points[:, 1:]
        sigma, offset = np.hypot(width, ERROR), self.moments[0] - mean
        z = mean / sigma
        hazard = self.selection * np.exp(-0.5 * z**2) / (np.sqrt(2 * np.pi) * ndtr(z))
        by_mean = (offset / sigma - hazard) / sigma
        by_sigma = ((self.moments[1] + offset**2) / sigma**2 - 1 + hazard * z) / sigma
        columns = by_mean.sum(axis=1, keepdims=True), by_sigma * width / sigma
        return self.y.shape[1] * np.concatenate(columns, axis=1)[None]

    def condition_on_latents(self, latent):
        moments = latent[0].mean(axis=1), latent[0].var(axis=1)
        return lambda points: self._compute_sums(moments, points, 0.0)

    def compute_log_likelihood(self, totals):
        stars, selected = totals[:, : len(self.y)], totals[:, len(self.y) :]
        return stars - self.y.shape[1] * np.log(selected)

    def initialize_latents(self, point):
        return self.y[None].copy()

    def update_latents(self, latent, point, key):
        shrinkage = point[1:, None] ** 2 / (point[1:, None] ** 2 + ERROR**2)
        centre = point[0] + shrinkage * (self.y - point[0])
        return np.random.default_rng(key).normal(centre, ERROR * np.sqrt(shrinkage))[None]


class ExactToyLikelihood(ToyLikelihood):
    def draw_latents(self, point, key):
        return self.update_latents(None, point, key)


def build_space(sample_count):
    widths = [
        Parameter(f"width{s}", "", "", WIDTH, sample=s if sample_count > 1 else None)
        for s in range(sample_count)
    ]
    return ParameterSpace((Parameter("mean", "", "", MEAN), *widths))


def build_posterior(y, **options):
    return Posterior(
        build_space(len(y)), SerialCommunicator(), lambda quadrature: ToyLikelihood(y, **options)
    )


def compute_exact_cdfs(y):
    """Return each parameter's marginal distribution, as (values, cumulative probability)."""
    edges = [np.linspace(prior.low, prior.high, 301) for prior in (MEAN, WIDTH)]
    mean, width = np.meshgrid(*((e[1:] + e[:-1]) / 2 for e in edges), indexing="ij")
    distribution = stats.norm(mean, np.hypot(width, ERROR))
    densities = [
        np.exp(sum(map(distribution.logpdf, row)) - len(row) * distribution.logsf(0) + len(row))
        for row in y
    ]
    mean_marginal = np.prod([density.sum(axis=1) for density in densities], axis=0)
    masses = [mean_marginal] + [
        (mean_marginal / density.sum(axis=1)) @ density for density in densities
    ]
    return [
        (edges[min(i, 1)], np.r_[0, np.cumsum(mass) / mass.sum()]) for i, mass in enumerate(masses)
    ]


def run_warmup(sampler, state=None):
    state = state or sampler.create_initial_state()
    while not state.is_sampling:
        state = sampler.run_warmup_step(state)
    return state


def run_sampler(kind, posterior, ess=2000):
    """Sample to convergence. Return the draws (chain, draw, free) and the last state."""
    sampler = create_sampler(kind, posterior, 1, 4)
    loop = SamplingLoop(posterior.space, ess, 200_000, sampler, SerialCommunicator())
    *_, run = loop.iterate_steps(RunState(loop.sampler.create_initial_state()))
    assert run.outcome is Outcome.CONVERGED
    return run.draws.points, run.state
