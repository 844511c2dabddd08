"""The settings that a worker rank needs, convertible to an array for broadcast."""

from typing import NamedTuple, Self

import numpy as np

from mpidyn.numerics.arrays import Arrays


class LikelihoodOptions(NamedTuple):
    star_count: int
    has_selection: bool  # False in a fit of velocities only
    has_rv: bool
    has_outliers: bool
    dispersion: float  # of the outliers (km/s)

    @classmethod
    def from_arrays(cls, shared: Arrays) -> Self:
        stars, full, radial, outliers, dispersion = shared["plan"].tolist()
        return cls(int(stars), bool(full), bool(radial), bool(outliers), dispersion)

    def to_arrays(self) -> Arrays:
        return {"plan": np.array(self, float)}
