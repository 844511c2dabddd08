"""Mock catalogues: exact draws from the DF, observed by a survey (Li & Binney §2.1).

Detection depends only on position, so it comes first. Velocities are then rejection-sampled.
"""

import itertools
from collections.abc import Callable

import numpy as np
from astropy.table import Table

from mpidyn.disc.approximation import importance_sampler as sampling
from mpidyn.disc.approximation.importance_sampler import BROAD_WEIGHT, ImportanceSampler
from mpidyn.disc.cells import R_CENTRES, R_EDGES, VOLUMES, Z_CENTRES, Z_EDGES
from mpidyn.disc.df import Shape
from mpidyn.disc.draws import draw_open_uniform, draw_outlier_velocities
from mpidyn.disc.galaxy import MAX_DISTANCE, Galaxy
from mpidyn.disc.outliers import compute_outlier_log_density
from mpidyn.disc.parameters import OUTLIER_FRACTION, RV_OFFSET, RV_SCATTER
from mpidyn.disc.settings import DiscSettings
from mpidyn.disc.sun import validate_sun_velocity
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array
from mpidyn.selection import survey_simulator
from mpidyn.selection.luminosity import load_luminosity
from mpidyn.selection.survey_simulator import DetectedStars, Survey

_BATCH_SIZE = 2**17
_TRY_COUNT = 8  # velocities per detected position
_MIN_BATCH_COUNT = 32  # before the detection rate is validated
_MAX_TRIAL_COUNT = 4e9
_MIN_DETECTED_COUNT = 2000  # for the largest weight to be a reliable bound


def build_simulator(settings: DiscSettings) -> Callable[[Array, np.random.Generator], Table]:
    validate_sun_velocity(settings)
    return DiscSimulator(settings).draw_catalogue


