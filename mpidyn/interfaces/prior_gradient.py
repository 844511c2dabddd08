"""The gradient of the log prior in the free parameters. Arrays are (point, free)."""

import numpy as np

from mpidyn.interfaces.parameter_space import ParameterSpace
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.priors import compute_log_densities


def compute_log_prior_gradient(space: ParameterSpace, free: Array) -> Array:
    """Return the gradient of `space.compute_log_prior`, at values inside the support."""
    free = np.ascontiguousarray(free, dtype=float)
    _, gradient = differentiate_scalar_factors(space, space.prior_table, free)
    for _, prior, columns in space.joint_blocks:
        scale = space.get_column(free, prior.scale)[:, None]
        gradients = prior.differentiate_log_density(free[:, columns], scale)[1]
        gradient[:, columns] += gradients.elements
        add_to_column(space, gradient, prior.scale, gradients.scale)
    return gradient


def differentiate_scalar_factors(
    space: ParameterSpace, table: Array, values: Array
) -> tuple[Array, Array]:
    """Return the ln density of the priors in `table` and the exponential ones, and its gradient."""
    terms, gradient = compute_log_densities(table, values, space.groups)
    total = terms.sum(axis=1)
    for prior in space.exponential_priors:
        x, y = space.get_column(values, prior.name), space.get_column(values, prior.scale_name)
        log_density, x_slope, y_slope = prior.compute_derivatives(x, y)
        total += log_density
        add_to_column(space, gradient, prior.name, x_slope)
        add_to_column(space, gradient, prior.scale_name, y_slope)
    return total, gradient


def add_to_column(
    space: ParameterSpace, gradient: Array, name: str | float, term: Array | float
) -> None:
    """Add `term` to the derivative in `name`, unless that is fixed or a number."""
    if isinstance(name, str) and name in space.free_index:
        gradient[:, space.free_index[name]] += term
