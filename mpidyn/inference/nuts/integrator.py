"""A leapfrog step that is subdivided where the curvature is high, as a state machine (WALNUTS).

A step is retried as 2, 4, … substeps until its energy error is small. It is reversible only if each
coarser subdivision also fails backwards from its end, so those are tried too. On a posterior of
uniform curvature nearly every step succeeds at once, and this is the ordinary leapfrog.
"""

from typing import Any

import numpy as np

from mpidyn.inference.nuts.metric import (
    Metric,
    compute_dot_product,
    unwhiten_vector,
    whiten_gradient,
)
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.jit import jit_inline

_MAX_ENERGY_ERROR = 2.0  # of one step
_MAX_LEVEL = 6  # a step that fails in 2 ** _MAX_LEVEL substeps is a divergence

# The vectors of a phase-space point. The momentum and the force are whitened.
POSITION, MOMENTUM, FORCE, GRADIENT = range(4)
# The points of a chain: 0 and 1 are the ends of its trajectory, backward and forward in time.
_TRIAL, RESULT = 2, 3
PENDING, COMPLETE, IRREVERSIBLE, DIVERGENT = range(4)

# The record fields that these functions use. `check_level` is −1 until a forward attempt succeeds.
FIELDS: list[Any] = [("step_size", float), ("log_density", float), ("energies", float, (4,))]
FIELDS += [(name, np.int64) for name in ("side", "level", "check_level", "substeps_left")]


@jit_inline
def start_step(state: Any, points: Array) -> None:
    """Start a step outwards from the end `state.side`."""
    state.level, state.check_level = 0, -1
    _start_attempt(state, points)


@jit_inline
def write_request(state: Any, metric: Metric, points: Array, request: Array) -> None:
    """Make a substep's first kick and its drift, and write the position to evaluate."""
    trial, step = points[_TRIAL], _get_substep(state)
    add_scaled(0.5 * step, trial[FORCE], trial[MOMENTUM])
    unwhiten_vector(metric, trial[MOMENTUM], request)
    add_scaled(step, request, trial[POSITION])
    copy_vector(trial[POSITION], request)


@jit_inline
def consume_evaluation(
    state: Any, metric: Metric, points: Array, log_density: float, gradient: Array
) -> int:
    """Finish the substep, and return the step's status. If `COMPLETE`, `RESULT` is its end."""
    trial = points[_TRIAL]
    whiten_gradient(metric, gradient, trial[FORCE])
    add_scaled(0.5 * _get_substep(state), trial[FORCE], trial[MOMENTUM])
    state.substeps_left -= 1
    if state.substeps_left and log_density > -np.inf:
        return PENDING
    energy = 0.5 * compute_dot_product(trial[MOMENTUM], trial[MOMENTUM]) - log_density
    is_accurate = abs(energy - state.energies[_get_origin(state)]) < _MAX_ENERGY_ERROR
    if state.check_level >= 0:
        if is_accurate:
            return IRREVERSIBLE
        state.check_level -= 1
    elif is_accurate:
        copy_point(trial, points[RESULT])
        copy_vector(gradient, points[RESULT, GRADIENT])
        state.energies[RESULT], state.log_density = energy, log_density
        state.check_level = state.level - 1
    elif state.level == _MAX_LEVEL:
        return DIVERGENT
    else:
        state.level += 1
        _start_attempt(state, points)
        return PENDING
    if state.check_level < 0:
        return COMPLETE
    _start_attempt(state, points)
    return PENDING


@jit_inline
def _start_attempt(state: Any, points: Array) -> None:
    copy_point(points[_get_origin(state)], points[_TRIAL])
    state.substeps_left = 1 << (state.level if state.check_level < 0 else state.check_level)


@jit_inline
def _get_origin(state: Any) -> int:
    return state.side if state.check_level < 0 else RESULT


@jit_inline
def _get_substep(state: Any) -> float:
    step = state.step_size if state.side else -state.step_size
    return step / (1 << state.level) if state.check_level < 0 else -step / (1 << state.check_level)


@jit_inline
def copy_point(source: Array, destination: Array) -> None:
    for index in (POSITION, MOMENTUM, FORCE):
        copy_vector(source[index], destination[index])


@jit_inline
def copy_vector(source: Array, destination: Array) -> None:
    for i in range(len(source)):
        destination[i] = source[i]


@jit_inline
def add_scaled(factor: float, source: Array, destination: Array) -> None:
    for i in range(len(source)):
        destination[i] += factor * source[i]
