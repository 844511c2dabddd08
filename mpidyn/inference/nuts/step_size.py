"""Step size adaptation by dual averaging (Hoffman & Gelman 2014, §3.2).

A chain's state is one row: ln of the step size, its average, the initial ln step size, the sum of
the acceptance errors, and the count of updates.
"""

import math

import numpy as np

from mpidyn.numerics.arrays import Array
from mpidyn.numerics.jit import jit_inline

LOG_STEP, _AVERAGE, _INITIAL, _ERROR_SUM, _UPDATE_COUNT = range(5)
# γ is four times the paper's, and the iterates shrink towards the initial step, not ten times it:
# a fitted metric gives a good initial step, and the windows are too short for wide oscillations.
_SHRINKAGE, _COUNT_OFFSET, _AVERAGING_EXPONENT = 0.2, 10.0, 0.75


def create_step_states(log_step: Array) -> Array:
    """Return the rows of chains whose adaptation starts at `log_step` (chain,)."""
    return np.outer(log_step, [1.0, 1.0, 1.0, 0.0, 0.0])


def get_average_log_steps(states: Array) -> Array:
    return states[:, _AVERAGE]


@jit_inline
def update_step_state(state: Array, acceptance_error: float) -> None:
    """`acceptance_error` is the target acceptance rate minus that of the last trajectory."""
    state[_UPDATE_COUNT] += 1.0
    state[_ERROR_SUM] += acceptance_error
    count = state[_UPDATE_COUNT]
    gain = math.sqrt(count) / (_SHRINKAGE * (count + _COUNT_OFFSET))
    state[LOG_STEP] = state[_INITIAL] - gain * state[_ERROR_SUM]
    state[_AVERAGE] += (state[LOG_STEP] - state[_AVERAGE]) * count**-_AVERAGING_EXPONENT
