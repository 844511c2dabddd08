"""The outlier component, which is on by default."""

import numpy as np
import pytest

from mpidyn.disc.preparation.prepare import prepare_data
from mpidyn.errors import InputError
from mpidyn.pipeline import mock_catalogue
from mpidyn.pipeline.model_registry import build_parameter_space
from mpidyn.settings.load import override_settings
from tests.disc import mock_inputs

FIXED = {"ln_jphi0": 6.91, "ln_jtaper": 6.91, "ln_jtrans": 4.5}


def fit_maximum_likelihood(model, settings, start):
    """Return the free parameters' estimates and errors, from a `start` that is positive."""
    parameters = build_parameter_space(settings)
    scale = parameters.extract_free_values(parameters.build_point(start))

    def compute_log_likelihood(x):
        return mock_inputs.compute_log_likelihood(
            model, parameters.expand_free_values(scale * np.exp(x - 1))
        )

    x = np.ones(len(scale))  # not zero, at which `build_steps` is too small for single precision
    for _ in range(6):  # Newton's method, damped
        score, curvature = mock_inputs.compute_score_and_curvature(compute_log_likelihood, x)
        steps, covariance = np.diag(mock_inputs.build_steps(x)), np.linalg.inv(curvature)
        x += np.clip(steps * (covariance @ score), -0.5, 0.5)
    estimate = scale * np.exp(x - 1)
    return estimate, estimate * steps * np.sqrt(np.diag(covariance))


def test_one_per_cent_of_runaways_do_not_bias_the_default_fit(tmp_path):
    """The runaways are disc stars kicked by 80 km/s on each axis, unlike the model's outliers."""
    settings = mock_inputs.build_settings({"dust.kind": "none", "fixed": FIXED})
    stars, runaway_count = mock_inputs.draw_catalogue(settings, 6000), 60
    rng = np.random.default_rng(0)
    for name in ("pmra", "pmdec"):
        kicks = rng.normal(0, 80, runaway_count)
        stars[name][:runaway_count] += kicks * stars["parallax"][:runaway_count] / 4.74047
    prepared = prepare_data(mock_inputs.write_catalogue(settings, stars, tmp_path))
    start = settings.truth | {"outlier_fraction": 0.008}
    model = mock_inputs.build_likelihood(
        prepared, build_parameter_space(settings).build_point(start)
    )
    disc_only = override_settings(settings, {"fixed.outlier_fraction": 0.0})
    robust, _ = fit_maximum_likelihood(model, settings, start)
    biased, _ = fit_maximum_likelihood(model, disc_only, settings.truth)

    # The reference omits the runaways, on the same nodes because those are the main cost.
    is_runaway = np.isin(prepared.identifier, stars["source_id"][:runaway_count])
    weight = model.shard.stars["weight"]
    weight[is_runaway[prepared.row_index]] = 0
    model.options = model.options._replace(star_count=int(weight.sum()))
    expected, sigma = fit_maximum_likelihood(model, disc_only, settings.truth)
    assert np.all(np.abs((biased - expected) / sigma)[:3] > 1.5)  # jr0, jz0 and p_r
    assert np.abs((robust[:4] - expected) / sigma).max() < 0.7
    assert robust[4] == pytest.approx(0.01, abs=0.005)


def test_truth_without_outlier_fraction_gives_the_mock_without_outliers():
    settings = mock_inputs.build_settings({"dust.kind": "none"})
    assert mock_catalogue.get_truth(settings, 1)["outlier_fraction"] == 0
    stars, expected = (
        mock_inputs.draw_catalogue(s, 200)
        for s in (settings, override_settings(settings, mock_inputs.NO_OUTLIERS))
    )
    assert not stars["true_outlier"].any()
    for name in expected.colnames:
        np.testing.assert_array_equal(stars[name], expected[name])


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"fixed.outlier_fraction": 0.1}, 0.1),
        ({"truth.outlier_fraction": 0.2}, 0.2),
        ({"priors.outlier_fraction": [0, 0.1]}, 0.0),
    ],
)
def test_true_outlier_fraction_comes_from_truth_or_fixed(changes, expected):
    assert (
        mock_catalogue.get_truth(mock_inputs.build_settings(changes), 1)["outlier_fraction"]
        == expected
    )


def test_other_true_values_have_no_default():
    with pytest.raises(InputError, match=r"\[truth\] lacks jz0;"):
        mock_catalogue.get_truth(mock_inputs.build_settings({"truth.jz0": ""}), 1)
