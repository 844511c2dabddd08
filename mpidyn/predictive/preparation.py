"""Prepare the inputs of the predictive checks: a posterior draw, the stars and their mock."""

from dataclasses import replace

import numpy as np
from astropy.table import Table

from mpidyn.astro.frames import KMS_PER_MASYR_KPC
from mpidyn.catalogue.star_catalogue import Catalogue
from mpidyn.interfaces.result import FitResult
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.random import create_generator
from mpidyn.selection.error_model import ErrorModel, build_resampling_model
from mpidyn.selection.parallax_errors import ParallaxErrors
from mpidyn.selection.sample import SelectedSample, select_sample
from mpidyn.settings.catalogue import CatalogueSettings
from mpidyn.settings.sample import SampleSettings
from mpidyn.settings.selection import DustSettings

MAX_CHECKED_STAR_COUNT = 50_000
THINNING_NOTE = f"The checks and figures use a random subset of {MAX_CHECKED_STAR_COUNT:,} stars."

_REPLICATED_STAR_COUNT = 160_000  # summed over the replicates of one sample
_ERROR_LEVEL_COUNT = 25


def draw_check_point(result: FitResult) -> tuple[Array, np.random.Generator]:
    """Return the posterior draw at which the checks are made, and their generator."""
    rng, points = create_generator(result.settings.seed, "checks"), result.points(1000)
    return points[rng.integers(len(points))], rng


def thin_stars(selected: SelectedSample, rng: np.random.Generator) -> SelectedSample:
    stars = selected.catalogue
    if len(stars) <= MAX_CHECKED_STAR_COUNT:
        return selected
    indices = np.sort(rng.choice(len(stars), MAX_CHECKED_STAR_COUNT, replace=False))
    return selected._replace(catalogue=stars.take_rows(indices), notes=(THINNING_NOTE,))


def choose_replicate_count(star_count: int) -> int:
    return int(np.clip(_REPLICATED_STAR_COUNT // star_count, 4, 32))


def choose_mock_size(star_count: int) -> int:
    """The checks account for the mock's noise, but a larger mock gives them more power."""
    return int(np.clip(3 * star_count, 10_000, 60_000))


def build_matching_error_model(stars: Catalogue, errors: ParallaxErrors) -> ErrorModel:
    """Scale the errors of `stars` so that the parallax errors follow `errors`, g(σ, m)."""
    stars = stars.take_rows(np.argsort(stars.magnitude, kind="stable"))
    target = np.empty(len(stars))
    for k in range(_ERROR_LEVEL_COUNT):
        rows, percent = slice(k, None, _ERROR_LEVEL_COUNT), 100 * (k + 0.5) / _ERROR_LEVEL_COUNT
        target[rows] = errors.interpolate_percentile(stars.magnitude[rows], percent)
    target = stars.measurement.compute_parallax_error(stars.parallax, target)
    covariance = stars.covariance * (target / stars.parallax_error)[:, None, None] ** 2
    return build_resampling_model(replace(stars, parallax_error=target, covariance=covariance))


def convert_mock_to_catalogue(mock: Table, sample: SampleSettings) -> Catalogue:
    offset, magnitude = sample.catalogue.parallax_offset, sample.catalogue.magnitude
    offset = 0.0 if isinstance(offset, str) else offset
    catalogue = CatalogueSettings(magnitude=magnitude, parallax_offset=offset)
    settings = SampleSettings(catalogue=catalogue, dust=DustSettings(kind="none"))
    return select_sample(settings, table=mock, keep_unbound=True).catalogue


def compute_tangential_velocities(stars: Catalogue) -> Array:
    """Return v_l and v_b (km/s) at the inverse of the observed parallax, as (2, star)."""
    return stars.proper_motion.T * KMS_PER_MASYR_KPC / stars.parallax
