import json
import shutil
import signal
import time

import numpy as np
import pytest
from astropy.table import Table

import mpidyn
from mpidyn.interfaces.result import Outcome
from mpidyn.pipeline import model_registry
from mpidyn.pipeline.mock_batch import read_recovery
from tests.parallel.ranks import run_job, start_job, wait_for_job
from tests.pipeline.small_inputs import (
    EXAMPLE,
    FIXED,
    format_small_options,
    load_small_settings,
    run_serial_batch,
)
from tools import calibrate

COMMAND = ["-m", "mpidyn.mock", EXAMPLE]


def run_small_batch(directory, mock_count, changes=None, fit=False):
    return run_serial_batch(load_small_settings(changes), directory, mock_count, fit)


def read_contents(directory):
    return {
        path.relative_to(directory): path.read_bytes() for path in directory.glob("mock-*/[!.]*")
    }


@pytest.fixture(scope="module")
def fitted_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mocks")
    assert run_small_batch(directory, 4, fit=True) is Outcome.CONVERGED
    return directory


def test_mocks_and_fits_are_identical_on_three_ranks(fitted_directory, tmp_path):
    status, output = run_job(
        3, *COMMAND, *format_small_options(), "--count=4", "--fit", cwd=tmp_path
    )
    assert status == 0 and output.count("bias/σ") == 1, output
    assert read_contents(tmp_path / "mocks/local-mock") == read_contents(fitted_directory)
    assert len(set(read_contents(fitted_directory).values())) == 4 * 3


def test_moved_mock_input_reproduces_the_batch_fit(fitted_directory, tmp_path):
    copied_directory = shutil.copytree(fitted_directory / "mock-0002", tmp_path / "moved")
    result = mpidyn.fit(copied_directory / "input.toml", tmp_path / "run", quiet=True)
    assert result.settings.catalogue.path == copied_directory / "stars.fits"
    recovered = read_recovery(fitted_directory).fits[1].parameters["rho0"]
    assert (recovered.truth, recovered.median) == (0.12, result.estimates["rho0"].median)
    assert len(Table.read(copied_directory / "stars.fits")) == 700


def test_resumed_batch_runs_only_incomplete_mocks(fitted_directory, tmp_path):
    run_small_batch(tmp_path, 2)
    first_path = tmp_path / "mock-0001/stars.fits"
    modification_time = first_path.stat().st_mtime_ns
    (tmp_path / "mock-0002/input.toml").unlink()  # as a kill between its two files leaves it
    run_small_batch(tmp_path, 4, fit=True)
    assert (
        read_contents(tmp_path) == read_contents(fitted_directory)
        and first_path.stat().st_mtime_ns == modification_time
    )


def test_signal_stops_a_batch_during_a_fit(fitted_directory, tmp_path):
    nonterminating_options = format_small_options(
        {"sampler.ess": 10**9, "sampler.max_draws": 10**9}
    )
    job = start_job(
        0, *COMMAND, *nonterminating_options, "--count=3", "--fit", "--output", tmp_path
    )
    while job.poll() is None and not (tmp_path / "mock-0001/input.toml").exists():
        time.sleep(0.02)
    job.send_signal(signal.SIGTERM)
    status, output = wait_for_job(job, timeout=60)
    assert status == 75, output
    run_small_batch(tmp_path, 4, fit=True)
    assert (tmp_path / "recovery.json").read_text() == (
        fitted_directory / "recovery.json"
    ).read_text()


@pytest.mark.parametrize("key", ["truth.z_sun", "mock.stars", "seed", "sampler.chains"])
def test_changed_settings_are_rejected(fitted_directory, key):
    with pytest.raises(mpidyn.InputError, match=f"{key} was"):
        run_small_batch(fitted_directory, 5, {key: 9}, fit=True)


@pytest.mark.parametrize("key", ["sampler.max_draws", "mock.fit.sampler.max_draws"])
def test_unconverged_fits_are_logged_and_repeated_with_more_draws(
    fitted_directory, tmp_path, capsys, key
):
    assert run_small_batch(tmp_path, 1, {key: 10}, fit=True) is Outcome.UNCONVERGED
    assert "NOT converged, but counted above: mocks 1" in capsys.readouterr().out
    assert run_small_batch(tmp_path, 1, fit=True) is Outcome.CONVERGED
    actual, expected = (
        json.loads((f / "mock-0001/fit.json").read_text()) for f in (tmp_path, fitted_directory)
    )
    assert actual == expected


def test_failed_task_fails_the_job_with_its_message(tmp_path):
    (tmp_path / "mock-0002").touch()  # where the directory of mock 2 belongs
    status, output = run_job(
        2, *COMMAND, *format_small_options(), "--count=3", "--output", tmp_path
    )
    assert status == 1 and output.count("mock-0002: File exists") == 1, output


def test_recovery_covers_only_shared_parameters(tmp_path):
    run_small_batch(tmp_path, 1, {"mock.fit.potential.kind": "layers", "fixed.k": ""}, fit=True)
    rows = read_recovery(tmp_path).statistics
    assert {name: row.truth for name, row in rows.items()} == {
        "z_sun": 0,
        "w_sun": 7.2,
        "rho0": 0.12,
    }


def test_layers_of_other_heights_have_no_truth(tmp_path):
    layers = {"potential": {"kind": "layers", "heights": [30]}, "fixed.k": ""}
    truth = {"truth": {"rho0": "", "k": "", "rho_1": 0.07, "rho_const": 0.05}}
    run_small_batch(tmp_path, 1, layers | truth | {"mock.fit.potential.heights": [200]}, fit=True)
    assert read_recovery(tmp_path).statistics.keys() == {"z_sun", "w_sun", "rho0"}


@pytest.mark.slow
def test_rank_statistics_are_uniform_except_with_a_wrong_area(tmp_path):
    def run_prior_batch(name, changes):
        priors = {key: bounds for key, bounds in changes["priors"].items() if key not in FIXED}
        changes = changes | {"priors": priors, "sampler.kind": "collapsed"}
        run_small_batch(tmp_path / name, 30, changes, fit=True)
        return read_recovery(tmp_path / name)

    calibrated_recovery = run_prior_batch("right", calibrate.FROM_PRIOR)
    assert (
        np.ptp([mock_fit.parameters["z_sun"].truth for mock_fit in calibrated_recovery.fits]) > 50
    )
    assert not calibrated_recovery.miscalibrated
    assert "z_sun" in run_prior_batch("wrong", calibrate.WRONG_AREA).miscalibrated


def test_joint_mock_writes_one_catalogue_per_sample(tmp_path):
    tree = load_small_settings().model_dump(exclude_unset=True, exclude={"fixed"})
    bins = {"bright": [3.0, 4.0], "faint": [4.0, 5.0]}
    tree["sample"] = [{"name": n, "selection": {"absolute_magnitude": m}} for n, m in bins.items()]
    sample_truths = {name: tree["truth"].pop(name) for name in FIXED if name != "k"}
    tree["truth"] |= {
        f"{name}_{sample_name}": value
        for name, value in sample_truths.items()
        for sample_name in bins
    }
    run_serial_batch(mpidyn.load_settings(tree), tmp_path, 1, False)
    settings = mpidyn.load_settings(tmp_path / "mock-0001/input.toml")
    rows = [len(Table.read(tmp_path / f"mock-0001/stars-{name}.fits")) for name in bins]
    assert min(rows) > 0 and len(model_registry.prepare_data(settings).identifier) == sum(rows)
