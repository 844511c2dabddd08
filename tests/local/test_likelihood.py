from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from mpidyn.local import parameters
from mpidyn.local.prepare import prepare_data, prepare_sample
from mpidyn.local.profiles import convert_to_populations
from mpidyn.local.quadrature.star_likelihood import compute_log_likelihoods
from mpidyn.numerics.random import derive_key
from tests.local import brute_force
from tests.local.cases import (
    POINT,
    attach_mock,
    attach_stars,
    build_likelihood,
    build_noisy_stars,
    build_settings,
    compute_totals,
    evaluate_likelihood,
)

OTHER_POINT = np.array([0.3, -40, 0.3, 0.6, 9, 14, 30, -20, 2.0])
LAYERS = np.array([[0.05, 0.04, 0.03, 0.02, *POINT[2:]], [0.2, 0.01, 0.1, 0.005, *OTHER_POINT[2:]]])
DUSTY = {"dust.kind": "toy", "dust.scale": 8.0, "dust.scatter": 0.3}


def compute_star_differences(settings, points, level):
    """Return each star's ln L(points[1]) − ln L(points[0]), in catalogue order."""
    prepared = prepare_data(settings)
    model, is_star = build_likelihood(prepared, level), prepared.row_index >= 0
    rows = convert_to_populations(settings, points).astype(np.float32)
    logs = [compute_log_likelihoods(model.nodes, row[None])[is_star] for row in rows]
    sums = compute_totals(model, points)[:, 0]
    assert sums == pytest.approx(np.sum(logs, axis=1), abs=1e-4)
    return (logs[1] - logs[0])[np.argsort(prepared.row_index[is_star])]


def compute_expected_differences(stars, points, **options):
    first, second = (
        brute_force.compute_log_likelihoods(stars, point, **options) for point in points
    )
    return second - first


@pytest.mark.parametrize(
    ("changes", "points"),
    [
        ({}, [POINT, OTHER_POINT]),
        ({"potential.kind": "layers"}, LAYERS),
        ({"velocities.use": "latitude"}, [POINT, OTHER_POINT]),
        (DUSTY, [POINT, OTHER_POINT]),
    ],
    ids=["all", "layers", "latitude", "dust"],
)
def test_noisy_stars_match_brute_force(tmp_path, changes, points):
    settings = attach_stars(build_settings(tmp_path, changes), build_noisy_stars(), tmp_path)
    selected = prepare_sample(settings).selected
    options = {"latitude": "velocities.use" in changes}
    options["dust"] = None if selected.dust.is_none else selected.dust
    expected = compute_expected_differences(selected.catalogue, points, **options)
    assert compute_star_differences(settings, points, 4) == pytest.approx(expected, abs=1e-3)
    assert compute_star_differences(settings, points, 0) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("fault", ["correlations", "dust"])
def test_brute_force_comparison_detects_omitted_terms(tmp_path, fault):
    settings = attach_stars(build_settings(tmp_path, DUSTY), build_noisy_stars(), tmp_path)
    selected = prepare_sample(settings).selected
    stars, dust = selected.catalogue, None
    if fault == "correlations":
        stars, dust = replace(stars, covariance=stars.covariance * np.eye(3)), selected.dust
    wrong = compute_expected_differences(stars, [POINT, OTHER_POINT], dust=dust)
    assert abs(compute_star_differences(settings, [POINT, OTHER_POINT], 4) - wrong).max() > 0.01


def test_velocities_only_likelihood_matches_brute_force(tmp_path):
    settings = build_settings(tmp_path, {"selection.kind": "velocities"})
    settings = attach_stars(settings, build_noisy_stars(relative_error=0.09), tmp_path)
    stars = prepare_sample(settings).selected.catalogue
    change = np.diff(
        evaluate_likelihood(build_likelihood(prepare_data(settings), 4), [POINT, OTHER_POINT])[:, 0]
    ).item()
    assert change == pytest.approx(
        compute_expected_differences(stars, [POINT, OTHER_POINT], velocities_only=True).sum(),
        abs=2e-3,
    )
    assert abs(change - compute_expected_differences(stars, [POINT, OTHER_POINT]).sum()) > 0.1


def test_underflowing_and_polar_stars_match_brute_force(tmp_path, monkeypatch):
    monkeypatch.setattr("mpidyn.selection.unbound.ESCAPE_SPEED", 2000.0)
    table = build_noisy_stars(3, relative_error=0.005)
    table["ra"][:2], table["dec"][:2] = [190.0, 192.85948], [25.0, 27.12825]
    table["radial_velocity"][0] = 600.0
    settings = attach_stars(build_settings(tmp_path), table, tmp_path)
    expected = compute_expected_differences(
        prepare_sample(settings).selected.catalogue, [POINT, OTHER_POINT]
    )
    assert expected[0] < -80
    assert compute_star_differences(settings, [POINT, OTHER_POINT], 1) == pytest.approx(
        expected, abs=1e-3
    )


