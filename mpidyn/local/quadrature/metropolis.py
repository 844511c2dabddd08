"""The independence Metropolis update of each star's distance, with W integrated out.

The proposal is logistic in x, with the star's own moments and heavier tails than its posterior.
"""

import numpy as np

from mpidyn.interfaces.likelihood import BLOCK_SIZE
from mpidyn.local.population import ONE
from mpidyn.local.stars.blocks import MAX_X, MIN_X, StarBlocks
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.elementary import log
from mpidyn.numerics.jit import jit_kernel
from mpidyn.numerics.random import draw_uniform

X, LOG_RATIO = 0, 1  # rows of the state: x, and ln(weight / proposal density) at x
LOG_PEAK_DENSITY = np.log(np.float32(0.25))

_SCALE = np.float32(0.6)  # of the logistic, in standard deviations of x
_REJECT = np.float32(np.inf)


@jit_kernel
def propose_distances(
    stars: StarBlocks, moments: Array, first_block: int, key: int
) -> tuple[Array, Array, Array]:
    """Return the proposed x, its ln proposal density, and the ln acceptance threshold."""
    x = np.empty((len(moments), BLOCK_SIZE), np.float32)
    log_density, threshold = np.empty_like(x), np.empty_like(x)
    for block in range(len(x)):
        slot = (first_block + block) * BLOCK_SIZE
        for i in range(BLOCK_SIZE):
            # The leading 23 bits give the proposal, and the other bits the threshold.
            scaled = draw_uniform(key, slot + i) * 2.0**23
            leading = np.floor(scaled)
            x[block, i], threshold[block, i] = (leading + 0.5) * 2.0**-23, scaled - leading
        star = stars.values[block]
        for i in range(BLOCK_SIZE):
            log_u, log_complement = log(x[block, i]), log(ONE - x[block, i])
            trial = moments[block, 0, i] + _SCALE * moments[block, 1, i] * (log_u - log_complement)
            clipped = min(max(trial, star[MIN_X, i]), star[MAX_X, i])
            x[block, i], log_density[block, i] = clipped, log_u + log_complement
            threshold[block, i] = log(threshold[block, i]) if clipped == trial else _REJECT
    return x, log_density, threshold


@jit_kernel
def accept_distances(
    latent: Array, x: Array, log_ratio: Array, gain: Array, threshold: Array
) -> Array:
    """Return the new state. `gain` is the change in the parameter-dependent part of ln L."""
    out = np.empty_like(latent)
    for block in range(len(x)):
        for i in range(BLOCK_SIZE):
            current, current_ratio = latent[block, X, i], latent[block, LOG_RATIO, i]
            trial, trial_ratio = x[block, i], log_ratio[block, i]
            is_accepted = gain[block, i] + (trial_ratio - current_ratio) > threshold[block, i]
            out[block, X, i] = trial if is_accepted else current
            out[block, LOG_RATIO, i] = trial_ratio if is_accepted else current_ratio
    return out
