"""The coordinates in which proposals are fitted: logit, linear or cube root, by parameter.

The degeneracies of mixture weights and dispersions are nearly linear in logits of their range.
Those of densities that are summed, or coupled by a prior, are linear without a transform. A
posterior that decays exponentially from a bound has a long tail in logits, where chains stall,
but is nearly Gaussian in the cube root.
"""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Self

import numpy as np

from mpidyn.interfaces.parameter_space import ParameterSpace
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.bijections import IntervalMap
from mpidyn.numerics.priors import Prior


@dataclass(frozen=True)
class TransformedSpace(ParameterSpace):
    """A space whose free values are in those coordinates, with the Jacobian in its prior."""

    original: ParameterSpace = field(kw_only=True)
    uses_cube_roots: bool = field(kw_only=True)  # for the `peaks_at_lower_bound` parameters

    @classmethod
    def from_space(cls, space: ParameterSpace, cube_roots: bool = True) -> Self:
        members = {member.name: getattr(space, member.name) for member in fields(ParameterSpace)}
        return cls(**members, original=space, uses_cube_roots=cube_roots)

    def invert_transform(self, free: Array) -> Array:
        return self._map_coordinates(free)[0]

    def apply_transform(self, values: Array) -> Array:
        free = self._intervals.compute_preimage(values.reshape(-1, len(self.free)))
        free[:, self._cube_root_columns] = np.cbrt(free[:, self._cube_root_columns])
        return free.reshape(values.shape)

    def expand_free_values(self, free: Array) -> Array:
        return self.original.expand_free_values(self.invert_transform(free))

    def extract_free_values(self, points: Array) -> Array:
        return self.apply_transform(self.original.extract_free_values(points))

    def draw_prior(self, generator: np.random.Generator, count: int) -> Array:
        return self.apply_transform(self.original.draw_prior(generator, count))

    def compute_log_prior_by_group(self, free: Array) -> Array:
        values, log_jacobian = self._map_coordinates(free)
        log_jacobian -= self._log_widths
        for i in self._cube_root_columns:
            log_jacobian[..., i] = 2 * np.log(abs(free[..., i]))
        terms = self.original.compute_log_prior_by_group(values)
        for group in range(self.group_count):
            terms[..., group] += log_jacobian[..., self.groups == group].sum(-1)
        return terms

    def _map_coordinates(self, free: Array) -> tuple[Array, Array]:
        u = free.reshape(-1, len(self.free)).copy()
        u[:, self._cube_root_columns] **= 3
        values, log_jacobian = self._intervals.compute_image(u)[:2].reshape(2, *free.shape)
        return values, log_jacobian

    @cached_property
    def _cube_root_columns(self) -> list[int]:
        is_eligible = [p.peaks_at_lower_bound and p.prior.kind != "log-uniform" for p in self.free]
        is_bounded = np.isfinite(self.bounds).all(axis=0)
        return np.flatnonzero(is_bounded & is_eligible).tolist() if self.uses_cube_roots else []

    @cached_property
    def _intervals(self) -> IntervalMap:
        """Checkpoints hold these coordinates, so they ignore order constraints and prior kinds."""
        linear = {term for derived in self.sums for term in derived.terms}
        linear |= {name for prior in self.exponential_priors for name in prior.names}
        if self.groups.any():  # the shared parameters are the predictors of a linear regression
            linear |= {parameter.name for parameter in self.free if not parameter.group}
        ranges = [
            Prior(-np.inf, np.inf) if p.name in linear else p.prior._replace(kind="uniform")
            for p in self.free
        ]
        for i in self._cube_root_columns:
            low, high = self.bounds[:, i]
            ranges[i] = Prior(-np.inf, np.inf, mean=low, sigma=high - low)
        return IntervalMap.from_priors(ranges)

    @cached_property
    def _log_widths(self) -> Array:
        """Checkpoints hold importance weights, whose Jacobians omit these constants."""
        widths = self._intervals.table[:, 1] - self._intervals.table[:, 0]
        return np.log(np.where(widths < np.inf, widths, 1.0))
