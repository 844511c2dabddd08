"""g(σ, m): the distribution of catalogued parallax errors at each apparent magnitude.

For another kind of distance measurement, σ is its error scale.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mpidyn.astro.bands import check_band, get_stated_band
from mpidyn.catalogue.distance_measurements import PARALLAX, DistanceMeasurement
from mpidyn.catalogue.readers import read_table
from mpidyn.catalogue.tables import read_column
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.quadrature import fill_gauss_rule

ERROR_PERCENTILES = (np.arange(200) + 0.5) / 2  # equally probable levels of each distribution
_MIN_BIN_WIDTH, _MIN_BIN_STAR_COUNT = 0.25, 400
_MASS_TOLERANCE = 1e-8
_KNOT_SUBDIVISION = 8  # the fraction of errors that pass a cut is not linear between knots


class ErrorRule(NamedTuple):
    """A quadrature over the errors that may pass a cut in ϖ/σ. Each field is (magnitude, node)."""

    error: Array
    weight: Array
    min_value: Array  # of the transformed observation, by that cut


@dataclass(frozen=True, eq=False)
class ParallaxErrors:
    """Widmark & Monari eq. 31. Each percentile of ln σ is linear in m, and constant beyond."""

    magnitude: Array
    log_error: Array  # (magnitude, percentile): ln(σ/mas), without any systematic
    measurement: DistanceMeasurement = PARALLAX

    @classmethod
    def from_catalogue(
        cls,
        magnitude: Array,
        error: Array,
        weights: Array | None = None,
        measurement: DistanceMeasurement = PARALLAX,
    ) -> ParallaxErrors:
        """Estimate g from stars, whose `weights` may correct for a selection on the error."""
        order = np.argsort(magnitude, kind="stable")
        m, log_error = magnitude[order], np.log(error[order])
        weight = np.ones(len(m)) if weights is None else weights[order]
        knots, rows = [], []
        for stars in _split_magnitude_bins(m):
            # Remove the trend across the bin, which would otherwise inflate the scatter.
            w = weight[stars] / weight[stars].sum()
            centre = np.sum(w * m[stars])
            offset, values = m[stars] - centre, log_error[stars]
            covariance = np.sum(w * offset * (values - np.sum(w * values)))
            slope = covariance / (np.sum(w * offset**2) + 1e-6)
            row = _compute_weighted_percentiles(values - slope * offset, w)
            first, last = stars.start == 0, stars.stop == len(m)
            for shift in [offset[0]] * first + [0.0] + [offset[-1]] * last:
                knots.append(centre + shift)
                rows.append(row + slope * shift)
        distinct, index = np.unique(knots, return_index=True)
        return cls(distinct, np.array(rows)[index], measurement)

    @classmethod
    def read(
        cls, path: Path, band: str | None = None, measurement: DistanceMeasurement = PARALLAX
    ) -> ParallaxErrors:
        """Read rows of `magnitude`, `percentile` and the error scale, such as `parallax_error`."""
        table = read_table(path)
        check_band(path, get_stated_band(table.meta), band)
        m = read_column(table, "magnitude", "mag", path)
        level = read_column(table, "percentile", None, path)
        error = read_column(table, measurement.scale_name, measurement.scale_unit, path)
        is_valid = np.isfinite(m + error) & (error > 0) & (level >= 0) & (level <= 100)
        if not is_valid.all():
            raise InputError(
                f"{path}: row {np.argmin(is_valid) + 1} needs a magnitude, a percentile from 0 to "
                f"100 and a positive {measurement.scale_name}"
            )
        if not np.any(level > 1):
            raise InputError(f"{path}: no percentile is above 1; give them from 0 to 100")
        knots, rows = np.unique(m), []
        for knot in knots:
            order = np.argsort(level[m == knot])
            levels, values = level[m == knot][order], np.log(error[m == knot][order])
            if np.any(np.diff(values) < 0) or np.any(np.diff(levels) == 0):
                raise InputError(
                    f"{path}: at magnitude {knot:g}, give each percentile once, with errors "
                    "that do not fall as it rises"
                )
            rows.append(np.interp(ERROR_PERCENTILES, levels, values))
        return cls(knots, np.array(rows), measurement)

    def write(self, path: Path, band: str | None, **provenance: str) -> None:
        from astropy.table import Table

        columns = {
            "magnitude": np.repeat(self.magnitude, len(ERROR_PERCENTILES)),
            "percentile": np.tile(ERROR_PERCENTILES, len(self.magnitude)),
            self.measurement.scale_name: np.exp(self.log_error).reshape(-1),
        }
        units = {"magnitude": "mag", self.measurement.scale_name: self.measurement.scale_unit}
        table = Table(columns, units=units, meta={"band": band, **provenance})
        table.write(path, format="ascii.ecsv", overwrite=True)

    def interpolate_percentile(self, m: ArrayLike, level: float) -> Array:
        """Return the error (mas) at percentile `level` for each magnitude."""
        at_knots = np.array([np.interp(level, ERROR_PERCENTILES, row) for row in self.log_error])
        return np.exp(self._interpolate_knots(m, at_knots[:, None])[..., 0])

    def build_gauss_rule(self, m: ArrayLike, count: int) -> tuple[Array, Array]:
        """Return a Gauss rule in ln σ at each `m`: errors (mas) and weights, both (n, count)."""
        nodes, weights = np.empty((2, len(self.magnitude), count))
        uniform = np.full(len(ERROR_PERCENTILES), 1 / len(ERROR_PERCENTILES))
        # A tiny spread keeps every rule non-degenerate, so that adjacent ones can be interpolated.
        for k, row in enumerate(self.log_error + 1e-6 * (ERROR_PERCENTILES / 50 - 1)):
            fill_gauss_rule(row, uniform, nodes[k], weights[k])
            if abs(weights[k].sum() - 1) > _MASS_TOLERANCE:
                nodes[k], weights[k] = _compute_reorthogonalised_rule(row, count)
        blended = self._interpolate_knots(m, weights)
        return np.exp(self._interpolate_knots(m, nodes)), blended / blended.sum(
            axis=-1, keepdims=True
        )

    def build_selection_rule(self, m: Array, count: int, min_ratio: float | None) -> ErrorRule:
        """Return the Gauss rule at each `m`, with the cut ϖ/σ > `min_ratio` applied."""
        if not (min_ratio and self.measurement.has_relative_errors):
            error, weight = self.build_gauss_rule(m, count)
            min_value = min_ratio * error if min_ratio else np.full(error.shape, -1e6)
            return ErrorRule(error, weight, min_value)
        # The cut is a step in σ, which no Gauss rule resolves, so truncate the distribution.
        limit = -np.log(min_ratio * self.measurement.error_factor)
        index = np.arange((len(self.magnitude) - 1) * _KNOT_SUBDIVISION + 1) / _KNOT_SUBDIVISION
        knots = np.interp(index, np.arange(len(self.magnitude)), self.magnitude)
        rows = self._interpolate_knots(knots, self.log_error)
        passing = [np.interp(limit, row, ERROR_PERCENTILES / 100, 0, 1) for row in rows]
        for row, fraction in zip(rows, passing, strict=True):
            row[:] = np.interp(fraction * ERROR_PERCENTILES, ERROR_PERCENTILES, row)
        rule = replace(self, magnitude=knots, log_error=rows).build_selection_rule(m, count, None)
        return rule._replace(weight=rule.weight * np.interp(m, knots, passing)[..., None])

    def _interpolate_knots(self, m: ArrayLike, at_knots: Array) -> Array:
        m = np.asarray(m, float)
        return np.stack([np.interp(m, self.magnitude, values) for values in at_knots.T], axis=-1)


def _compute_reorthogonalised_rule(values: Array, count: int) -> tuple[Array, Array]:
    """Return the Gauss rule of equally weighted `values`, by Lanczos with reorthogonalisation.

    The plain recurrence loses orthogonality once a node has converged to an isolated value, such
    as one large error. It then repeats that node and loses its weight.
    """
    centred = values - values.mean()
    basis = np.full((len(values), 1), len(values) ** -0.5)
    for _ in range(count - 1):
        basis = np.linalg.qr(np.column_stack([basis, centred * basis[:, -1]]))[0]
    nodes, vectors = np.linalg.eigh(basis.T @ (centred[:, None] * basis))
    return nodes + values.mean(), vectors[0] ** 2


def _split_magnitude_bins(m: Array) -> list[slice]:
    """Split sorted magnitudes into slices of the minimum width and star count."""
    edges = [0]
    while True:
        width_edge = int(np.searchsorted(m, m[edges[-1]] + _MIN_BIN_WIDTH))
        edge = max(width_edge, edges[-1] + _MIN_BIN_STAR_COUNT)
        if edge > len(m) - _MIN_BIN_STAR_COUNT // 2:
            return list(map(slice, edges, [*edges[1:], len(m)], strict=True))
        edges.append(edge)


def _compute_weighted_percentiles(values: Array, weight: Array) -> Array:
    order = np.argsort(values, kind="stable")
    level = np.cumsum(weight[order]) - weight[order] / 2
    return np.interp(ERROR_PERCENTILES / 100, level, values[order])
