"""Files that version 0.2.0 stored open and resume, through the public interfaces alone.

tools/make_compatibility_fixtures.py recorded the archive.
"""

import hashlib
import json
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest

import mpidyn
from mpidyn.disc import potentials
from mpidyn.disc.potential import forces
from tests.parallel import ranks

ARCHIVE_PATH = Path(__file__).with_name("0.2.0.tar.xz")
SAMPLERS = {"local": ("gibbs", "collapsed", "ensemble"), "disc": ("gibbs", "collapsed")}
CHECKPOINT_RUNS = [
    f"{model}-{sampler}-{phase}"
    for model, samplers in SAMPLERS.items()
    for sampler in samplers
    for phase in ("warmup", "sampling")
]
FINISHED_RUNS = ["local-finished", "disc-finished"]
# Settings outside the fingerprint, which skip work that these tests do not need.
SKIP_REPORT = {"report": False, "checks": False}


@pytest.fixture(name="expected_runs")
def extract_archive(tmp_path, monkeypatch):
    """Extract the archive into the working directory, and return the recorded values by run."""
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def hash_draws(result, expected):
    """The SHA-256 of the first expected["draws"] draws per chain, for each recorded parameter."""
    walker_count = expected["walkers"]
    digests = {}
    for name in expected["posterior_sha256"]:
        draws = result.posterior[name]
        traces = draws.reshape(len(draws), walker_count, -1)
        prefix = traces[..., : expected["draws"] // walker_count]
        digests[name] = hashlib.sha256(prefix.tobytes()).hexdigest()
    return digests


def assert_run_resumes(name, input_path, expected, changes):
    old_log = Path(name, "run.log").read_text()
    result = mpidyn.fit(mpidyn.load_settings(input_path, SKIP_REPORT | changes), name, quiet=True)
    assert result.converged
    assert result.draws > expected["draws"]
    assert hash_draws(result, expected) == expected["posterior_sha256"]
    assert "resuming" in Path(name, "run.log").read_text().removeprefix(old_log).lower()
    for parameter, estimate in result.estimates.items():
        if parameter in expected["final_quantities"]:
            median, sigma = expected["final_quantities"][parameter]
            assert estimate.median == pytest.approx(median, abs=0.5 * sigma)
            assert estimate.sigma == pytest.approx(sigma, rel=0.3)
    assert mpidyn.read(name).draws == result.draws


@pytest.mark.parametrize("name", CHECKPOINT_RUNS + FINISHED_RUNS)
def test_read_returns_the_recorded_values(expected_runs, name):
    result, expected = mpidyn.read(name), expected_runs[name]
    assert (result.draws == 0) == name.endswith("warmup")
    assert result.converged == (name in FINISHED_RUNS)
    assert result.draws == expected["draws"]
    assert hash_draws(result, expected) == expected["posterior_sha256"]
    assert [cut.stars for cut in result.cuts] == expected["star_counts"]
    assert [check.p for check in result.checks] == expected["check_p_values"]
    # An unfinished run stores no derived quantities: they are computed when it is read.
    stored = expected["quantities" if name in FINISHED_RUNS else "posterior_sha256"]
    for key in stored:
        quantity = result.quantities[key]
        assert [quantity.median, quantity.sigma] == pytest.approx(expected["quantities"][key])
    for key, mean in (expected["star_means"] or {}).items():
        assert result.stars.quantities[key].mean.mean(dtype=float) == pytest.approx(mean)


@pytest.mark.parametrize("name", CHECKPOINT_RUNS)
def test_checkpoint_resumes_from_the_stored_input(expected_runs, name):
    assert_run_resumes(name, f"{name}/input.toml", expected_runs[name], {})


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("local-gibbs-sampling", {}),
        ("local-collapsed-warmup", {}),
        ("disc-collapsed-sampling", {"outliers.allow": False}),  # the default of 0.2.0
    ],
)
def test_checkpoint_resumes_from_the_original_input(expected_runs, name, changes):
    assert_run_resumes(name, f"{name}.toml", expected_runs[name], changes)


@pytest.mark.parametrize("name", FINISHED_RUNS)
def test_finished_run_is_extended(expected_runs, name):
    """Without prepared.h5, this also reads the stored dust, completeness and potential files."""
    ess = 2 * min(estimate.ess for estimate in mpidyn.read(name).estimates.values())
    assert_run_resumes(name, f"{name}/input.toml", expected_runs[name], {"sampler.ess": int(ess)})


def test_report_command_replaces_the_stored_report(expected_runs):
    report_path = Path("local-finished/report.html")
    old_report = report_path.read_bytes()
    status, output = ranks.run_job(0, "-m", "mpidyn.report", "local-finished")
    assert status == 0, output
    assert report_path.read_bytes() != old_report


def test_mock_batch_is_extended(expected_runs):
    old_files = {path: path.read_bytes() for path in Path("batch").glob("mock-*/*")}
    old_trials = json.loads(Path("batch/recovery.json").read_text())["trials"]
    options = "--output=batch", "--count=3", "--fit", "--set=report=false"
    status, output = ranks.run_job(0, "-m", "mpidyn.mock", "batch.toml", *options)
    assert status == 0, output
    assert {path: path.read_bytes() for path in old_files} == old_files
    trials = json.loads(Path("batch/recovery.json").read_text())["trials"]
    assert len(trials) == 3
    for old_trial, trial in zip(old_trials, trials[:2], strict=True):
        assert old_trial.items() <= trial.items()


def test_potential_file_has_the_forces_that_were_tabulated(expected_runs):
    R, z = np.array([4.0, 8.2, 14.0]), np.array([0.05, 0.3, 1.0])
    stored = potentials.read("disc-finished/potential.h5")
    np.testing.assert_allclose(forces(stored, R, z), forces(potentials.milky_way(), R, z), 1e-3)


def test_fixtures_contain_no_absolute_paths(expected_runs):
    pattern = re.compile(rb"(?<![\w./+])/(?:tmp|home|root|var|opt|usr|work|Users)/")
    files = [path for path in Path().rglob("*") if path.is_file()]
    assert [path for path in files if pattern.search(path.read_bytes())] == []
