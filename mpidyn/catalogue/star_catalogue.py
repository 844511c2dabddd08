"""Validated stars in the Galactic frame: the input of every model."""

from dataclasses import dataclass, fields, replace

from mpidyn.catalogue.distance_measurements import PARALLAX, DistanceMeasurement
from mpidyn.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Catalogue:
    identifier: Array  # int64 or text; row numbers from 1 if the file has none
    l: Array  # rad
    b: Array  # rad
    parallax: Array  # mas, with the offset added; or the equivalent of another `measurement`
    parallax_error: Array  # mas, as catalogued: without the systematic error
    proper_motion: Array  # (star, 2): μ_l* and μ_b in mas/yr
    covariance: Array  # (star, 3, 3): of ϖ, μ_l* and μ_b, with the systematic error
    radial_velocity: Array  # km/s; NaN where missing
    radial_velocity_error: Array  # km/s; NaN where missing
    magnitude: Array  # apparent; NaN only if the fit needs none
    band: str | None
    has_row_numbers: bool = False  # if so, `identifier` is not comparable between files
    measurement: DistanceMeasurement = PARALLAX

    def __len__(self) -> int:
        return len(self.parallax)

    @property
    def error_scale(self) -> Array:
        """The catalogued error, in the form that is independent of distance."""
        return self.measurement.compute_error_scale(self.parallax, self.parallax_error)

    def offset_parallax(self, residual: Array) -> Array:
        """Return the true parallaxes at `residual`, a multiple of the parallax errors (mas)."""
        return self.measurement.invert_residual(self.parallax, residual)

    def take_rows(self, index: Array | slice) -> Catalogue:
        """Return the stars that `index` (integers, a mask or a slice) selects."""
        shared = "band", "has_row_numbers", "measurement"
        names = [f.name for f in fields(self) if f.name not in shared]
        return replace(self, **{name: getattr(self, name)[index] for name in names})
