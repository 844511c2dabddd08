"""Simulated observation of model stars: dust, errors, completeness and cuts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from astropy.table import Column, Table

from mpidyn.astro.distance_modulus import distance_to_modulus
from mpidyn.astro.frames import (
    KMS_PER_MASYR_KPC,
    compute_proper_motion_rotation,
    convert_to_equatorial,
)
from mpidyn.catalogue.star_catalogue import Catalogue
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array
from mpidyn.selection.cuts import ObservedStars, evaluate_selection
from mpidyn.selection.dust.extinction import Dust, load_dust
from mpidyn.selection.error_model import ErrorModel, load_error_model
from mpidyn.selection.sky import SkySelection
from mpidyn.settings.sample import SampleSettings
from mpidyn.settings.selection import SelectionSettings

_CHEAP_CUT_KEYS = {"kind", "parallax", "min_parallax_over_error", "min_magnitude", "max_magnitude"}


@dataclass(frozen=True, eq=False)
class Survey:
    """The selection, dust and measurement errors of one sample."""

    sample: SampleSettings
    sky: SkySelection
    dust: Dust
    errors: ErrorModel
    sun_radius: float | None = None

    @classmethod
    def from_settings(
        cls, sample: SampleSettings, errors: Path | str, sun_radius: float | None = None
    ) -> Survey:
        if sample.dust is None:
            raise InputError(
                'dust.kind is not set: dust removes stars from a mock, so set "none", "toy" or '
                '"map" under [dust]'
            )
        band = sample.catalogue.magnitude_band
        dust = load_dust(sample.dust, band, is_disc=sun_radius is not None)
        sky = SkySelection.from_settings(sample.selection, dust, band)
        return cls(sample, sky, dust, load_error_model(errors, sample.catalogue), sun_radius)

    @property
    def band(self) -> str | None:
        return self.sample.catalogue.magnitude_band


class DetectedStars(NamedTuple):
    """Stars that pass the selection, which is independent of their velocities."""

    row: Array  # index into the arguments of `detect_stars`
    l: Array
    b: Array
    distance_kpc: Array
    absolute_magnitude: Array
    extinction: Array
    magnitude: Array
    parallax: Array  # observed, with the offset added (mas)
    template: Array  # index into the error model


def detect_stars(
    l: Array,
    b: Array,
    distance_kpc: Array,
    absolute_magnitude: Array,
    survey: Survey,
    generator: np.random.Generator,
    parallax_deviate: Array | None = None,
) -> DetectedStars:
    """Apply extinction and parallax noise, and return the stars that the survey selects.

    `parallax_deviate` is the parallax noise in standard deviations; by default it is drawn.
    """
    selection, sky, dust = survey.sample.selection, survey.sky, survey.dust
    extinction = dust.compute_extinction(l, b, distance_kpc)
    if dust.scatter:
        extinction *= 1 + dust.scatter * generator.standard_normal(len(l))
    m = absolute_magnitude + distance_to_modulus(distance_kpc) + extinction
    template = survey.errors.draw_templates(m, generator)
    error = survey.errors.compute_parallax_error(m, template)
    total_error = np.sqrt(error**2 + survey.sample.catalogue.parallax_systematic**2)
    if parallax_deviate is None:
        parallax_deviate = generator.standard_normal(len(l))
    measurement = survey.errors.measurement
    parallax = measurement.observe_parallax(1 / distance_kpc, total_error, parallax_deviate)
    observed = ObservedStars(l, b, parallax, measurement.compute_parallax_error(parallax, error), m)

    # Map look-ups and rotations are expensive, so apply the other cuts first.
    cheap = selection.model_dump(include=_CHEAP_CUT_KEYS)
    is_selected = evaluate_selection(SelectionSettings(**cheap), sky, Dust(), observed)
    row = np.flatnonzero(is_selected & np.isfinite(parallax))
    row = row[generator.random(len(row)) < sky.compute_completeness(l[row], b[row], m[row])]
    observed = ObservedStars(*(values[row] for values in observed))
    row = row[evaluate_selection(selection, sky, dust, observed, survey.sun_radius)]
    kept = (l, b, distance_kpc, absolute_magnitude, extinction, m, parallax, template)
    return DetectedStars(row, *(values[row] for values in kept))


def concatenate_detections(batches: Sequence[DetectedStars], count: int) -> DetectedStars:
    """Return the first `count` stars of several batches."""
    return DetectedStars(*(np.concatenate(parts)[:count] for parts in zip(*batches, strict=True)))


def measure_stars(
    stars: DetectedStars, velocity: Array, survey: Survey, generator: np.random.Generator
) -> Table:
    """Return a Gaia archive table of `stars` with heliocentric `velocity` (U, V, W in km/s)."""
    settings = survey.sample.catalogue
    errors = survey.errors.compute_errors(stars.magnitude, stars.template)
    motion, radial = _project_velocity(stars.l, stars.b, stars.distance_kpc, velocity)
    noise = generator.standard_normal((3, len(radial)))
    residual = stars.parallax - 1 / stars.distance_kpc

    to_archive = np.zeros((len(radial), 3, 3))
    to_archive[:, 0, 0] = 1
    to_archive[:, 1:, 1:] = compute_proper_motion_rotation(stars.l, stars.b).transpose(0, 2, 1)
    covariance = (to_archive @ errors.covariance @ to_archive.transpose(0, 2, 1)).T
    motion = np.einsum("nij,jn->in", to_archive[:, 1:, 1:], motion)
    motion += _compute_motion_noise(covariance, settings.parallax_systematic, residual, noise[:2])
    error = np.sqrt([covariance[k, k] for k in range(3)])
    offset = 0.0 if isinstance(settings.parallax_offset, str) else settings.parallax_offset
    ra, dec = convert_to_equatorial(stars.l, stars.b)
    measurement = survey.errors.measurement
    measured, measured_error = measurement.convert_to_columns(stars.parallax - offset, error[0])

    columns = {
        "source_id": (np.arange(1, len(radial) + 1), None),
        "ra": (np.degrees(ra), "deg"),
        "dec": (np.degrees(dec), "deg"),
        "l": (np.degrees(stars.l) % 360, "deg"),
        "b": (np.degrees(stars.b), "deg"),
        measurement.name: (measured, measurement.unit),
        f"{measurement.name}_error": (measured_error, measurement.unit),
        "pmra": (motion[0], "mas/yr"),
        "pmra_error": (error[1], "mas/yr"),
        "pmdec": (motion[1], "mas/yr"),
        "pmdec_error": (error[2], "mas/yr"),
        "parallax_pmra_corr": (covariance[0, 1] / (error[0] * error[1]), None),
        "parallax_pmdec_corr": (covariance[0, 2] / (error[0] * error[2]), None),
        "pmra_pmdec_corr": (covariance[1, 2] / (error[1] * error[2]), None),
        "radial_velocity": (radial + errors.radial_velocity * noise[2], "km/s"),
        "radial_velocity_error": (errors.radial_velocity, "km/s"),
        settings.magnitude_column: (stars.magnitude, "mag"),
        "true_distance": (stars.distance_kpc, "kpc"),
        "true_absolute_magnitude": (stars.absolute_magnitude, "mag"),
        "true_extinction": (stars.extinction, "mag"),
        "true_u": (velocity[:, 0], "km/s"),
        "true_v": (velocity[:, 1], "km/s"),
        "true_w": (velocity[:, 2], "km/s"),
        "true_radial_velocity": (radial, "km/s"),
    }
    return Table([Column(values, name, unit=unit) for name, (values, unit) in columns.items()])


def remeasure_stars(
    stars: Catalogue, distance_kpc: Array, velocity: Array, generator: np.random.Generator
) -> Catalogue:
    """Return `stars` with motions simulated from these distances, (U, V, W) and their errors."""
    motion, radial = _project_velocity(stars.l, stars.b, distance_kpc, velocity)
    noise, residual = generator.standard_normal((3, len(stars))), stars.parallax - 1 / distance_kpc
    motion += _compute_motion_noise(stars.covariance.T, 0.0, residual, noise[:2])
    radial += stars.radial_velocity_error * noise[2]
    return replace(stars, proper_motion=motion.T, radial_velocity=radial)


def _project_velocity(
    l: Array, b: Array, distance_kpc: Array, velocity: Array
) -> tuple[Array, Array]:
    """Return (μ_l*, μ_b) in mas/yr, and the radial velocity in km/s."""
    u, v, w = velocity.T
    cos_l, sin_l, cos_b, sin_b = np.cos(l), np.sin(l), np.cos(b), np.sin(b)
    outward = u * cos_l + v * sin_l
    tangential = np.array([v * cos_l - u * sin_l, w * cos_b - outward * sin_b])
    return tangential / (KMS_PER_MASYR_KPC * distance_kpc), outward * cos_b + w * sin_b


def _compute_motion_noise(
    covariance: Array, systematic: float, residual: Array, normal: Array
) -> Array:
    """Return proper-motion noise conditional on each parallax's `residual` (mas)."""
    cross_covariance = covariance[0, 1:]
    gain = cross_covariance / (covariance[0, 0] + systematic**2)
    (xx, xy), (_, yy) = covariance[1:, 1:] - gain[:, None] * cross_covariance
    x = np.sqrt(xx) * normal[0]
    y = xy / xx * x + np.sqrt(yy - xy**2 / xx) * normal[1]
    return gain * residual + np.array([x, y])
