"""Proposal tuning: each round refits the proposal to a doubled batch and the earlier ones.

The count of rounds depends on the log posterior:

    smooth    A cubic fits it closely. One efficient batch is enough.
    curved    A cubic fits it roughly, or a few components do. Chains would stall in its thin tails.
    complex   Neither does. Its ESS looks adequate while its tails are still being discovered.
"""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from mpidyn.inference.independence.importance_weights import ImportanceBatch
from mpidyn.inference.independence.proposal import Proposal, fit_proposal
from mpidyn.inference.posterior import Posterior
from mpidyn.interfaces import state_keys as keys
from mpidyn.interfaces.sampler import SamplerState, Stage
from mpidyn.numerics.arrays import Array, Arrays

_CURVED_ROUND_COUNT, _MAX_ROUND_COUNT = 4, 7
_MAX_BATCH_SIZE = 20_000
_TARGET_ESS = 1.6  # in tempering batches; more would cost more than it saves in sampling
# A parameter that peaks at a bound lowers the ESS per draw, which no later round recovers.
_BOUND_ESS_FACTOR = 0.8
_MIN_EFFICIENCY = 0.2  # ESS per draw; below it, a batch may have missed the largest weights
_SMOOTH_ERROR, _CURVED_ERROR = 0.3, 0.8  # the maximum rms error of a cubic in ln posterior
# The tail ESS limits a run, and is highest with a proposal wider than the posterior.
_INVERSE_TEMPERATURE, _WIDENING = 0.9, 1.12
_BULK_SQUARED_SIGMAS, _MAX_TAIL_BOOST = 3.0, 8.0
_CLIP_COUNT = 3
_MAX_RETUNING_COUNT = 3
_LONG_HOLDING_RATIO = 10  # to the mean holding time
_MAX_MEAN_HOLDING_TIME = 16.0  # moves; above this, the chains are stalled everywhere
_TAIL_PROBABILITY = 0.05  # as in the tail ESS


def run_tuning_round(posterior: Posterior, state: SamplerState, rng: Generator) -> SamplerState:
    space, previous = posterior.space, Proposal.from_tuning(posterior.space, state.tuning)
    batch = ImportanceBatch.from_proposal(posterior, previous, rng, _get_batch_size(state))

    def refit_proposal() -> tuple[bool, Arrays]:
        new_weights = batch.compute_weights(_INVERSE_TEMPERATURE, _CLIP_COUNT)
        recent = slice(-2 * _MAX_BATCH_SIZE, None)
        points = np.vstack([state.tuning[keys.PARTICLES], batch.points])[recent]
        weights = np.vstack([state.tuning[keys.PARTICLE_WEIGHTS], new_weights])[recent]
        boosted = _boost_tail_weights(points, weights, space.groups)
        proposal = fit_proposal(space, points, boosted, rng, previous).widen_mixtures(_WIDENING)
        is_done, proposal = _assess_round(state, proposal, batch, posterior.uses_pivot)
        particles = {keys.PARTICLES: points, keys.PARTICLE_WEIGHTS: weights}
        return is_done, particles | proposal.to_tuning()

    is_done, tuning = posterior.communicator.run_on_root(refit_proposal)
    state = state.update_tuning(tuning | {keys.ROUND_COUNT: state.tuning[keys.ROUND_COUNT] + 1})
    return replace(state, stage=Stage.BURN_IN) if is_done else state


def should_retune(state: SamplerState, holding_times: Array) -> bool:
    """Whether another round and a restart would soon overtake the current chains.

    A long holding time occurs in a tail, and adds its square to the variance of that tail's count.
    """
    move_count, mean = holding_times.sum(), min(holding_times.mean(), _MAX_MEAN_HOLDING_TIME)
    base_time = 3 * (2 * mean - 1)  # of autocorrelation, in moves
    is_long = holding_times > _LONG_HOLDING_RATIO * mean
    added_time = np.sum(holding_times**2, where=is_long) / (_TAIL_PROBABILITY * move_count)
    is_faster = added_time > base_time * (2 + 4 * _get_batch_size(state) / move_count)
    return bool(is_faster and state.tuning[keys.RETUNING_COUNT] < _MAX_RETUNING_COUNT)


def restart_tuning(
    posterior: Posterior, state: SamplerState, points: Array, holding_times: Array
) -> SamplerState:
    """Return to tuning, with extra components at the `points` of longest holding time."""
    proposal = Proposal.from_tuning(posterior.space, state.tuning)
    weights = np.repeat(holding_times[:, None], posterior.space.group_count, axis=1)
    run_on_root = posterior.communicator.run_on_root
    tuning = run_on_root(lambda: proposal.add_exploration_components(points, weights).to_tuning())
    tuning[keys.ROUND_COUNT] = np.minimum(state.tuning[keys.ROUND_COUNT], _MAX_ROUND_COUNT - 3)
    tuning[keys.RETUNING_COUNT] = state.tuning[keys.RETUNING_COUNT] + 1
    return replace(state, stage=Stage.PROPOSAL_TUNING, chains={}, stars={}).update_tuning(tuning)


def _get_batch_size(state: SamplerState) -> int:
    """Return the draw count of the next round."""
    size = state.tuning[keys.BATCH_SIZE] * 2 ** (state.tuning[keys.ROUND_COUNT] + 1)
    return min(int(size), _MAX_BATCH_SIZE)


def _assess_round(
    state: SamplerState, proposal: Proposal, batch: ImportanceBatch, is_costly: bool
) -> tuple[bool, Proposal]:
    """Return whether tuning is complete, and the proposal for sampling or for the next round.

    If the likelihood `is_costly`, another round takes as long as all the sampling. A smooth
    surrogate corrects an imperfect proposal, so it ends tuning even below the target ESS.
    """
    weights, ess = batch.compute_weights(1.0), batch.compute_effective_sample_size(1.0)
    round_count = int(state.tuning[keys.ROUND_COUNT]) + 1
    penalty = max(1.0, _MIN_EFFICIENCY * _get_batch_size(state) / ess) ** 3
    target_ess = _TARGET_ESS * int(state.tuning[keys.BATCH_SIZE]) * penalty
    if any(parameter.peaks_at_lower_bound for parameter in proposal.space.free):
        target_ess *= _BOUND_ESS_FACTOR
    is_done = round_count >= _MAX_ROUND_COUNT or ess >= target_ess
    if (is_done or is_costly) and penalty == 1:
        smooth = proposal.add_filters(batch.points, batch.log_likelihood, weights, _SMOOTH_ERROR)
        if len(smooth.filters) == len(smooth.mixtures):
            return True, smooth
    if is_done and penalty == 1:
        curved = proposal.add_filters(batch.points, batch.log_likelihood, weights, _CURVED_ERROR)
        is_done = round_count >= (_MAX_ROUND_COUNT if curved.is_complex else _CURVED_ROUND_COUNT)
        if is_done:
            return True, curved
    return is_done, proposal.add_exploration_components(batch.points, weights)


def _boost_tail_weights(points: Array, weights: Array, groups: Array) -> Array:
    """Return weights that favour the draws that are extreme in any one parameter."""
    boosted = weights.copy()
    for group in np.unique(groups):
        own, mass = points[:, groups == group], weights[:, group]
        squares = (own - np.average(own, 0, mass)) ** 2
        max_squared_sigmas = np.max(squares / np.average(squares, 0, mass), axis=1)
        boost = np.clip(max_squared_sigmas / _BULK_SQUARED_SIGMAS, 1, _MAX_TAIL_BOOST)
        boosted[:, group] *= boost / np.average(boost, 0, mass)
    return boosted
