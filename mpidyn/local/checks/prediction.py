"""Posterior predictions for each sample: heights, vertical velocities and a mock catalogue."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mpidyn.analysis.chi_square import EXACT_MODEL_COUNT, find_bins
from mpidyn.catalogue.star_catalogue import Catalogue
from mpidyn.interfaces.likelihood import PreparedData
from mpidyn.local.population import compute_tracer_densities
from mpidyn.local.prepare import PreparedSample, combine_samples, prepare_sample
from mpidyn.local.profiles import convert_to_populations
from mpidyn.local.settings import LocalSample, LocalSettings
from mpidyn.local.simulation.simulator import SampleSimulator, draw_velocities
from mpidyn.local.stars.blocks import MAX_X, MIN_X, SIN_B, StarBlocks, compute_log_weights
from mpidyn.local.stars.packing import has_velocity
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.grid_sampling import draw_from_cells
from mpidyn.predictive.counts import compute_height_edges, count_by_hemisphere
from mpidyn.predictive.preparation import (
    build_matching_error_model,
    choose_mock_size,
    choose_replicate_count,
    compute_tangential_velocities,
    convert_mock_to_catalogue,
    thin_stars,
)
from mpidyn.selection.error_distribution import estimate_parallax_errors
from mpidyn.selection.luminosity import LuminosityFunction, load_luminosity
from mpidyn.selection.parallax_errors import ParallaxErrors
from mpidyn.selection.sample import SelectedSample, select_sample
from mpidyn.selection.survey_simulator import Survey, remeasure_stars

_LOW_LATITUDE = np.radians(20.0)  # within which v_b approximates W
_HEIGHT_CELL_COUNT, _DISTANCE_CELL_COUNT = 20_000, 32


class HeightPrediction(NamedTuple):
    observed: Array  # pc above the Sun: a draw of each star's true height
    z: Array
    area: Array  # at `z`, with unit integral
    probability: Array  # of a model star being in each cell of `z`

    def count_by_bin(self, edges: Array) -> tuple[Array, Array]:
        """Return the observed and the model's counts. The outer bins are unbounded."""
        observed = np.bincount(find_bins(self.observed, edges), minlength=len(edges) - 1)
        below = np.interp(edges[1:-1], self.z, self.probability.cumsum() - self.probability / 2)
        return observed, EXACT_MODEL_COUNT * np.diff(below, prepend=0.0, append=1.0)

    def count_by_hemisphere(self) -> tuple[Array, Array, Array]:
        """Return edges in |z|, and the observed and the model's counts north and south."""
        edges = compute_height_edges(self.observed, 10)
        model = count_by_hemisphere(self.z, edges, EXACT_MODEL_COUNT * self.probability)
        return edges, count_by_hemisphere(self.observed, edges), model


class VelocityPrediction(NamedTuple):
    height: Array  # pc above the Sun, at the observed distance
    observed: Array  # heliocentric W (km/s)
    replicates: Array  # (replicate, star)


class SamplePrediction(NamedTuple):
    sample: LocalSample
    selected: SelectedSample
    velocities: VelocityPrediction | None
    # A fit of velocities only has none of these, and one with a tabulated area has no mock.
    heights: HeightPrediction | None = None
    luminosity: LuminosityFunction | None = None
    errors: ParallaxErrors | None = None
    mock: Catalogue | None = None


def predict_samples(
    settings: LocalSettings, point: Array, rng: Generator
) -> list[SamplePrediction]:
    parts = [prepare_sample(s, thin_stars(select_sample(s), rng)) for s in settings.samples]
    prepared, predictions = combine_samples(settings, parts), []
    for i, population in enumerate(convert_to_populations(settings, point)[0]):
        draw_count = 1 + choose_replicate_count(len(parts[i].selected.catalogue))
        distances = _draw_distances(prepared, i, population, draw_count, rng)
        sample = settings.samples[i]
        predictions.append(_predict_sample(sample, parts[i], population, distances, rng))
    return predictions


