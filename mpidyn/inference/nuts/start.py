"""The start of `nuts`: local maxima, and a Gaussian approximation at each. It runs on one rank."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mpidyn.inference.nuts.metric import Metric, fit_metric, unwhiten_vector
from mpidyn.inference.nuts.trajectory import DensityAndGradient
from mpidyn.numerics.arrays import Array

_MAX_ITERATION_COUNT, _MAX_PASS_COUNT = 150, 4
_MIN_PASS_GAIN = 0.5  # in ln posterior
_MAX_LOSS = 1e30  # replaces infinity, where the posterior is zero
_INITIAL_SCALE, _FIT_COUNT = 0.01, 3
_MAX_POINT_COUNT = 128
_MAX_HALVING_COUNT = 40
_NOISE_OFFSET = 0.02  # of the distance to the maximum


class Mode(NamedTuple):
    point: Array
    log_mass: float  # by Laplace's approximation, up to a constant
    metric: Metric


def find_mode(
    evaluate: DensityAndGradient, start: Array, dense_mask: Array, rng: Generator
) -> Mode:
    """Maximise from `start`, and fit a metric to the gradients around the maximum."""
    point, log_density = _maximise_density(evaluate, start)
    metric = Metric.from_scale(np.full(len(point), _INITIAL_SCALE))
    centres = np.tile(point, (min(len(point) + 12, _MAX_POINT_COUNT), 1))
    for _ in range(_FIT_COUNT):
        points, _, gradients = draw_near_points(evaluate, centres, metric, rng)
        offsets, gradients = points - points.mean(axis=0), gradients - gradients.mean(axis=0)
        metric = fit_metric(offsets, gradients, dense_mask, metric)
    return Mode(point, log_density + metric.compute_log_determinant(), metric)


def draw_near_points(
    evaluate: DensityAndGradient, centres: Array, metric: Metric, rng: Generator
) -> tuple[Array, Array, Array]:
    """Return a Gaussian draw around each maximum in `centres`, with its density and gradient.

    An offset is halved while the density falls much further below the first maximum than the
    Gaussian's would.
    """
    offsets = np.empty_like(centres)
    for normal, offset in zip(rng.normal(size=centres.shape), offsets, strict=True):
        unwhiten_vector(metric, normal, offset)
    floor = evaluate(centres[:1])[0][0] - 5 - 1.5 * centres.shape[1]
    log_density, gradients = evaluate(centres + offsets)
    for _ in range(_MAX_HALVING_COUNT):
        if not (is_low := log_density < floor).any():
            break
        offsets[is_low] /= 2
        log_density[is_low], gradients[is_low] = evaluate((centres + offsets)[is_low])
    return centres + offsets, log_density, gradients


def estimate_max_acceptance(evaluate: DensityAndGradient, mode: Mode, rng: Generator) -> float:
    """Return the acceptance rate at a vanishing step size, which rounding errors in ln L limit.

    Over a short distance, the trapezoidal rule on the gradient predicts a smooth density exactly.
    """
    centres = np.tile(mode.point, (32, 1))
    points, log_density, gradients = draw_near_points(evaluate, centres, mode.metric, rng)
    offsets = _NOISE_OFFSET * (centres - points)
    near_log_density, near_gradients = evaluate(points + offsets)
    predicted = log_density + 0.5 * np.sum(offsets * (gradients + near_gradients), axis=1)
    return float(np.mean(1 + np.exp(-np.abs(near_log_density - predicted))) / 2)


def _maximise_density(evaluate: DensityAndGradient, start: Array) -> tuple[Array, float]:
    """Run L-BFGS, again after each large gain: an infinite loss can end its line search early."""
    from scipy.optimize import minimize  # only the root rank needs it

    best, best_value = start, float(evaluate(start[None])[0][0])

    def compute_loss(point: Array, origin: float) -> tuple[float, Array]:
        nonlocal best, best_value
        (value,), (gradient,) = evaluate(point[None])
        if value > best_value:
            best, best_value = point.copy(), float(value)
        return min(origin - value, _MAX_LOSS), -gradient

    def stop_on_plateau(_: Array) -> None:
        history.append(best_value)
        if len(history) > 5 and best_value - history[-6] < 0.05:
            raise StopIteration

    options = {"maxiter": _MAX_ITERATION_COUNT, "maxcor": 20, "ftol": 0.0}
    for _ in range(_MAX_PASS_COUNT):
        history = [origin := best_value]
        minimize(
            compute_loss,
            best,
            (origin,),
            "L-BFGS-B",
            True,
            callback=stop_on_plateau,
            options=options,
        )
        if best_value - origin < _MIN_PASS_GAIN:
            break
    return best, best_value
