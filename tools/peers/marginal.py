"""The local model's marginal likelihood on mpidyn's own nodes, for NumPy or JAX."""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from mpidyn.astro.constants import FOUR_PI_G
from mpidyn.interfaces.communicator import SerialCommunicator
from mpidyn.interfaces.likelihood import BLOCK_SIZE, QuadratureSpec
from mpidyn.local import parameters, prepare
from mpidyn.local.likelihood import LocalLikelihood
from mpidyn.local.quadrature.nodes import (
    HEIGHT,
    LOG_AMPLITUDE,
    LOG_WEIGHT,
    MIXTURE,
    W_MEAN,
    W_VARIANCE,
)
from mpidyn.local.settings import LocalSettings
from mpidyn.numerics.arrays import Array, Arrays


class PeerDraws(NamedTuple):
    values: Arrays  # by parameter: (1, draw), with the walkers of one move adjacent
    warm_up_seconds: float
    sampling_seconds: float
    walker_count: int = 1


class StarGroup(NamedTuple):
    """Stars with equal counts of nodes and of Gaussians in W."""

    height: Array  # (node, star)
    weight: Array  # (node, star), or (Gaussian, node, star) with velocities
    mean: Array
    variance: Array


class MarginalLikelihood:
    def __init__(self, settings: LocalSettings) -> None:
        is_customised = settings.sample or settings.fixed or settings.priors
        if is_customised or settings.selection.kind != "full":
            raise ValueError("the peers fit one sample with its selection and the default priors")
        self.space = parameters.build_parameter_space(settings)
        self.prepared = prepare.prepare_data(settings)
        self.layers = settings.potential.layers
        self.star_count = len(self.prepared.identifier)
        shard = self.prepared.get_shard(range(len(self.prepared.row_index)))
        tables = LocalLikelihood.build_tables(shard, QuadratureSpec(), SerialCommunicator())
        self.model = LocalLikelihood(shard, SerialCommunicator(), tables)
        self.area = self.model.area.height.ravel(), self.model.area.weight.ravel()

        nodes = self.model.nodes
        by_shape: dict[tuple[int, int], list[Array]] = {}
        for start, node_count, component_count, _, star_count in zip(*nodes[1:], strict=True):
            rows = nodes.rows[start : start + node_count * (MIXTURE + 3 * component_count)]
            by_shape.setdefault((node_count, component_count), []).append(
                rows.reshape(node_count, -1, BLOCK_SIZE)[..., :star_count]
            )
        self.groups = []
        for (_, component_count), blocks in by_shape.items():
            rows = np.concatenate(blocks, axis=-1).transpose(1, 0, 2).astype(float, order="C")
            log_weight = rows[LOG_WEIGHT] + (
                rows[MIXTURE + LOG_AMPLITUDE :: 3] if component_count else 0
            )
            mean, variance = rows[MIXTURE + W_MEAN :: 3], rows[MIXTURE + W_VARIANCE :: 3]
            self.groups.append(StarGroup(rows[HEIGHT], np.exp(log_weight), mean, variance))

    def compute_log_likelihood(self, point: Array, xp: ModuleType = np) -> Array:
        alpha, beta, *sigmas, z_sun, w_sun = point[-7:]
        fractions = alpha, (1 - alpha) * beta, (1 - alpha) * (1 - beta)
        gaussians = [
            (fraction, sigma**2) for fraction, sigma in zip(fractions, sigmas, strict=True)
        ]

        def compute_density(height: Array) -> Any:
            phi = self._compute_potential(point, height + z_sun, xp)
            return sum(fraction * xp.exp(phi * (-1 / variance)) for fraction, variance in gaussians)

        total = -self.star_count * xp.log(compute_density(self.area[0]) @ self.area[1])
        for group in self.groups:
            if len(group.mean):
                phi = self._compute_potential(point, group.height + z_sun, xp)
                energy, terms = -0.5 * (group.mean + w_sun) ** 2, 0.0
                for fraction, variance in gaussians:
                    precision = 1 / (variance + group.variance)
                    exponent = energy * precision + (xp.log(fraction) - phi * (1 / variance))
                    terms += xp.sqrt(precision) * xp.exp(exponent)
                total += xp.log((group.weight * terms).sum(axis=(0, 1))).sum()
            else:
                total += xp.log((group.weight * compute_density(group.height)).sum(axis=0)).sum()
        return total

    def compute_log_posterior(self, point: Array) -> float:
        prior = float(self.space.compute_log_prior(point))
        return prior + float(self.compute_log_likelihood(point)) if prior > -np.inf else prior

    @property
    def initial_point(self) -> Array:
        """Typical values for the solar neighbourhood."""
        term_count = len(self.layers) + 1
        potential = [0.1 / term_count] * term_count if self.layers else [0.1, -5]
        return np.array([*potential, 0.5, 0.85, 8.0, 18.0, 40.0, 5.0, 7.0])

    def find_maximum(self) -> Array:
        """Return the posterior's maximum near `initial_point`, away from the prior's bounds."""
        guess = self.initial_point
        limits = [(0.2, 4.0)] * (len(guess) - 7) + [(0.1, 1.9), (0.1, 1.15), (0.4, 1.5)]
        limits += [(0.7, 1.5), (0.7, 2.0), (-10.0, 10.0), (-2.0, 4.0)]
        result = minimize(
            lambda x: -self.compute_log_posterior(x * guess), guess / guess, bounds=limits
        )
        return result.x * guess

    def _compute_potential(self, point: Array, z: Array, xp: ModuleType) -> Array:
        z = xp.abs(z)
        if self.layers:
            phi = point[len(self.layers)] / 2 * z * z
            for i, h in enumerate(self.layers):
                phi += point[i] * h**2 * xp.log(xp.cosh(z * (1 / h)))
            return FOUR_PI_G * phi
        rho, k = FOUR_PI_G * point[0], FOUR_PI_G * 1e-6 * point[1]
        edge = xp.sqrt(-2 * rho / k)
        inner = xp.minimum(z, edge)
        square = inner * inner
        return square * (rho / 2 + k / 24 * square) + 2 / 3 * rho * edge * (z - inner)
