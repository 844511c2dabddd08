"""Gaussian quadrature for a weight function that is tabulated on a grid."""

import math

import numpy as np

from mpidyn.numerics.arrays import Array
from mpidyn.numerics.jit import jit_inline, jit_kernel

_MIN_NORM = 1e-12  # a smaller recurrence coefficient means that the support has no more points


@jit_kernel
def fill_gauss_rule(x: Array, w: Array, nodes: Array, weights: Array) -> None:
    """Fill `nodes` (ascending) and `weights` to give Σ w p(x) exactly for degree < 2 len(nodes).

    Nodes in excess of the support of `w` get zero weight.
    """
    mass = mean = variance = 0.0
    for i in range(len(x)):
        mass += w[i]
        mean += w[i] * x[i]
    mean = mean / mass if mass > 0.0 else x[len(x) // 2]
    for i in range(len(x)):
        variance += w[i] * (x[i] - mean) ** 2
    for k in range(len(nodes)):
        nodes[k], weights[k] = mean, 0.0
    weights[0] = mass
    if not variance > 1e-26 * mass * mean * mean or len(nodes) == 1:
        return

    # Stieltjes procedure for the orthonormal polynomials, in units of the standard deviation.
    sigma = math.sqrt(variance / mass)
    a, b = np.zeros(len(nodes)), np.zeros(len(nodes) + 1)
    previous, current = np.zeros(len(x)), np.empty(len(x))
    for i in range(len(x)):
        current[i] = 1.0
    order = 0
    while order < len(nodes):
        centre = norm = 0.0
        for i in range(len(x)):
            centre += w[i] * (x[i] - mean) * current[i] ** 2
        centre /= mass * sigma
        for i in range(len(x)):
            successor = ((x[i] - mean) / sigma - centre) * current[i] - b[order] * previous[i]
            previous[i], current[i] = current[i], successor
            norm += w[i] * successor**2
        a[order] = centre
        order += 1
        if norm < _MIN_NORM * mass:
            break
        b[order] = math.sqrt(norm / mass)
        for i in range(len(x)):
            current[i] /= b[order]

    # The nodes are the roots of the last polynomial. All are real, so Newton's method with
    # deflation converges to each in turn from above.
    root = 0.0
    for k in range(order):
        root = max(root, a[k] + b[k] + b[k + 1])
    roots = np.empty(order)
    for k in range(order - 1, -1, -1):
        for _ in range(200):
            value, slope, christoffel = _evaluate_recurrence(a, b, order, root)
            deflation = 0.0
            for j in range(k + 1, order):
                deflation += 1.0 / (root - roots[j])
            step = value / (slope - value * deflation)
            root -= step
            if abs(step) < 1e-13:
                break
        roots[k] = root
        nodes[k], weights[k] = mean + sigma * root, mass / christoffel
        root -= 1e-4


@jit_inline
def _evaluate_recurrence(a: Array, b: Array, order: int, t: float) -> tuple[float, float, float]:
    """Return the unnormalised polynomial of `order` at t, its slope, and Σ p² of lower orders."""
    previous = last_slope = slope = squares = 0.0
    value = 1.0
    for k in range(order):
        squares += value * value
        scale = 1.0 / b[k + 1] if k + 1 < order else 1.0
        last_slope, slope = slope, (value + (t - a[k]) * slope - b[k] * last_slope) * scale
        previous, value = value, ((t - a[k]) * value - b[k] * previous) * scale
    return value, slope, squares
