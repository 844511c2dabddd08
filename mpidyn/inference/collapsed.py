"""`collapsed`: Metropolis on the population, with each star integrated out (Liu 1994)."""

from dataclasses import replace

from mpidyn.inference.independence.metropolis import MetropolisKernel, Trace
from mpidyn.inference.independence.proposal import Proposal, ProposalVariates
from mpidyn.inference.independence.sampler import IndependenceSampler
from mpidyn.interfaces import state_keys as keys
from mpidyn.interfaces.sampler import SamplerState

_BATCH_SIZE = 32  # independent proposals per chain, for each random-walk step and allreduce


class CollapsedSampler(IndependenceSampler):
    def advance_chains(
        self, state: SamplerState, proposal: Proposal, variates: ProposalVariates
    ) -> tuple[SamplerState, Trace]:
        evaluate = self.posterior.compute_log_likelihood
        kernel = MetropolisKernel(proposal, lambda candidates, mask: evaluate(candidates[mask]))
        x, log_likelihood = state.chains[keys.POINTS], state.chains.get(keys.LOG_LIKELIHOOD)
        traces = []
        for batch in variates.split_batches(_BATCH_SIZE):
            traces.append(kernel.run_moves(x, log_likelihood, batch))
            x, log_likelihood = traces[-1].points[:, -1], traces[-1].log_likelihood[:, -1]
        chains = state.chains | {keys.LOG_LIKELIHOOD: traces[-1].log_likelihood[:, -1]}
        return replace(state, chains=chains), Trace.from_parts(traces)
