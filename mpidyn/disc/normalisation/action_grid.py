"""P_S = ∫ d³x S(x) ∫ d³v f (Li & Binney eq. 22), as a weighted sum over a grid of actions.

Quasi-random points of the surveyed phase space are deposited once, with quintic Lagrange weights.
The DF factorises on each row of constant Jφ, so a point of parameter space then costs microseconds.
"""

import math
from functools import cache

import numpy as np

from mpidyn.disc import df
from mpidyn.disc.actions import Actions
from mpidyn.disc.approximation.importance_sampler import ImportanceSampler
from mpidyn.disc.cells import R_CENTRES, Z_CENTRES
from mpidyn.disc.df import SCORE_COUNT, Shape, compute_log_df, compute_rates, get_shape
from mpidyn.disc.galaxy import Galaxy
from mpidyn.interfaces.communicator import Communicator
from mpidyn.numerics.arrays import Array, Arrays
from mpidyn.numerics.elementary import exp, log
from mpidyn.numerics.jit import jit_inline, jit_kernel
from mpidyn.numerics.sobol import generate_sobol_points

PART_COUNT = 16  # of the points in set-up, and of the grid's rows in a fit
_BATCH_SIZE = 2**13  # quasi-random points
_POINT_BATCH_SIZE = 32  # parameter points evaluated while a row is in the cache
_ECCENTRIC_FACTOR = 4  # on the point count, where eccentric orbits make the weights uneven
_ORDER = 6
_SIDE = 32
_SIDE_STEP = 0.19  # in ln(1 + J/⟨J⟩), where ⟨J⟩ is the pivot's mean action at that Jφ
_JPHI_CORE, _JPHI_SPAN = 1000.0, 3.2  # rows are uniform in asinh(Jφ/core)


def build_action_grid(
    galaxy: Galaxy, pivot: Shape, volumes: Array, size: tuple[int, int], communicator: Communicator
) -> Arrays:
    """Build the grid for a survey with these effective cell `volumes` (kpc³). Collective."""
    point_count, row_count = size
    local_parts = communicator.get_local_range(PART_COUNT)
    grids = np.zeros((len(local_parts), row_count, _SIDE, _SIDE))
    sampler = ImportanceSampler(galaxy, pivot, volumes)
    if sampler.add_eccentric_component():
        point_count *= _ECCENTRIC_FACTOR
    sampler.add_taper_component()
    part_counts = [int(PART_COUNT * weight) for weight in sampler.weights]
    runs = [(i, run) for i, count in enumerate(part_counts) for run in range(count)]
    for grid, part in zip(grids, local_parts, strict=True):
        component, first = runs[part]
        part_size = point_count // PART_COUNT
        batch_size = min(part_size, _BATCH_SIZE)
        for start in range(first * part_size, (first + 1) * part_size, batch_size):
            fractions = generate_sobol_points(start, batch_size, 5, f"P_S {component}")
            cell = sampler.draw_cells(component, fractions[:2])
            proposal = sampler.velocities[component].take_cells(cell)
            velocity = proposal.compute_quantile(fractions[[3, 2, 4]])
            R, z = R_CENTRES[sampler.ring[cell]], Z_CENTRES[sampler.layer[cell]]
            weight = sampler.compute_weights(cell, velocity) / point_count
            actions = galaxy.actions(R, z, velocity)
            _deposit_points(pivot, build_grid_axes(row_count)[0], actions, weight, grid)
    grid = communicator.allreduce_exact_sum(grids).astype(np.float32)
    return {"grid": grid, "grid_pivot": np.array(pivot)}


@cache
def build_grid_axes(row_count: int) -> tuple[Array, Array]:
    """|Jφ| of each row, and Jr or Jz along each side in units of the pivot's mean."""
    jphi = _JPHI_CORE * np.sinh(np.linspace(0, _JPHI_SPAN, row_count))
    return jphi, np.expm1(_SIDE_STEP * np.arange(_SIDE)).astype(np.float32)


def evaluate_selection_parts(
    tables: Arrays, shapes: Array, parts: range, with_gradient: bool = False
) -> Array:
    """Return the contributions of `parts` to P_S: (part, point, column).

    Column 0 is the value. `with_gradient` appends its derivatives by the fields of `Shape`.
    """
    pivot, grid = Shape(*tables["grid_pivot"].tolist()), tables["grid"]
    out = np.zeros((len(parts), len(shapes), 1 + SCORE_COUNT * with_gradient))
    _sum_grid(pivot, grid, *build_grid_axes(len(grid)), shapes, parts.start, out)
    return out


