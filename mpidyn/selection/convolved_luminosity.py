"""The luminosity function convolved with the scatter of true about modelled extinction."""

from typing import NamedTuple, Self

import numpy as np

from mpidyn.numerics.arrays import Array
from mpidyn.numerics.jit import jit_inline
from mpidyn.selection.luminosity import LuminosityFunction

CELL_COUNT = 8192
TAIL_SIGMAS = 4.5  # extent of the Gaussian kernel, in standard deviations
_ROW_COUNT = 96
_DEFAULT_MAX_WIDTH = 4.0  # mag
_MIN_DENSITY = 1e-12  # relative to the peak; about the rounding noise of the FFT


class ConvolvedLuminosityFunction(NamedTuple):
    """F(M) * N(0, scatter × A), tabulated in extinction A and absolute magnitude M (both mag)."""

    density: Array  # (row, cell): cell means, with a peak of 1
    cumulative: Array  # (row, cell edge): from 0 to 1; at least two rows
    first_edge: float
    cells_per_magnitude: float
    row_scale: float  # row n has A = n² / row_scale
    bright_limit: float  # the support before convolution
    faint_limit: float
    tail_per_extinction: float  # the support widens by this × A at each end

    @classmethod
    def from_luminosity(
        cls,
        luminosity: LuminosityFunction,
        scatter: float = 0.0,
        max_extinction: float | None = None,
    ) -> Self:
        """Tabulate up to `max_extinction`, by default where scatter × A reaches 4 mag."""
        if max_extinction is None:
            max_extinction = _DEFAULT_MAX_WIDTH / scatter if scatter else 0.0
        (bright, faint), max_width = luminosity.support, scatter * max_extinction
        margin = TAIL_SIGMAS * max_width
        edges = np.linspace(bright - margin, faint + margin, CELL_COUNT + 1)
        step, row_scale = edges[1] - edges[0], 0.0
        density = np.diff(luminosity.compute_cumulative(edges))[None]
        if max_width:
            widths = max_width * np.linspace(0, 1, _ROW_COUNT)[:, None] ** 2
            phase = 2 * np.pi * np.fft.rfftfreq(CELL_COUNT, step) * widths
            density = np.fft.irfft(np.fft.rfft(density) * np.exp(-0.5 * phase**2))
            row_scale = (_ROW_COUNT - 1) ** 2 / max_extinction
        cumulative = np.zeros((max(len(density), 2), CELL_COUNT + 1))
        cumulative[:, 1:] = np.cumsum(np.maximum(density, 0), axis=1)
        cumulative /= cumulative[:, -1:]
        density = np.maximum(density / density.max(), _MIN_DENSITY)
        tail = TAIL_SIGMAS * scatter
        return cls(density, cumulative, edges[0], 1 / step, row_scale, bright, faint, tail)

    def __call__(self, magnitude: Array, extinction: Array) -> Array:
        """Return the density in the nearest row and cell, or 0 outside the table."""
        cell = np.floor((magnitude - self.first_edge) * self.cells_per_magnitude).astype(int)
        row = np.minimum(np.sqrt(extinction * self.row_scale) + 0.5, _ROW_COUNT - 1).astype(int)
        is_inside = (cell >= 0) & (cell < CELL_COUNT)
        return self.density[row, np.clip(cell, 0, CELL_COUNT - 1)] * is_inside


@jit_inline
def compute_brighter_fraction(
    luminosity: ConvolvedLuminosityFunction, magnitude: float, extinction: float
) -> float:
    """Return the fraction of stars at `extinction` whose inferred M is below `magnitude`."""
    table = luminosity.cumulative
    row = min(np.sqrt(luminosity.row_scale * max(extinction, 0.0)), len(table) - 1.000001)
    column = (magnitude - luminosity.first_edge) * luminosity.cells_per_magnitude
    column = min(max(column, 0.0), CELL_COUNT - 1e-6)
    i, j = np.uint32(row), np.uint32(column)
    next_i, next_j = np.uint32(i + 1), np.uint32(j + 1)
    narrow = table[i, j] + (column - j) * (table[i, next_j] - table[i, j])
    wide = table[next_i, j] + (column - j) * (table[next_i, next_j] - table[next_i, j])
    return narrow + (row - i) * (wide - narrow)
