"""The disc model with distances and moduli in place of parallaxes."""

from functools import cache

import numpy as np
import pytest

from mpidyn.disc.galaxy import Galaxy
from mpidyn.disc.preparation.prepare import prepare_data
from mpidyn.selection.error_model import load_error_model
from mpidyn.selection.luminosity import load_luminosity
from mpidyn.selection.sample import select_sample
from mpidyn.settings.catalogue import CatalogueSettings
from mpidyn.settings.load import override_settings
from tests.catalogue import distance_tables
from tests.disc import mock_inputs
from tests.disc.test_df import compute_paper_df

CHANGES = mock_inputs.NO_OUTLIERS | {"dust.kind": "none", "selection.min_parallax_over_error": 3.0}
DISTANCE = np.geomspace(0.1, 28, 500)  # kpc


@cache
def draw_stars():
    return mock_inputs.draw_catalogue(mock_inputs.build_settings(CHANGES), 10)


def compute_integrand(galaxy, stars, index):
    """Return ∫ dv_los s⁵ Φ f on DISTANCE, for negligible proper-motion errors."""
    l, b, s = stars.l[index], stars.b[index], DISTANCE
    sight = np.array([np.cos(b) * np.cos(l), np.cos(b) * np.sin(l), np.sin(b)])
    east = np.array([-np.sin(l), np.cos(l), 0])
    motion = stars.proper_motion[index] @ [east, np.cross(sight, east)]
    X, Y, Z = np.outer(sight, s) - [[8.2], [0], [0]]
    R, total = np.hypot(X, Y), 0.0
    for v in np.arange(-300.0, 200.0, 5.0):
        U, V, W = 4.74047 * np.outer(motion, s) + (v * sight + [11.1, 250.24, 7.25])[:, None]
        actions = galaxy.actions(R, Z, np.array([(X * U + Y * V) / R, (Y * U - X * V) / R, W]))
        total += compute_paper_df(mock_inputs.TABLE_2, *actions)
    luminosity = load_luminosity(None, "G", "ob")
    return total * s**5 * luminosity(stars.magnitude[index] - 5 * np.log10(100 * s))


@pytest.mark.parametrize("name", ["distance", "distance_modulus"])
def test_star_likelihoods_match_brute_force(tmp_path, name):
    settings, table = mock_inputs.build_settings(CHANGES), draw_stars()
    table = distance_tables.replace_parallaxes(table, name, 0.2)
    table["pmra_error"] = table["pmdec_error"] = 1e-3
    settings = mock_inputs.write_catalogue(settings, table, tmp_path)
    prepared, stars = prepare_data(settings), select_sample(settings, 8.2).catalogue
    point = np.array([mock_inputs.TABLE_2])
    actual = mock_inputs.build_likelihood(prepared, point[0]).compute_star_log_likelihoods(point)
    actual = mock_inputs.to_catalogue_order(prepared, actual)[0]
    galaxy, rows = Galaxy.from_arrays(prepared.shared), distance_tables.convert_to_parallaxes(table)
    integrands = np.array([compute_integrand(galaxy, stars, i) for i in range(len(stars))])

    def compute_scatter(quantity):
        logs = [distance_tables.compute_log_measurement(row, quantity, DISTANCE) for row in rows]
        integrals = (integrands * np.exp(logs)).sum(axis=1) / stars.parallax_error
        return np.std(actual - np.log(integrals))

    assert compute_scatter(name) < 0.01
    assert compute_scatter("parallax") > 0.03


@pytest.mark.parametrize(
    ("kind", "min_ratio"), [("distance_modulus", 3.0), ("proportional_distance", 5.5)]
)
def test_mock_is_recovered_only_with_the_true_kind(tmp_path, monkeypatch, kind, min_ratio):
    templates = distance_tables.write_error_templates(tmp_path / "errors.fits", kind, 2.0)
    errors = tmp_path / "distribution.ecsv"
    load_error_model(templates, CatalogueSettings()).compute_distribution().write(errors, "G")
    changes = {"mock.errors": templates, "selection.parallax": [0.3, 2.0]}
    changes |= {"selection.min_parallax_over_error": min_ratio, "selection.parallax_errors": errors}
    settings = mock_inputs.build_settings(CHANGES | changes)
    table = mock_inputs.draw_catalogue(settings, 4000)

    def compute_statistic(stars, changes):
        fitted = mock_inputs.write_catalogue(override_settings(settings, changes), stars, tmp_path)
        return mock_inputs.compute_score_statistic(fitted)

    right = compute_statistic(table, {})
    as_parallaxes = {"selection.parallax_errors": "", "selection.min_parallax_over_error": 3.0}
    # As parallaxes, these stars have an undeclared cut in ϖ/σ.
    monkeypatch.setattr("mpidyn.disc.preparation.prepare.check_undeclared_cuts", lambda *_: None)
    wrong = compute_statistic(distance_tables.convert_to_parallaxes(table), as_parallaxes)
    assert right < 3.5
    assert wrong > 8
