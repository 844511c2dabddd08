"""Measurement errors for mock stars. Each star copies all its errors from one template star."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mpidyn.catalogue.distance_measurements import PARALLAX, DistanceMeasurement
from mpidyn.catalogue.star_catalogue import Catalogue
from mpidyn.numerics.arrays import Array
from mpidyn.selection.parallax_errors import ERROR_PERCENTILES, ParallaxErrors
from mpidyn.selection.sample import select_sample
from mpidyn.settings.catalogue import CatalogueSettings
from mpidyn.settings.sample import SampleSettings
from mpidyn.settings.selection import DustSettings

_NEIGHBOUR_COUNT = 50
_TEMPLATE_COUNT = 4096


class StarErrors(NamedTuple):
    covariance: Array  # (n, 3, 3): of ϖ, μ_l* and μ_b, as catalogued
    radial_velocity: Array  # km/s; NaN for a star that has none


class MagnitudeTrend(NamedTuple):
    """A factor whose logarithm is linear between these magnitudes, and constant beyond."""

    magnitude: tuple[float, ...] = (0.0,)
    factor: tuple[float, ...] = (1.0,)

    def __call__(self, m: ArrayLike) -> Array:
        return np.exp(np.interp(np.asarray(m, float), self.magnitude, np.log(self.factor)))


_CONSTANT = MagnitudeTrend()


@dataclass(frozen=True, eq=False)
class ErrorModel:
    templates: StarErrors
    magnitude: Array | None = None  # of the templates, ascending, if they are matched by magnitude
    astrometry: MagnitudeTrend = _CONSTANT
    radial_velocity: MagnitudeTrend = _CONSTANT
    radial_velocity_limit: float = np.inf  # fainter stars have no radial velocity
    measurement: DistanceMeasurement = PARALLAX  # its error scale replaces the parallax error

    def draw_templates(self, m: Array, generator: np.random.Generator) -> Array:
        """Return the index of a random template for each magnitude."""
        first, candidate_count = self._find_candidates(m)
        return first + generator.integers(candidate_count, size=len(m))

    def compute_parallax_error(self, m: Array, template: Array) -> Array:
        return np.sqrt(self.templates.covariance[:, 0, 0][template]) * self.astrometry(m)

    def compute_errors(self, m: Array, template: Array) -> StarErrors:
        velocity = self.templates.radial_velocity[template] * self.radial_velocity(m)
        return StarErrors(
            self.templates.covariance[template] * self.astrometry(m)[:, None, None] ** 2,
            np.where(m < self.radial_velocity_limit, velocity, np.nan),
        )

    def compute_distribution(self) -> ParallaxErrors:
        """Return g(σ, m) of the generated errors, before any cut."""
        error = np.sqrt(self.templates.covariance[:, 0, 0])
        if self.magnitude is not None:
            return ParallaxErrors.from_catalogue(
                self.magnitude, error, measurement=self.measurement
            )
        knots = np.array(self.astrometry.magnitude)
        levels = np.outer(self.astrometry(knots), np.percentile(error, ERROR_PERCENTILES))
        return ParallaxErrors(knots, np.log(levels))

    def compute_max_error(self, m: ArrayLike) -> Array:
        """Return the largest catalogued parallax error (mas) at magnitude `m`."""
        return self._compute_extreme_error(np.asarray(m, float), np.max)

    def compute_error_envelope(self, grid: Array) -> Array:
        """Return the largest error on an ascending `grid`, including templates between points."""
        envelope = self.compute_max_error(grid)
        if self.magnitude is not None:
            error = self.compute_parallax_error(self.magnitude, np.arange(len(self.magnitude)))
            above = np.searchsorted(grid, self.magnitude)
            for index in (above - 1, above):
                np.maximum.at(envelope, index.clip(0, len(grid) - 1), error)
        return envelope

    def compute_min_error(self, m: ArrayLike) -> Array:
        """Return the smallest catalogued parallax error (mas) at magnitude `m`."""
        return self._compute_extreme_error(np.asarray(m, float), np.min)

    def _compute_extreme_error(self, m: Array, reduce: Callable[..., Array]) -> Array:
        first, candidate_count = self._find_candidates(m)
        windows = np.lib.stride_tricks.sliding_window_view(
            self.templates.covariance[:, 0, 0], candidate_count
        )
        return np.sqrt(reduce(windows, axis=1)[first]) * self.astrometry(m)

    def _find_candidates(self, m: Array) -> tuple[Array, int]:
        """Return the index of each star's first candidate template, and the candidate count."""
        count = len(self.templates.covariance)
        if self.magnitude is None:
            return np.zeros(m.shape, np.intp), count
        candidate_count = min(_NEIGHBOUR_COUNT, count)
        first = np.searchsorted(self.magnitude, m) - candidate_count // 2
        return np.clip(first, 0, count - candidate_count), candidate_count


