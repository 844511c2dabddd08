"""Validation of the input's `[fixed]`, `[priors]` and `[truth]` tables.

A key names a scalar, a whole array, or one element as `name[index]`, which overrides its array.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np

from mpidyn.errors import InputError
from mpidyn.interfaces.parameter_array import ParameterArray, remove_index
from mpidyn.numerics.joint_priors import Dirichlet, JointPrior, Ordered
from mpidyn.numerics.priors import Prior

type ValueTable = Mapping[str, float | Sequence[float]]

_SIMPLEX_TOLERANCE = 1e-6


@dataclass(frozen=True)
class TableValidator:
    """Each method raises InputError for an invalid entry of the input's `table`."""

    domains: Mapping[str, tuple[float, float]]  # of every scalar and element
    arrays: Mapping[str, ParameterArray]
    sums: Mapping[str, tuple[str, ...]]  # the terms of each derived sum

    def validate_names(self, table: str, names: Iterable[str]) -> None:
        for name in names:
            if name in self.domains or name in self.arrays:
                continue
            if name in self.sums:
                terms = ", ".join(self.sums[name])
                raise InputError(f"{table}.{name}: it is the sum of {terms}; set those instead")
            if array := self.arrays.get(remove_index(name)):
                raise InputError(f"{table}.{name}: the index must be from 0 to {array.size - 1}")
            known = list(dict.fromkeys(map(remove_index, self.domains)))
            matches = get_close_matches(name, known, n=1)
            hint = f"; did you mean {matches[0]}?" if matches else ""
            raise InputError(
                f"{table}.{name}: no such parameter (there are {', '.join(known)}){hint}"
            )

    def expand_values(self, table: str, entries: ValueTable) -> dict[str, float]:
        """Return the values by scalar and element. One number for an array sets every element."""
        self.validate_names(table, entries)
        values: dict[str, float] = {}
        for key in sorted(entries, key=lambda key: key not in self.arrays):
            entry, array = entries[key], self.arrays.get(key)
            names = array.element_names if array else [key]
            if isinstance(entry, Sequence) and not (array and len(entry) == array.size):
                expected = f"one number, or a list of {array.size}" if array else "one number"
                raise InputError(f"{table}.{key}: expected {expected}, got a list of {len(entry)}")
            values |= zip(names, np.full(len(names), entry, dtype=float).tolist(), strict=True)
        for name, value in values.items():
            low, high = self.domains[name]
            if not low <= value <= high:
                raise InputError(f"{table}.{name} must lie between {low:g} and {high:g}")
        return values

    def validate_joint_values(self, table: str, values: Mapping[str, float]) -> None:
        """An array with a joint prior must be absent from `values`, or complete and possible."""
        for name, array in self.arrays.items():
            given = [values[element] for element in array.element_names if element in values]
            if not given or not isinstance(array.prior, JointPrior):
                continue
            if len(given) < array.size:
                raise InputError(f"{table}.{name}: it has a joint prior; set all elements, or none")
            if isinstance(array.prior, Ordered) and not (np.diff(given) > 0).all():
                raise InputError(f"{table}.{name}: the values must be ascending")
            is_simplex = min(given) >= 0 and abs(sum(given) - 1) < _SIMPLEX_TOLERANCE
            if isinstance(array.prior, Dirichlet) and not is_simplex:
                raise InputError(f"{table}.{name}: the values must be non-negative, and sum to 1")

    def override_prior(self, name: str, default: Prior, priors: Mapping[str, Prior]) -> Prior:
        """Return the entry of `priors`, if any. Its infinite bounds become those of `default`."""
        if (prior := priors.get(name)) is None:
            return default
        domain = self.arrays[name].domain if name in self.arrays else self.domains[name]
        low = prior.low if np.isfinite(prior.low) else default.low
        high = prior.high if np.isfinite(prior.high) else default.high
        if not domain[0] <= low < high <= domain[1]:
            raise InputError(
                f"priors.{name}: the range {low:g} to {high:g} must be ascending, and "
                f"within {domain[0]:g} to {domain[1]:g}"
            )
        if prior.kind != "normal" and high - low == np.inf:
            raise InputError(f"priors.{name}: a {prior.kind} prior needs both low and high")
        return prior._replace(low=low, high=high)

    def override_array_prior(self, name: str, priors: Mapping[str, Prior]) -> Prior | JointPrior:
        """Ordered elements stay ordered. Those of a Gaussian joint prior become independent."""
        array = self.arrays[name]
        if not isinstance(prior := array.prior, JointPrior):
            return self.override_prior(name, prior, priors)
        if name in priors and isinstance(prior, Dirichlet):
            raise InputError(f"priors.{name}: its elements sum to 1, so they cannot be independent")
        if name in priors and not isinstance(prior, Ordered):
            return self.override_prior(name, prior.element_prior, priors)
        for element in priors.keys() & array.element_names:
            raise InputError(f"priors.{element}: {name} has a joint prior; set priors.{name}")
        if isinstance(prior, Ordered):
            return Ordered(self.override_prior(name, prior.prior, priors))
        return prior
