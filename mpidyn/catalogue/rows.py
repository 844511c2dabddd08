"""Conversion of a star table to a Catalogue. Rows are cut before rotation and validation."""

from copy import copy
from typing import NamedTuple

import numpy as np

from mpidyn.astro.frames import compute_proper_motion_rotation
from mpidyn.catalogue.columns import Columns
from mpidyn.catalogue.distances import read_distances
from mpidyn.catalogue.duplicates import find_duplicates
from mpidyn.catalogue.parallax_offset import compute_parallax_offset, describe_unused_bias
from mpidyn.catalogue.positions import SkyPositions
from mpidyn.catalogue.radial_velocities import read_radial_velocities
from mpidyn.catalogue.star_catalogue import Catalogue
from mpidyn.catalogue.tables import build_no_column_error
from mpidyn.catalogue.unit_checks import check_astrometric_units, check_distance_units
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array
from mpidyn.settings.catalogue import CatalogueSettings

# Larger values are sentinels, such as -9999, or are in another unit.
_MAX_PARALLAX, _MAX_MOTION, _MAX_RADIAL_VELOCITY, _MAX_MAGNITUDE = 999.0, 11_000.0, 3000.0, 40.0


class MotionNames(NamedTuple):
    values: tuple[str, str]
    errors: tuple[str, str]
    correlations: tuple[str, str, str]

    @classmethod
    def from_components(cls, x: str, y: str) -> MotionNames:
        correlations = (f"parallax_{x}_corr", f"parallax_{y}_corr", f"{x}_{y}_corr")
        return cls((x, y), (f"{x}_error", f"{y}_error"), correlations)


_EQUATORIAL = MotionNames.from_components("pmra", "pmdec")
_GALACTIC = MotionNames.from_components("pml", "pmb")


