"""A model's parameters, their priors, and the values of the fixed ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np

from mpidyn.errors import InputError
from mpidyn.interfaces.parameter_array import ParameterArray, ParameterLayout, remove_index
from mpidyn.interfaces.parameter_tables import TableValidator, ValueTable
from mpidyn.interfaces.prior_constraints import (
    ExponentialPrior,
    OrderConstraint,
    draw_coupled_values,
)
from mpidyn.numerics.arrays import Array, Arrays
from mpidyn.numerics.joint_priors import Dirichlet, JointPrior
from mpidyn.numerics.priors import Prior, compute_log_densities, tabulate_priors


class Parameter(NamedTuple):
    name: str
    unit: str  # in astropy's format; empty if dimensionless
    label: str  # LaTeX, without dollar signs
    prior: Prior
    domain: tuple[float, float] = (-np.inf, np.inf)  # where the model is defined
    sample: int | None = None  # in a joint fit, the one sample that depends on it
    peaks_at_lower_bound: bool = False  # whether its posterior commonly peaks at the lower limit
    default_truth: float | None = None  # its value in a mock, if [truth] omits it
    definition: str = ""  # settings that its meaning depends on; compared between fits

    @property
    def group(self) -> int:
        """0 if all samples share the parameter, otherwise 1 + `sample`."""
        return 0 if self.sample is None else 1 + self.sample


class DerivedSum(NamedTuple):
    """A derived parameter: the sum of others."""

    name: str
    unit: str
    label: str
    terms: tuple[str, ...]


class JointBlock(NamedTuple):
    """A free array that has a joint prior."""

    array: ParameterArray
    prior: JointPrior
    columns: slice  # among the free parameters


@dataclass(frozen=True)
class ParameterSpace:
    """Samplers move in the free parameters; models take points, which include the fixed ones.

    A point holds the scalar `parameters`, and then the elements of the `arrays`.
    """

    parameters: tuple[Parameter, ...]
    order_constraints: tuple[tuple[str, ...], ...] = ()  # of scalars
    exponential_priors: tuple[ExponentialPrior, ...] = ()
    sums: tuple[DerivedSum, ...] = ()
    fixed: Mapping[str, float] = field(default_factory=dict)  # by the name of a scalar or element
    arrays: tuple[ParameterArray, ...] = ()
    element_priors: Mapping[str, Prior] = field(default_factory=dict)  # replace their array's

    @cached_property
    def elements(self) -> tuple[Parameter, ...]:
        """One parameter for each column of a point."""
        elements = list(self.parameters)
        for a in self.arrays:
            prior = a.prior.element_prior if isinstance(a.prior, JointPrior) else a.prior
            rest = a.domain, a.sample, False, a.default_truth, a.definition
            elements += [
                Parameter(name, a.unit, "", self.element_priors.get(name, prior), *rest)
                for name in a.element_names
            ]
        return tuple(elements)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self.elements)

    @cached_property
    def layout(self) -> ParameterLayout:
        columns: dict[str, int | slice] = {p.name: i for i, p in enumerate(self.parameters)}
        end = len(self.parameters)
        for array in self.arrays:
            columns[array.name] = slice(end, end := end + array.size)
        return ParameterLayout(columns)

    @cached_property
    def free(self) -> tuple[Parameter, ...]:
        """The parameters that are not fixed, except the last element of each simplex."""
        excluded = {*self.fixed, *(self.names[c.stop - 1] for c in self._simplex_columns)}
        return tuple(p for p in self.elements if p.name not in excluded)

    @cached_property
    def free_index(self) -> dict[str, int]:
        return {parameter.name: i for i, parameter in enumerate(self.free)}

    @cached_property
    def is_array_column(self) -> Array:
        """Whether each free parameter is an element of an array."""
        return self._free_columns >= len(self.parameters)

    @cached_property
    def varying_arrays(self) -> tuple[ParameterArray, ...]:
        return tuple(a for a in self.arrays if not self.fixed.keys() >= set(a.element_names))

    @cached_property
    def joint_blocks(self) -> tuple[JointBlock, ...]:
        blocks = []
        for array in self.varying_arrays:
            if isinstance(prior := array.prior, JointPrior):
                start = self.free_index[f"{array.name}[0]"]
                stop = start + array.size - isinstance(prior, Dirichlet)
                blocks.append(JointBlock(array, prior, slice(start, stop)))
        return tuple(blocks)

    @cached_property
    def reported(self) -> tuple[Parameter | DerivedSum, ...]:
        """The scalars, elements and sums that vary."""
        sums = (s for s in self.sums if not self.fixed.keys() >= set(s.terms))
        return (*(p for p in self.elements if p.name not in self.fixed), *sums)

    def find_redefined(self, other: ParameterSpace) -> set[str]:
        """Return the names that both spaces have, but with different definitions."""
        theirs = {parameter.name: parameter.definition for parameter in other.elements}
        return {p.name for p in self.elements if theirs.get(p.name, p.definition) != p.definition}

    def apply_overrides(self, fixed: ValueTable, priors: Mapping[str, Prior]) -> Self:
        """Return a copy with the input's `[fixed]` and `[priors]`."""
        validator, override = self._validator, self._validator.override_prior
        validator.validate_names("priors", priors)
        values = validator.expand_values("fixed", fixed)
        for name in priors.keys() & {*fixed, *values}:
            raise InputError(f"{name} is under both [fixed] and [priors]; keep one")
        arrays = (
            replace(a, prior=validator.override_array_prior(a.name, priors)) for a in self.arrays
        )
        space = replace(self, arrays=tuple(arrays))
        changed = {
            p.name: override(p.name, p.prior, priors) for p in space.elements if p.name in priors
        }
        scalars = [p._replace(prior=changed.pop(p.name, p.prior)) for p in self.parameters]
        retained = tuple(prior for prior in self.exponential_priors if prior.name not in priors)
        space = replace(space, parameters=tuple(scalars), exponential_priors=retained)
        space = replace(space, fixed=values, element_priors={**self.element_priors, **changed})
        space._validator.validate_joint_values("fixed", values)
        if not space.free:
            raise InputError("[fixed] lists every parameter; leave at least one free")
        space._validate_scales()
        space.draw_scalars(np.random.default_rng(0), 1)  # raises InputError if the support is empty
        return space

    def build_point(self, values: ValueTable, table: str = "truth") -> Array:
        """Return the point given by `values`, from input table `table`, and by `fixed`."""
        defaults = {p.name: p.default_truth for p in self.elements if p.default_truth is not None}
        known = {**defaults, **self.fixed, **self._validator.expand_values(table, values)}
        if missing := dict.fromkeys(remove_index(name) for name in self.names if name not in known):
            raise InputError(f"[{table}] lacks {', '.join(missing)}; give every parameter a value")
        self._validator.validate_joint_values(table, known)
        return np.array([known[name] for name in self.names], dtype=float)

    def expand_free_values(self, free: Array) -> Array:
        """Return points (..., parameter) from values of the free parameters (..., free)."""
        if len(self.free) == len(self.names):
            return np.ascontiguousarray(free, dtype=float)
        points = np.empty((*free.shape[:-1], len(self.names)))
        points[...] = self.fixed_point
        points[..., self._free_columns] = free
        for columns in self._simplex_columns:
            simplex = points[..., columns]
            simplex[..., -1] = np.maximum(1 - simplex[..., :-1].sum(axis=-1), 1e-300)
        return points

    def extract_free_values(self, points: Array) -> Array:
        """The inverse of `expand_free_values`."""
        return points[..., self._free_columns]

    def extract_free_gradient(self, gradient: Array) -> Array:
        """Return the gradient in the free parameters from that in a point (..., parameter)."""
        gradient = gradient.copy()
        for columns in self._simplex_columns:
            gradient[..., columns] -= gradient[..., columns.stop - 1, None]
        return gradient[..., self._free_columns]

    def split_by_name(self, free: Array) -> Arrays:
        """Return the `reported` parameters by name, from `free` (..., free)."""
        values = dict(
            zip(self.names, np.moveaxis(self.expand_free_values(free), -1, 0), strict=True)
        )
        values |= {s.name: np.sum([values[t] for t in s.terms], axis=0) for s in self.sums}
        return {parameter.name: values[parameter.name] for parameter in self.reported}

    def stack_arrays(self, values: Arrays) -> Arrays:
        """Replace the elements in a result of `split_by_name` by their arrays (..., size)."""
        values = dict(values)
        for array in self.varying_arrays:
            elements = (values.pop(name, self.fixed.get(name, 0.0)) for name in array.element_names)
            values[array.name] = np.stack(np.broadcast_arrays(*elements), axis=-1)
        return values

    @cached_property
    def fixed_point(self) -> Array:
        """A point that is NaN wherever it is not fixed."""
        return np.array([self.fixed.get(name, np.nan) for name in self.names], dtype=float)

    @cached_property
    def groups(self) -> Array:
        return np.array([parameter.group for parameter in self.free])

    @cached_property
    def group_count(self) -> int:
        return int(self.groups.max()) + 1

    @cached_property
    def bounds(self) -> Array:
        """The lower and the upper bounds of the free parameters: (2, free)."""
        return self.prior_table[:, :2].T.copy()

    def get_column(self, free: Array, name: str | float) -> Array:
        """Return the values (point,) of scalar `name` in `free`. A number stands for itself."""
        if isinstance(name, str) and name in self.free_index:
            return free[:, self.free_index[name]]
        return np.full(len(free), self.fixed[name] if isinstance(name, str) else name, dtype=float)

    def compute_log_prior(self, free: Array) -> Array:
        """Return ln prior of `free` (..., free) up to a constant; −∞ outside the support."""
        return self.compute_log_prior_by_group(free).sum(axis=-1)

    def compute_log_prior_by_group(self, free: Array) -> Array:
        """Return the terms of ln prior that belong to each `Parameter.group`: (..., group)."""
        rows = np.ascontiguousarray(free, dtype=float).reshape(-1, len(self.free))
        terms = np.zeros((len(rows), self._total_group_count))
        terms[:, : self.group_count], _ = compute_log_densities(self.prior_table, rows, self.groups)
        for constraint, group in self._constraint_groups.items():
            values = {name: self.get_column(rows, name) for name in constraint.names}
            terms[:, group] += constraint.compute_log_density(values)
        for _, prior, columns in self.joint_blocks:
            scale = self.get_column(rows, prior.scale)[:, None]
            with np.errstate(all="ignore"):  # NaN outside the support
                log_density = prior.compute_log_density(rows[:, columns], scale)
            terms[:, self.groups[columns.start]] += np.where(
                log_density < np.inf, log_density, -np.inf
            )
        return terms.reshape(*free.shape[:-1], self._total_group_count)

    def draw_prior(self, generator: np.random.Generator, count: int) -> Array:
        """Return exact draws (count, free) from the prior."""
        free = np.empty((count, len(self.free)))
        for name, values in self.draw_scalars(generator, count).items():
            if name in self.free_index:
                free[:, self.free_index[name]] = values
        is_independent = self.is_array_column.copy()
        for array, joint_prior, columns in self.joint_blocks:
            scale = self.get_column(free, joint_prior.scale)[:, None]
            free[:, columns] = joint_prior.draw_values(generator, array.size, scale)
            is_independent[columns] = False
        for prior, run in groupby(np.flatnonzero(is_independent), lambda i: self.free[i].prior):
            indices = list(run)
            free[:, indices] = prior.draw_values(generator, (count, len(indices)))
        return free

    def draw_scalars(self, generator: np.random.Generator, count: int) -> Arrays:
        """Return exact draws from the prior of each of `parameters`, fixed ones included."""
        priors = {p.name: p.prior for p in self.parameters}

        def draw_column(name: str, size: int) -> Array:
            if name in self.fixed:
                return np.full(size, self.fixed[name])
            return priors[name].draw_values(generator, size)

        values = {name: draw_column(name, count) for name in priors}
        for constraint in self._constraint_groups:  # they share no parameter
            values |= draw_coupled_values(constraint, draw_column, generator, count)
        return values

    def _validate_scales(self) -> None:
        priors = {p.name: p.prior for p in self.parameters}
        for array, prior, _ in self.joint_blocks:
            if isinstance(scale := prior.scale, str) and scale not in priors:
                raise InputError(f"the scale of {array.name}, {scale}, is not a scalar parameter")
            value = self.fixed.get(scale) if isinstance(scale, str) else scale
            if not (priors[str(scale)].low >= 0 if value is None else value > 0):
                raise InputError(f"the scale of {array.name}, {scale}, must be limited to above 0")

    @cached_property
    def _validator(self) -> TableValidator:
        domains, sums = (
            {p.name: p.domain for p in self.elements},
            {s.name: s.terms for s in self.sums},
        )
        return TableValidator(domains, {array.name: array for array in self.arrays}, sums)

    @cached_property
    def prior_table(self) -> Array:
        return tabulate_priors(parameter.prior for parameter in self.free)

    @cached_property
    def _total_group_count(self) -> int:
        return 1 + max(parameter.group for parameter in self.elements)

    @cached_property
    def _free_columns(self) -> Array:
        return np.flatnonzero([name in self.free_index for name in self.names])

    @cached_property
    def _simplex_columns(self) -> list[slice]:
        columns = (
            self.layout.columns[a.name]
            for a in self.varying_arrays
            if isinstance(a.prior, Dirichlet)
        )
        return [column for column in columns if isinstance(column, slice)]

    @cached_property
    def _constraint_groups(self) -> dict[OrderConstraint | ExponentialPrior, int]:
        groups = {parameter.name: parameter.group for parameter in self.parameters}
        varying = (p for p in self.exponential_priors if not self.fixed.keys() >= set(p.names))
        constraints: list[OrderConstraint | ExponentialPrior]
        constraints = [*map(OrderConstraint, self.order_constraints), *varying]
        return {constraint: groups[constraint.names[0]] for constraint in constraints}
