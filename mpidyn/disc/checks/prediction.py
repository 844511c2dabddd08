"""The disc model's posterior predictions, and their comparison with the stars."""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from mpidyn.analysis import chi_square
from mpidyn.astro.frames import KMS_PER_MASYR_KPC
from mpidyn.catalogue.star_catalogue import Catalogue
from mpidyn.disc.checks.replicates import draw_replicates
from mpidyn.disc.galaxy import Galaxy
from mpidyn.disc.mock import DiscSimulator
from mpidyn.disc.parameters import RV_OFFSET, RV_SCATTER
from mpidyn.disc.settings import DiscSettings
from mpidyn.interfaces.checks import Check
from mpidyn.interfaces.model import CheckResults
from mpidyn.interfaces.result import FitResult
from mpidyn.numerics.arrays import Array
from mpidyn.predictive.counts import (
    CellCounts,
    check_magnitudes,
    choose_bin_count,
    compute_height_edges,
    count_by_hemisphere,
    count_sky_cells,
)
from mpidyn.predictive.outcomes import (
    CAUSE_DF_FORM,
    CAUSE_DISEQUILIBRIUM,
    CAUSE_DUST,
    CAUSE_INCOMPLETENESS,
    CAUSE_LUMINOSITY,
    build_check,
    merge_checks,
)
from mpidyn.predictive.preparation import (
    build_matching_error_model,
    choose_mock_size,
    choose_replicate_count,
    compute_tangential_velocities,
    convert_mock_to_catalogue,
    draw_check_point,
    thin_stars,
)
from mpidyn.predictive.proper_motion_convention import check_proper_motion_convention
from mpidyn.predictive.velocity_tails import check_velocity_tails
from mpidyn.selection.error_distribution import estimate_parallax_errors
from mpidyn.selection.parallax_errors import ParallaxErrors
from mpidyn.selection.sample import SelectedSample, select_sample
from mpidyn.settings.common import MockSettings

L, B, LOS = range(3)
"""The rows of `ProjectedSample.velocity`."""

BINARIES = "binaries"
_TAIL_REPLICATE_COUNT = 3


def _stack_velocities(stars: Catalogue) -> Array:
    """Return the heliocentric velocities along l, b and the line of sight (km/s): (3, star)."""
    return np.vstack([compute_tangential_velocities(stars), stars.radial_velocity])


class ProjectedSample:
    """The stars with positive parallaxes, at the distances of those parallaxes (kpc, km/s)."""

    def __init__(self, stars: Catalogue, galaxy: Galaxy) -> None:
        stars = stars.take_rows(stars.parallax > 0)
        self.stars, self.galaxy, self.velocity = stars, galaxy, _stack_velocities(stars)
        self.R, self.z, self._x, self._y = galaxy.to_positions(stars.l, stars.b, 1 / stars.parallax)
        self.phi = np.degrees(np.arctan2(self._y, -self._x))  # from the Sun, along the rotation

    def to_cylindrical(self, velocity: Array) -> Array:
        """Galactocentric v_R and v_φ (..., 2, star) from rows like those of `velocity`."""
        l, b, x, y = self.stars.l, self.stars.b, self._x, self._y
        v_l, v_b, v_los = np.moveaxis(velocity, -2, 0)
        outward = v_los * np.cos(b) - v_b * np.sin(b)
        u = outward * np.cos(l) - v_l * np.sin(l) + self.galaxy.sun.u
        v = outward * np.sin(l) + v_l * np.cos(l) + self.galaxy.sun.v
        return np.stack([u * x + v * y, u * y - v * x], axis=-2)


class DiscPrediction(NamedTuple):
    selected: SelectedSample
    sample: ProjectedSample
    single: Array  # (replicate, 3, star): velocities at the stars' positions, without binaries
    replicates: Array  # with the fit's own scatter in v_los, if it has any
    # A fit of velocities alone predicts no positions.
    errors: ParallaxErrors | None
    mock: ProjectedSample | None


def compute_checks(result: FitResult) -> CheckResults:
    settings = cast(DiscSettings, result.settings)
    prediction = compute_prediction(settings, *draw_check_point(result))
    return CheckResults(tuple(run_checks(prediction)), prediction)


