"""The base of `gibbs` and `collapsed`: warm-up, initial points and retuning."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from mpidyn.inference.independence import tempering, tuning
from mpidyn.inference.independence.metropolis import Trace
from mpidyn.inference.independence.prefetcher import ProposalPrefetcher
from mpidyn.inference.independence.proposal import Proposal, ProposalVariates
from mpidyn.inference.independence.reparameterisation import TransformedSpace
from mpidyn.inference.posterior import Posterior
from mpidyn.interfaces import state_keys as keys
from mpidyn.interfaces.likelihood import ShardLikelihood
from mpidyn.interfaces.sampler import Draws, SamplerState, Stage
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.random import create_generator

_OVERDISPERSION = 2.0  # of the initial points, relative to the posterior
_WARMUP_STEPS = {
    Stage.TEMPERING: tempering.run_tempering_step,
    Stage.QUADRATURE_CHECK: tempering.run_quadrature_check,
    Stage.PROPOSAL_TUNING: tuning.run_tuning_round,
}


class IndependenceSampler(ABC):
    required_protocol: type = ShardLikelihood
    stride = 128
    burn_in_move_count = 32

    def __init__(self, posterior: Posterior, seed: int, chain_count: int) -> None:
        self.space = TransformedSpace.from_space(posterior.space)
        self.posterior = replace(posterior, space=self.space)
        self.seed, self.chain_count = seed, chain_count
        self._prefetcher: ProposalPrefetcher | None = None

    @abstractmethod
    def advance_chains(
        self, state: SamplerState, proposal: Proposal, variates: ProposalVariates
    ) -> tuple[SamplerState, Trace]:
        """Make the moves of `variates`. The caller stores the chains' last points."""

    def initialize_stars(self, state: SamplerState) -> SamplerState:
        """Add any per-star state, once the chains have their initial points."""
        return state

    def create_initial_state(self) -> SamplerState:
        state = tempering.create_tempering_state(self.space)
        initial = {keys.ROUND_COUNT: 0, keys.RETUNING_COUNT: 0, keys.USES_CUBE_ROOTS: 1}
        return state.update_tuning(initial)

    def run_warmup_step(self, state: SamplerState) -> SamplerState:
        self._configure_posterior(state)
        if run_step := _WARMUP_STEPS.get(state.stage):
            generator = create_generator(self.seed, "warm-up", state.step)
            return replace(run_step(self.posterior, state, generator), step=state.step + 1)
        mean, points = self.posterior.communicator.run_on_root(lambda: self._draw_starts(state))
        chains = {keys.CHAIN_INDEX: np.arange(self.chain_count), keys.POINTS: points}
        state = replace(state, chains=chains).update_tuning({keys.POSTERIOR_MEAN: mean})
        state, _ = self._run_moves(self.initialize_stars(state), self.burn_in_move_count)
        return replace(state, stage=Stage.SAMPLING)

    def run_sampling_step(self, state: SamplerState) -> tuple[SamplerState, Draws]:
        self._configure_posterior(state)
        state, trace = self._run_moves(state, self.stride)
        points = self.space.invert_transform(trace.points)
        log_p = trace.log_likelihood.sum(axis=2) + self.space.original.compute_log_prior(points)
        return state, Draws(points, {"lp": log_p, "acceptance_rate": trace.accepted.mean(axis=2)})

    def review_tuning(self, state: SamplerState, draws: Draws) -> SamplerState:
        """A point's holding time estimates its importance weight: a long one shows a poor fit."""
        has_moved = draws.stats["acceptance_rate"] > 0
        has_moved[:, 0] = True
        arrivals = np.flatnonzero(has_moved)
        holding_times = np.diff(arrivals, append=has_moved.size)
        if not tuning.should_retune(state, holding_times):
            return state
        self._configure_posterior(state)
        points = self.space.apply_transform(draws.points.reshape(has_moved.size, -1)[arrivals])
        return tuning.restart_tuning(self.posterior, state, points, holding_times)

    def _configure_posterior(self, state: SamplerState) -> None:
        """Use the quadrature and coordinates of `state`. Version 0.2.0 had no cube roots."""
        if self.space.uses_cube_roots != (uses_cube_roots := keys.USES_CUBE_ROOTS in state.tuning):
            self.space = TransformedSpace.from_space(self.space.original, uses_cube_roots)
            self.posterior.space = self.space
        self.posterior.set_quadrature(state.quadrature)

    def _draw_starts(self, state: SamplerState) -> tuple[Array, Array]:
        """Return the posterior mean, and an overdispersed initial point for each chain."""
        generator = create_generator(self.seed, "starts", state.step)
        count = max(256, 2 * self.chain_count)
        particles = tempering.resample_particles(self.space, state, generator, count)
        mean = particles.mean(axis=0)
        starts = np.resize(particles, (self.chain_count, len(mean)))
        offsets = (_OVERDISPERSION - 1) * (starts - mean)
        while (is_outside := self.space.compute_log_prior(starts + offsets) == -np.inf).any():
            offsets[is_outside] /= 2
        return mean, starts + offsets

    def _run_moves(self, state: SamplerState, move_count: int) -> tuple[SamplerState, Trace]:
        if self._prefetcher is None or not self._prefetcher.matches_state(state):
            self._prefetcher = ProposalPrefetcher(self.posterior, self.seed, state)
        variates = self._prefetcher.take_variates(state.step, move_count, state.is_sampling)
        state, trace = self.advance_chains(state, self._prefetcher.proposal, variates)
        chains = state.chains | {keys.POINTS: trace.points[:, -1]}
        return replace(state, step=state.step + 1, chains=chains), trace
