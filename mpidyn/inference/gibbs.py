"""`gibbs`: Metropolis-within-Gibbs over stars and population (Widmark & Monari 2019, §2.5).

Given the stars' true values, the population can be far more certain than it is given their data,
and then moves slowly. If the model draws the true values exactly, most moves integrate them out: a
partially collapsed Gibbs sampler (van Dyk & Park 2008). A Metropolis update could not follow such a
move, because it would start from true values that belong to the previous population.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from mpidyn.inference.collapsed import CollapsedSampler
from mpidyn.inference.independence.metropolis import MetropolisKernel, Trace
from mpidyn.inference.independence.proposal import Proposal, ProposalVariates
from mpidyn.interfaces import state_keys as keys
from mpidyn.interfaces.likelihood import SupportsLatentDraws, SupportsLatentUpdates
from mpidyn.interfaces.sampler import SamplerState
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.random import derive_key

_BATCH_SIZE = 16  # population moves per update of the latent values
_LATENT_BURN_IN_SWEEP_COUNT = 8


class GibbsSampler(CollapsedSampler):
    required_protocol = SupportsLatentUpdates
    burn_in_move_count = 64

    def initialize_stars(self, state: SamplerState) -> SamplerState:
        """Burn in the latents at the posterior mean: at an overdispersed start they trap chains."""
        if isinstance(self.posterior.likelihood, SupportsLatentDraws):
            return state
        likelihood = cast(SupportsLatentUpdates, self.posterior.likelihood)
        mean = self.posterior.space.expand_free_values(state.tuning[keys.POSTERIOR_MEAN])
        latents = []
        for chain_index in state.chains[keys.CHAIN_INDEX]:
            latent = likelihood.initialize_latents(mean)
            for sweep in range(_LATENT_BURN_IN_SWEEP_COUNT):
                key = derive_key(self.seed, "latent burn-in", chain_index, state.step, sweep)
                latent = likelihood.update_latents(latent, mean, key)
            latents.append(latent)
        return replace(state, stars={keys.LATENTS: np.stack(latents, axis=1)})

    def advance_chains(
        self, state: SamplerState, proposal: Proposal, variates: ProposalVariates
    ) -> tuple[SamplerState, Trace]:
        posterior, x = self.posterior, state.chains[keys.POINTS]
        if isinstance(posterior.likelihood, SupportsLatentDraws):
            return self._interleave_moves(state, proposal, variates)
        likelihood = cast(SupportsLatentUpdates, posterior.likelihood)
        latents = [np.ascontiguousarray(state.stars[keys.LATENTS][:, i]) for i in range(len(x))]
        indices, traces = state.chains[keys.CHAIN_INDEX], []
        for batch_index, batch in enumerate(variates.split_batches(_BATCH_SIZE)):
            move_index = batch_index * _BATCH_SIZE
            for i, point in enumerate(posterior.space.expand_free_values(x)):
                key = derive_key(self.seed, "latents", indices[i], state.step, move_index)
                latents[i] = likelihood.update_latents(latents[i], point, key)
            traces.append(self._build_kernel(proposal, latents).run_moves(x, None, batch))
            x = traces[-1].points[:, -1]
        stars = {keys.LATENTS: np.stack(latents, axis=1)}
        return replace(state, stars=stars), Trace.from_parts(traces)

    def _interleave_moves(
        self, state: SamplerState, proposal: Proposal, variates: ProposalVariates
    ) -> tuple[SamplerState, Trace]:
        """Make collapsed moves, redraw the stars, and make the last move given them.

        The next step does not condition on these true values, so the state omits them.
        """
        posterior, likelihood = self.posterior, cast(SupportsLatentDraws, self.posterior.likelihood)
        collapsed_moves, last_move = variates.split_batches(variates.steps.shape[1] - 1)
        state, trace = super().advance_chains(state, proposal, collapsed_moves)
        x, indices = trace.points[:, -1], state.chains[keys.CHAIN_INDEX]
        latents = [
            likelihood.draw_latents(point, derive_key(self.seed, "latents", index, state.step))
            for index, point in zip(indices, posterior.space.expand_free_values(x), strict=True)
        ]
        last = self._build_kernel(proposal, latents).run_moves(x, None, last_move)
        log_likelihood = posterior.compute_log_likelihood(last.points[:, 0])
        state = replace(
            state, stars={}, chains=state.chains | {keys.LOG_LIKELIHOOD: log_likelihood}
        )
        return state, Trace.from_parts(
            [trace, last._replace(log_likelihood=log_likelihood[:, None])]
        )

    def _build_kernel(self, proposal: Proposal, latents: Sequence[Array]) -> MetropolisKernel:
        """Return the kernel of population moves that condition on each chain's `latents`."""
        likelihood = cast(SupportsLatentUpdates, self.posterior.likelihood)
        conditionals = [likelihood.condition_on_latents(latent) for latent in latents]
        evaluate = partial(self.posterior.compute_conditional_log_likelihood, conditionals)
        return MetropolisKernel(proposal, evaluate)
