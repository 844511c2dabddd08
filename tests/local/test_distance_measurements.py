"""The local model with distances and moduli in place of parallaxes."""

import numpy as np
import pytest
from scipy.special import logsumexp

from mpidyn.catalogue import distance_measurements as kinds
from mpidyn.local.normalisation.effective_area import EffectiveAreaIntegrator
from mpidyn.local.prepare import prepare_data, prepare_sample
from mpidyn.selection.dust.extinction import Dust
from mpidyn.selection.luminosity import LuminosityFunction
from mpidyn.selection.parallax_errors import ERROR_PERCENTILES, ParallaxErrors
from mpidyn.selection.sky import SkySelection
from tests.catalogue import distance_tables
from tests.local import brute_force, cases

POINTS = np.array([cases.POINT, [0.3, -40, 0.3, 0.6, 9, 14, 30, -20, 2.0]])
VELOCITIES = {"selection.kind": "velocities", "selection.min_parallax_over_error": 4.0}


def integrate_star(stars, row, index, name, has_selection):
    """Return ln L(POINTS[1]) − ln L(POINTS[0]), with the error Gaussian in the column `name`."""
    log_measurement = distance_tables.compute_log_measurement(row, name, brute_force.DISTANCE / 1e3)
    logs = []
    for point in POINTS:
        full, positions = (
            brute_force.compute_integrand(
                stars, index, point, used, None, has_selection, log_measurement
            )[0]
            for used in ([1, 2, 3], [0])
        )
        logs.append(logsumexp(full) - (0 if has_selection else logsumexp(positions)))
    return logs[1] - logs[0]


@pytest.mark.parametrize("name", ["distance", "distance_modulus"])
@pytest.mark.parametrize("changes", [{}, VELOCITIES], ids=["full", "velocities"])
def test_star_likelihoods_match_brute_force(tmp_path, name, changes):
    table = distance_tables.replace_parallaxes(cases.build_noisy_stars(6), name, 0.18)
    settings = cases.build_settings(tmp_path, changes)
    actual, expected, first_order = [], [], []
    for row in distance_tables.convert_to_parallaxes(table):
        single = cases.attach_stars(settings, table[[row.index]], tmp_path)
        stars = prepare_sample(single).selected.catalogue
        model = cases.build_likelihood(prepare_data(single), 4)
        actual.append(np.diff(cases.compute_totals(model, POINTS)[:, 0])[0])
        expected.append(integrate_star(stars, row, 0, name, not changes))
        first_order.append(integrate_star(stars, row, 0, "parallax", not changes))
    assert actual == pytest.approx(expected, abs=2e-3)
    assert actual != pytest.approx(first_order, abs=0.02)


@pytest.mark.parametrize("kind", [kinds.MODULUS, kinds.DISTANCE, kinds.PROPORTIONAL_DISTANCE])
def test_area_matches_integrated_likelihood(tmp_path, kind):
    """The probability of selection is the likelihood, integrated over the data that pass."""
    unit = {kinds.MODULUS: 5 / np.log(10), kinds.DISTANCE: 0.15}.get(kind, 1.0)
    levels = unit * (0.1 + 0.15 * ERROR_PERCENTILES / 100)
    settings = cases.build_settings(tmp_path, {"selection.min_parallax_over_error": 5.0})
    integrator = EffectiveAreaIntegrator(
        SkySelection(settings.selection, Dust(), None),
        LuminosityFunction(*map(np.array, cases.LUMINOSITY)),
        ParallaxErrors(np.zeros(1), np.log(levels)[None], kind),
        0.0,
    )
    z, area = integrator.compute_area()

    distance = np.linspace(0.005, 0.6, 200)[:, None, None]
    edges = np.geomspace(1 / 12, 1 / 5, 101)
    observed = np.sqrt(edges[1:] * edges[:-1])[:, None]
    shift = 5 * np.log10(observed / distance)
    error, residual, step = levels, observed - distance, np.diff(edges)[:, None]
    if kind is kinds.PROPORTIONAL_DISTANCE:
        error = levels * observed
    relative_error = error / observed
    if kind is kinds.MODULUS:
        residual, step, relative_error = shift, 1.0, levels / unit
    absolute = np.linspace(3.025, 4.975, 40) + shift
    luminosity = np.interp(absolute, *cases.LUMINOSITY, 0, 0).sum(axis=2, keepdims=True)
    likelihood = np.exp(-0.5 * (residual / error) ** 2) / error * step
    count = (distance**2 * luminosity * likelihood * (relative_error < 0.2)).sum(axis=(1, 2))
    for power in (1, 2):
        expected = np.average((1000 * distance.ravel()) ** power, weights=count) / (power + 1)
        assert np.trapezoid(area * abs(z) ** power, z) == pytest.approx(expected, rel=3e-3)


@pytest.mark.parametrize("kind", ["distance_modulus", "distance", "proportional_distance"])
def test_mock_is_recovered(tmp_path, kind):
    templates = distance_tables.write_error_templates(tmp_path / "errors.fits", kind, 0.15)
    changes = {"mock.errors": templates, "selection.min_parallax_over_error": 3.0}
    settings = cases.attach_mock(cases.build_settings(tmp_path, changes), tmp_path, 20_000)
    assert max(map(abs, cases.compute_z_scores(settings).values())) < 3
