from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from astropy.table import Table
from scipy.special import ndtr, ndtri

from mpidyn.errors import InputError
from mpidyn.local.normalisation.effective_area import EffectiveAreaIntegrator
from mpidyn.local.prepare import prepare_data
from mpidyn.pipeline.model_settings import read_settings
from mpidyn.selection.completeness import CompletenessMap
from mpidyn.selection.dust.compact_map import DustMap
from mpidyn.selection.dust.extinction import Dust, load_dust
from mpidyn.selection.luminosity import LuminosityFunction
from mpidyn.selection.parallax_errors import ERROR_PERCENTILES, ParallaxErrors
from mpidyn.selection.sky import SkySelection
from tests.local import brute_force
from tests.local.cases import (
    LUMINOSITY,
    POINT,
    attach_stars,
    build_likelihood,
    build_noisy_stars,
    build_settings,
    compute_totals,
    write_table,
)

ERRORS = ParallaxErrors(np.zeros(1), np.log(0.6 + ERROR_PERCENTILES / 100)[None])  # about 20%
COMPLETENESS = CompletenessMap(np.random.default_rng(2).random((12, 2)), np.array([9.0, 11.5]))


def draw_selected_heights(sky, dust):
    """Return heights and importance weights of the selected stars of a uniform population."""
    generator, n = np.random.default_rng(3), 3_000_000
    s = 0.05 * 20 ** generator.random(n)
    absolute = generator.uniform(0, 8, n)
    observed = 1 / s + np.hypot(generator.uniform(0.6, 1.6, n), 0.3) * generator.normal(size=n)
    s, absolute, observed = (a[(observed > 5) & (observed < 12)] for a in (s, absolute, observed))
    l, b = generator.uniform(0, 2 * np.pi, len(s)), np.arcsin(generator.uniform(-1, 1, len(s)))
    extinction = dust.compute_extinction(l, b, s) * (
        1 + dust.scatter * generator.normal(size=len(s))
    )
    m = absolute + 5 * np.log10(100 * s) + extinction
    inferred = m - 5 * np.log10(100 / observed) - dust.compute_extinction(l, b, 1 / observed)
    weight = (
        s**3
        * np.interp(absolute, *LUMINOSITY)
        * sky.compute_completeness(l, b, m)
        * (abs(inferred - 4) < 1)
    )
    return 1000 * s * np.sin(b), weight / weight.sum()


@pytest.mark.parametrize("dust", [{}, {"dust.kind": "toy", "dust.scale": 4, "dust.scatter": 0.2}])
def test_area_matches_monte_carlo_integration(tmp_path, dust):
    cuts = {"selection.max_magnitude": 11.0, "selection.latitude": [-50, 90]}
    settings = build_settings(tmp_path, cuts | dust)
    sky = SkySelection(settings.selection, load_dust(settings.dust), COMPLETENESS)
    integrator = EffectiveAreaIntegrator(
        sky, LuminosityFunction(*map(np.array, LUMINOSITY)), ERRORS, 0.3
    )
    height, weight = draw_selected_heights(sky, sky.dust)

    def compute_max_z_score(integrator):
        z, area = integrator.compute_area()
        z_scores = []
        for f in (np.tanh, lambda x: np.exp(-(x**2)), lambda x: np.exp(-(x**2) / 9)):
            mean = weight @ f(height / 60)
            error = np.linalg.norm(weight * (f(height / 60) - mean))
            z_scores.append(abs(np.trapezoid(area * f(z / 60), z) - mean) / error)
        return max(z_scores)

    assert compute_max_z_score(integrator) < 3.5
    exact = ParallaxErrors(np.zeros(1), ERRORS.log_error - 5)
    assert compute_max_z_score(replace(integrator, errors=exact)) > 6
    if dust:
        assert compute_max_z_score(replace(integrator, sky=replace(sky, dust=Dust()))) > 6


@pytest.mark.parametrize("ratio", [20.0, 25.0, 30.0])
def test_area_includes_parallax_over_error_cut(tmp_path, ratio):
    cuts = {"selection.min_parallax_over_error": ratio, "selection.absolute_magnitude": ""}
    sky = SkySelection(build_settings(tmp_path, cuts).selection, Dust(), None)
    error = 0.21 + 0.07 * np.exp(0.9 * ndtri(ERROR_PERCENTILES / 100))[:, None]
    errors = ParallaxErrors(np.zeros(1), np.log(error.T))
    integrator = EffectiveAreaIntegrator(
        sky, LuminosityFunction(*map(np.array, LUMINOSITY)), errors, 0
    )
    z, area = integrator.compute_area()

    s, min_parallax = np.linspace(30, 400, 2000), np.clip(ratio * error, 5, 12)
    passing = (ndtr((12 - 1000 / s) / error) - ndtr((min_parallax - 1000 / s) / error)).sum(axis=0)
    mean_square = np.average(s**2 / 3, weights=s**2 * passing)
    # An error of 0.1% here is 0.1 sigma in the density from 20,000 stars.
    assert np.trapezoid(area * z**2, z) == pytest.approx(mean_square, rel=1e-3)