@jit_inline
def _fill_lagrange_weights(x: float, node_count: int, weights: Array) -> int:
    """Fill the weights of the `_ORDER` nodes around `x`, and return the first one's index."""
    first = min(max(int(x) - _ORDER // 2 + 1, 0), node_count - _ORDER)
    for i in range(_ORDER):
        weight = 1.0
        for j in range(_ORDER):
            weight *= (x - first - j) / (i - j) if i != j else 1.0
        weights[i] = weight
    return first


@jit_inline
def _compute_power_law(shape: Shape, jphi: float) -> float:
    """J_d c_r c_z."""
    rate_r, rate_z = compute_rates(shape, jphi)
    return (jphi + shape.jd0) * rate_r * rate_z


@jit_kernel
def _deposit_points(
    pivot: Shape, momenta: Array, actions: Actions, weight: Array, grid: Array
) -> None:
    """Rows interpolate f divided by the pivot's power law, which is too steep near Jφ = 0."""
    row_count, weights, row_factors = len(grid), np.empty((3, _ORDER)), np.empty(len(grid))
    for i in range(row_count):
        row_factors[i] = _compute_power_law(pivot, momenta[i])
    jr, jz, jphi = actions
    for n in range(len(weight)):
        rate_r, rate_z = compute_rates(pivot, jphi[n])
        row = math.asinh(jphi[n] / _JPHI_CORE) * (row_count - 1) / _JPHI_SPAN
        x_r, x_z = log(1 + jr[n] * rate_r) / _SIDE_STEP, log(1 + jz[n] * rate_z) / _SIDE_STEP
        if not (weight[n] > 0 and row < row_count - 1 and x_r < _SIDE - 1 and x_z < _SIDE - 1):
            continue
        first = _fill_lagrange_weights(row, row_count, weights[0])
        first_r = _fill_lagrange_weights(x_r, _SIDE, weights[1])
        first_z = _fill_lagrange_weights(x_z, _SIDE, weights[2])
        scaled = weight[n] * _compute_power_law(pivot, jphi[n])
        for i in range(_ORDER):
            for j in range(_ORDER):
                product = scaled / row_factors[first + i] * weights[0, i] * weights[1, j]
                for k in range(_ORDER):
                    grid[first + i, first_r + j, first_z + k] += product * weights[2, k]


@jit_inline
def _contract_row(row: Array, radial: Array, vertical: Array) -> np.float32:
    total = np.float32(0)
    for k in range(_SIDE):
        column = np.float32(0)
        for j in range(_SIDE):
            column += row[j * _SIDE + k] * radial[j]
        total += column * vertical[k]
    return total


@jit_kernel
def _sum_grid(
    pivot: Shape, grid: Array, momenta: Array, steps: Array, shapes: Array, first: int, out: Array
) -> None:
    """Add to `out` (part, point, column) the sums, and their gradients if it has the columns."""
    row_count, cells = len(grid), grid.reshape(len(grid), _SIDE * _SIDE)
    radial, vertical = np.empty(_SIDE, np.float32), np.empty(_SIDE, np.float32)
    moment_r, moment_z = np.empty(_SIDE, np.float32), np.empty(_SIDE, np.float32)
    rate_r = np.empty((_POINT_BATCH_SIZE, row_count), np.float32)
    rate_z = np.empty((_POINT_BATCH_SIZE, row_count), np.float32)
    circular = np.empty((_POINT_BATCH_SIZE, row_count))
    for start in range(0, len(shapes), _POINT_BATCH_SIZE):
        point_count = min(_POINT_BATCH_SIZE, len(shapes) - start)
        # All rows are computed, so that the rounding does not depend on the requested parts.
        for n in range(point_count):
            shape = get_shape(shapes, start + n)
            for i in range(row_count):
                rates, unit = compute_rates(shape, momenta[i]), compute_rates(pivot, momenta[i])
                rate_r[n, i], rate_z[n, i] = rates[0] / unit[0], rates[1] / unit[1]
                circular[n, i] = exp(compute_log_df(shape, 0.0, 0.0, momenta[i]))
                circular[n, i] += exp(compute_log_df(shape, 0.0, 0.0, -momenta[i]))
        for part in range(len(out)):
            index = first + part
            for i in range(index * row_count // PART_COUNT, (index + 1) * row_count // PART_COUNT):
                row = cells[i]
                for n in range(point_count):
                    x_r, x_z = rate_r[n, i], rate_z[n, i]
                    for j in range(len(steps)):
                        radial[j], vertical[j] = exp(-x_r * steps[j]), exp(-x_z * steps[j])
                    # Clip the negative sums of a DF that is too cold for a row's few points.
                    total = max(float(_contract_row(row, radial, vertical)), 0.0)
                    out[part, start + n, 0] += total * circular[n, i]
                    if out.shape[2] == 1 or total == 0:
                        continue
                    for j in range(len(steps)):
                        moment_r[j], moment_z[j] = radial[j] * steps[j], vertical[j] * steps[j]
                    scaled_r = x_r * (_contract_row(row, moment_r, vertical) / total)
                    scaled_z = x_z * (_contract_row(row, radial, moment_z) / total)
                    shape = get_shape(shapes, start + n)
                    ln_jv = df.compute_ln_jv(shape, momenta[i])
                    for jphi in (momenta[i], -momenta[i]):
                        term = total * exp(compute_log_df(shape, 0.0, 0.0, jphi))
                        divisor = df.factor_df(shape, 0.0, 0.0, jphi, ln_jv)[1]
                        scores = df.compute_scores(shape, scaled_r, scaled_z, jphi, ln_jv, divisor)
                        for field in range(SCORE_COUNT):
                            out[part, start + n, 1 + field] += term * scores[field]
