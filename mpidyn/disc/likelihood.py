"""The disc model's likelihood of one shard (Li & Binney, appendix A).

With a selection function, ln L = Σ ln L_i − N ln P_S. In a fit of velocities alone, each L_i is
divided by the star's own integral over position instead. Outliers are a per-star mixture component.
"""

from dataclasses import replace

import numpy as np

from mpidyn.disc.df import LOG_ZERO
from mpidyn.disc.galaxy import Galaxy
from mpidyn.disc.kinematics import Star
from mpidyn.disc.latent_draws import draw_latents
from mpidyn.disc.normalisation.action_grid import PART_COUNT
from mpidyn.disc.normalisation.star_norms import StarNorms
from mpidyn.disc.options import LikelihoodOptions
from mpidyn.disc.parameters import OUTLIER_FRACTION
from mpidyn.disc.partial_sums import PartialSumEvaluator
from mpidyn.disc.quadrature.packed_integrals import LOG_WEIGHT, PackedIntegrals
from mpidyn.disc.quadrature_tables import build_point_pivot, build_tables, thin_shard
from mpidyn.disc.star_results.residuals import compute_residuals
from mpidyn.disc.star_results.true_values import compute_true_values
from mpidyn.interfaces.communicator import Communicator
from mpidyn.interfaces.likelihood import PartialSumFunction, QuadratureTables, Shard, StarQuantity
from mpidyn.numerics.arrays import Array

_MIN_SELECTION = 1e-20  # of the pivot's P_S; the exact sums end not far below
_MAX_GRADIENT = 1e25  # of a part; the exact sums end not far above


class DiscLikelihood:
    """Its partial sums are Σ ln L_i, and P_S in units of the pivot's."""

    level_count, uses_pivot = 5, True
    build_tables = staticmethod(build_tables)

    def __init__(self, shard: Shard, communicator: Communicator, tables: QuadratureTables) -> None:
        shard = thin_shard(shard, int(tables.shared["stride"][0]))
        self.galaxy = Galaxy.from_arrays(shard.shared)
        self.options = LikelihoodOptions.from_arrays(shard.shared)
        self.shard, self.shared = shard, tables.shared
        self.nodes = {name: ragged.rows for name, ragged in tables.stars.items()}
        self.integrals = PackedIntegrals.from_arrays(self.nodes)
        self.star = Star(*np.moveaxis(shard.stars["stars"], -1, 0))
        self.present = shard.stars["weight"] > 0
        self.evaluator = self._build_evaluator(communicator)
        self._expects_gradient = False
        self._stored_gradients: dict[bytes, Array] = {}  # of one batch, keyed by its points

    def compute_partial_sums(self, points: Array) -> Array:
        """If the previous call was for gradients, compute these points' in the same pass."""
        with_gradient, self._expects_gradient = self._expects_gradient, False
        sums, gradients = self.evaluator.evaluate_sums(points, with_gradient)
        self._stored_gradients = {points.tobytes(): gradients} if with_gradient else {}
        return sums

    def compute_partial_gradients(self, points: Array, totals: Array) -> Array:
        self._expects_gradient = True
        gradients = self._stored_gradients.pop(points.tobytes(), None)
        if gradients is None:
            gradients = self.evaluator.evaluate_sums(points, with_gradient=True)[1]
        if self.options.has_selection:
            with np.errstate(all="ignore"):
                gradients[len(self.present) :] *= -self.options.star_count / totals[:, 1:]
        return gradients.clip(-_MAX_GRADIENT, _MAX_GRADIENT)

    def compute_star_log_likelihoods(self, points: Array) -> Array:
        """ln L_i without any normalisation or outliers: (point, block, BLOCK_SIZE)."""
        return self.integrals.compute_logs(*self._build_parameters(points))

    def compute_log_likelihood(self, totals: Array) -> Array:
        stars, selection = totals.T
        if self.options.has_selection:
            usable = np.where(selection > _MIN_SELECTION, selection, np.nan)
            stars = stars - self.options.star_count * np.log(usable * self.shared["unit"])
        return stars[:, None]

    def draw_latents(self, point: Array, key: int) -> Array:
        parameters = self._build_parameters(point[None])
        probability = self._compute_outlier_probabilities(point[None])
        return draw_latents(self.integrals, parameters, probability, key, self.shard.blocks.start)

    def initialize_latents(self, point: Array) -> Array:
        return self.draw_latents(point, 0)

    def update_latents(self, latent: Array, point: Array, key: int) -> Array:
        return self.draw_latents(point, key)

    def condition_on_latents(self, latent: Array) -> PartialSumFunction:
        is_outlier = latent[:, LOG_WEIGHT] < LOG_ZERO / 2
        return replace(
            self.evaluator,
            integrals=PackedIntegrals.from_single_nodes(latent.transpose(1, 0, 2)),
            outlier=np.where(is_outlier, self.shard.stars["outlier"], LOG_ZERO),
            max_terms=np.full(self.present.shape, np.inf),
        ).compute_sums

    def compute_star_quantities(self, points: Array) -> dict[str, StarQuantity]:
        galaxy, options, stars = self.galaxy, self.options, self.shard.stars
        pivot = build_point_pivot(galaxy, options, points.mean(axis=0))
        probability = self._compute_outlier_probabilities(points)
        parameters, outliers = self._build_parameters(points), (probability, options.dispersion)
        quantities = compute_true_values(galaxy, stars, pivot, parameters, outliers)
        quantities |= compute_residuals(galaxy, stars, pivot, options.has_rv)
        if options.has_outliers:
            quantities["outlier_probability"] = StarQuantity("", probability)
        return quantities

    def _build_parameters(self, points: Array) -> tuple[Array, Array | None]:
        """Return the arguments of `PackedIntegrals.compute_logs`."""
        return self.galaxy.build_shapes(points), self.evaluator.get_radial(points)

    def _compute_outlier_probabilities(self, points: Array) -> Array:
        """Return each star's probability (block, star), averaged over `points`."""
        if not (self.options.has_outliers and self.present.size):
            return np.zeros(self.present.shape)
        fraction = points[:, OUTLIER_FRACTION, None, None]
        with np.errstate(all="ignore"):
            terms = self.compute_star_log_likelihoods(points)
            terms -= self.evaluator.compute_log_norms(points)
            log_odds = np.log(fraction / (1 - fraction)) + self.shard.stars["outlier"] - terms
            return np.mean(1 / (1 + np.exp(-log_odds)), axis=0)

    def _build_evaluator(self, communicator: Communicator) -> PartialSumEvaluator:
        options, stars, norms = self.options, self.shard.stars, None
        if not options.has_selection:
            norms = StarNorms.from_tables(self.shard.shared["extent"], self.shared, self.nodes)
        parts = communicator.get_local_range(PART_COUNT * options.has_selection)
        terms = self.integrals, stars["weight"], stars["outlier"], self._compute_max_terms()
        return PartialSumEvaluator(self.galaxy, options, self.shared, parts, norms, *terms)

    def _compute_max_terms(self) -> Array:
        """The peak density of each star's errors, which is an upper bound on its likelihood.

        Quadrature error far from the pivot can exceed it, at no cost to stars that become outliers.
        """
        if self.options.has_selection:
            return np.full(self.present.shape, np.inf)
        star = self.star
        area = np.where(self.present, star.first_b * star.second_l, 1.0)
        variance = np.asarray(star.radial_variance)
        variance = np.where(variance > 0, variance, 1 / (2 * np.pi))
        return -np.log(2 * np.pi * area * np.sqrt(2 * np.pi * variance))
