"""Fits and reports of a model with a parameter array."""

import numpy as np
import pytest
from astropy.table import Table

import mpidyn
from mpidyn.analysis.recovery import compare_with_truth
from mpidyn.cli.report import run_report_command
from tests.reporting.inspection import list_figure_names, read_page

TRUTH = [0.3, 0.5, 0.1, -0.4, -0.2]
SETTINGS = {
    "model": "tests.pipeline.binned_model:SPEC",
    "truth": {"step": 0.4, "mean": TRUTH},
    "mock": {"stars": 50},
    "sampler": {"ess": 400, "chains": 2},
}


def compute_exact_moments(stars, steps):
    """Return the posterior mean and sigma of each bin, for a uniform prior on the grid `steps`."""
    y = np.bincount(stars["bin"], stars["y"]) / 10
    priors = 1 + steps[:, None, None] ** 2 * np.minimum.outer(range(5), range(5))
    inverses = np.linalg.inv(priors + np.eye(5) / 10)
    weights = np.sqrt(np.linalg.det(inverses)) * np.exp(-0.5 * inverses @ y @ y)
    means, variances = priors @ inverses @ y, np.diagonal(priors @ inverses / 10, axis1=1, axis2=2)
    mean = np.average(means, 0, weights)
    return mean, np.sqrt(np.average(variances + (means - mean) ** 2, 0, weights))


def assert_exact_posterior(result, steps):
    mean, sigma = compute_exact_moments(Table.read(result.settings.catalogue.path), steps)
    np.testing.assert_allclose((result.posterior["mean"].mean((0, 1)) - mean) / sigma, 0, atol=0.2)
    np.testing.assert_allclose(result.posterior["mean"].std((0, 1)), sigma, rtol=0.12)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("arrays")


@pytest.fixture(scope="module")
def result(directory):
    settings = mpidyn.load_settings(SETTINGS, {"sampler.kind": "nuts"})
    return mpidyn.fit(settings, directory / "free", quiet=True)


def test_stored_array_matches_the_exact_posterior(result):
    stored = mpidyn.read(result.output_directory)
    assert stored.converged and stored.posterior["mean"].shape == (2, result.draws, 5)
    np.testing.assert_equal(stored.posterior, result.posterior)
    np.testing.assert_array_equal(stored.points(1)[0, 1:], stored.posterior["mean"][0, 0])
    assert_exact_posterior(stored, np.linspace(0.05, 2, 400))


def test_report_summarises_the_array(result):
    assert list_figure_names(result.output_directory) == ["corner", "array-1", "chains"]
    assert "truths in 95%" in read_page(result.output_directory)
    names = Table.read(result.output_directory / "parameters.ecsv")["parameter"]
    assert list(names) == ["step", *(f"mean[{index}]" for index in range(5))]


def test_fit_without_free_scalars_is_reported_and_compared(result, directory, capsys):
    changes = {"fixed": {"step": 0.4}, "sampler.kind": "collapsed"}
    fixed = mpidyn.fit(mpidyn.load_settings(SETTINGS, changes), directory / "fixed")
    assert "truths in 95%" in capsys.readouterr().out
    assert_exact_posterior(fixed, np.array([0.4]))
    assert list_figure_names(directory / "fixed") == ["array-1"]
    run_report_command(
        [str(directory / "free"), str(directory / "fixed"), f"--output={directory / 'both'}"]
    )
    assert list_figure_names(directory / "both") == ["array-1"]


def test_recovery_uses_one_element_per_mock(result):
    truth = {f"mean[{index}]": value for index, value in enumerate(TRUTH)}
    fits = [compare_with_truth(number, result, truth).parameters["mean"] for number in range(60)]
    assert {fit.truth for fit in fits} == set(TRUTH)
    for fit in fits:
        assert fit.median == result.estimates[f"mean[{TRUTH.index(fit.truth)}]"].median
