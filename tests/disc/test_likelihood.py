"""The whole likelihood against mocks, which share with it only the DF and the actions."""

from functools import partial

import numpy as np
import pytest

from mpidyn import log_posterior
from mpidyn.disc.preparation.prepare import prepare_data
from mpidyn.interfaces.communicator import SerialCommunicator
from mpidyn.pipeline.model_registry import build_parameter_space
from mpidyn.settings.load import override_settings
from tests.disc import mock_inputs

MAX_CONSISTENT, MIN_INCONSISTENT = 3.5, 8.0  # χ² per degree of freedom
VELOCITIES = {"selection.kind": "velocities", "selection.min_parallax_over_error": 10.0}
EXTRAS = {
    "velocities.radial": True,
    "truth.rv_offset": 4.0,
    "truth.rv_scatter": 12.0,
    "truth.outlier_fraction": 0.05,
}


@pytest.fixture(scope="module")
def dust_settings(tmp_path_factory):
    settings = mock_inputs.build_settings(
        mock_inputs.NO_OUTLIERS | {"dust.scale": 0.4, "dust.scatter": 0.15}
    )
    return mock_inputs.write_catalogue(
        settings, mock_inputs.draw_catalogue(settings, 12_000), tmp_path_factory.mktemp("dusty")
    )


@pytest.fixture(scope="module")
def outlier_settings(tmp_path_factory):
    """With outliers, and with radial velocities of binaries."""
    settings = mock_inputs.build_settings(mock_inputs.THIN_DUST | EXTRAS)
    return mock_inputs.write_catalogue(
        settings, mock_inputs.draw_catalogue(settings, 6000), tmp_path_factory.mktemp("messy")
    )


@pytest.fixture(scope="module", params=[{}, VELOCITIES], ids=["full", "velocities"])
def fit_case(request, outlier_settings):
    settings = override_settings(outlier_settings, request.param)
    prepared, truth = (
        prepare_data(settings),
        build_parameter_space(settings).build_point(settings.truth),
    )
    return settings, prepared, truth, mock_inputs.build_likelihood(prepared, truth)


def test_score_test_passes_only_with_the_true_dust(dust_settings):
    assert mock_inputs.compute_score_statistic(dust_settings) < MAX_CONSISTENT
    assert (
        mock_inputs.compute_score_statistic(
            override_settings(dust_settings, {"dust.scale": 0.2, "dust.scatter": 0.6})
        )
        > MIN_INCONSISTENT
    )


def build_log_likelihood(prepared, pivot, level=0):
    return partial(
        mock_inputs.compute_log_likelihood, mock_inputs.build_likelihood(prepared, pivot, level)
    )


def compute_biases(truth, fine, *others):
    """Return each other likelihood's largest parameter bias relative to `fine`, in sigmas."""
    exact, curvature = mock_inputs.compute_score_and_curvature(fine, np.array(truth))
    covariance = np.linalg.inv(curvature)
    errors = np.array(
        [mock_inputs.compute_score(other, np.array(truth)) - exact for other in others]
    )
    return np.abs(errors @ covariance / np.sqrt(np.diag(covariance))).max(axis=1)


def test_first_level_and_public_log_posterior_are_unbiased(dust_settings):
    """A quadrature without a pivot is not accurate enough."""
    prepared, truth = prepare_data(dust_settings), mock_inputs.TABLE_2
    rules = (build_log_likelihood(prepared, *rule) for rule in ((truth, 2), (truth, 0), (None, 0)))
    first, without_pivot, public = compute_biases(truth, *rules, log_posterior(dust_settings))
    assert first < 0.06
    assert public < 0.1
    assert without_pivot > 0.3


def test_subsample_weights_sum_to_the_star_count(dust_settings):
    prepared = prepare_data(dust_settings)
    weight = mock_inputs.build_likelihood(prepared, None).shard.stars["weight"]
    assert np.count_nonzero(weight) <= 0.51 * len(prepared.identifier)
    assert weight.sum() == len(prepared.identifier)


@pytest.mark.parametrize("kind", [{}, {"selection.kind": "velocities"}], ids=["full", "velocities"])
def test_nodes_placed_for_a_step_integrate_wider_tapers(dust_settings, kind):
    """Otherwise the sampler is trapped. A position node must not lie in the taper's hole."""
    prepared = prepare_data(override_settings(dust_settings, kind))
    step, *tapers = ((*mock_inputs.TABLE_2[:6], ln_jtrans) for ln_jtrans in (2.0, 4.0, 4.25, 4.5))
    actual, expected = (
        build_log_likelihood(prepared, pivot)(tapers) for pivot in (step, mock_inputs.TABLE_2)
    )
    assert np.ptp(actual - expected) < 0.5


def test_velocity_fit_does_not_need_dust(dust_settings):
    fixed = {"fixed": {"ln_jtaper": 6.91, "ln_jtrans": 4.5}}
    velocities_only = override_settings(
        dust_settings, VELOCITIES | fixed | {"dust": "", "selection.absolute_magnitude": ""}
    )
    assert mock_inputs.compute_score_statistic(velocities_only) < MAX_CONSISTENT
    assert (
        mock_inputs.compute_score_statistic(override_settings(velocities_only, {"truth.jz0": 6.5}))
        > MIN_INCONSISTENT
    )


