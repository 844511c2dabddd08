"""A random-walk step, then independence Metropolis on a batch of proposals (Tierney 1994).

Independent proposals do not depend on the chain's position, so a whole batch is evaluated in one
allreduce, then accepted or rejected in sequence. A joint fit alternates between the shared
parameters and the samples' own; given the shared ones, each sample is accepted separately.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from mpidyn.inference.independence.proposal import Proposal, ProposalVariates
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.jit import jit_kernel


class Trace(NamedTuple):
    """The chains after each move."""

    points: Array  # (chain, move, free)
    log_likelihood: Array  # (chain, move, sample)
    accepted: Array  # (chain, move, group): whether the independent proposal was accepted

    @classmethod
    def from_parts(cls, traces: list[Trace]) -> Self:
        return cls(*(np.concatenate(arrays, axis=1) for arrays in zip(*traces, strict=True)))


class MetropolisKernel(NamedTuple):
    proposal: Proposal
    # From candidates (chain, candidate, free) and a mask, ln L of `candidates[mask]` by sample.
    compute_log_likelihood: Callable[[Array, Array], Array]

    def run_moves(self, x: Array, log_l: Array | None, variates: ProposalVariates) -> Trace:
        """Make the moves of `variates` from `x` (chain, free), whose ln L is `log_l` if known."""
        groups = sorted(self.proposal.mixtures)
        if not self.proposal.is_joint:
            return self._update_groups(groups, x, log_l, variates, walk=True)
        traces = []
        for move_index, move in enumerate(variates.split_batches(1)):
            accepted = []
            for block in [groups[:1], groups[1:]] if groups[0] == 0 else [groups]:
                trace = self._update_groups(block, x, log_l, move, walk=move_index == 0)
                x, log_l = trace.points[:, -1], trace.log_likelihood[:, -1]
                accepted.append(trace.accepted)
            traces.append(trace._replace(accepted=np.concatenate(accepted, axis=2)))
        return Trace.from_parts(traces)

    def _update_groups(
        self, groups: list[int], x: Array, log_l: Array | None, moves: ProposalVariates, walk: bool
    ) -> Trace:
        """Update the shared parameters or the samples' own; `walk` enables the random walk."""
        proposal, space, is_shared = self.proposal, self.proposal.space, groups == [0]
        current = (x - proposal.compute_trend(x))[:, None]
        moved = np.hstack([current, current + moves.steps[:, :1], moves.residuals])
        residuals = np.where((space.groups == 0) == is_shared, moved, current)
        candidates = residuals + proposal.compute_trend(residuals)
        candidates[:, 0] = x

        log_prior = space.compute_log_prior_by_group(candidates)
        log_prior = log_prior.sum(axis=2, keepdims=True) if is_shared else log_prior[..., groups]
        if not walk:
            log_prior[:, 1] = -np.inf
        if not is_shared:  # a proposal outside one sample's prior must not reject the others'
            for i, group in enumerate(groups):
                is_outside = (log_prior[..., i, None] == -np.inf) & (space.groups == group)
                candidates = np.where(is_outside, x[:, None], candidates)
        terms = self._evaluate_candidates(candidates, log_prior.max(axis=2) > -np.inf, log_l)

        chain, move_count = np.arange(len(x))[:, None], moves.steps.shape[1]
        points, path_terms = (np.repeat(a, move_count, axis=1) for a in (x[:, None], terms[:, :1]))
        accepted = np.empty((len(x), move_count, len(groups)), dtype=bool)
        for i, group in enumerate(groups):
            samples = slice(None) if is_shared else slice(group - 1, group)
            columns = slice(None) if is_shared else space.groups == group
            log_p = log_prior[..., i] + terms[..., samples].sum(axis=2)
            log_q = proposal.compute_log_density(group, residuals)
            path = select_path(log_p, log_q, np.ascontiguousarray(moves.thresholds[:, :, group]))
            points[..., columns] = candidates[chain, path][..., columns]
            path_terms[..., samples] = terms[chain, path][..., samples]
            accepted[..., i] = path == 2 + np.arange(move_count)
        return Trace(points, path_terms, accepted)

    def _evaluate_candidates(self, candidates: Array, mask: Array, log_l: Array | None) -> Array:
        """Return ln L (chain, candidate, sample): −∞ outside `mask`, `log_l` for candidate 0."""
        mask[:, 0] = log_l is None
        evaluate = self.compute_log_likelihood
        values = evaluate(candidates, mask) if log_l is None or mask.any() else log_l[:0]
        terms = np.full((*mask.shape, values.shape[1]), -np.inf)
        terms[mask] = values
        if log_l is not None:
            terms[:, 0] = log_l
        return terms


@jit_kernel
def select_path(log_p: Array, log_q: Array, thresholds: Array) -> Array:
    """Return each chain's candidate index after each move, for target `log_p`.

    Candidate 0 is the start, 1 the random-walk step, and the rest are draws from `log_q`.
    """
    path = np.empty(thresholds.shape[:2], dtype=np.int64)
    for i in range(len(path)):
        old = 1 if log_p[i, 1] - log_p[i, 0] > thresholds[i, 0, 0] else 0
        for move in range(path.shape[1]):
            new = 2 + move
            log_ratio = (log_p[i, new] - log_p[i, old]) - (log_q[i, new] - log_q[i, old])
            if log_ratio > thresholds[i, move, 1]:
                old = new
            path[i, move] = old
    return path