def test_box_completeness_equals_magnitude_cuts(tmp_path):
    def interpolate_area(completeness, cuts):
        sky = SkySelection(build_settings(tmp_path, cuts).selection, Dust(), completeness)
        integrator = EffectiveAreaIntegrator(
            sky, LuminosityFunction(*map(np.array, LUMINOSITY)), ERRORS, 0.3
        )
        return np.interp(np.arange(300.0), *integrator.compute_area())

    box = CompletenessMap(np.tile([0.0, 1, 1, 0], (12, 1)), np.array([8.999, 9, 10, 10.001]))
    by_cuts = interpolate_area(
        None, {"selection.min_magnitude": 9.0, "selection.max_magnitude": 10.0}
    )
    assert interpolate_area(box, {}) == pytest.approx(by_cuts, abs=1e-3 * by_cuts.max())
    assert interpolate_area(None, {}) != pytest.approx(by_cuts, abs=0.05 * by_cuts.max())


def test_area_of_a_shell_is_exact(tmp_path):
    sky = SkySelection(build_settings(tmp_path).selection, Dust(), None)
    exact = ParallaxErrors(np.zeros(1), ERRORS.log_error - 9)
    z, area = EffectiveAreaIntegrator(
        sky, LuminosityFunction(*map(np.array, LUMINOSITY)), exact, 0
    ).compute_area()
    shell = np.maximum(200**2 - z**2, 0) - np.maximum((1000 / 12) ** 2 - z**2, 0)
    assert area == pytest.approx(shell / np.trapezoid(shell, z), abs=2e-3 * area.max())


def compute_ring_artefact(z, nside):
    """Return the relative error near z = 0 of a sum over HEALPix rings, on a 1 pc grid.

    The ring at b = 0 has no thickness, so all its stars are in one row.
    """
    distance = np.arange(40, 400, 0.02)
    stars = distance**2 * (
        ndtr((12.5 - 1000 / distance) / 0.45) - ndtr((6.25 - 1000 / distance) / 0.45)
    )
    heights = np.outer(np.arange(-40, 41) * 2 / (3 * nside), distance)
    rows = [(np.clip(1 - abs(heights - row), 0, None) @ stars).sum() for row in range(7)]
    return np.interp(abs(z), range(7), np.divide(rows, rows[-1]))


def test_area_matches_the_reference(shared_data):
    """The reference has the 2% artefact near z = 0 of a sum over HEALPix rings at nside 256."""
    settings = read_settings(shared_data.parent / "inputs/tgas-like.toml")
    z, area = prepare_data(settings).shared["area_0"]
    expected = Table.read(shared_data / "tgas-like/expected_area.ecsv")
    actual = np.interp(expected["z"], z, area, 0, 0)
    excess = (actual * compute_ring_artefact(expected["z"], 256) - expected["area"]) / expected[
        "area"
    ].max()
    assert abs(excess).max() < 0.005


def build_table_settings(directory, changes):
    table = write_table(directory / "area.ecsv", z=[150.0, -200.0, 20.0], area=[0.0, 1.0, 3.0])
    uncut = {"selection.parallax": "", "selection.absolute_magnitude": ""}
    settings = build_settings(directory, uncut | {"selection.effective_area": table} | changes)
    return attach_stars(settings, build_noisy_stars(), directory)


@pytest.mark.parametrize(("latitude", "low", "high"), [("", -200, 150), ([0, 90], 0, 150)])
def test_area_table_is_integrated_over_selected_hemispheres(tmp_path, latitude, low, high):
    model = build_likelihood(
        prepare_data(build_table_settings(tmp_path, {"selection.latitude": latitude}))
    )
    z = np.linspace(low, high, 100_001)
    area = np.interp(z, [-200, 20, 150], [1, 3, 0])
    density = np.exp(brute_force.compute_log_densities(POINT, z)).sum(axis=0)
    expected = np.trapezoid(area * density, z) / np.trapezoid(area, z)
    assert compute_totals(model, POINT)[0, 1] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("key", "value"), [("latitude", [10, 90]), ("max_magnitude", 10.0)])
def test_area_table_rejects_other_cuts(tmp_path, key, value):
    with pytest.raises(InputError, match=f"selection.{key}: a table"):
        prepare_data(build_table_settings(tmp_path, {f"selection.{key}": value}))


@pytest.mark.parametrize("cell_count", [12, 8])
def test_area_table_rejects_incomplete_dust_map(tmp_path, cell_count):
    quanta, path = np.ones((cell_count, 2), np.uint16), tmp_path / "dust.h5"
    DustMap(
        np.ones(cell_count, int),
        np.arange(cell_count),
        np.array([4.0, 9]),
        quanta,
        np.ones(cell_count),
    ).write(path)
    settings = build_table_settings(tmp_path, {"dust.kind": "map", "dust.path": path})
    with nullcontext() if cell_count == 12 else pytest.raises(InputError, match="off the dust map"):
        assert prepare_data(settings).cuts[-1].stars == 24
