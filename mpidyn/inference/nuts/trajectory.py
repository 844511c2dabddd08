"""Multinomial NUTS with the generalised U-turn criterion (Betancourt 2017, appendix A).

Each chain is a state machine that requests one gradient at a time, so one batched evaluation serves
all chains, and a chain that ends a trajectory starts the next at once. The recursion is a stack of
subtrees, whose entry 0 is the trajectory so far. Momenta are whitened: the kinetic energy is p²/2.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mpidyn.inference.nuts import integrator
from mpidyn.inference.nuts.integrator import (
    FORCE,
    GRADIENT,
    MOMENTUM,
    POSITION,
    RESULT,
    add_scaled,
    copy_point,
    copy_vector,
)
from mpidyn.inference.nuts.metric import Metric, compute_dot_product, whiten_gradient
from mpidyn.inference.nuts.step_size import LOG_STEP, update_step_state
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.jit import jit_inline, jit_kernel
from mpidyn.numerics.random import draw_normal, draw_uniform

type DensityAndGradient = Callable[[Array], tuple[Array, Array]]  # of points (point, free)

MAX_TREE_DEPTH = 10

# The vectors of a subtree: the momenta at its ends, their sum over all leaves, and its sample.
_FIRST, _LAST, _SUM, _SAMPLE, _SAMPLE_GRADIENT = range(5)
# The scalars of a subtree.
_LOG_WEIGHT, _LOG_DENSITY, _ENERGY = range(3)

_TREE = np.dtype(
    integrator.FIELDS
    + [(name, np.float64) for name in ("initial_energy", "acceptance_sum")]
    + [(name, np.int64) for name in ("key", "counter", "draw_count", "evaluation_count")]
    + [(name, np.int64) for name in ("step_count", "depth", "leaf_count", "top")]
)
_STATISTICS = np.dtype(  # under ArviZ's names
    [(name, np.float64) for name in ("lp", "energy", "step_size", "acceptance_rate")]
    + [("tree_depth", np.int64), ("n_steps", np.int64), ("diverging", np.bool_)],
    align=True,
)


class Transitions(NamedTuple):
    points: Array  # (chain, draw, free)
    gradients: Array  # (chain, draw, free)
    statistics: Array  # (chain, draw) records; "lp" is the log density of `points`
    step_states: Array  # (chain, ...): see `step_size`


class _Workspace(NamedTuple):
    trees: Array  # (chain,) records
    ends: Array  # (chain, point, vector, free): see `integrator`
    vectors: Array  # (chain, stack index, vector, free)
    scalars: Array  # (chain, stack index, scalar)


def run_transitions(
    evaluate: DensityAndGradient,
    metric: Metric,
    points: Array,
    step_states: Array,
    keys: list[int],
    draw_count: int,
    target_acceptance: float = 0.0,
    max_depth: int = MAX_TREE_DEPTH,
) -> Transitions:
    """Advance the chains from `points` (chain, free), each with the random numbers of its key.

    Each chain adapts its step size, unless `target_acceptance` is 0.
    """
    chain_count, size = points.shape
    work = _Workspace(
        np.zeros(chain_count, _TREE),
        np.zeros((chain_count, 4, 4, size)),
        np.zeros((chain_count, max_depth + 1, 5, size)),
        np.zeros((chain_count, max_depth + 1, 3)),
    )
    work.trees["key"] = keys
    work.ends[:, 1, POSITION] = points
    statistics = np.zeros((chain_count, draw_count), _STATISTICS)
    samples, gradients = np.empty((2, chain_count, draw_count, size))
    out = Transitions(samples, gradients, statistics, step_states.copy())
    requests = points.copy()
    while len(requests):
        log_density, gradient = evaluate(requests)
        requests = np.empty_like(requests)
        arguments = log_density, gradient, target_acceptance, requests
        requests = requests[: _advance_chains(*work, *metric, *out, *arguments)]
    return out


@jit_kernel
def _advance_chains(*arrays: Any) -> int:
    """Consume the unfinished chains' evaluations, and return the count of their new requests.

    The named tuples are unpacked, because numba dispatches on plain arrays several times faster.
    """
    work, metric, out = _Workspace(*arrays[:4]), Metric(*arrays[4:7]), Transitions(*arrays[7:11])
    log_density, gradient, target_acceptance, requests = arrays[11:]
    row, request_count, draw_count = 0, 0, out.points.shape[1]
    for chain in range(len(work.trees)):
        tree = work.trees[chain]
        if tree.draw_count == draw_count:
            continue
        ends, vectors, scalars = work.ends[chain], work.vectors[chain], work.scalars[chain]
        status, is_ended = integrator.COMPLETE, tree.counter == 0
        if is_ended:  # the evaluation is that of the initial point
            copy_vector(ends[1, POSITION], vectors[0, _SAMPLE])
            copy_vector(gradient[row], vectors[0, _SAMPLE_GRADIENT])
            scalars[0, _LOG_DENSITY] = log_density[row]
        else:
            tree.evaluation_count += 1
            status = integrator.consume_evaluation(
                tree, metric, ends, log_density[row], gradient[row]
            )
            if status != integrator.PENDING:
                tree.step_count += 1
                if status == integrator.COMPLETE:
                    _push_leaf(tree, ends, vectors, scalars)
                is_ended = status != integrator.COMPLETE or _merge_subtrees(tree, vectors, scalars)
            if is_ended:
                is_divergent = status == integrator.DIVERGENT
                acceptance = _record_draw(tree, vectors[0], scalars[0], is_divergent, out, chain)
                if target_acceptance > 0:
                    update_step_state(out.step_states[chain], target_acceptance - acceptance)
        row += 1
        if tree.draw_count == draw_count:
            continue
        if is_ended:
            tree.step_size = math.exp(out.step_states[chain, LOG_STEP])
            _start_trajectory(tree, metric, ends, vectors[0], scalars[0])
        if status != integrator.PENDING:
            if tree.leaf_count == 0:
                _choose_side(tree, ends, vectors[0])
            integrator.start_step(tree, ends)
        integrator.write_request(tree, metric, ends, requests[request_count])
        request_count += 1
    return request_count


@jit_inline
def _start_trajectory(tree: Any, metric: Metric, ends: Array, root: Array, scalars: Array) -> None:
    """Start at the sample of the last trajectory, with a new momentum."""
    momentum = root[_SUM]
    for i in range(len(momentum)):
        momentum[i] = draw_normal(tree.key, tree.counter + i)
    tree.counter += len(momentum)
    whiten_gradient(metric, root[_SAMPLE_GRADIENT], ends[0, FORCE])
    copy_vector(ends[0, FORCE], ends[1, FORCE])
    for side in range(2):
        copy_vector(root[_SAMPLE], ends[side, POSITION])
        copy_vector(momentum, ends[side, MOMENTUM])
    tree.initial_energy = 0.5 * compute_dot_product(momentum, momentum) - scalars[_LOG_DENSITY]
    scalars[_LOG_WEIGHT], scalars[_ENERGY] = 0.0, tree.initial_energy
    tree.depth = tree.leaf_count = tree.top = tree.step_count = tree.evaluation_count = 0
    tree.energies[0] = tree.energies[1] = tree.initial_energy
    tree.acceptance_sum = 0.0


@jit_inline
def _choose_side(tree: Any, ends: Array, root: Array) -> None:
    """Choose the direction of the next doubling, and orient the trajectory to end on that side."""
    tree.side = 1 if _draw_next_uniform(tree) < 0.5 else 0
    copy_vector(ends[1 - tree.side, MOMENTUM], root[_FIRST])
    copy_vector(ends[tree.side, MOMENTUM], root[_LAST])


@jit_inline
def _push_leaf(tree: Any, ends: Array, vectors: Array, scalars: Array) -> None:
    """Move the trajectory's end to the step's result, and push that as a subtree of one leaf."""
    result, energy = ends[RESULT], tree.energies[RESULT]
    copy_point(result, ends[tree.side])
    tree.energies[tree.side] = energy
    if tree.level == 0:  # a subdivided step counts as a rejection of the step size
        tree.acceptance_sum += math.exp(min(tree.initial_energy - energy, 0.0))
    tree.top += 1
    tree.leaf_count += 1
    leaf, values = vectors[tree.top], scalars[tree.top]
    for index in (_FIRST, _LAST, _SUM):
        copy_vector(result[MOMENTUM], leaf[index])
    copy_vector(result[POSITION], leaf[_SAMPLE])
    copy_vector(result[GRADIENT], leaf[_SAMPLE_GRADIENT])
    values[_LOG_WEIGHT] = tree.initial_energy - energy
    values[_LOG_DENSITY], values[_ENERGY] = tree.log_density, energy


@jit_inline
def _merge_subtrees(tree: Any, vectors: Array, scalars: Array) -> bool:
    """Merge the subtrees of equal size on top of the stack. Return whether the trajectory ends."""
    size = 1
    while tree.leaf_count % (2 * size) == 0 or size == 1 << tree.depth:
        if _merge_top_pair(tree, vectors, scalars):
            tree.depth += tree.top == 0
            return True
        if tree.top == 0:
            tree.depth, tree.leaf_count = tree.depth + 1, 0
            return tree.depth == len(vectors) - 1
        size *= 2
    return False


@jit_inline
def _merge_top_pair(tree: Any, vectors: Array, scalars: Array) -> bool:
    """Merge the top subtree into the one below. Return whether their union makes a U-turn."""
    tree.top -= 1
    old, new = vectors[tree.top], vectors[tree.top + 1]
    old_values, new_values = scalars[tree.top], scalars[tree.top + 1]
    log_total = np.logaddexp(old_values[_LOG_WEIGHT], new_values[_LOG_WEIGHT])
    # Uniform progressive sampling within a subtree; biased towards the new half of a trajectory.
    log_reference = log_total if tree.top else old_values[_LOG_WEIGHT]
    if math.log(_draw_next_uniform(tree)) < new_values[_LOG_WEIGHT] - log_reference:
        for index in (_SAMPLE, _SAMPLE_GRADIENT):
            copy_vector(new[index], old[index])
        copy_vector(new_values, old_values)
    old_values[_LOG_WEIGHT] = log_total
    # The last two tests detect a U-turn across the junction, which a full period would hide.
    is_turning = (
        _is_turning(old[_FIRST], new[_LAST], old[_SUM], new[_SUM])
        or _is_turning(old[_FIRST], new[_FIRST], old[_SUM], new[_FIRST])
        or _is_turning(old[_LAST], new[_LAST], old[_LAST], new[_SUM])
    )
    add_scaled(1.0, new[_SUM], old[_SUM])
    copy_vector(new[_LAST], old[_LAST])
    return is_turning


@jit_inline
def _is_turning(first: Array, last: Array, sum_a: Array, sum_b: Array) -> bool:
    """Whether the momentum at either end opposes the total momentum, `sum_a` + `sum_b`."""
    first_projection = last_projection = 0.0
    for i in range(len(first)):
        first_projection += first[i] * (sum_a[i] + sum_b[i])
        last_projection += last[i] * (sum_a[i] + sum_b[i])
    return first_projection <= 0 or last_projection <= 0


@jit_inline
def _record_draw(
    tree: Any, root: Array, scalars: Array, is_divergent: bool, out: Transitions, chain: int
) -> float:
    """Store the trajectory's sample and statistics, and return its acceptance rate."""
    copy_vector(root[_SAMPLE], out.points[chain, tree.draw_count])
    copy_vector(root[_SAMPLE_GRADIENT], out.gradients[chain, tree.draw_count])
    record = out.statistics[chain, tree.draw_count]
    record.lp, record.energy = scalars[_LOG_DENSITY], scalars[_ENERGY]
    record.step_size, record.acceptance_rate = tree.step_size, tree.acceptance_sum / tree.step_count
    record.tree_depth, record.n_steps, record.diverging = (
        tree.depth,
        tree.evaluation_count,
        is_divergent,
    )
    tree.draw_count += 1
    return record.acceptance_rate


@jit_inline
def _draw_next_uniform(tree: Any) -> float:
    tree.counter += 1
    return draw_uniform(tree.key, tree.counter - 1)