def test_wide_taper_with_retrograde_stars_is_unbiased(tmp_path):
    cuts = {"selection.parallax": [0.2, 2.0], "selection.latitude": [-5.0, 30.0]}
    settings = mock_inputs.build_settings(
        mock_inputs.NO_OUTLIERS | {"dust.kind": "none"} | cuts, mock_inputs.TABLE_3
    )
    table = mock_inputs.draw_catalogue(settings, 8000)
    assert np.any(table["true_v"] < -400)
    settings = mock_inputs.write_catalogue(settings, table, tmp_path)
    assert mock_inputs.compute_score_statistic(settings) < MAX_CONSISTENT

    # Without the eccentric component P_S is biased by a sigma, and by more with isolated nodes.
    prepared, truth = prepare_data(settings), mock_inputs.TABLE_3
    assert (
        compute_biases(
            truth, build_log_likelihood(prepared, truth, 1), build_log_likelihood(prepared, truth)
        )
        < 0.1
    )


def test_normalisation_is_smooth_in_the_location_of_a_sharp_taper(dust_settings):
    model = mock_inputs.build_likelihood(prepare_data(dust_settings), mock_inputs.TABLE_2)
    points = np.array([(*mock_inputs.TABLE_2[:5], at, 2.0) for at in np.linspace(6.89, 6.93, 21)])
    log_selection = 12_000 * np.log(model.compute_partial_sums(points)[..., 1].sum(axis=0))
    smooth = np.polynomial.Polynomial.fit(points[:, 5], log_selection, 3)
    assert np.std(log_selection - smooth(points[:, 5])) < 0.5


def test_score_test_passes_with_outliers_and_binaries(fit_case):
    settings = override_settings(fit_case[0], {"fixed": {"ln_jtaper": 6.91, "ln_jtrans": 4.5}})
    assert mock_inputs.compute_score_statistic(settings) < MAX_CONSISTENT
    assert (
        mock_inputs.compute_score_statistic(
            override_settings(settings, {"truth.outlier_fraction": 0.005})
        )
        > MIN_INCONSISTENT
    )


def test_no_point_of_the_prior_is_spuriously_likely(fit_case):
    settings, prepared, truth, with_pivot = fit_case
    points = build_parameter_space(settings).draw_prior(np.random.default_rng(0), 200)
    points[100:, :2] /= np.geomspace(30, 3000, 100)[:, None]  # too cold for the nodes
    for model in (with_pivot, mock_inputs.build_likelihood(prepared, None)):
        values = mock_inputs.compute_log_likelihood(model, points)
        assert np.isfinite(values[:100]).mean() > 0.7
        assert np.nanmax(values) < mock_inputs.compute_log_likelihood(model, truth)[0]


@pytest.mark.parametrize("truth", [mock_inputs.TABLE_2, mock_inputs.TABLE_3])
def test_extreme_inner_dispersions_are_not_spuriously_likely(tmp_path, truth):
    """Gauss nodes between two peaks, or rows of P_S that cancel, would inflate these points."""
    settings = mock_inputs.build_settings(mock_inputs.NO_OUTLIERS | {"dust.kind": "none"}, truth)
    prepared = prepare_data(
        mock_inputs.write_catalogue(settings, mock_inputs.draw_catalogue(settings, 700), tmp_path)
    )
    centres = np.array(
        [[68.7, 3.9, 7.04, -2.47, -1.52, 7.05, 7.0], [200, 50, 8.6, 1.7, 1.7, 5.3, 6]]
    )
    points = np.repeat(centres, 50, axis=0) * np.random.default_rng(0).normal(1, 0.05, (100, 7))
    for pivot in (None, truth):
        model = mock_inputs.build_likelihood(prepared, pivot)
        assert (
            np.nanmax(mock_inputs.compute_log_likelihood(model, points))
            < mock_inputs.compute_log_likelihood(model, truth)[0]
        )


def test_bits_depend_on_neither_the_shard_nor_the_batch(fit_case):
    _, prepared, truth, full = fit_case
    points = truth * np.linspace(0.99, 1.01, 19)[:, None]
    partial_model = mock_inputs.build_likelihood(prepared, truth, blocks=range(3, 5))
    assert np.array_equal(
        partial_model.compute_partial_sums(points[17:])[:2],
        full.compute_partial_sums(points)[3:5, 17:],
    )
    updated = [
        model.update_latents(model.initialize_latents(truth), truth, 7)
        for model in (partial_model, full)
    ]
    assert np.array_equal(updated[0], updated[1][3:5])


def test_empty_shard_contributes_zero(fit_case):
    _, prepared, truth, _ = fit_case
    model = mock_inputs.build_likelihood(prepared, None, blocks=range(0))
    latent = model.update_latents(model.initialize_latents(truth), truth, 1)
    assert not model.condition_on_latents(latent)(truth[None])[..., 0].any()
    assert not model.compute_partial_sums(truth[None])[..., 0].any()
    assert not model.compute_star_quantities(truth[None])["distance"].mean.size


def test_latent_updates_satisfy_fishers_identity(fit_case):
    """Fisher's identity holds only if the moves leave each star's posterior unchanged."""
    _, _, truth, model = fit_case
    steps = mock_inputs.build_steps(truth)
    points = np.vstack([truth + steps, truth - steps])
    latent, values = model.initialize_latents(truth), []
    for key in range(75):
        latent = model.update_latents(latent, truth, key)
        totals = SerialCommunicator().allreduce_exact_sum(
            model.condition_on_latents(latent)(points)
        )
        values.append(model.compute_log_likelihood(totals))
    slopes = np.subtract(*np.split(np.hstack(values), 2))
    marginal = np.subtract(*np.split(mock_inputs.compute_log_likelihood(model, points), 2))
    # The draws are independent, so the mean has its standard error.
    standard_error = slopes.std(axis=1) / np.sqrt(slopes.shape[1])
    assert np.all(np.abs(slopes.mean(axis=1) - marginal) < 4 * standard_error)
