"""Population synthesis from isochrones and a star-formation history (Li & Binney §2.1)."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.integrate import cumulative_trapezoid

from mpidyn.catalogue.readers import read_table
from mpidyn.catalogue.tables import read_column
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array
from mpidyn.preprocessing.luminosity.isochrones import POST_AGB_LABEL, Isochrones

_SAMPLE_COUNT = 32  # model stars between consecutive rows of an isochrone


class StarFormationHistory(NamedTuple):
    """The star-formation rate against age (Gyr): linear between rows, and zero outside."""

    age: Array
    rate: Array

    @classmethod
    def from_file(cls, path: Path) -> StarFormationHistory:
        table = read_table(path)
        age, rate = read_column(table, "age", "Gyr", path), read_column(table, "rate", None, path)
        if not (len(age) > 1 and np.all(np.diff(age) > 0) and np.all(rate >= 0) and rate.any()):
            raise InputError(f"{path}: expected two or more increasing ages, each with a rate ≥ 0")
        if age[-1] > 20:
            raise InputError(f"{path}: ages reach {age[-1]:g}; give them in Gyr, or with a unit")
        return cls(age, rate)

    def integrate_mass(self, edges: Array) -> Array:
        """Return the mass formed between consecutive `edges` (Gyr)."""
        edges = np.clip(edges, self.age[0], self.age[-1])
        age = np.union1d(self.age, edges)
        total = cumulative_trapezoid(np.interp(age, self.age, self.rate), age, initial=0)
        return np.diff(np.interp(edges, age, total))


class Population(NamedTuple):
    """Model stars, spaced evenly along each segment between two rows of an isochrone."""

    segments: Array  # (2, segment): the indices of the two rows
    weight: Array  # the number of stars that each model star represents

    def interpolate_column(self, values: Array) -> Array:
        start, stop = values[self.segments, None]
        return (start + (stop - start) * (np.arange(_SAMPLE_COUNT) + 0.5) / _SAMPLE_COUNT).ravel()


def synthesize_population(isochrones: Isochrones, history: StarFormationHistory) -> Population:
    """Weight each isochrone by the mass formed up to halfway to its neighbours in log age."""
    path = isochrones.path
    log_age, imf, label = map(isochrones.read_values, ("logAge", "int_IMF", "label"))
    if not np.all(np.isfinite(log_age + imf + label)):
        raise InputError(f"{path}: the age, IMF and evolutionary stage need a value in every row")
    ages, age_index = np.unique(log_age, return_inverse=True)
    if len(ages) < 2:
        raise InputError(f"{path}: a star-formation history needs isochrones of several ages")
    padded = np.pad(ages, 1, "reflect", reflect_type="odd")
    edges = 10 ** ((padded[1:] + padded[:-1]) / 2 - 9)
    mass = history.integrate_mass(edges)
    if mass.sum() < 0.9 * history.integrate_mass(np.array([0, np.inf]))[0]:
        raise InputError(
            f"{path}: the isochrones span {edges[0]:.3g} to {edges[-1]:.3g} Gyr, which misses over "
            "a tenth of the star formation; add isochrones, or narrow --ages"
        )
    # `imf` is cumulative in initial mass, so sorting merges the copies of a repeated isochrone.
    order = np.lexsort((imf, log_age))
    start, stop = segments = np.array([order[:-1], order[1:]])
    weight = (imf[stop] - imf[start]) * mass[age_index[start]]
    kept = (log_age[start] == log_age[stop]) & (label[stop] < POST_AGB_LABEL) & (weight > 0)
    return Population(segments[:, kept], np.repeat(weight[kept] / _SAMPLE_COUNT, _SAMPLE_COUNT))
