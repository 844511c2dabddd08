"""Evaluates a shard's partial sums, Σ ln L_i and P_S, with or without their gradients."""

from dataclasses import dataclass

import numpy as np

from mpidyn.disc import star_terms
from mpidyn.disc.df import SCORE_COUNT, pull_back_shape_gradients
from mpidyn.disc.galaxy import Galaxy
from mpidyn.disc.normalisation.action_grid import PART_COUNT, evaluate_selection_parts
from mpidyn.disc.normalisation.star_norms import NormResiduals, StarNorms
from mpidyn.disc.options import LikelihoodOptions
from mpidyn.disc.parameters import OUTLIER_FRACTION, RV_OFFSET, RV_SCATTER
from mpidyn.disc.quadrature.packed_integrals import PackedIntegrals
from mpidyn.disc.quadrature_tables import RATE_COLUMNS
from mpidyn.interfaces.likelihood import BLOCK_SIZE
from mpidyn.numerics.arrays import Array, Arrays

_MIN_BATCH_SIZE = 16  # points evaluated while a block's nodes are in the cache
_BATCH_TERM_COUNT = 2**17  # star terms per batch, which enlarges the batches of small shards


@dataclass(frozen=True)
class PartialSumEvaluator:
    """The sums have the same bits with and without gradients, as the same loops compute them."""

    galaxy: Galaxy
    options: LikelihoodOptions
    shared: Arrays  # of the quadrature tables
    parts: range  # of P_S that this rank sums
    star_norms: StarNorms | None  # in a fit of velocities only
    integrals: PackedIntegrals
    weight: Array  # (block, star), like the remaining fields
    outlier: Array  # ln of the likelihood as an outlier
    max_terms: Array  # an upper bound on ln L_i after division by `star_norms`

    def compute_sums(self, points: Array) -> Array:
        return self.evaluate_sums(points, with_gradient=False)[0]

    def evaluate_sums(self, points: Array, with_gradient: bool) -> tuple[Array, Array]:
        """Return the sums (part, point, 2), and the gradient of each part's own sum.

        The gradients are (part, point, parameter), and have no parameters unless `with_gradient`.
        """
        points, block_count = np.ascontiguousarray(points, float), len(self.weight)
        shapes = self.galaxy.build_shapes(points)
        sums = np.zeros((block_count + len(self.parts), len(points), 2))
        gradients = np.zeros((*sums.shape[:2], points.shape[1] * with_gradient))
        log_scale = np.zeros((len(points), 1 + SCORE_COUNT))  # of the outliers, then its gradient
        with np.errstate(all="ignore"):
            if self.options.has_selection:
                own = self._evaluate_selection(shapes, with_gradient, log_scale)
                sums[block_count:, :, 1] = own[..., 0]
                gradients[block_count:, :, :SCORE_COUNT] = own[..., 1:]
            size = max(_MIN_BATCH_SIZE, _BATCH_TERM_COUNT // max(self.weight.size, 4 * BLOCK_SIZE))
            for first in range(0, len(points) if block_count else 0, size):
                batch = slice(first, first + size)
                inputs = points[batch], shapes[batch], log_scale[batch], with_gradient
                rows = slice(block_count), batch
                sums[*rows, 0], gradients[rows] = self._evaluate_stars(*inputs)
        if with_gradient:
            pull_back_shape_gradients(points, shapes, gradients)
        return sums, gradients

    def compute_log_norms(self, points: Array) -> Array:
        """Return ln of each L_i's normalisation, broadcastable to (point, block, star)."""
        shapes = self.galaxy.build_shapes(points)
        if self.star_norms:
            return self._evaluate_star_norms(self.star_norms, shapes, with_gradient=False)[0]
        parts = evaluate_selection_parts(self.shared, shapes, range(PART_COUNT))
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(_sum_parts(parts))[:, None]

    def get_radial(self, points: Array) -> Array | None:
        return points[:, RV_OFFSET : RV_SCATTER + 1] if self.options.has_rv else None

    def _evaluate_selection(self, shapes: Array, with_gradient: bool, log_scale: Array) -> Array:
        """Return this rank's parts of P_S in the pivot's units. Fill `log_scale` for outliers."""
        # The mixture with outliers needs all of P_S, and the totals only this rank's parts.
        indices = range(PART_COUNT) if self.options.has_outliers else self.parts
        parts = evaluate_selection_parts(self.shared, shapes, indices, with_gradient)
        if self.options.has_outliers:
            total, parts = _sum_parts(parts), parts[self.parts.start : self.parts.stop]
            log_scale[:, : total.shape[1]] = total / total[:, :1]
            log_scale[:, 0] = np.log(total[:, 0])
        return parts / self.shared["unit"]

    def _evaluate_star_norms(
        self, norms: StarNorms, shapes: Array, with_gradient: bool
    ) -> tuple[Array, NormResiduals]:
        logs, residuals = norms.evaluate_logs(shapes, with_gradient)
        if self.options.has_outliers:
            # The nodes cannot resolve so cold a DF, under which most stars would be outliers.
            logs[(shapes[:, RATE_COLUMNS] > self.shared["max_rates"]).any(axis=1)] = np.nan
        return logs, residuals

    def _evaluate_stars(
        self, points: Array, shapes: Array, log_scale: Array, with_gradient: bool
    ) -> tuple[Array, Array]:
        """Return each block's sums (block, point), and their gradients in `Shape`'s fields."""
        radial = self.get_radial(points)
        terms, jacobian = self.integrals.evaluate_logs(shapes, radial, with_gradient)
        if self.star_norms:  # P_S is instead applied to the totals
            log_norms, residuals = self._evaluate_star_norms(self.star_norms, shapes, with_gradient)
            terms -= log_norms
            np.minimum(terms, self.max_terms, out=terms)
        if self.options.has_outliers:
            mixture = self.outlier, points[:, OUTLIER_FRACTION].copy(), log_scale
            sums = star_terms.sum_mixtures(terms, self.weight, *mixture)
        else:
            sums = star_terms.sum_blocks(terms, self.weight)
        gradients = np.zeros((*sums.shape, points.shape[1] * with_gradient))
        if with_gradient:
            cotangents = np.repeat(self.weight[None], len(points), axis=0)
            if self.options.has_outliers:
                star_terms.pull_back_mixtures(terms, cotangents, *mixture, gradients)
            if self.star_norms:
                cotangents *= terms < self.max_terms
                self.star_norms.subtract_gradients(residuals, cotangents, gradients)
            star_terms.contract_jacobian(jacobian, cotangents, gradients)
        return sums, gradients


def _sum_parts(parts: Array) -> Array:
    """Sum over the first axis, in the same order for any batch."""
    return parts.cumsum(axis=0)[-1]
