"""Exact draws from the model, observed through the survey (Widmark & Monari, appendix A)."""

from typing import Self

import numpy as np
from astropy.table import Table, vstack
from numpy.random import Generator
from scipy.special import ndtri

from mpidyn.errors import InputError
from mpidyn.interfaces.model import Simulator
from mpidyn.local.normalisation.effective_area import MAX_DISTANCE, UNBOUNDED_MESSAGE
from mpidyn.local.population import VARIANCE, W_SUN, compute_tracer_densities
from mpidyn.local.profiles import convert_to_populations
from mpidyn.local.settings import LocalSample, LocalSettings
from mpidyn.local.simulation.trial_cells import build_trial_cells
from mpidyn.local.stars.horizontal_velocities import draw_horizontal_velocities, load_mixture
from mpidyn.numerics.arrays import Array
from mpidyn.selection import survey_simulator
from mpidyn.selection.luminosity import LuminosityFunction, load_luminosity
from mpidyn.selection.survey_simulator import DetectedStars, Survey

_DEFAULT_MIXTURE = np.array([[1.0, -11.1, -20.0, 34.0**2, 22.0**2, 0.0]])  # the thin disc
_BATCH_SIZE, _MIN_ACCEPTANCE_RATE = 2**15, 2e-4
_MAX_OUTER_FRACTION = 1e-3  # of the stars, beyond 0.9 × MAX_DISTANCE


def build_simulator(settings: LocalSettings) -> Simulator:
    simulators = [SampleSimulator.from_settings(sample, settings) for sample in settings.samples]

    def draw_catalogue(truth: Array, generator: Generator) -> Table:
        pairs = zip(simulators, convert_to_populations(settings, truth)[0], strict=True)
        tables = [sample.draw_stars(row, settings.mock.stars, generator) for sample, row in pairs]
        if len(tables) == 1:
            return tables[0]
        for i, table in enumerate(tables):
            table["source_id"] += i * settings.mock.stars
            table["sample"] = i
        return vstack(tables)

    return draw_catalogue


def draw_velocities(population: Array, mixture: Array, height: Array, rng: Generator) -> Array:
    """Draw heliocentric (u, v, W) in km/s at each `height` above the Sun (pc), from eq. 14."""
    cumulative = compute_tracer_densities(population, height).cumsum(axis=0)
    component = (rng.random(len(height)) * cumulative[-1] > cumulative[:-1]).sum(axis=0)
    w = rng.normal(-population[W_SUN], np.sqrt(population[VARIANCE + component]))
    return np.column_stack([draw_horizontal_velocities(mixture, len(height), rng), w])


class SampleSimulator:
    """Draws one sample by rejection from a uniform population."""

    def __init__(self, survey: Survey, luminosity: LuminosityFunction, mixture: Array) -> None:
        self._survey, self._luminosity, self._mixture = survey, luminosity, mixture
        self.cells = build_trial_cells(survey, luminosity)

    @classmethod
    def from_settings(cls, sample: LocalSample, settings: LocalSettings) -> Self:
        if sample.selection.effective_area:
            raise InputError(
                "selection.effective_area: a mock cannot be drawn from a table of the area; "
                "remove it, and give the sample's cuts under [selection]"
            )
        survey = Survey.from_settings(sample, settings.get_mock_error_source(sample))
        luminosity = load_luminosity(sample.selection.luminosity, sample.catalogue.magnitude_band)
        horizontal = sample.velocities.horizontal
        return cls(survey, luminosity, load_mixture(horizontal) if horizontal else _DEFAULT_MIXTURE)

    def draw_stars(self, population: Array, star_count: int, rng: Generator) -> Table:
        batches, accepted_count = [], 0
        while accepted_count < star_count:
            batches.append(self._draw_batch(population, rng))
            accepted_count += len(batches[-1].row)
            trial_count = _BATCH_SIZE * len(batches)
            if len(batches) >= 30 and accepted_count < _MIN_ACCEPTANCE_RATE * trial_count:
                raise InputError(
                    f"[selection] keeps {accepted_count} of {trial_count:,} model stars, too few "
                    "for a mock; widen the cuts, or check [truth]"
                )
        distances = np.concatenate([batch.distance_kpc for batch in batches])
        if np.mean(distances > 0.9 * MAX_DISTANCE) > _MAX_OUTER_FRACTION:
            raise InputError(UNBOUNDED_MESSAGE)
        stars = survey_simulator.concatenate_detections(batches, star_count)
        height = 1000 * stars.distance_kpc * np.sin(stars.b)
        velocity = draw_velocities(population, self._mixture, height, rng)
        return survey_simulator.measure_stars(stars, velocity, self._survey, rng)

    def _draw_batch(self, population: Array, rng: Generator) -> DetectedStars:
        (cubes, quantiles, tails), weights = self.cells, self.cells.compute_weights()
        cell = np.arange(len(weights)).repeat(rng.multinomial(_BATCH_SIZE, weights / weights.sum()))
        distance, sin_b = np.cbrt(rng.uniform(*cubes[:, cell])), rng.uniform(-1, 1, _BATCH_SIZE)
        density = compute_tracer_densities(population, 1000 * distance * sin_b).sum(axis=0)
        kept = np.flatnonzero(rng.random(_BATCH_SIZE) < density)
        cell, distance, b = cell[kept], distance[kept], np.arcsin(sin_b[kept])
        absolute = self._luminosity.compute_quantile(rng.uniform(*quantiles[:, cell]))
        l = rng.uniform(0, 2 * np.pi, len(kept))
        deviate = None if tails is None else -ndtri(tails[cell] * (1 - rng.random(len(kept))))
        stars = survey_simulator.detect_stars(l, b, distance, absolute, self._survey, rng, deviate)
        order = rng.permutation(len(stars.row))  # the cells are sorted by distance
        return DetectedStars(*(values[order] for values in stars))