class DiscSimulator:
    def __init__(self, settings: DiscSettings) -> None:
        self.settings, self.galaxy = settings, Galaxy.from_settings(settings)
        errors = settings.mock.errors or "gaia"
        self.survey = Survey.from_settings(settings, errors, self.galaxy.sun.radius)
        self.luminosity = load_luminosity(settings.selection.luminosity, self.survey.band, "ob")

    def draw_catalogue(self, truth: Array, rng: np.random.Generator) -> Table:
        settings, count = self.settings, self.settings.mock.stars
        allow = settings.outliers.allow
        outlier_count = rng.binomial(count, truth[OUTLIER_FRACTION]) if allow else 0
        detected, velocity = self._draw_disc(self.galaxy.shape(truth), count - outlier_count, rng)
        if outlier_count:
            outliers = self._draw_outliers(outlier_count, rng)
            detected = survey_simulator.concatenate_detections([detected, outliers], count)
            drawn = draw_outlier_velocities(outlier_count, settings.outliers.dispersion, rng)
            velocity = np.hstack([velocity, drawn])
        order = rng.permutation(count)
        detected, velocity = _take_stars(detected, order), velocity[:, order]
        outlier = order >= count - outlier_count

        heliocentric = self.galaxy.to_heliocentric(*_get_coordinates(detected), velocity)
        table = survey_simulator.measure_stars(detected, heliocentric, self.survey, rng)
        if settings.velocities.radial:
            noise = rng.normal(-truth[RV_OFFSET], truth[RV_SCATTER], count)
            table["radial_velocity"] += ~outlier * noise
        if settings.outliers.allow:
            table["true_outlier"] = outlier
        return table

    def _draw_disc(
        self, shape: Shape, count: int, rng: np.random.Generator
    ) -> tuple[DetectedStars, Array]:
        """Sample by rejection, with the running maximum of the weights as the bound."""
        sampler = ImportanceSampler(self.galaxy, shape, VOLUMES)
        batches, velocities, scores = [], [], []
        bound, detected_count = -np.inf, 0
        broad = int(_BATCH_SIZE * BROAD_WEIGHT)
        for batch in itertools.count():
            _validate_detection_rate(count, batch, detected_count)
            fractions = draw_open_uniform(rng, 2, _BATCH_SIZE)
            cell = sampler.draw_cells(1, fractions[:, :broad])
            cell = np.append(cell, sampler.draw_cells(0, fractions[:, broad:]))
            detected = self._detect_in_cells(sampler.ring[cell], sampler.layer[cell], rng)
            R, z, _, _ = self.galaxy.to_positions(*_get_coordinates(detected))
            trials = cell[detected.row], detected.row < broad, R, z
            velocity, log_weight = self._draw_velocities(sampler, trials, rng)
            bound = max(bound, log_weight.max(initial=-np.inf))
            detected_count += len(R)

            # A star remains accepted while its score exceeds the bound.
            score = log_weight - np.log(draw_open_uniform(rng, len(R)))
            kept = score > bound
            batches.append(_take_stars(detected, kept))
            velocities.append(sampling.mirror_randomly(shape, R[kept], velocity[:, kept], rng))
            scores.append(score[kept])
            accepted = np.flatnonzero(np.concatenate(scores) > bound)
            if len(accepted) >= count and detected_count >= _MIN_DETECTED_COUNT:
                break
        # Each batch begins with the broad component's draws, so truncation would be biased.
        chosen = rng.choice(accepted, count, replace=False)
        detected = survey_simulator.concatenate_detections(batches, detected_count)
        return _take_stars(detected, chosen), np.hstack(velocities)[:, chosen]

    def _draw_velocities(
        self, sampler: ImportanceSampler, trials: tuple[Array, ...], rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Select one of several velocities by weight; return it and ln of the total weight.

        This multiple-try scheme is exact, and averages down the rare large weights.
        """
        cell, broad, R, z = trials
        cells = np.tile(cell, _TRY_COUNT)
        fractions = draw_open_uniform(rng, 4, len(cells))
        proposals = (proposal.take_cells(cells) for proposal in sampler.velocities)
        narrow, wide = (proposal.compute_quantile(fractions[:3]) for proposal in proposals)
        velocity = np.where(np.tile(broad, _TRY_COUNT), wide, narrow)
        R, z = np.tile([R, z], _TRY_COUNT)
        log_df = sampling.sum_mirrored_df(self.galaxy, sampler.shape, R, z, velocity)
        with np.errstate(divide="ignore"):
            log_weight = log_df + np.log(sampler.compute_weights(cells, velocity))
        gumbel = (log_weight - np.log(-np.log(fractions[3]))).reshape(_TRY_COUNT, len(cell))
        chosen = gumbel.argmax(axis=0) * len(cell) + np.arange(len(cell))
        return velocity[:, chosen], np.logaddexp.reduce(log_weight.reshape(gumbel.shape), axis=0)

    def _draw_outliers(self, count: int, rng: np.random.Generator) -> DetectedStars:
        density = np.exp(compute_outlier_log_density(R_CENTRES[:, None], Z_CENTRES))
        probability = (VOLUMES * density).ravel()
        batches, detected_count = [], 0
        for batch in itertools.count():
            _validate_detection_rate(count, batch, detected_count)
            cell = rng.choice(len(probability), _BATCH_SIZE, p=probability / probability.sum())
            batches.append(self._detect_in_cells(*np.divmod(cell, len(Z_CENTRES)), rng))
            if (detected_count := detected_count + len(batches[-1].row)) >= count:
                break
        return survey_simulator.concatenate_detections(batches, count)

    def _detect_in_cells(
        self, ring: Array, layer: Array, rng: np.random.Generator
    ) -> DetectedStars:
        """Draw a uniform position in each cell, and return the stars that the survey detects."""
        sun, u = self.galaxy.sun, rng.random((4, len(ring)))
        R = np.sqrt(R_EDGES[ring] ** 2 + u[0] * np.diff(R_EDGES**2)[ring])
        z = np.copysign(Z_EDGES[layer] + u[1] * np.diff(Z_EDGES)[layer], u[2] - 0.5) - sun.height
        x, y = sun.radius + R * np.cos(2 * np.pi * u[3]), R * np.sin(2 * np.pi * u[3])
        distance = np.sqrt(x * x + y * y + z * z)
        near = np.flatnonzero(distance < MAX_DISTANCE)
        x, y, z, distance = x[near], y[near], z[near], distance[near]
        l, b = np.arctan2(-y, -x) + np.pi, np.arcsin(z / distance)
        absolute = self.luminosity.draw_magnitudes(len(near), rng)
        detected = survey_simulator.detect_stars(l, b, distance, absolute, self.survey, rng)
        return detected._replace(row=near[detected.row])


def _validate_detection_rate(star_count: int, batch_count: int, detected_count: int) -> None:
    trial_count, required_count = batch_count * _BATCH_SIZE, max(star_count, _MIN_DETECTED_COUNT)
    is_too_slow = required_count * trial_count > _MAX_TRIAL_COUNT * detected_count
    if batch_count >= _MIN_BATCH_COUNT and is_too_slow:
        raise InputError(
            f"mock.stars: only {detected_count:,} of {trial_count:,} trial stars pass "
            "[selection] and [dust]; widen the cuts, or ask for fewer stars"
        )


def _get_coordinates(stars: DetectedStars) -> tuple[Array, Array, Array]:
    return stars.l, stars.b, stars.distance_kpc


def _take_stars(stars: DetectedStars, index: Array) -> DetectedStars:
    return DetectedStars(*(values[index] for values in stars))
