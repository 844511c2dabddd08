"""Tempered population Monte Carlo (Cappé et al. 2008): the start of warm-up.

Each step draws a batch from the proposal, weights it, and fits the next proposal on the root rank.
The target is prior × likelihood^β, and the inverse temperature β rises from 0 to 1 as fast as the
ESS allows. This needs no starting point or Hessian, and finds posteriors that are wide, curved,
truncated or multimodal. The quadrature is then checked; if it changes, tempering resumes.
"""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from mpidyn.inference.independence.importance_weights import ImportanceBatch
from mpidyn.inference.independence.proposal import Proposal, fit_proposal
from mpidyn.inference.posterior import Posterior
from mpidyn.inference.refinement import check_quadrature, move_pivot
from mpidyn.interfaces import state_keys as keys
from mpidyn.interfaces.parameter_space import ParameterSpace
from mpidyn.interfaces.sampler import SamplerState, Stage
from mpidyn.numerics.arrays import Array, Arrays

_DRAWS_PER_DIMENSION = 48  # of the largest group, in a batch
# A first β above this indicates a small catalogue: cheap to evaluate, but with an irregular
# posterior whose narrow ridges only larger batches resolve.
_SMALL_CATALOGUE_BETA = 1e-3
_MAX_BATCH_GROWTH = 10
_TARGET_ESS_FRACTION = 0.16  # of the batch size, after an increase of β
_WIDENING = 1.08  # of the proposal, so that it can follow a moving target
_CLIP_COUNT = 12  # largest weights, so that a few draws cannot dominate the proposal
_MAX_STALL_COUNT = 12
_PIVOT_BETA = 0.15  # from here the target is narrow enough to choose the quadrature's pivot


def create_tempering_state(space: ParameterSpace) -> SamplerState:
    tuning = {keys.INVERSE_TEMPERATURE: 0.0, keys.BATCH_SIZE: _get_min_batch_size(space)}
    tuning |= {keys.STALL_COUNT: 0, keys.QUADRATURE_CHECK_COUNT: 0, keys.QUADRATURE_SHIFT: np.nan}
    return SamplerState(Stage.TEMPERING).update_tuning(tuning)


def run_tempering_step(posterior: Posterior, state: SamplerState, rng: Generator) -> SamplerState:
    space, run_on_root = posterior.space, posterior.communicator.run_on_root
    old_beta = float(state.tuning[keys.INVERSE_TEMPERATURE])
    size, stall_count = int(state.tuning[keys.BATCH_SIZE]), int(state.tuning[keys.STALL_COUNT])
    proposal = Proposal.from_tuning(space, state.tuning) if old_beta else None
    draw_count = size * (1 + stall_count // 2) * (1 if proposal else 2)
    batch = ImportanceBatch.from_proposal(posterior, proposal, rng, draw_count)
    target_ess, compute_ess = _TARGET_ESS_FRACTION * size, batch.compute_effective_sample_size

    def increase_inverse_temperature() -> tuple[float, bool, Arrays]:
        beta = _find_max_inverse_temperature(batch, old_beta, target_ess)
        if stall_count >= _MAX_STALL_COUNT:
            beta = min(max(beta, 2 * old_beta), 1.0)
        weights = batch.compute_weights(beta, _CLIP_COUNT)
        fitted = fit_proposal(space, batch.points, weights, rng, None).widen_mixtures(_WIDENING)
        # Clipping can hide that the proposal has lost the target, so the raw ESS counts too.
        is_efficient = min(compute_ess(1.0, _CLIP_COUNT), 4 * compute_ess(1.0)) > target_ess
        is_done = old_beta == 1.0 and (is_efficient or stall_count >= _MAX_STALL_COUNT // 3)
        particles = {keys.PARTICLES: batch.points, keys.PARTICLE_WEIGHTS: weights}
        return beta, is_done, particles | fitted.to_tuning()

    beta, is_done, tuning = run_on_root(increase_inverse_temperature)
    if old_beta == 0:
        size = int(size * np.clip(beta / _SMALL_CATALOGUE_BETA, 1, _MAX_BATCH_GROWTH))
    elif all(len(m.weights) == 1 for m in Proposal.from_tuning(space, tuning).mixtures.values()):
        size = max(size // 2, _get_min_batch_size(space))  # a Gaussian needs no large batches
    changes = {keys.INVERSE_TEMPERATURE: beta, keys.BATCH_SIZE: size}
    changes[keys.STALL_COUNT] = stall_count + 1 if beta == old_beta else 0
    state = state.update_tuning(tuning | changes)
    if posterior.uses_pivot and state.quadrature.pivot is None and beta >= _PIVOT_BETA:
        particles = run_on_root(lambda: resample_particles(space, state, rng, 128))
        quadrature, shift = move_pivot(posterior, state.quadrature.level, particles)
        return _reheat_target(space, replace(state, quadrature=quadrature), beta * shift)
    return replace(state, stage=Stage.QUADRATURE_CHECK) if is_done else state


def run_quadrature_check(posterior: Posterior, state: SamplerState, rng: Generator) -> SamplerState:
    space, run_on_root = posterior.space, posterior.communicator.run_on_root
    particles = run_on_root(lambda: resample_particles(space, state, rng, 128))
    state, is_passed = check_quadrature(posterior, state, particles)
    state = replace(state, stage=Stage.PROPOSAL_TUNING).update_tuning({keys.STALL_COUNT: 0})
    shift = float(state.tuning[keys.QUADRATURE_SHIFT])
    return state if is_passed else _reheat_target(space, state, shift)


def resample_particles(
    space: ParameterSpace, state: SamplerState, rng: Generator, count: int
) -> Array:
    """Return up to `count` unweighted draws from the target. Each group is resampled separately."""
    proposal, points = Proposal.from_tuning(space, state.tuning), state.tuning[keys.PARTICLES]
    rows = [rng.choice(len(w), count, p=w / w.sum()) for w in state.tuning[keys.PARTICLE_WEIGHTS].T]
    residuals = points - proposal.compute_trend(points)
    residuals = np.take_along_axis(residuals, np.column_stack(rows)[:, space.groups], axis=0)
    particles = residuals + proposal.compute_trend(residuals)
    return particles[space.compute_log_prior(particles) > -np.inf]


def _reheat_target(space: ParameterSpace, state: SamplerState, shift: float) -> SamplerState:
    """Lower β until the target covers a displacement of `shift` sigmas by a new quadrature."""
    widening = float(np.hypot(1.0, shift / 2))
    beta = float(state.tuning[keys.INVERSE_TEMPERATURE]) / widening**2
    tuning = Proposal.from_tuning(space, state.tuning).widen_mixtures(widening).to_tuning()
    state = replace(state, stage=Stage.TEMPERING)
    return state.update_tuning(tuning | {keys.INVERSE_TEMPERATURE: beta})


def _get_min_batch_size(space: ParameterSpace) -> int:
    return _DRAWS_PER_DIMENSION * max(8, int(np.bincount(space.groups).max()))


def _find_max_inverse_temperature(batch: ImportanceBatch, minimum: float, ess: float) -> float:
    """Bisect for the highest β in [`minimum`, 1] at which `batch` has the given `ess`."""
    if batch.compute_effective_sample_size(1.0, _CLIP_COUNT) >= ess:
        return 1.0
    low, high = max(minimum, 1e-15), 1.0
    for _ in range(12):
        middle = float(np.sqrt(low * high))
        is_sufficient = batch.compute_effective_sample_size(middle, _CLIP_COUNT) >= ess
        low, high = (middle, high) if is_sufficient else (low, middle)
    return low
