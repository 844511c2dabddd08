import json
import shutil
import tomllib

import numpy as np
import pytest
from astropy.table import Table

import mpidyn
from mpidyn.catalogue import table_store
from mpidyn.interfaces.result import Outcome
from mpidyn.pipeline import model_registry
from mpidyn.pipeline.serial_fit import fit_serially
from mpidyn.storage.output_directory import write_text
from tests.pipeline.small_inputs import load_small_settings


@pytest.fixture(scope="module")
def finished_result(tmp_path_factory):
    return mpidyn.fit(load_small_settings(), tmp_path_factory.mktemp("run"), quiet=True)


@pytest.fixture
def run_copy(finished_result, tmp_path):
    return shutil.copytree(finished_result.output_directory, tmp_path / "moved")


def test_fit_recovers_the_truth(finished_result):
    assert finished_result.converged
    assert list(finished_result.estimates) == ["rho0", "z_sun", "w_sun"]
    for name, estimate in finished_result.estimates.items():
        assert abs(estimate.median - load_small_settings().truth[name]) < 3.5 * estimate.sigma
        assert estimate.rhat < 1.01 and min(estimate.ess_bulk, estimate.ess_tail) >= 100


def test_arviz_reads_the_posterior_and_agrees_with_the_summary(finished_result):
    import arviz

    data = arviz.from_netcdf(finished_result.output_directory / "posterior.h5")
    summary = json.loads((finished_result.output_directory / "summary.json").read_text())
    assert data.sample_stats.lp.shape == (2, summary["draws"])
    assert tomllib.loads(data.posterior.attrs["settings"])["sampler"]["ess"] == 100
    assert len(json.loads(data.posterior.attrs["checksums"])["catalogue.path"]) == 64
    for name, entry in summary["parameters"].items():
        draws = data.posterior[name]
        assert draws.dims == ("chain", "draw") and draws.attrs["units"] == entry["unit"]
        assert float(draws.median()) == pytest.approx(entry["percentiles"]["50"])
        assert float(arviz.rhat(data)[name]) == pytest.approx(entry["rhat"], abs=2e-3)
        assert float(arviz.ess(data)[name]) == pytest.approx(entry["ess_bulk"], rel=0.1)
    assert summary["cuts"][-1]["stars"] == 700
    *phases, total = summary["timings"].values()
    assert min(phases) >= 0 and sum(phases) == pytest.approx(total)


def test_star_posteriors_cover_the_true_distances(finished_result):
    stars, mock = (
        Table.read(finished_result.output_directory / name) for name in ("stars.fits", "mock.fits")
    )
    assert list(stars["source_id"]) == list(mock["source_id"])
    offset = stars["distance"].quantity - mock["true_distance"].quantity
    pulls = (offset / stars["distance_error"].quantity).to_value("")
    assert abs(pulls.mean()) < 0.15 and pulls.std() == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize("keep_checkpoint", [True, False])
def test_read_returns_the_result_of_fit(finished_result, run_copy, keep_checkpoint):
    for path in [] if keep_checkpoint else run_copy.glob("checkpoint*"):
        path.unlink()
    repeated = mpidyn.read(run_copy)
    for name in ("outcome", "estimates", "cuts", "notes", "timings", "checksums", "walkers"):
        assert getattr(repeated, name) == getattr(finished_result, name)
    for name in ("posterior", "stats", "profiles", "quadrature"):
        np.testing.assert_equal(getattr(repeated, name), getattr(finished_result, name))
    np.testing.assert_equal(repeated.stars.identifier, finished_result.stars.identifier)
    for name, quantity in finished_result.stars.quantities.items():
        np.testing.assert_equal(repeated.stars.quantities[name][1:], quantity[1:])
    assert repeated.settings.catalogue.path == run_copy / "mock.fits"


def test_serial_fit_gives_identical_draws(finished_result):
    np.testing.assert_equal(
        fit_serially(finished_result.settings).posterior, finished_result.posterior
    )


def test_stored_input_reproduces_the_draws(finished_result, tmp_path):
    repeated = mpidyn.fit(finished_result.output_directory / "input.toml", tmp_path, quiet=True)
    np.testing.assert_equal(repeated.posterior, finished_result.posterior)


