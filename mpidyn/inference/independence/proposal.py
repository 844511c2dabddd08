"""The proposal distribution of the population's Metropolis moves.

A fit of one sample has one mixture over all its parameters. In a joint fit that would accept
almost nothing, so the shared parameters have one mixture, and each sample has another for the
residuals of its own parameters after a linear regression on the shared ones.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from mpidyn.inference.independence.mixture import Mixture
from mpidyn.inference.independence.mixture_fit import fit_mixture
from mpidyn.inference.independence.surrogate_filter import SurrogateFilter, fit_filter
from mpidyn.interfaces import state_keys as keys
from mpidyn.interfaces.parameter_space import ParameterSpace
from mpidyn.numerics.arrays import Array, Arrays

_COMPLEX_COMPONENT_COUNT = 12
_MIN_WEIGHT = 0.2  # effective draws
_FILTER_WIDENING = 1.08  # a filter can only narrow the mixture
_MAX_EXPLORATION_COUNT = 12
_MIN_EXPLORATION_WEIGHT = 25.0  # times the mean weight


class ProposalVariates(NamedTuple):
    """The random numbers of some moves, which are independent of the chains' positions."""

    residuals: Array  # (chain, move, free): independent draws
    steps: Array  # (chain, move, free): random-walk steps in the residuals
    thresholds: Array  # (chain, move, group, [step, draw]): ln of a uniform variate

    @classmethod
    def from_rows(cls, rows: Array, free_count: int) -> Self:
        """From the stacked results of `Proposal.draw_variate_rows`: (chain, move, column)."""
        residuals, steps, thresholds = np.split(rows, [free_count, 2 * free_count], axis=2)
        return cls(residuals, steps, thresholds.reshape(*rows.shape[:2], -1, 2))

    def split_batches(self, size: int) -> list[ProposalVariates]:
        starts = range(0, self.steps.shape[1], size)
        return [ProposalVariates(*(array[:, i : i + size] for array in self)) for i in starts]


@dataclass(frozen=True)
class Proposal:
    space: ParameterSpace
    slopes: Array  # (free, free): of each sample's own parameters (rows) on the shared ones
    mean_residual: Array  # (free,)
    mixtures: dict[int, Mixture]  # for each group that has a free parameter
    filters: dict[int, SurrogateFilter] = field(default_factory=dict)

    @classmethod
    def from_tuning(cls, space: ParameterSpace, tuning: Arrays) -> Self:
        def read_arrays(templates: tuple[str, ...], group: int) -> list[Array]:
            return [tuning[template.format(group)] for template in templates]

        groups, filtered = np.unique(space.groups).tolist(), tuning[keys.FILTERED_GROUPS].tolist()
        mixtures = {group: Mixture(*read_arrays(keys.MIXTURE, group)) for group in groups}
        filters = {group: SurrogateFilter(*read_arrays(keys.FILTER, group)) for group in filtered}
        return cls(space, tuning[keys.SLOPES], tuning[keys.MEAN_RESIDUAL], mixtures, filters)

    def to_tuning(self) -> Arrays:
        tuning = {keys.SLOPES: self.slopes, keys.MEAN_RESIDUAL: self.mean_residual}
        for templates, parts in (keys.MIXTURE, self.mixtures), (keys.FILTER, self.filters):
            for group, part in parts.items():
                tuning |= {t.format(group): array for t, array in zip(templates, part, strict=True)}
        return tuning | {keys.FILTERED_GROUPS: np.array(list(self.filters), dtype=int)}

    @cached_property
    def is_joint(self) -> bool:
        return bool(self.space.groups.any())

    @property
    def is_complex(self) -> bool:
        """Whether a mixture needs many components, and no cubic surrogate fits."""
        component_count = max(len(mixture.weights) for mixture in self.mixtures.values())
        return not self.filters and component_count >= _COMPLEX_COMPONENT_COUNT

    def compute_trend(self, x: Array) -> Array:
        """Return the regression's prediction for `x` (..., free): `x` minus its residual."""
        return np.sum(x[..., None, :] * self.slopes, axis=-1) if self.is_joint else np.zeros(1)

    def widen_mixtures(self, factor: float) -> Proposal:
        mixtures = {g: m._replace(factors=factor * m.factors) for g, m in self.mixtures.items()}
        return replace(self, mixtures=mixtures)

    def add_exploration_components(self, x: Array, weights: Array) -> Proposal:
        """Return a copy with no filters, and components at the draws `x` of excessive weight."""
        residuals, mixtures = x - self.compute_trend(x), {}
        for group, mixture in self.mixtures.items():
            mass = weights[:, group]
            rows = np.argsort(-mass)[:_MAX_EXPLORATION_COUNT]
            rows = rows[mass[rows] > _MIN_EXPLORATION_WEIGHT * mass.mean()]
            fractions = np.clip(mass[rows] / mass.sum(), 0.01, 0.5 / _MAX_EXPLORATION_COUNT)
            means = residuals[rows][:, self.space.groups == group]
            mixtures[group] = mixture.add_components(means, fractions)
        return replace(self, mixtures=mixtures, filters={})

    def add_filters(self, x: Array, log_l: Array, weights: Array, tolerance: float) -> Proposal:
        """Return a copy with a filter for each group whose ln posterior a cubic fits."""
        residuals, log_prior = x - self.compute_trend(x), self.space.compute_log_prior_by_group(x)
        mixtures, filters = dict(self.mixtures), {}
        for group, wider in self.widen_mixtures(_FILTER_WIDENING).mixtures.items():
            own, mass = residuals[:, self.space.groups == group], weights[:, group]
            log_p = np.where(mass == 0, -np.inf, log_l[:, group] + log_prior[:, group])
            if fitted := fit_filter(own, log_p, mass, wider.compute_log_density(own), tolerance):
                mixtures[group], filters[group] = wider, fitted
        return replace(self, mixtures=mixtures, filters=filters)

    def compute_log_density(self, group: int, residuals: Array) -> Array:
        """Return ln q of one group's columns of `residuals` (..., free), up to a constant."""
        own, surrogate = residuals[..., self.space.groups == group], self.filters.get(group)
        log_q = self.mixtures[group].compute_log_density(own)
        return log_q + surrogate.compute_log_acceptance(own, log_q) if surrogate else log_q

    def draw_residuals(self, generator: Generator, count: int) -> Array:
        """Shared parameters outside the prior are redrawn, which only rescales the density."""
        residuals = np.empty((count, len(self.space.groups)))
        for group, mixture in self.mixtures.items():
            kept, surrogate = residuals[:0, self.space.groups == group], self.filters.get(group)
            trial_count = 5 if surrogate else 1  # the initial estimate of trials per kept draw
            while len(kept) < count:
                size = int(1.2 * (trial_count / (len(kept) + 1)) * (count - len(kept))) + 8
                x = mixture.draw_points(generator, size)
                if group == 0:
                    x = x[_is_inside_prior(self.space, x)]
                if surrogate:
                    log_pass = surrogate.compute_log_acceptance(x, mixture.compute_log_density(x))
                    x = x[log_pass > -generator.exponential(size=len(x))]
                kept, trial_count = np.vstack([kept, x]), trial_count + size
            residuals[:, self.space.groups == group] = kept[:count]
        return residuals

    def draw_variate_rows(self, generator: Generator, move_count: int) -> Array:
        """Return one chain's variates, with one row per move."""
        steps = np.empty((move_count, len(self.space.groups)))
        for group, mixture in self.mixtures.items():
            steps[:, self.space.groups == group] = mixture.draw_walk_steps(generator, move_count)
        thresholds = -generator.exponential(size=(move_count, 2 * self.space.group_count))
        return np.hstack([self.draw_residuals(generator, move_count), steps, thresholds])