class CatalogueRows:
    """The rows of a star table that pass the cuts so far."""

    def __init__(self, columns: Columns, settings: CatalogueSettings, photometric: bool) -> None:
        self.columns = columns
        self.index = np.arange(len(columns))
        self._settings = settings
        self._positions = SkyPositions.from_columns(columns)
        self._galactic: tuple[Array, Array] | None = None
        self._motion = _choose_motion_names(columns)
        self._magnitude = _read_magnitudes(columns, settings, photometric)
        self._distances = distances = read_distances(columns, settings, self._magnitude)
        # The correlations of a parallax do not apply to another measurement.
        first = 0 if distances.measurement.is_parallax else 2
        self._correlations = self._motion.correlations[first:]
        names = [*self._motion.values, *self._motion.errors]
        names += filter(columns.find_column, self._correlations)
        self._values = {"parallax": distances.parallax, "parallax_error": distances.error}
        self._values |= {name: columns.read_numbers(name) for name in names}
        self._offset = compute_parallax_offset(columns, settings.parallax_offset)
        self._photometric = photometric

    def __len__(self) -> int:
        return len(self.index)

    def keep_rows(self, mask: Array) -> CatalogueRows:
        if mask.all():
            return self
        kept = copy(self)
        kept.index = self.index[mask]
        if self._galactic is not None:
            kept._galactic = (self.l[mask], self.b[mask])
        return kept

    def find_complete_rows(self) -> dict[str, Array]:
        """Return a mask over all rows of the file for each required group of values."""
        astrometry = np.isfinite(self._positions.longitude) & np.isfinite(self._positions.latitude)
        for values in self._values.values():
            astrometry &= np.isfinite(values)
        masks = {"astrometry": astrometry}
        if self._photometric:
            masks["magnitude"] = np.isfinite(self._magnitude)
        if isinstance(self._offset, np.ndarray):
            masks["parallax offset"] = np.isfinite(self._offset)
        return masks

    def _get_galactic(self) -> tuple[Array, Array]:
        if self._galactic is None:
            self._galactic = self._positions.convert_to_galactic(self.index)
        return self._galactic

    @property
    def l(self) -> Array:
        return self._get_galactic()[0]

    @property
    def b(self) -> Array:
        return self._get_galactic()[1]

    @property
    def parallax(self) -> Array:
        offset = self._offset[self.index] if isinstance(self._offset, np.ndarray) else self._offset
        return self._get_values("parallax") + offset

    @property
    def parallax_error(self) -> Array:
        return self._get_values("parallax_error")

    @property
    def magnitude(self) -> Array:
        return self._magnitude[self.index]

    def _get_values(self, name: str) -> Array:
        """Return an astrometric quantity. An absent correlation is zero."""
        return self._values[name][self.index] if name in self._values else np.zeros(len(self))

    def build_catalogue(self, uses_radial: bool = True) -> tuple[Catalogue, list[str]]:
        """Return the validated rows in the Galactic frame, and notes on the assumptions."""
        identifier, has_row_numbers = self.columns.read_identifiers(self.index)
        parallax, magnitude = self.parallax, self.magnitude
        x, y = map(self._get_values, self._motion.values)
        measurement = self._distances.measurement
        if measurement.is_parallax:
            check_astrometric_units(self.columns, self._motion.values, self._get_values)
            self._check_plausible("parallax", parallax, _MAX_PARALLAX)
        else:
            check_distance_units(self.columns, measurement.name, parallax, np.hypot(x, y))
            self._reject_rows(
                self._distances.is_sentinel[self.index] | (parallax > _MAX_PARALLAX),
                f'"{self.columns.require_column(measurement.name)}" is implausible',
                "leave missing values empty",
            )
        self._check_plausible(self._motion.values[0], x, _MAX_MOTION)
        self._check_plausible(self._motion.values[1], y, _MAX_MOTION)
        if not self._photometric:
            magnitude[np.abs(magnitude) > _MAX_MAGNITUDE] = np.nan
        self._check_plausible(self._settings.magnitude_column, magnitude, _MAX_MAGNITUDE)
        cos, sin = np.ones(len(self)), np.zeros(len(self))
        if self._motion is _EQUATORIAL:
            cos, sin = compute_proper_motion_rotation(self.l, self.b)[:, 0].T.copy()
        radial = read_radial_velocities(self.columns, self.index, self.l, self.b, uses_radial)
        self._check_plausible(radial.quantity, radial.velocity, _MAX_RADIAL_VELOCITY)
        notes = [self.columns.describe_use(), *self._distances.notes, *radial.notes]
        notes += describe_unused_bias(self.columns, self._settings.parallax_offset)
        if absent := [name for name in self._correlations if name not in self._values]:
            notes.append(f"The catalogue has no {', '.join(absent)}: taken as zero.")
        catalogue = Catalogue(
            identifier=identifier,
            l=self.l,
            b=self.b,
            parallax=parallax,
            parallax_error=self.parallax_error,
            proper_motion=np.stack([cos * x + sin * y, cos * y - sin * x], axis=-1),
            covariance=self._compute_covariance(cos, sin),
            radial_velocity=radial.velocity,
            radial_velocity_error=radial.error,
            magnitude=magnitude,
            band=self._settings.magnitude_band if np.isfinite(magnitude).any() else None,
            has_row_numbers=has_row_numbers,
            measurement=measurement,
        )
        self._check_distinct(catalogue)
        return catalogue, notes

    def _compute_covariance(self, cos: Array, sin: Array) -> Array:
        """Return the covariance of (ϖ, μ_l*, μ_b), given the first row of each rotation."""
        p, x, y = errors = [self.parallax_error, *map(self._get_values, self._motion.errors)]
        names = (f"{self._distances.measurement.name}_error", *self._motion.errors)
        for name, error in zip(names, errors, strict=True):
            self._reject_rows(error <= 0, f'"{self.columns.require_column(name)}" is not positive')
        px, py, xy = map(self._get_values, self._motion.correlations)
        determinant = 1 + 2 * px * py * xy - px**2 - py**2 - xy**2
        is_invalid = (determinant <= 0) | (np.abs(px) >= 1)
        self._reject_rows(is_invalid, "the correlations are not positive definite")
        px, py, xy, xx, yy = px * p * x, py * p * y, xy * x * y, x * x, y * y
        pp = p * p + self._settings.parallax_systematic**2
        pl, pb = cos * px + sin * py, cos * py - sin * px
        ll = cos * cos * xx + 2 * cos * sin * xy + sin * sin * yy
        bb = sin * sin * xx - 2 * cos * sin * xy + cos * cos * yy
        lb = cos * sin * (yy - xx) + (cos * cos - sin * sin) * xy
        return np.array([pp, pl, pb, pl, ll, lb, pb, lb, bb]).T.copy().reshape(-1, 3, 3)

    def _check_plausible(self, name: str, values: Array, limit: float) -> None:
        if np.any(mask := np.abs(values) > limit):
            problem = f'"{self.columns.require_column(name)}" = {values[mask][0]:g} is implausible'
            remedy = "leave missing values empty, and give other units under [catalogue.units]"
            self._reject_rows(mask, problem, remedy)

    def _check_distinct(self, catalogue: Catalogue) -> None:
        """Reject duplicate stars that the identifiers do not reveal."""
        if len(pairs := find_duplicates(catalogue)):
            first, second = self.index[pairs[0]] + 1
            others = f" (as do {len(pairs) - 1:,} more pairs)" if len(pairs) > 1 else ""
            raise InputError(
                f"{self.columns.path}: rows {first} and {second} have the same astrometry within "
                f"the matching tolerance{others}; remove the duplicate rows"
            )

    def _reject_rows(self, mask: Array, problem: str, remedy: str = "fix or remove them") -> None:
        if count := np.count_nonzero(mask):
            others = f" (and {count - 1:,} more)" if count > 1 else ""
            row = self.index[mask.argmax()] + 1
            raise InputError(f"{self.columns.path}: row {row}{others}: {problem}; {remedy}")


def _choose_motion_names(columns: Columns) -> MotionNames:
    """Choose the frame with more columns of motions, then of errors, then of correlations."""

    def count_columns(names: MotionNames) -> list[int]:
        return [sum(bool(columns.list_matches(name)) for name in group) for group in names]

    return max(_EQUATORIAL, _GALACTIC, key=count_columns)


def _read_magnitudes(columns: Columns, settings: CatalogueSettings, is_required: bool) -> Array:
    name = settings.magnitude_column
    is_required = is_required or bool(settings.magnitude)
    match_count = len(columns.list_matches(name))
    if match_count == 1 or (match_count and is_required):
        return columns.read_numbers(name, "mag")
    if is_required:
        remedy = "set catalogue.magnitude to the column of apparent magnitudes"
        for column in {"gmag", "GMAG"}.intersection(columns.table.colnames):
            remedy += f''' ("{column}" is not taken for Gaia's G; if it is, set band = "G" too)'''
        raise build_no_column_error(columns.table, name, columns.path, remedy)
    return np.full(len(columns), np.nan)
