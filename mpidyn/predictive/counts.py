"""Bin star counts, and compare them with those of a mock catalogue."""

from typing import NamedTuple, Self

import numpy as np

from mpidyn.analysis.chi_square import (
    ChiSquare,
    compare_counts,
    compute_count_residuals,
    compute_quantile_edges,
    find_bins,
)
from mpidyn.catalogue.star_catalogue import Catalogue
from mpidyn.interfaces.checks import Check
from mpidyn.numerics.arrays import Array
from mpidyn.predictive.outcomes import build_check


def choose_bin_count(star_count: int, max_count: int, stars_per_bin: int = 100) -> int:
    return int(np.clip(star_count // stars_per_bin, 1, max_count))


class CellCounts(NamedTuple):
    """Counts (row, column) of observed and mock stars in the cells of two quantities."""

    row_edges: Array
    column_edges: Array
    observed: Array
    model: Array

    @classmethod
    def from_values(cls, observed: Array, model: Array, shape: tuple[int, int]) -> Self:
        """Count values (2, star) in cells whose edges are quantiles of the pooled values."""
        samples = observed, model
        rows, columns = map(compute_quantile_edges, np.hstack(samples), shape, strict=True)
        cells = (find_bins(y, rows) * shape[1] + find_bins(x, columns) for y, x in samples)
        counts = (np.bincount(cell, minlength=np.prod(shape)).reshape(shape) for cell in cells)
        return cls(rows, columns, *counts)

    @property
    def statistic(self) -> ChiSquare:
        return compare_counts(self.observed.ravel(), self.model.ravel())

    @property
    def residuals(self) -> Array:
        residuals = compute_count_residuals(self.observed.ravel(), self.model.ravel())
        return residuals.reshape(self.model.shape)


def count_sky_cells(stars: Catalogue, mock: Catalogue) -> CellCounts:
    """Rows are in latitude, and columns in longitude from −180° to 180°."""
    data, model = (np.degrees([s.b, (s.l + np.pi) % (2 * np.pi) - np.pi]) for s in (stars, mock))
    row_count = choose_bin_count(int(len(stars) ** 0.5), 8, 10)
    return CellCounts.from_values(data, model, (row_count, row_count + row_count // 2))


def check_magnitudes(stars: Catalogue, mock: Catalogue, *causes: str) -> list[Check]:
    row_count = choose_bin_count(int(len(stars) ** 0.5), 6, 10)
    observed, model = (np.array([s.magnitude, s.parallax]) for s in (stars, mock))
    statistic = CellCounts.from_values(observed, model, (row_count, row_count)).statistic
    return build_check("magnitudes and parallaxes", statistic, *causes)


def compute_height_edges(height: Array, max_count: int) -> Array:
    """Return quantile edges in |height|. The last edge affects only the figures."""
    edges = compute_quantile_edges(abs(height), choose_bin_count(len(height), max_count, 200))
    edges[-1] = np.quantile(abs(height), 1 - 0.1 / len(edges))
    return edges


def count_by_hemisphere(height: Array, edges: Array, weight: Array | None = None) -> Array:
    """Return counts (bin of |height|, north and south)."""
    cell = 2 * find_bins(abs(height), edges) + (height < 0)
    return np.bincount(cell, weight, 2 * len(edges) - 2).reshape(-1, 2)
