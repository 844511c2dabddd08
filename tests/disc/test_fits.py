"""End-to-end fits from the default initial state."""

import json

import pytest

from mpidyn import load_settings
from mpidyn.disc.preparation.prepare import prepare_data
from mpidyn.pipeline.serial_fit import fit_serially
from mpidyn.settings.load import override_settings
from tests.disc import mock_inputs


@pytest.mark.parametrize("name", ["clusters", pytest.param("ob-mock", marks=pytest.mark.slow)])
def test_posterior_matches_reference_percentiles(shared_data, name):
    result = fit_serially(load_settings(shared_data.parent / f"inputs/{name}.toml"))
    expected = json.loads((shared_data / "expected.json").read_text())[name]["percentiles"]
    assert result.converged
    for parameter, (low, median, high) in expected.items():
        estimate, sigma = result.estimates[parameter], (high - low) / 2
        assert estimate.median == pytest.approx(median, abs=0.3 * sigma)
        assert estimate.sigma == pytest.approx(sigma, rel=0.2)


def test_table_3_parameters_are_recovered(tmp_path):
    settings = mock_inputs.build_settings(
        {"dust.kind": "none", "sampler.ess": 400}, mock_inputs.TABLE_3
    )
    result = fit_serially(
        mock_inputs.write_catalogue(settings, mock_inputs.draw_catalogue(settings, 1500), tmp_path)
    )
    assert result.converged
    truth = settings.truth | {"outlier_fraction": 0.0}
    for name, estimate in result.estimates.items():
        assert estimate.median == pytest.approx(truth[name], abs=3.5 * estimate.sigma)


@pytest.mark.slow
def test_samplers_agree(tmp_path):
    fixed = {"ln_jtaper": 6.91, "ln_jtrans": 4.5, "p_r": 0.35}
    cuts = {"dust.kind": "none", "selection.min_parallax_over_error": 20.0}
    settings = mock_inputs.build_settings(cuts | {"fixed": fixed, "sampler.ess": 500})
    settings = mock_inputs.write_catalogue(
        settings, mock_inputs.draw_catalogue(settings, 500), tmp_path
    )
    prepared = prepare_data(settings)
    first, *others = (
        fit_serially(override_settings(settings, {"sampler.kind": kind}), prepared)
        for kind in ("collapsed", "gibbs", "ensemble")
    )
    truth = settings.truth | {"outlier_fraction": 0.0}
    for name, estimate in first.estimates.items():
        assert estimate.median == pytest.approx(truth[name], abs=3.5 * estimate.sigma)
        for other in others:
            assert other.converged
            assert other.estimates[name].median == pytest.approx(
                estimate.median, abs=0.3 * estimate.sigma
            )
            assert other.estimates[name].sigma == pytest.approx(estimate.sigma, rel=0.2)