def _draw_distances(
    prepared: PreparedData, sample: int, population: Array, draw_count: int, rng: Generator
) -> Array:
    """Draw true distances (draw, star) in kpc, given the parallaxes and magnitudes of `sample`."""
    stars = StarBlocks.from_shard(prepared.get_shard(range(len(prepared.row_index))))
    blocks, cells = np.flatnonzero(stars.sample == sample), []
    low, high, sin_b = (stars.values[blocks, row] for row in (MIN_X, MAX_X, SIN_B))
    for cell in range(_DISTANCE_CELL_COUNT):
        x = low + (high - low) * np.float32((cell + 0.5) / _DISTANCE_CELL_COUNT)
        nu = compute_tracer_densities(population, (1000 * np.exp(-x) * sin_b).ravel()).sum(axis=0)
        cells.append(compute_log_weights(stars, blocks, x).ravel() + np.log(nu + 1e-300))
    x = low.ravel() + (high - low).ravel() * draw_from_cells(np.array(cells), draw_count, rng)
    row_index = prepared.row_index[blocks].ravel()
    return np.exp(-x[:, np.argsort(row_index)[np.count_nonzero(row_index < 0) :]])


def _predict_sample(
    sample: LocalSample, part: PreparedSample, population: Array, distances: Array, rng: Generator
) -> SamplePrediction:
    selected, stars = part.selected, part.selected.catalogue
    velocities = _predict_velocities(sample, part, population, distances[1:], rng)
    if part.area is None:
        return SamplePrediction(sample, selected, velocities)
    edges = np.linspace(part.area[0, 0], part.area[0, -1], _HEIGHT_CELL_COUNT + 1)
    z = (edges[1:] + edges[:-1]) / 2
    area = np.interp(z, *part.area)
    weight = area * compute_tracer_densities(population, z).sum(axis=0)
    heights = HeightPrediction(
        1000 * distances[0] * np.sin(stars.b), z, area, weight / weight.sum()
    )
    luminosity = load_luminosity(sample.selection.luminosity, stars.band)
    errors, mock = estimate_parallax_errors(sample, stars), None
    if not sample.selection.effective_area:
        error_model = build_matching_error_model(stars, errors)
        survey = Survey(sample, selected.sky, selected.dust, error_model)
        simulator = SampleSimulator(survey, luminosity, part.mixture)
        table = simulator.draw_stars(population, choose_mock_size(len(stars)), rng)
        mock = convert_mock_to_catalogue(table, sample)
    return SamplePrediction(sample, selected, velocities, heights, luminosity, errors, mock)


def _predict_velocities(
    sample: LocalSample, part: PreparedSample, population: Array, distances: Array, rng: Generator
) -> VelocityPrediction | None:
    """Replicate W for the fitted stars that have a radial velocity or the lowest latitudes."""
    stars = part.selected.catalogue
    if sample.velocities.use == "latitude":
        stars = replace(stars, radial_velocity_error=np.full(len(stars), np.nan))
    is_low = abs(stars.b) <= max(_LOW_LATITUDE, np.quantile(abs(stars.b), 0.25))
    used = (stars.parallax > 0) & (is_low | np.isfinite(stars.radial_velocity_error))
    used &= has_velocity(stars, sample.velocities)
    if not used.any():
        return None
    stars, replicates = stars.take_rows(used), []
    for distance in distances[:, used]:
        velocity = draw_velocities(population, part.mixture, 1000 * distance * np.sin(stars.b), rng)
        replicates.append(_estimate_w(remeasure_stars(stars, distance, velocity, rng)))
    height = 1000 * np.sin(stars.b) / stars.parallax
    return VelocityPrediction(height, _estimate_w(stars), np.array(replicates))


def _estimate_w(stars: Catalogue) -> Array:
    """Return W (km/s). Without a radial velocity, assume no motion in the plane."""
    v_b, cos = compute_tangential_velocities(stars)[1], np.cos(stars.b)
    has_radial = np.isfinite(stars.radial_velocity_error)
    return np.where(has_radial, v_b * cos + stars.radial_velocity * np.sin(stars.b), v_b / cos)
