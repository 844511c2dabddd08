"""`nuts`: the No-U-Turn sampler (Hoffman & Gelman 2014), with each star integrated out.

    maximisation          from several prior draws; the chains start in the modes that have mass
    metric adaptation     doubling windows until the metric is stable; the quadrature check
    step size adaptation  with the final metric; repeated with a higher target after divergences

The trajectories are built on the root rank, and all ranks compute each of its evaluations.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from mpidyn.errors import InputError
from mpidyn.inference.nuts import start
from mpidyn.inference.nuts.density import RootDensity, run_with_density
from mpidyn.inference.nuts.jumps import JumpProposal
from mpidyn.inference.nuts.metric import Metric, choose_dense_block, fit_metric
from mpidyn.inference.nuts.step_size import create_step_states, get_average_log_steps
from mpidyn.inference.nuts.trajectory import (
    MAX_TREE_DEPTH,
    Transitions,
    run_transitions,
)
from mpidyn.inference.posterior import ZERO_LIKELIHOOD_MESSAGE, Posterior
from mpidyn.inference.refinement import MAX_SMALL_SHIFT, check_quadrature, create_quadrature
from mpidyn.interfaces import state_keys as keys
from mpidyn.interfaces.likelihood import SupportsGradient
from mpidyn.interfaces.sampler import Draws, SamplerState, Stage, has_excess_divergences
from mpidyn.interfaces.unconstrained import UnconstrainedSpace
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.random import create_generator

_START_COUNT, _PRIOR_DRAW_COUNT = 4, 128
_MIN_MODE_MASS = 0.02  # relative to the largest
_MIN_FINAL_WINDOW, _MAX_WINDOW, _STEP_SIZE_WINDOW = 64, 256, 32  # draws per chain
_EARLY_TREE_DEPTH = 7  # before `_MIN_FINAL_WINDOW`, when the metric may be poor
_JUMP_INTERVAL = 2  # draws
_MAX_SCALE_CHANGE = 0.15  # rms, in ln scale, for a stable metric
_TARGET_ACCEPTANCES = (0.8, 0.95, 0.99)  # by the count of retunings
_MIN_DENSITY_DEFICIT, _MIN_DEFICIT_SIGMAS = 10.0, 4.0  # of a chain in a negligible mode


class NutsSampler:
    required_protocol: type = SupportsGradient
    stride = 16

    def __init__(self, posterior: Posterior, seed: int, chain_count: int) -> None:
        self.posterior, self.seed, self.chain_count = posterior, seed, chain_count
        self.space = UnconstrainedSpace.from_space(posterior.space)
        self._size = len(posterior.space.free)
        self._dense_mask = choose_dense_block(posterior.space.is_array_column)

    def create_initial_state(self) -> SamplerState:
        tuning = {keys.MAXIMA: np.empty((0, self._size)), keys.LOG_MASSES: np.empty(0)}
        counts = {keys.RETUNING_COUNT: 0, keys.QUADRATURE_CHECK_COUNT: 0}
        state = SamplerState(Stage.MAXIMISATION).update_tuning(tuning).update_tuning(counts)
        return state.update_tuning(
            {keys.QUADRATURE_SHIFT: np.nan, keys.JUMP_GROUPS: np.empty(0, int)}
        )

    def run_warmup_step(self, state: SamplerState) -> SamplerState:
        self.posterior.set_quadrature(state.quadrature)
        if state.stage != Stage.MAXIMISATION:
            state = self._extend_window(state)
        elif len(state.tuning[keys.MAXIMA]) < _START_COUNT:
            state = self._add_mode(state)
        else:
            state = self._start_chains(state)
        return replace(state, step=state.step + 1)

    def run_sampling_step(self, state: SamplerState) -> tuple[SamplerState, Draws]:
        self.posterior.set_quadrature(state.quadrature)

        def draw_samples(evaluate: RootDensity) -> tuple[Array, Draws]:
            u, _, records, _ = self._run_transitions(state, 0.0, MAX_TREE_DEPTH, evaluate)
            image = self.space.compute_image(u.reshape(-1, self._size))
            points = image.values.reshape(u.shape)
            stats = {name: records[name].copy() for name in records.dtype.names or ()}
            stats["lp"] -= image.log_prior.reshape(u.shape[:2])
            stats["lp"] += self.posterior.space.compute_log_prior(points)
            return u[:, -1], Draws(points, stats)

        last_points, draws = self._run_on_root(draw_samples)
        chains = state.chains | {keys.POINTS: last_points}
        return replace(state, step=state.step + 1, chains=chains), draws

    def review_tuning(self, state: SamplerState, draws: Draws) -> SamplerState:
        """Refit the jumps. After too many divergences, adapt to a higher acceptance rate."""
        state = self._refit_jumps(
            state, lambda: self.space.unconstrain_values(np.concatenate(draws.points))
        )
        retuning_count = int(state.tuning[keys.RETUNING_COUNT]) + 1
        if retuning_count == len(_TARGET_ACCEPTANCES) or not has_excess_divergences(draws.stats):
            return state
        log_steps = get_average_log_steps(state.chains[keys.STEP_STATES]) - math.log(2)
        state = state.update_tuning({keys.RETUNING_COUNT: retuning_count})
        return self._open_window(
            state, Stage.STEP_SIZE_ADAPTATION, 2 * _STEP_SIZE_WINDOW, log_steps
        )

    def _run_on_root[T](self, algorithm: Callable[[RootDensity], T]) -> T:
        return run_with_density(self.posterior, self.space, algorithm)

    def _add_mode(self, state: SamplerState) -> SamplerState:
        generator = create_generator(self.seed, "maximisation", state.step)
        candidates = self.posterior.draw_prior(generator, _PRIOR_DRAW_COUNT)
        log_density = self.posterior.compute_log_density(candidates)
        if not np.isfinite(log_density).any():
            raise InputError(ZERO_LIKELIHOOD_MESSAGE)
        initial = self.space.unconstrain_values(candidates[[log_density.argmax()]])[0]
        mode = self._run_on_root(lambda f: start.find_mode(f, initial, self._dense_mask, generator))
        maxima = np.vstack([state.tuning[keys.MAXIMA], mode.point])
        log_masses = np.append(state.tuning[keys.LOG_MASSES], mode.log_mass)
        return state.update_tuning({keys.MAXIMA: maxima, keys.LOG_MASSES: log_masses})

    def _start_chains(self, state: SamplerState) -> SamplerState:
        """Place the pivot at the main mode. Chains in several modes let R-hat detect them."""
        posterior, log_masses = self.posterior, state.tuning[keys.LOG_MASSES]
        order = np.argsort(-log_masses, kind="stable")
        order = order[log_masses[order] >= log_masses.max() + math.log(_MIN_MODE_MASS)]
        maxima, level = state.tuning[keys.MAXIMA][order], state.quadrature.level
        quadrature = posterior.communicator.run_on_root(
            lambda: create_quadrature(posterior, level, self.space.constrain_values(maxima)[0])
        )
        posterior.set_quadrature(quadrature)

        def draw_starts(evaluate: RootDensity) -> tuple[Array, Metric, float]:
            generator = create_generator(self.seed, "starts", state.step)
            mode = start.find_mode(evaluate, maxima[0], self._dense_mask, generator)
            centres = np.resize([mode.point, *maxima[1:]], (self.chain_count, self._size))
            points = start.draw_near_points(evaluate, centres, mode.metric, generator)[0]
            return points, mode.metric, start.estimate_max_acceptance(evaluate, mode, generator)

        points, metric, max_acceptance = self._run_on_root(draw_starts)
        chains = {keys.CHAIN_INDEX: np.arange(self.chain_count), keys.POINTS: points}
        state = replace(_store_metric(state, metric), quadrature=quadrature, chains=chains)
        state = state.update_tuning({keys.MAX_ACCEPTANCE: max_acceptance})
        log_steps = np.full(self.chain_count, -0.25 * math.log(self._size))
        return self._open_window(state, Stage.METRIC_ADAPTATION, self.stride, log_steps)

    def _open_window(
        self, state: SamplerState, stage: Stage, length: int, log_steps: Array
    ) -> SamplerState:
        """Clear the window's draws, and restart the step size adaptation at `log_steps`."""
        chains = state.chains | {keys.STEP_STATES: create_step_states(log_steps)}
        window = np.empty((self.chain_count, 0, 2 * self._size + 1))
        state = replace(state, stage=stage, chains=chains)
        return state.update_tuning({keys.WINDOW: window, keys.WINDOW_LENGTH: length})

    def _extend_window(self, state: SamplerState) -> SamplerState:
        length, is_final = (
            int(state.tuning[keys.WINDOW_LENGTH]),
            state.stage != Stage.METRIC_ADAPTATION,
        )
        target = _TARGET_ACCEPTANCES[state.tuning[keys.RETUNING_COUNT]]
        target *= float(state.tuning[keys.MAX_ACCEPTANCE])
        depth = MAX_TREE_DEPTH if is_final or length >= _MIN_FINAL_WINDOW else _EARLY_TREE_DEPTH
        new = self._run_on_root(partial(self._run_transitions, state, target, depth))
        rows = np.dstack([new.points, new.gradients, new.statistics["lp"]])
        window = np.hstack([state.tuning[keys.WINDOW], rows])
        chains = state.chains | {keys.POINTS: new.points[:, -1], keys.STEP_STATES: new.step_states}
        state = replace(state, chains=chains).update_tuning({keys.WINDOW: window})
        if window.shape[1] < length:
            return state
        if not is_final:
            return self._close_metric_window(state)
        log_steps = get_average_log_steps(new.step_states)
        log_step = self.posterior.communicator.run_on_root(log_steps.mean)
        return self._open_window(state, Stage.SAMPLING, 0, np.full(self.chain_count, log_step))

    def _close_metric_window(self, state: SamplerState) -> SamplerState:
        window, previous = state.tuning[keys.WINDOW], _get_metric(state)
        length, size = window.shape[1], self._size

        def refit_metric() -> tuple[Array, Metric, bool, Array]:
            sources = _choose_source_chains(window[..., -1])
            kept = window[np.unique(sources)]
            centred = np.concatenate(kept - kept.mean(axis=1, keepdims=True))
            metric = fit_metric(centred[:, :size], centred[:, size:-1], self._dense_mask, previous)
            change = math.sqrt(np.mean(np.log(metric.scale / previous.scale) ** 2))
            is_stable = change < _MAX_SCALE_CHANGE and len(kept) == len(window)
            return (
                sources,
                metric,
                is_stable,
                self.space.constrain_values(np.concatenate(kept[..., :size])),
            )

        sources, metric, is_stable, draws = self.posterior.communicator.run_on_root(refit_metric)
        chains = state.chains | {keys.POINTS: state.chains[keys.POINTS][sources]}
        log_steps = get_average_log_steps(state.chains[keys.STEP_STATES])[sources]
        state = replace(_store_metric(state, metric), chains=chains)
        state = self._refit_jumps(state, lambda: self.space.unconstrain_values(draws))
        if length < (_MIN_FINAL_WINDOW if is_stable else _MAX_WINDOW):
            return self._open_window(state, Stage.METRIC_ADAPTATION, 2 * length, log_steps)
        state, is_passed = check_quadrature(self.posterior, state, draws)
        while not is_passed and state.tuning[keys.QUADRATURE_SHIFT] < MAX_SMALL_SHIFT:
            state, is_passed = check_quadrature(
                self.posterior, state, draws
            )  # still representative
        if not is_passed:
            return self._open_window(state, Stage.METRIC_ADAPTATION, _MIN_FINAL_WINDOW, log_steps)
        return self._open_window(state, Stage.STEP_SIZE_ADAPTATION, _STEP_SIZE_WINDOW, log_steps)

    def _run_transitions(
        self, state: SamplerState, target: float, max_depth: int, evaluate: RootDensity
    ) -> Transitions:
        points, step_states = state.chains[keys.POINTS], state.chains[keys.STEP_STATES]
        metric, jumps = _get_metric(state), JumpProposal.from_tuning(self.space, state.tuning)
        indices, parts = state.chains[keys.CHAIN_INDEX], []
        generators = [create_generator(self.seed, "nuts", i, state.step) for i in indices]
        count = _JUMP_INTERVAL if jumps.mixtures else self.stride
        for _ in range(self.stride // count):
            if jumps.mixtures:
                points = jumps.move_chains(evaluate.compute_log_likelihood, points, generators)
            streams = [int(generator.integers(2**63)) for generator in generators]
            arguments = metric, points, step_states, streams, count, target, max_depth
            parts.append(run_transitions(evaluate, *arguments))
            points, step_states = parts[-1].points[:, -1], parts[-1].step_states
        return Transitions(*map(np.hstack, zip(*parts, strict=True)))._replace(
            step_states=step_states
        )

    def _refit_jumps(self, state: SamplerState, get_points: Callable[[], Array]) -> SamplerState:
        """Fit the jumps to the unconstrained draws that `get_points` returns on the root rank."""
        generator = create_generator(self.seed, "jumps", state.step)
        return state.update_tuning(
            self.posterior.communicator.run_on_root(
                lambda: JumpProposal.from_draws(self.space, get_points(), generator).to_tuning()
            )
        )


def _get_metric(state: SamplerState) -> Metric:
    return Metric(*(state.tuning[key] for key in keys.METRIC))


def _store_metric(state: SamplerState, metric: Metric) -> SamplerState:
    return state.update_tuning(dict(zip(keys.METRIC, metric, strict=True)))


def _choose_source_chains(log_density: Array) -> Array:
    """Return the chain that each continues from: the best one, if its own density is far lower."""
    means, best = log_density.mean(axis=1), log_density.mean(axis=1).argmax()
    max_deficit = max(_MIN_DENSITY_DEFICIT, _MIN_DEFICIT_SIGMAS * log_density[best].std())
    return np.where(means < means[best] - max_deficit, best, np.arange(len(means)))
