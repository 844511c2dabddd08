"""The prior's share of the posterior variance of each parameter and profile.

Each term of the prior acts on one combination u of the parameters. Its response is the shift of
the posterior mean of u per unit shift of the term: 0 if the data determine u, and 1 if the term
does. The prior's share of a quantity f is Σ response × corr(f, u)², which is exact for a Gaussian
posterior. Unlike a comparison of widths, this detects an active bound such as ρ₁ > 0.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mpidyn.interfaces.findings import PRIOR_DOMINANCE_THRESHOLD, PriorShare
from mpidyn.interfaces.parameter_array import ParameterArray, abbreviate_elements
from mpidyn.interfaces.parameter_space import ParameterSpace
from mpidyn.interfaces.profile import Profile
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.gaussian_priors import HierarchicalNormal
from mpidyn.numerics.joint_priors import JointPrior, Ordered
from mpidyn.numerics.priors import Prior

_BANDWIDTH = 0.5  # of the density estimate at a bound, in posterior sigmas
_PRIOR_DRAW_COUNT = 2000
_MAX_KERNEL_DRAW_COUNT = 2000
_MAX_CAUSE_COUNT, _MAX_RANGE_COUNT = 3, 8


class _PriorTerm(NamedTuple):
    label: str
    response: float
    values: Array  # of u, at the points of the profiles


class _ArrayTerms(NamedTuple):
    """All the terms of one array's prior, in a form whose cost is linear in their number.

    A sum of thousands of squared sample correlations is mostly noise. The products of the
    correlations in the two halves of the draws are unbiased, and sum to a bilinear form.
    """

    name: str
    element_responses: Array | float  # of each element to its own term, if it has one
    kernel: Array  # (first half, second half)

    def compute_shares(self, name: str, quantity: Array) -> Array:
        """Return the share in each column of the standardised `quantity`, less twice its noise."""
        first, second = _split_halves(quantity)
        shares = (first * (self.kernel @ second)).sum(axis=0) - 2 * np.linalg.norm(self.kernel)
        return np.maximum(shares, self.element_responses if name == self.name else 0.0)


def compute_prior_shares(
    space: ParameterSpace, draws: Array, points: Array, profiles: Mapping[str, Profile]
) -> dict[str, PriorShare]:
    """`draws` (n, free) are all the draws; `profiles` were evaluated at the subset `points`."""
    terms = list(_iterate_prior_terms(space, draws, points))
    array_terms = [_build_array_terms(space, array, points) for array in space.varying_arrays]
    labels = [*(t.label for t in terms), *(f"the prior on {t.name}" for t in array_terms)]
    combinations = _standardise_columns(np.reshape([t.values for t in terms], (-1, len(points))).T)
    parameters = space.stack_arrays(space.split_by_name(space.extract_free_values(points)))
    axes = {array.name: array.axis for array in space.arrays}
    quantities = {name: Profile("", values, axes.get(name)) for name, values in parameters.items()}
    results = {}
    for name, profile in (quantities | {**profiles}).items():
        quantity = _standardise_columns(profile.values.reshape(len(points), -1))
        parts = (
            np.array([t.response for t in terms]) * (quantity.T @ combinations / len(points)) ** 2
        )
        parts = np.column_stack([parts, *(t.compute_shares(name, quantity) for t in array_terms)])
        shares = np.minimum(parts.sum(axis=1), 1.0)
        results[name] = PriorShare(float(shares.max()))
        if (is_flagged := shares > PRIOR_DOMINANCE_THRESHOLD).any():
            mean_parts = parts[is_flagged].mean(axis=0)
            largest = np.argsort(-mean_parts)[:_MAX_CAUSE_COUNT]
            causes = tuple(labels[i] for i in largest if mean_parts[i] >= mean_parts.max() / 3)
            results[name] = PriorShare(
                float(shares.max()), causes, _format_ranges(profile, is_flagged)
            )
    return results


def _iterate_prior_terms(
    space: ParameterSpace, draws: Array, points: Array
) -> Iterator[_PriorTerm]:
    """Yield a term for each free scalar's prior, and one for each ordering constraint."""
    prior = space.draw_scalars(np.random.default_rng(0), _PRIOR_DRAW_COUNT)
    posterior = {p.name: space.get_column(draws, p.name) for p in space.parameters}
    subset = space.layout.split_points(points)
    for parameter in (p for p in space.parameters if p.name not in space.fixed):
        name, (low, high, *_) = parameter.name, parameter.prior
        total, responses = _compute_response(parameter.prior, posterior[name], prior[name])
        labels = f"{name} > {low:g}", f"{name} < {high:g}", f"the prior on {name}"
        label = labels[np.argmax(responses) if max(responses) > 0.8 * total else -1]
        yield _PriorTerm(label, min(total, 1.0), _linearise_values(parameter.prior, subset[name]))
    for lower, upper in (pair for names in space.order_constraints for pair in pairwise(names)):
        if not {lower, upper} <= space.fixed.keys():
            response = min(_compute_bound_response(posterior[upper] - posterior[lower]), 1.0)
            yield _PriorTerm(f"{lower} < {upper}", response, subset[upper] - subset[lower])


