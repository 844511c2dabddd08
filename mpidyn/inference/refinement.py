"""Quadrature refinement: the next level must not shift any parameter's posterior mean."""

from dataclasses import replace

import numpy as np

from mpidyn.inference.posterior import Posterior
from mpidyn.interfaces import state_keys as keys
from mpidyn.interfaces.likelihood import QuadratureSpec
from mpidyn.interfaces.sampler import SamplerState
from mpidyn.numerics.arrays import Array

QUADRATURE_TOLERANCE = 0.1  # sigmas
_POINT_COUNT = 96
_MAX_PIVOT_OFFSET = 1.5  # sigmas: moving a pivot that is closer to the mean gains nothing
MAX_SMALL_SHIFT = 0.5  # sigmas: a sampler's tuning can follow a shift of this size
_MAX_PIVOT_MOVE_COUNT = 6


def create_quadrature(posterior: Posterior, level: int, free: Array) -> QuadratureSpec:
    """Return the quadrature of `level`, with its pivot at `free` if the model uses one."""
    pivot = tuple(posterior.space.expand_free_values(free).tolist())
    return QuadratureSpec(level, pivot if posterior.uses_pivot else None)


def check_quadrature(
    posterior: Posterior, state: SamplerState, draws: Array
) -> tuple[SamplerState, bool]:
    """Compare the quadrature with the next level on posterior `draws` (draw, free).

    Return `state` with the shift and the quadrature to continue with, and whether that passed.
    """
    current, check_count = state.quadrature, int(state.tuning[keys.QUADRATURE_CHECK_COUNT])
    if current.level + 1 >= posterior.level_count:
        return state, True
    run_on_root, mean = posterior.communicator.run_on_root, draws.mean(axis=0)

    def record_check(quadrature: QuadratureSpec, shift: float) -> tuple[SamplerState, bool]:
        changes = {keys.QUADRATURE_CHECK_COUNT: check_count + 1, keys.QUADRATURE_SHIFT: shift}
        checked = replace(state, quadrature=quadrature).update_tuning(changes)
        return checked, shift < QUADRATURE_TOLERANCE

    def should_move_pivot() -> bool:
        if current.pivot is None or check_count >= _MAX_PIVOT_MOVE_COUNT:
            return False
        pivot = posterior.space.extract_free_values(np.array(current.pivot))
        return bool(np.any(np.abs(pivot - mean) > _MAX_PIVOT_OFFSET * draws.std(axis=0)))

    finer = run_on_root(lambda: create_quadrature(posterior, current.level + 1, mean))
    trial = posterior.copy_with_quadrature(finer)
    if (shift := _estimate_shift(posterior, trial, draws)) < QUADRATURE_TOLERANCE:
        return record_check(current, shift)
    if run_on_root(should_move_pivot):
        posterior.set_quadrature(moved := finer._replace(level=current.level))
        if shift > MAX_SMALL_SHIFT:
            return record_check(moved, shift)
        # `draws` still represent the posterior, so `trial` can check the moved pivot too.
        if (remaining_shift := _estimate_shift(posterior, trial, draws)) < QUADRATURE_TOLERANCE:
            return record_check(moved, remaining_shift)
    posterior.adopt_quadrature(trial)
    return record_check(finer, shift)


def move_pivot(posterior: Posterior, level: int, draws: Array) -> tuple[QuadratureSpec, float]:
    """Move the pivot to the mean of `draws`. Return the new quadrature, and its shift in sigmas."""
    run_on_root = posterior.communicator.run_on_root
    quadrature = run_on_root(lambda: create_quadrature(posterior, level, draws.mean(axis=0)))
    trial = posterior.copy_with_quadrature(quadrature)
    shift = _estimate_shift(posterior, trial, draws)
    posterior.adopt_quadrature(trial)
    return quadrature, shift


def _estimate_shift(posterior: Posterior, trial: Posterior, draws: Array) -> float:
    """To first order, adding a term to ln L shifts a mean by its covariance with that term."""
    points = draws[:: max(1, len(draws) // _POINT_COUNT)]
    change = trial.compute_log_density(points) - posterior.compute_log_density(points)
    points, change = points[np.isfinite(change)], change[np.isfinite(change)]
    offsets = (points - points.mean(axis=0)) / draws.std(axis=0)
    shifts = np.abs(offsets.T @ change) / len(change)
    return posterior.communicator.run_on_root(lambda: float(shifts.max()))
