"""A batch of draws from the proposal, with importance weights for each group of parameters.

In a joint fit, weights over all parameters would degenerate to one draw. So the shared parameters
are weighted with every sample at its mean residual, and each sample's own relative to that. The
approximation affects only the proposal: Metropolis keeps the draws exact.
"""

from typing import NamedTuple, Self

import numpy as np

from mpidyn.errors import InputError
from mpidyn.inference.independence.proposal import Proposal
from mpidyn.inference.posterior import ZERO_LIKELIHOOD_MESSAGE, Posterior
from mpidyn.numerics.arrays import Array


class ImportanceBatch(NamedTuple):
    points: Array  # (draw, free)
    log_likelihood: Array  # (draw, group)
    log_ratio: Array  # (draw, group): ln(prior / proposal)

    @classmethod
    def from_proposal(
        cls, posterior: Posterior, proposal: Proposal | None, rng: np.random.Generator, count: int
    ) -> Self:
        """Draw `count` points and evaluate them. If `proposal` is None, draw from the prior."""
        space = posterior.space

        def draw_points() -> tuple[Array, Array, Array]:
            if proposal is None:
                points = space.draw_prior(rng, count)
                return points, points.mean(axis=0), np.zeros((count, space.group_count))
            residuals = proposal.draw_residuals(rng, count)
            trend = proposal.compute_trend(residuals)
            log_ratio = space.compute_log_prior_by_group(residuals + trend)[:, : space.group_count]
            for group in proposal.mixtures:
                log_ratio[:, group] -= proposal.compute_log_density(group, residuals)
            return residuals + trend, proposal.mean_residual + trend, log_ratio

        points, reference, log_ratio = posterior.communicator.run_on_root(draw_points)
        if space.groups.any():
            reference = np.where(space.groups == 0, points, reference)
            mask = space.compute_log_prior(reference) > -np.inf
            points, reference, log_ratio = points[mask], reference[mask], log_ratio[mask]
            points = np.where(log_ratio[:, space.groups] > -np.inf, points, reference)
            log_l = posterior.compute_log_likelihood(np.vstack([points, reference]))
            own, base = np.split(log_l, 2)
            with np.errstate(invalid="ignore"):
                terms = np.column_stack([base.sum(axis=1), own - base])[:, : space.group_count]
        else:
            terms = posterior.compute_log_likelihood(points).sum(axis=1, keepdims=True)
        batch = cls(points, np.where(np.isfinite(terms), terms, -np.inf), log_ratio)
        if batch.nonzero_count <= points.shape[1]:
            raise InputError(ZERO_LIKELIHOOD_MESSAGE)
        return batch

    @property
    def nonzero_count(self) -> int:
        """The count of draws with non-zero weight, minimised over the groups."""
        return int(np.isfinite(self.log_ratio + self.log_likelihood).sum(axis=0).min())

    def compute_weights(self, inverse_temperature: float, clip_count: int = 0) -> Array:
        """Return weights (draw, group) for prior × likelihood^`inverse_temperature`.

        The `clip_count` largest are clipped to the next largest. Each column sums to its ESS.
        """
        log_weights = self.log_ratio + inverse_temperature * self.log_likelihood
        index = -1 - min(clip_count, self.nonzero_count - 1)
        ceiling = np.partition(log_weights, index, axis=0)[index]
        relative = np.exp(np.minimum(log_weights - ceiling, 0.0))
        return relative * relative.sum(axis=0) / np.sum(relative**2, axis=0)

    def compute_effective_sample_size(self, beta: float, clip_count: int = 0) -> float:
        """Return Kish's (1965) ESS at inverse temperature `beta`, minimised over the groups."""
        return float(self.compute_weights(beta, clip_count).sum(axis=0).min())