def test_in_memory_catalogue_is_copied_into_the_run(finished_result, tmp_path, monkeypatch):
    monkeypatch.setattr(table_store, "_get_cache_directory", lambda: tmp_path.resolve() / "cache")
    settings = load_small_settings(
        {"catalogue.path": Table.read(finished_result.output_directory / "mock.fits")}
    )
    result = mpidyn.fit(settings, tmp_path / "run", quiet=True)
    shutil.rmtree(tmp_path / "cache")
    resumed = mpidyn.fit(tmp_path / "run/input.toml", tmp_path / "run", quiet=True)
    assert resumed.estimates == result.estimates


def test_run_stopped_at_every_step_gives_identical_draws_and_prepares_once(
    finished_result, tmp_path, monkeypatch
):
    result = mpidyn.fit(load_small_settings(), tmp_path, max_time=1e-6, quiet=True)
    assert result.outcome is Outcome.UNFINISHED and not (tmp_path / "posterior.h5").exists()
    warmup_result = mpidyn.read(tmp_path)
    assert (warmup_result.outcome, warmup_result.draws, warmup_result.cuts) == (
        Outcome.UNFINISHED,
        0,
        finished_result.cuts,
    )
    monkeypatch.setattr(model_registry, "prepare_data", None)
    while result.outcome is Outcome.UNFINISHED:
        result = mpidyn.fit(load_small_settings(), tmp_path, max_time=1e-6, quiet=True)
    np.testing.assert_equal(result.posterior, finished_result.posterior)
    np.testing.assert_equal(result.stars, finished_result.stars)


def test_moved_run_is_extended_and_read_at_its_latest_checkpoint(finished_result, run_copy):
    (run_copy / "prepared.h5").unlink()
    extended_settings = load_small_settings({"sampler.ess": 2 * finished_result.draws})
    for _ in range(2):  # one step to test, and one to draw
        mpidyn.fit(extended_settings, run_copy, max_time=1e-6, quiet=True)
    partial_result = mpidyn.read(run_copy)
    assert (
        partial_result.outcome is Outcome.UNFINISHED
        and partial_result.draws > finished_result.draws
    )
    assert partial_result.profiles.keys() == finished_result.profiles.keys()
    result = mpidyn.fit(extended_settings, run_copy, quiet=True)
    assert result.converged and mpidyn.read(run_copy).draws == result.draws > partial_result.draws
    first = result.posterior["rho0"][:, : finished_result.draws]
    np.testing.assert_equal(first, finished_result.posterior["rho0"])


@pytest.mark.parametrize("key", ["seed", "truth.w_sun", "fixed.sigma1"])
def test_changed_settings_are_rejected_without_modifying_files(run_copy, key):
    def read_contents():
        return {
            p.name: p.read_bytes() for p in run_copy.iterdir() if p.name not in ("run.log", ".lock")
        }

    expected_contents = read_contents()
    with pytest.raises(mpidyn.InputError, match=f"{key} was"):
        mpidyn.fit(load_small_settings({key: 5}), run_copy, quiet=True)
    assert read_contents() == expected_contents


def test_stale_report_is_logged(finished_result, run_copy):
    assert "From before this run" not in (run_copy / "run.log").read_text()
    write_text(run_copy / "report.html", "of fewer draws")
    mpidyn.fit(load_small_settings(), run_copy, quiet=True)
    assert "From before this run: report.html" in (run_copy / "run.log").read_text()


def test_fresh_moves_the_old_results_aside(finished_result, run_copy):
    result = mpidyn.fit(load_small_settings({"seed": 5}), run_copy, fresh=True, quiet=True)
    assert result.estimates != finished_result.estimates
    assert mpidyn.read(run_copy / "previous-1").estimates == finished_result.estimates


def test_resume_under_another_version_is_logged(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("mpidyn.storage.checkpoint.__version__", "0.0.1")
        assert not mpidyn.fit(load_small_settings(), tmp_path, max_time=1e-3, quiet=True).draws
    for _ in range(2):
        assert mpidyn.fit(load_small_settings(), tmp_path, quiet=True).converged
    assert (tmp_path / "run.log").read_text().count("written by mpidyn 0.0.1") == 1
