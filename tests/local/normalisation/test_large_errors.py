"""Rare parallax errors that are comparable with the lower parallax limit."""

import numpy as np
import pytest
from scipy.special import ndtr

from mpidyn.local.normalisation.effective_area import EffectiveAreaIntegrator
from mpidyn.local.population import compute_tracer_densities
from mpidyn.local.prepare import prepare_data
from mpidyn.local.profiles import convert_to_populations
from mpidyn.local.simulation.simulator import SampleSimulator, build_simulator
from mpidyn.pipeline.model_settings import read_settings
from mpidyn.selection.dust.extinction import Dust
from mpidyn.selection.luminosity import load_luminosity
from mpidyn.selection.parallax_errors import ERROR_PERCENTILES, ParallaxErrors
from mpidyn.selection.sky import SkySelection
from tests.local.cases import (
    POINT,
    attach_stars,
    build_noisy_stars,
    build_settings,
    compute_z_scores,
)

PARALLAX_CUT_ONLY = {"selection.parallax": [5, 20], "selection.absolute_magnitude": ""}


def test_hipparcos_is_accepted(shared_data):
    prepared = prepare_data(read_settings(shared_data.parent / "inputs/hipparcos.toml"))
    assert prepared.cuts[-1].stars == 1721 + 1827


def test_area_matches_a_sum_over_every_percentile(tmp_path):
    changes = {"selection.max_magnitude": 8.0, "selection.luminosity": ""}
    cuts = build_settings(tmp_path, PARALLAX_CUT_ONLY | changes).selection
    luminosity = load_luminosity(None, "V")
    error = 0.3 + ERROR_PERCENTILES / 250
    error[-3:] = 2.0, 4.0, 8.8
    errors = ParallaxErrors(np.zeros(1), np.log(error)[None])
    z, area = EffectiveAreaIntegrator(
        SkySelection(cuts, Dust(), None), luminosity, errors, 0
    ).compute_area()

    s = np.geomspace(10, 10_000, 4000)
    passing = ndtr((20 - 1000 / s) / error[:, None]) - ndtr((5 - 1000 / s) / error[:, None])
    count = s**3 * passing.sum(axis=0) * luminosity.compute_cumulative(13 - 5 * np.log10(s))
    for height in (100, 1000):
        expected = np.average(height / s * -np.expm1(-s / height), weights=count)
        assert np.trapezoid(area * np.exp(-abs(z) / height), z) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("rank", [2000, -1], ids=["median-magnitude", "faintest"])
def test_result_is_insensitive_to_one_large_error(tmp_path, rank):
    settings = build_settings(
        tmp_path, PARALLAX_CUT_ONLY | {"mock.stars": 4000, "mock.errors": "tgas"}
    )
    stars = build_simulator(settings)(POINT, np.random.default_rng(1))
    expected = compute_z_scores(attach_stars(settings, stars, tmp_path))
    stars["parallax_error"][np.argsort(stars["phot_g_mean_mag"])[rank]] = 8.8
    assert compute_z_scores(attach_stars(settings, stars, tmp_path)) == pytest.approx(
        expected, abs=0.1
    )


def test_mock_includes_distant_stars_with_large_errors(tmp_path):
    donors = build_noisy_stars(40)
    donors["parallax_error"] = error = np.where(np.arange(40) == 7, 1.15, 0.3)
    donors.write(tmp_path / "donors.fits")
    changes = {"mock.errors": str(tmp_path / "donors.fits")}
    settings = build_settings(tmp_path, PARALLAX_CUT_ONLY | changes)
    population = convert_to_populations(settings, POINT)[0, 0]
    simulator = SampleSimulator.from_settings(settings, settings)
    assert simulator.cells.tails is not None
    stars = simulator.draw_stars(population, 3000, np.random.default_rng(1))

    s, sin_b = np.geomspace(10, 10_000, 600), np.sinh(np.linspace(-6, 6, 401)) / np.sinh(6)
    density = compute_tracer_densities(population, np.outer(s, sin_b).ravel()).sum(axis=0)
    passing = ndtr((20 - 1000 / s) / error[:, None]) - ndtr((5 - 1000 / s) / error[:, None])
    count = s**3 * passing.sum(axis=0) * np.trapezoid(density.reshape(len(s), -1), sin_b)
    edges = [0, 150, 200, 250, 500, 2000, 10_001]
    expected = len(stars) * np.histogram(s, edges, weights=count / count.sum())[0]
    observed = np.histogram(1000 * stars["true_distance"].data, edges)[0]
    assert expected[-3:].sum() > 20
    assert np.all(abs(observed - expected) < 4 * np.sqrt(expected))