def fit_proposal(
    space: ParameterSpace, x: Array, weights: Array, rng: Generator, previous: Proposal | None
) -> Proposal:
    """Fit draws `x` (draw, free), whose `weights` (draw, group) count effective draws.

    The slopes are zero unless there is a `previous` proposal: only a refit has enough draws.
    """
    is_shared = space.groups == 0
    slopes, mean, mixtures = np.zeros((len(is_shared),) * 2), np.zeros(len(is_shared)), {}
    for group in np.unique(space.groups).tolist():
        is_own = space.groups == group
        # Draws of low weight cost as much to fit as any, so a random subset represents them.
        mask = weights[:, group] > _MIN_WEIGHT * rng.random(len(x))
        values, mass = x[mask], np.maximum(weights[mask, group], _MIN_WEIGHT)
        if previous and group and is_shared.any():
            scaled = np.sqrt(mass)[:, None] * (values - np.average(values, 0, mass))
            solution, *_ = np.linalg.lstsq(scaled[:, is_shared], scaled[:, is_own])
            slopes[np.ix_(is_own, is_shared)] = solution.T
        residuals = values[:, is_own] - values @ slopes[is_own].T
        mean[is_own], start = np.average(residuals, 0, mass), None
        if previous and len((old := previous.mixtures[group]).weights) >= _COMPLEX_COMPONENT_COUNT:
            # Regrowing a large mixture is slow, so shift the old one to the new slopes.
            shift = mean[is_own] - previous.mean_residual[is_own]
            start = old._replace(means=old.means + shift) if group else old
        is_inside = None if group else partial(_is_inside_prior, space)
        mixtures[group] = fit_mixture(residuals, mass, rng, is_inside, start)
    return Proposal(space, slopes, mean, mixtures)


def _is_inside_prior(space: ParameterSpace, shared_values: Array) -> Array:
    free = np.zeros((len(shared_values), len(space.groups)))
    free[:, space.groups == 0] = shared_values
    return space.compute_log_prior_by_group(free)[:, 0] > -np.inf