def compute_prediction(
    settings: DiscSettings, point: Array, rng: np.random.Generator
) -> DiscPrediction:
    selected = thin_stars(select_sample(settings, settings.sun.radius), rng)
    stars, errors, mock = selected.catalogue, None, None
    if settings.selection.kind == "full":
        size = MockSettings(stars=choose_mock_size(len(stars)))
        simulator = DiscSimulator(settings.model_copy(update={"mock": size}))
        galaxy = simulator.galaxy
        errors = estimate_parallax_errors(settings, stars, galaxy.sun.radius)
        error_model = build_matching_error_model(stars, errors)
        survey = replace(simulator.survey, dust=selected.dust, sky=selected.sky)
        simulator.survey = replace(survey, errors=error_model)
        table = simulator.draw_catalogue(point, rng)
        mock = ProjectedSample(convert_mock_to_catalogue(table, settings), galaxy)
    else:
        galaxy = Galaxy.from_settings(settings)
    sample = ProjectedSample(stars, galaxy)
    selected = selected._replace(catalogue=sample.stars)
    count = choose_replicate_count(len(stars))
    copies = draw_replicates(settings, galaxy, selected, point, count, rng)
    single = np.array([_stack_velocities(copy) for copy in copies])
    replicates = single.copy()
    if settings.velocities.radial:
        single[:, LOS] -= point[RV_OFFSET]
        replicates[:, LOS] = rng.normal(single[:, LOS], point[RV_SCATTER])
    return DiscPrediction(selected, sample, single, replicates, errors, mock)


def run_checks(prediction: DiscPrediction) -> list[Check]:
    sample, checks = prediction.sample, []
    count, height = len(sample.R), abs(sample.z)
    if mock := prediction.mock:
        statistic = count_sky_cells(sample.stars, mock.stars).statistic
        suspects = CAUSE_DUST, CAUSE_INCOMPLETENESS
        checks += build_check("counts across the sky", statistic, *suspects)
        bin_count = choose_bin_count(int(count**0.5), 8, 10)
        observed, expected = (np.array([each.R, each.phi]) for each in (sample, mock))
        counts = CellCounts.from_values(observed, expected, (bin_count, bin_count))
        checks += build_check("counts in R and φ", counts.statistic, CAUSE_DUST, "spiral structure")
        suspects = CAUSE_DUST, CAUSE_LUMINOSITY
        checks += check_magnitudes(sample.stars, mock.stars, *suspects)
        edges = compute_height_edges(sample.z, 8)
        halves = (count_by_hemisphere(projected.z, edges) for projected in (sample, mock))
        name, statistic = "north against south, counts", chi_square.compare_counts(*halves)
        checks += build_check(name, statistic, CAUSE_DUST, CAUSE_DISEQUILIBRIUM)

    for row, name, causes in (
        (L, "v_l", (CAUSE_DISEQUILIBRIUM, "the assumed potential")),
        (B, "v_b", (CAUSE_DISEQUILIBRIUM, CAUSE_DF_FORM)),
        (LOS, "v_los", (BINARIES, CAUSE_DISEQUILIBRIUM)),
    ):
        is_measured = np.isfinite(sample.velocity[row])
        if is_measured.any():
            R, replicates = sample.R[is_measured], prediction.replicates[:, row, is_measured]
            scores = chi_square.compute_rank_scores(sample.velocity[row, is_measured], replicates)
            ring_count = choose_bin_count(len(R), 6, 200)
            edges = chi_square.compute_quantile_edges(R, ring_count)
            statistic = chi_square.compare_scores(scores, chi_square.find_bins(R, edges))
            checks += build_check(f"{name} against radius", statistic, *causes)
    scores = chi_square.compute_rank_scores(sample.velocity[B], prediction.replicates[:, B])[:, :2]
    layer = chi_square.find_bins(height, compute_height_edges(height, 5))
    statistic = chi_square.contrast_scores(scores, layer, sample.z > 0)
    checks += build_check("north against south, velocities", statistic, CAUSE_DISEQUILIBRIUM)
    catalogue_checks = _check_catalogue_motions(sample.stars, prediction.replicates)
    return merge_checks(checks, catalogue_checks)


def _check_catalogue_motions(stars: Catalogue, replicates: Array) -> list[Check]:
    """Check the convention and the tails, given the model's velocities (replicate, 3, star)."""
    catalogues = []
    for velocity in replicates[:_TAIL_REPLICATE_COUNT]:
        motion = (velocity[:LOS] * stars.parallax / KMS_PER_MASYR_KPC).T
        catalogues.append(replace(stars, proper_motion=motion, radial_velocity=velocity[LOS]))
    streaming = np.median(replicates[:, :LOS], axis=0)
    convention = check_proper_motion_convention(stars, streaming)
    return convention + check_velocity_tails(stars, catalogues)