def load_error_model(source: Path | str, settings: CatalogueSettings) -> ErrorModel:
    """Load `"tgas"`, `"gaia"`, or a catalogue to resample, which is read with `settings`."""
    if source == "tgas":
        return _build_tgas_model()
    if source == "gaia":
        return _build_gaia_model()
    catalogue = settings.model_copy(update={"path": Path(source), "parallax_systematic": 0.0})
    sample = SampleSettings(catalogue=catalogue, dust=DustSettings(kind="none"))
    return build_resampling_model(select_sample(sample, keep_unbound=True).catalogue)


def build_resampling_model(catalogue: Catalogue) -> ErrorModel:
    """Resample the errors of real stars of similar magnitude (Widmark & Monari, appendix A)."""
    stars = catalogue.take_rows(np.argsort(catalogue.magnitude, kind="stable"))
    stars.covariance[:, 0, 0] = stars.error_scale**2
    templates = StarErrors(stars.covariance, stars.radial_velocity_error)
    return ErrorModel(templates, stars.magnitude, measurement=stars.measurement)


def _build_tgas_model() -> ErrorModel:
    """Approximate the Tycho-2 errors of Gaia DR1 (ESA/Gaia/DPAC), without the systematic."""
    generator = np.random.default_rng(0)
    parallax = np.minimum(0.21 + generator.lognormal(np.log(0.07), 0.9, _TEMPLATE_COUNT), 1.0)
    motion = 0.8 * parallax / 0.28 * generator.lognormal(0.0, 0.35, (2, _TEMPLATE_COUNT))
    return ErrorModel(
        StarErrors(
            _draw_covariances([parallax, *motion], 5, generator), np.full(_TEMPLATE_COUNT, np.nan)
        ),
        astrometry=MagnitudeTrend((8.0, 11.0), (0.97, 1.05)),
    )


def _build_gaia_model() -> ErrorModel:
    """Approximate the median errors of Gaia DR3 (ESA/Gaia/DPAC) against G."""
    generator = np.random.default_rng(0)
    parallax, velocity = np.exp(
        generator.standard_normal((2, _TEMPLATE_COUNT)).clip(-3, 3).T * [0.2, 0.5]
    ).T
    motion = parallax * generator.lognormal(0.0, 0.15, (2, _TEMPLATE_COUNT))
    return ErrorModel(
        StarErrors(_draw_covariances([parallax, *motion], 20, generator), velocity),
        astrometry=MagnitudeTrend((13.0, 15.0, 17.0, 19.0, 21.0), (0.018, 0.029, 0.074, 0.26, 1.2)),
        radial_velocity=MagnitudeTrend((9.0, 12.0, 14.0), (0.4, 1.0, 3.5)),
        radial_velocity_limit=14.0,
    )


def _draw_covariances(
    errors: list[Array], scan_count: int, generator: np.random.Generator
) -> Array:
    """Draw correlations of rms 1/√scan_count, as the cosines between random directions."""
    vectors = generator.standard_normal((_TEMPLATE_COUNT, 3, scan_count))
    vectors *= (np.transpose(errors) / np.linalg.norm(vectors, axis=-1))[..., None]
    return np.einsum("nik,njk->nij", vectors, vectors)