def _build_array_terms(space: ParameterSpace, array: ParameterArray, points: Array) -> _ArrayTerms:
    values, prior = points[:, space.layout.columns[array.name]], array.prior
    element_responses: Array | float = 0.0
    if isinstance(prior, HierarchicalNormal):  # its terms are unit normals in the whitened values
        scale = space.get_column(space.extract_free_values(points), prior.scale)
        # One scale for all draws: the data constrain a free scale through these very terms.
        u = prior.whiten_values(values, np.full((len(values), 1), np.sqrt(np.mean(scale**2))))
        responses = u.var(axis=0)
    else:
        u, responses = _compute_element_responses(space, array, values)
        element_responses = responses
    if isinstance(prior, Ordered):
        gaps = np.diff(values)
        u, responses = (
            np.hstack([u, gaps]),
            np.append(responses, [*map(_compute_bound_response, gaps.T)]),
        )
    first, second = _split_halves(_standardise_columns(u) * np.sqrt(np.minimum(responses, 1.0)))
    return _ArrayTerms(array.name, element_responses, first @ second.T / (len(first) * len(second)))


def _compute_element_responses(
    space: ParameterSpace, array: ParameterArray, values: Array
) -> tuple[Array, Array]:
    """Return u (point, element), and the response of each element to its own prior."""
    generator, priors = np.random.default_rng(0), {p.name: p.prior for p in space.elements}
    draw_prior = cache(lambda prior: prior.draw_values(generator, _PRIOR_DRAW_COUNT))
    if isinstance(array.prior, JointPrior):
        joint = array.prior.draw_values(generator, array.size, np.ones((len(values), 1))).T
    u, responses = np.empty(values.shape), np.empty(array.size)
    for i, name in enumerate(array.element_names):
        prior = priors[name]
        # The draws of a simplex omit its last element, which has the distribution of the others.
        reference = (
            joint[i % len(joint)] if isinstance(array.prior, JointPrior) else draw_prior(prior)
        )
        is_fixed = name in space.fixed
        u[:, i] = 0.0 if is_fixed else _linearise_values(prior, values[:, i])
        responses[i] = 0.0 if is_fixed else _compute_response(prior, values[:, i], reference)[0]
    return u, responses


def _compute_response(prior: Prior, draws: Array, prior_draws: Array) -> tuple[float, list[float]]:
    """Return the total response, and those to the lower bound, the upper bound and the normal."""
    u, bounds = _linearise_values(prior, draws), _linearise_values(prior, np.array(prior[:2]))
    responses = [_compute_bound_response(abs(u - b)) if np.isfinite(b) else 0.0 for b in bounds]
    responses.append(u.var() / prior.sigma**2 * (prior.kind == "normal"))
    # A posterior as wide as its prior is unconstrained, whatever its density at the bounds.
    return max(sum(responses), u.var() / _linearise_values(prior, prior_draws).var()), responses


def _linearise_values(prior: Prior, values: Array) -> Array:
    return np.log(values) if prior.kind == "log-uniform" else values


def _split_halves(rows: Array) -> list[Array]:
    return np.array_split(rows[:: -(-len(rows) // _MAX_KERNEL_DRAW_COUNT)], 2)


def _compute_bound_response(distance: Array) -> float:
    """Return the posterior density at a bound, times the mean `distance` from it.

    The boundary kernel 4 − 6t is exact for a density that is linear within the window.
    """
    if not (window := _BANDWIDTH * distance.std()):
        return 0.0
    t = distance[distance < window] / window
    return max(float((4 - 6 * t).sum() / (len(distance) * window) * distance.mean()), 0.0)


def _standardise_columns(columns: Array) -> Array:
    """Scale to mean 0 and variance 1. A column that is NaN, or constant to rounding, becomes 0."""
    mean, sigma = columns.mean(axis=0), columns.std(axis=0)
    varies = sigma > 1e-9 * abs(mean)
    return np.divide(columns - mean, sigma, out=np.zeros(columns.shape), where=varies)


def _format_ranges(profile: Profile, mask: Array) -> str:
    if profile.axis is None:
        return ""
    name, unit, values = profile.axis
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    if len(edges) > 2 * _MAX_RANGE_COUNT:
        return f"{mask.sum():,} of {len(mask):,} values of {name}"
    ends = zip(values[edges[::2]], values[edges[1::2] - 1], strict=True)
    ranges = (f"{first:g} to {last:g}" if last > first else f"{first:g}" for first, last in ends)
    return f"{name} = {', '.join(ranges)} {unit}".rstrip()


def format_prior_verdict(shares: Mapping[str, PriorShare], fixed: Mapping[str, float]) -> str:
    """Also name the `fixed` parameters, whose influence the draws cannot show."""
    flagged = [f"{n} at {s.where}" if s.where else n for n, s in shares.items() if s.flagged]
    verdict = "No parameter or profile is dominated by the prior of the free parameters"
    if flagged:
        verdict = f"The PRIOR dominates the data for: {'; '.join(flagged)}"
    if names := ", ".join(abbreviate_elements(fixed)):
        verdict += f". Any quantity that depends on the fixed {names} is partly assumed"
    return verdict
