"""Luminosity functions: the density of stars in absolute magnitude."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from mpidyn.astro.bands import check_band, get_stated_band
from mpidyn.catalogue.readers import read_table
from mpidyn.catalogue.tables import read_column
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array

_DATA_DIRECTORY = Path(__file__).with_name("data")


@dataclass(frozen=True, eq=False)
class LuminosityFunction:
    """Stars per magnitude, in any normalisation: linear between rows, and zero outside."""

    magnitude: Array
    density: Array
    band: str | None = None

    @classmethod
    def from_stars(
        cls,
        magnitude: Array,
        weights: Array,
        band: str | None,
        smoothing: float,
        step: float = 0.05,
    ) -> LuminosityFunction:
        """Build a weighted histogram, smoothed by a Gaussian of `smoothing` magnitudes."""
        half_width = int(np.ceil(4 * smoothing / step))
        cell = np.rint(magnitude / step).astype(int)
        counts = np.bincount(cell - cell.min(), weights)
        gaussian = np.exp(
            -0.5 * (np.arange(-half_width, half_width + 1) * step / (smoothing or 1)) ** 2
        )
        density = np.pad(np.convolve(counts, gaussian / gaussian.sum()), 1) / step
        grid = step * (np.arange(len(density)) + cell.min() - half_width - 1)
        return cls(grid.round(6), density, band)

    @property
    def support(self) -> tuple[float, float]:
        """The magnitudes beyond which the density is zero."""
        first, last = np.flatnonzero(self.density)[[0, -1]]
        bright, faint = self.magnitude.take([first - 1, last + 1], mode="clip")
        return bright, faint

    def __call__(self, absolute_magnitude: ArrayLike) -> Array:
        return np.interp(np.asarray(absolute_magnitude, float), self.magnitude, self.density, 0, 0)

    def compute_cumulative(self, absolute_magnitude: ArrayLike) -> Array:
        """Return the integral of the density over all brighter magnitudes."""
        m = np.clip(np.asarray(absolute_magnitude, float), self.magnitude[0], self.magnitude[-1])
        row = np.searchsorted(self.magnitude, m, side="right") - 1
        mean_density = (self.density[row] + self(m)) / 2
        return self._integrate_rows()[row] + mean_density * (m - self.magnitude[row])

    def compute_quantile(self, fraction: ArrayLike) -> Array:
        """Return the magnitude below which `fraction` of the stars lie."""
        counts = self._integrate_rows()
        target = np.asarray(fraction) * counts[-1]
        row = np.clip(np.searchsorted(counts, target) - 1, 0, len(counts) - 2)
        left, remainder = self.density[row], target - counts[row]
        slope = (np.diff(self.density) / np.diff(self.magnitude))[row]
        right = np.sqrt(np.maximum(left**2 + 2 * slope * remainder, 0))
        return self.magnitude[row] + 2 * remainder / np.maximum(left + right, np.finfo(float).tiny)

    def draw_magnitudes(
        self,
        count: int,
        generator: np.random.Generator,
        low: float = -np.inf,
        high: float = np.inf,
    ) -> Array:
        """Draw `count` absolute magnitudes between `low` and `high`."""
        first, last, total = self.compute_cumulative([low, high, np.inf])
        return self.compute_quantile(generator.uniform(first / total, last / total, count))

    def write(self, path: Path, **provenance: str) -> None:
        from astropy.table import Table

        table = Table(
            {"absolute_magnitude": self.magnitude, "density": self.density},
            units={"absolute_magnitude": "mag"},
            meta={"band": self.band, **provenance},
        )
        table["density"] = [float(f"{value:.5g}") for value in self.density]
        table.write(path, format="ascii.ecsv")

    def _integrate_rows(self) -> Array:
        trapezia = np.diff(self.magnitude) * (self.density[1:] + self.density[:-1]) / 2
        return np.concatenate([[0.0], np.cumsum(trapezia)])


def load_luminosity(
    path: Path | None, band: str | None, population: Literal["field", "ob"] = "field"
) -> LuminosityFunction:
    """Read a table, or by default the built-in function of `population` in `band`."""
    if path is None:
        path = _find_built_in_table(band, population)
    table = read_table(path)
    stated = get_stated_band(table.meta)
    check_band(path, stated, band)
    magnitude = read_column(table, "absolute_magnitude", "mag", path)
    density = read_column(table, "density", None, path)
    invalid = np.flatnonzero(~(np.isfinite(magnitude) & np.isfinite(density) & (density >= 0)))
    if invalid.size:
        raise InputError(
            f"{path}: row {invalid[0] + 1} needs an absolute_magnitude and a density of 0 or more "
            "(the density itself, not its logarithm)"
        )
    order = np.argsort(magnitude)
    magnitude, density = magnitude[order], density[order]
    if len(magnitude) < 2 or not density.any():
        raise InputError(f"{path}: give at least two rows, and some density above zero")
    repeated = magnitude[1:][np.diff(magnitude) == 0]
    if repeated.size:
        raise InputError(f"{path}: absolute_magnitude {repeated[0]:g} has two rows; keep one")
    return LuminosityFunction(magnitude, density, stated or band)


def _find_built_in_table(band: str | None, population: str) -> Path:
    files = {
        file.stem.split("-")[-1]: file for file in _DATA_DIRECTORY.glob(f"{population}-*.ecsv")
    }
    if band and band.upper() in files:
        return files[band.upper()]
    problem = f'band "{band}"' if band else "magnitudes of unknown band"
    raise InputError(
        f"selection.luminosity: there is no built-in luminosity function for {problem}; "
        f"set catalogue.band to {' or '.join(sorted(files))} if that is the band, or give a "
        "table (python -m mpidyn.prepare luminosity makes one)"
    )
