"""`ensemble`: SLSQP to the maximum, then emcee (Li & Binney 2022, §6).

Each chain is a separate ensemble, since the walkers of one ensemble are not independent.
emcee runs on the root rank, and all ranks compute each of its evaluations.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from mpidyn.errors import InputError
from mpidyn.inference.optimiser import find_maximum
from mpidyn.inference.posterior import ZERO_LIKELIHOOD_MESSAGE, LogDensity, Posterior
from mpidyn.inference.refinement import check_quadrature, create_quadrature
from mpidyn.interfaces import state_keys as keys
from mpidyn.interfaces.likelihood import ShardLikelihood
from mpidyn.interfaces.sampler import Draws, SamplerState, Stage
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.random import create_generator, derive_key

_START_COUNT = 4  # of the optimiser, since there may be local maxima
_MOVES_PER_STEP = 32
_RETAINED_MOVES_PER_STEP = 4  # with the initial walker count
_MIN_BURN_IN_STEPS, _SLOW_BURN_IN_STEPS, _MAX_BURN_IN_STEPS = 8, 64, 400


class EnsembleSampler:
    required_protocol: type = ShardLikelihood

    def __init__(self, posterior: Posterior, seed: int, chain_count: int) -> None:
        self.posterior, self.seed, self.chain_count = posterior, seed, chain_count
        self._initial_walker_count = max(32, 2 * len(posterior.space.free) + 8)
        self.stride = _RETAINED_MOVES_PER_STEP * self._initial_walker_count

    def create_initial_state(self) -> SamplerState:
        maxima = np.empty((0, len(self.posterior.space.free)))
        return SamplerState(Stage.MAXIMISATION).update_tuning(
            {keys.MAXIMA: maxima, keys.QUADRATURE_CHECK_COUNT: 0, keys.QUADRATURE_SHIFT: np.nan}
        )

    def run_warmup_step(self, state: SamplerState) -> SamplerState:
        is_burn_in = state.stage == Stage.BURN_IN
        return self._run_burn_in_step(state) if is_burn_in else self._run_optimiser(state)

    def run_sampling_step(self, state: SamplerState) -> tuple[SamplerState, Draws]:
        self.posterior.set_quadrature(state.quadrature)
        points, log_p = self.posterior.run_root_algorithm(partial(self._run_emcee, state))
        last = slice(-state.walker_count, None)
        chains = state.chains | {keys.POINTS: points[:, last], keys.LOG_POSTERIOR: log_p[:, last]}
        return replace(state, step=state.step + 1, chains=chains), Draws(points, {"lp": log_p})

    def review_tuning(self, state: SamplerState, draws: Draws) -> SamplerState:
        return state

    def _run_optimiser(self, state: SamplerState) -> SamplerState:
        """Maximise from one start. The last call starts at the best maximum, and ends the stage."""
        posterior, space = self.posterior, self.posterior.space
        posterior.set_quadrature(state.quadrature)
        generator = create_generator(self.seed, "maximisation", state.step)
        prior_draws, maxima = posterior.draw_prior(generator, 256), state.tuning[keys.MAXIMA]
        is_last = len(maxima) == _START_COUNT
        candidates = maxima if is_last else prior_draws
        log_p = posterior.compute_log_density(candidates)
        if not np.isfinite(log_p).any():
            raise InputError(ZERO_LIKELIHOOD_MESSAGE)
        start, scale, quadrature = candidates[log_p.argmax()], prior_draws.std(0), state.quadrature
        if is_last:
            quadrature = create_quadrature(posterior, quadrature.level, start)
            posterior.set_quadrature(quadrature)
        maximum = posterior.run_root_algorithm(partial(find_maximum, space, start, scale))
        state = replace(state, step=state.step + 1, quadrature=quadrature)
        if not is_last:
            return state.update_tuning({keys.MAXIMA: np.vstack([maxima, maximum])})
        # The prior's support is convex, so a short step towards a prior draw stays inside it.
        targets = posterior.draw_prior(generator, self.chain_count * self._initial_walker_count)
        walkers = maximum + 1e-3 * (targets - maximum)
        return self._start_burn_in(state, walkers.reshape(self.chain_count, -1, len(maximum)))

    def _start_burn_in(self, state: SamplerState, points: Array) -> SamplerState:
        self.posterior.set_quadrature(state.quadrature)
        log_p = self.posterior.compute_log_density(np.concatenate(points)).reshape(points.shape[:2])
        chains = {keys.CHAIN_INDEX: np.arange(self.chain_count), keys.POINTS: points}
        state = replace(state, stage=Stage.BURN_IN, chains=chains | {keys.LOG_POSTERIOR: log_p})
        return state.update_tuning({keys.BURN_IN_HISTORY: np.empty((0, 2, points.shape[2]))})

    def _run_burn_in_step(self, state: SamplerState) -> SamplerState:
        """Advance the walkers; once they are stationary, check the quadrature."""
        state, draws = self.run_sampling_step(state)
        points, run_on_root = np.concatenate(draws.points), self.posterior.communicator.run_on_root
        moments = run_on_root(lambda: [points.mean(axis=0), points.std(axis=0)])
        history = np.concatenate([state.tuning[keys.BURN_IN_HISTORY], [moments]])
        state = state.update_tuning({keys.BURN_IN_HISTORY: history})
        if len(history) >= _SLOW_BURN_IN_STEPS and state.walker_count < self.stride:
            # Such a posterior traps single walkers; in a larger ensemble each has less weight.
            return self._start_burn_in(state, draws.points)
        if not run_on_root(lambda: _is_stationary(history)):
            return state
        checked, is_passed = check_quadrature(self.posterior, state, points)
        if checked.quadrature != state.quadrature:
            checked = self._start_burn_in(checked, state.chains[keys.POINTS])
        return replace(checked, stage=Stage.SAMPLING) if is_passed else checked

    def _run_emcee(self, state: SamplerState, density: LogDensity) -> tuple[Array, Array]:
        import emcee  # only the root rank needs it

        moves = [(emcee.moves.DEMove(), 0.7), (emcee.moves.StretchMove(), 0.3)]
        move_count, points, log_p = self.stride // state.walker_count, [], []
        for i, walkers in enumerate(state.chains[keys.POINTS]):
            sampler = emcee.EnsembleSampler(*walkers.shape, density, moves=moves, vectorize=True)
            # emcee's wrapper prints a traceback for any exception, including `StepCancelled`.
            sampler.log_prob_fn = density
            key = derive_key(self.seed, "emcee", state.chains[keys.CHAIN_INDEX][i], state.step)
            start = emcee.State(walkers.copy(), state.chains[keys.LOG_POSTERIOR][i].copy())
            start.random_state = np.random.RandomState(np.random.MT19937(key)).get_state()
            thinning = _MOVES_PER_STEP // move_count
            sampler.run_mcmc(start, move_count, thin_by=thinning, skip_initial_state_check=True)
            points.append(sampler.get_chain(flat=True))
            log_p.append(sampler.get_log_prob(flat=True))
        return np.array(points), np.array(log_p)


def _is_stationary(history: Array) -> bool:
    """Whether the last third of `history` (step, [mean, std], free) matches the third before."""
    if not _MIN_BURN_IN_STEPS <= len(history) < _MAX_BURN_IN_STEPS:
        return len(history) >= _MAX_BURN_IN_STEPS
    third = len(history) // 3
    earlier, later = history[-2 * third : -third].mean(axis=0), history[-third:].mean(axis=0)
    return bool(np.all(np.abs(later - earlier) < 0.15 * later[1]))