def test_negative_parallax_matches_brute_force(tmp_path):
    table = build_noisy_stars(3)
    table["parallax"][0], table["parallax_error"][0] = -1.0, 3.0
    cuts = {"selection.parallax": "", "selection.absolute_magnitude": ""}
    settings = build_settings(tmp_path, cuts | {"selection.max_magnitude": 12.0})
    settings = attach_stars(settings, table, tmp_path)
    stars = prepare_sample(settings).selected.catalogue
    assert len(stars) == 3
    expected = compute_expected_differences(stars, [POINT, OTHER_POINT])
    assert compute_star_differences(settings, [POINT, OTHER_POINT], 4) == pytest.approx(
        expected, abs=5e-3
    )


def test_latent_updates_and_star_results_match_the_distance_posterior(tmp_path):
    settings = attach_stars(build_settings(tmp_path), build_noisy_stars(12), tmp_path)
    prepared, stars = prepare_data(settings), prepare_sample(settings).selected.catalogue
    model, step_count = build_likelihood(prepared), 4000
    latent, distances = model.initialize_latents(OTHER_POINT), []
    for step in range(step_count):
        latent = model.update_latents(latent, OTHER_POINT, derive_key(1, step))
        distances.append(1000 * np.exp(-latent[:, 0][prepared.row_index >= 0]))
    quantities = model.compute_star_quantities(OTHER_POINT[None])
    mean, spread = np.array([quantities[name][1:] for name in ("distance", "vertical_velocity")])[
        ..., prepared.row_index >= 0
    ].transpose(1, 2, 0)

    def compute_exact_moments(i, point):
        terms, w = brute_force.compute_integrand(stars, i, point, [0, 1, 2, 3])
        weight, s = softmax(terms), brute_force.DISTANCE
        centre = np.sum(weight * s)
        return centre, np.sum(weight * w), np.sqrt(np.sum(weight * (s - centre) ** 2))

    rows = prepared.row_index[prepared.row_index >= 0]
    expected, wrong = (
        np.array([compute_exact_moments(i, point) for i in rows]) for point in (OTHER_POINT, POINT)
    )
    assert np.abs((np.mean(distances, axis=0) - expected[:, 0]) / expected[:, 2]).max() < 0.08
    assert np.std(distances, axis=0) == pytest.approx(expected[:, 2], rel=0.12)
    assert np.abs((mean - expected[:, :2]) / spread).max() < 0.05
    assert spread[:, 0] == pytest.approx(expected[:, 2], rel=0.05)
    assert np.abs((mean - wrong[:, :2]) / spread).max() > 0.2


@pytest.fixture(scope="module")
def mock_case(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mocked")
    settings = attach_mock(build_settings(directory), directory, 1500)
    return settings, prepare_data(settings)


def test_results_are_bitwise_independent_of_shard_and_batch(mock_case):
    prepared, points = mock_case[1], np.array([OTHER_POINT, POINT, OTHER_POINT * 1.1])
    whole = build_likelihood(prepared)
    latent = whole.update_latents(whole.initialize_latents(POINT), POINT, 7)
    for blocks in (range(2, 5), range(1, 2), range(3, 3)):
        part, n, rows = build_likelihood(prepared, blocks=blocks), len(blocks), list(blocks)
        updated = part.update_latents(part.initialize_latents(POINT), POINT, 7)
        assert np.array_equal(updated, latent[rows])
        actual = part.compute_partial_sums(points[1:2])[:n, 0]
        assert np.array_equal(actual, whole.compute_partial_sums(points)[rows, 1])
        actual = part.condition_on_latents(updated)(points[1:2])[:n, 0]
        assert np.array_equal(actual, whole.condition_on_latents(latent)(points)[rows, 1])
        assert np.array_equal(
            part.compute_star_quantities(points)["vertical_velocity"].mean,
            whole.compute_star_quantities(points)["vertical_velocity"].mean[rows],
        )


def test_prior_draws_have_no_spurious_likelihood_peak(mock_case):
    settings, prepared = mock_case
    points = parameters.build_parameter_space(settings).draw_prior(np.random.default_rng(1), 2000)
    points[:500, 4:7] *= np.geomspace(1e-5, 0.1, 500)[:, None]
    model = build_likelihood(prepared)
    values = evaluate_likelihood(model, points)
    assert not np.isnan(values).any()
    assert values.max() < evaluate_likelihood(model, POINT).item() + 10


def test_normalisation_resolves_the_minimum_dispersion(mock_case):
    """An unresolved layer would raise ln L without raising N̄, and dominate the posterior."""
    points = np.tile([0.2, -150, 0.9999, 0.9, 0.04, 49, 130, 0, 7], (200, 1))
    points[:, -2] = np.linspace(-100, 100, 200)
    counts = [
        compute_totals(build_likelihood(mock_case[1], level), points)[:, 1] for level in (0, 4)
    ]
    assert counts[0] == pytest.approx(counts[1], rel=0.02)
