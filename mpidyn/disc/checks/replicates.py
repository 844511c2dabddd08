"""Posterior predictive replicates of the stars' motions, conditional on their other data.

Li & Binney's "velocities at the locations of real stars" (their figures 11 and 12), with each
star's true distance drawn too, since a parallax error scales a tangential velocity.
"""

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.special import expit

from mpidyn.catalogue.star_catalogue import Catalogue
from mpidyn.disc import kinematics
from mpidyn.disc.df import Shape
from mpidyn.disc.draws import draw_outlier_velocities, velocities_at
from mpidyn.disc.galaxy import Galaxy
from mpidyn.disc.kinematics import CELL_COUNT, Star
from mpidyn.disc.normalisation.density import build_density_integrals
from mpidyn.disc.outliers import compute_outlier_log_density
from mpidyn.disc.parameters import OUTLIER_FRACTION
from mpidyn.disc.preparation.star_table import build_star_rows, compute_luminosity_factors
from mpidyn.disc.settings import DiscSettings
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.grid_sampling import draw_from_cells
from mpidyn.numerics.jit import jit_kernel
from mpidyn.selection.convolved_luminosity import ConvolvedLuminosityFunction
from mpidyn.selection.luminosity import load_luminosity
from mpidyn.selection.sample import SelectedSample
from mpidyn.selection.survey_simulator import remeasure_stars

_R = np.geomspace(0.5, 40.0, 64)
_Z = 0.04 * np.sinh(np.linspace(0.0, 6.0, 24))


def compute_log_density(galaxy: Galaxy, shape: Shape, R: Array, z: Array) -> Array:
    """Return ln ρ up to a constant, at a few hundred positions (kpc)."""
    integrals = build_density_integrals(galaxy, shape, R, z, level=0)
    return integrals.compute_logs(np.array([shape])).ravel()[: len(R)]


def draw_replicates(
    settings: DiscSettings,
    galaxy: Galaxy,
    selected: SelectedSample,
    point: Array,
    count: int,
    rng: np.random.Generator,
) -> list[Catalogue]:
    """Draw `count` catalogues of these stars with motions from the model, without binaries."""
    stars, shape = selected.catalogue, galaxy.shape(point)
    rows = build_star_rows(stars, radial=False)
    cells, l, b = Star(*rows.T), stars.l, stars.b
    centres = cells.first_edge + cells.cell_width * (np.arange(CELL_COUNT)[:, None] + 0.5)
    R, z, _, _ = galaxy.to_positions(l, b, 1 / centres)
    log_weight = np.empty(R.shape)
    _fill_position_weights(rows, _compute_luminosity(settings, selected, rows), log_weight)
    disc = log_weight + _interpolate_log_density(galaxy, shape, R, abs(z))
    fraction = draw_from_cells(disc, count, rng)
    is_outlier = np.zeros(fraction.shape, bool)
    if settings.outliers.allow:
        outlier = log_weight + compute_outlier_log_density(R, z)
        probability = point[OUTLIER_FRACTION]
        if settings.selection.kind == "full":
            log_odds = np.logaddexp.reduce(outlier) - np.logaddexp.reduce(disc)
            probability = _compute_outlier_probabilities(log_odds, probability)
        is_outlier = rng.random(fraction.shape) < probability
        fraction = np.where(is_outlier, draw_from_cells(outlier, count, rng), fraction)

    distances = 1 / (cells.first_edge + cells.cell_width * CELL_COUNT * fraction)
    R, z, _, _ = galaxy.to_positions(l, b, distances)
    velocity = velocities_at(galaxy, shape, R.ravel(), z.ravel(), rng).reshape(3, count, -1)
    dispersion = settings.outliers.dispersion
    velocity[:, is_outlier] = draw_outlier_velocities(is_outlier.sum(), dispersion, rng)
    true = (galaxy.to_heliocentric(l, b, s, velocity[:, i]) for i, s in enumerate(distances))
    return [remeasure_stars(stars, s, v, rng) for s, v in zip(distances, true, strict=True)]


def _compute_luminosity(settings: DiscSettings, selected: SelectedSample, rows: Array) -> Array:
    stars, dust = selected.catalogue, selected.dust
    if settings.selection.kind == "velocities":
        return np.ones((len(stars), CELL_COUNT), np.float32)
    function = load_luminosity(settings.selection.luminosity, stars.band, "ob")
    convolved = ConvolvedLuminosityFunction.from_luminosity(function, dust.scatter)
    factors = compute_luminosity_factors(stars, rows, dust, convolved)
    factors[~factors.any(axis=1)] = 1  # a star that the fit excluded is located by its parallax
    return factors


def _interpolate_log_density(galaxy: Galaxy, shape: Shape, R: Array, z: Array) -> Array:
    table = compute_log_density(galaxy, shape, np.repeat(_R, len(_Z)), np.tile(_Z, len(_R)))
    table = np.maximum(table, table.max() - 300).reshape(len(_R), len(_Z))
    at = [np.interp(x, knots, np.arange(len(knots))) for x, knots in ((R, _R), (z, _Z))]
    return map_coordinates(table, at, order=1, mode="nearest")


def _compute_outlier_probabilities(log_odds: Array, fraction: float) -> Array:
    """Scale the odds so that the mean outlier probability is `fraction`."""
    low, high = -1000.0, 1000.0
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if expit(log_odds + middle).mean() < fraction else (low, middle)
    return expit(log_odds + low)


@jit_kernel
def _fill_position_weights(stars: Array, luminosity: Array, out: Array) -> None:
    for s in range(len(stars)):
        star = kinematics.get_star(stars[s])
        for i in range(CELL_COUNT):
            parallax = kinematics.get_cell_centre(star, i)
            out[i, s] = kinematics.compute_log_position_weight(star, luminosity[s], parallax)
