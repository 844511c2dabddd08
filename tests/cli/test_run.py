import os
import pickle
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import mpidyn
from mpidyn.pipeline.serial_fit import fit_serially
from tests.parallel.ranks import ENVIRONMENT, MPIRUN, assert_passes_on_ranks, run_job
from tests.pipeline.small_inputs import EXAMPLE, format_small_options, load_small_settings
from tools import validate

# Each sampler, and then fewer stars than there are ranks.
FITS = [("gibbs", 700), ("collapsed", 700), ("ensemble", 700), ("nuts", 700), ("gibbs", 5)]


def fit_all(communicator, directory):
    """One rank runs uninterrupted. Several draw half sharded, and half on the pool."""
    segments = [(512, False)] if communicator.size == 1 else [(256, False), (512, True)]
    results = []
    for kind, stars in FITS:
        for draws, pool in segments:
            changes = {"sampler": {"kind": kind, "ess": 10**6, "max_draws": draws}}
            settings = load_small_settings(changes | {"mock.stars": stars})
            result = mpidyn.fit(settings, Path(directory, f"{kind}-{stars}"), pool=pool)
        results.append((result.posterior, result.stats, result.stars))
    if communicator.is_root:
        Path(directory, "results").write_bytes(pickle.dumps(results))


@pytest.mark.parametrize("rank_counts", [(3,), pytest.param((2, 7), marks=pytest.mark.slow)])
def test_draws_are_identical_on_any_rank_count_and_on_the_pool(tmp_path, rank_counts):
    results = {}
    for ranks in (1, *rank_counts):
        output = assert_passes_on_ranks(ranks, fit_all, tmp_path / str(ranks))
        assert ("More ranks than this fit can use: stars" in output) == (ranks > 1)
        assert ("More ranks than this fit can use: 2 chains" in output) == (ranks > 3)
        results[ranks] = pickle.loads((tmp_path / str(ranks) / "results").read_bytes())
        np.testing.assert_equal(results[ranks], results[1], f"on {ranks} ranks")
    assert all(len(np.unique(posterior["rho0"])) > 100 for posterior, *_ in results[1])


def test_exit_statuses_of_stopped_unconverged_and_converged_runs(tmp_path):
    def run_command(ranks, *arguments, changes=None):
        return run_job(
            ranks, "-m", "mpidyn.run", *format_small_options(changes), *arguments, cwd=tmp_path
        )

    status, output = run_command(2, "--max-time", "0.001")
    assert status == 75 and output.count("built-in example") == 1, output
    status, output = run_command(0, changes={"sampler.max_draws": 20})
    assert status == 3 and "NOT converged at 20 draws" in output, output
    assert mpidyn.read(tmp_path / "runs/local-mock").posterior["rho0"].shape == (2, 20)
    status, output = run_command(2)
    assert status == 0 and "Resuming" in output and "\r" not in output, output
    assert output.count("68% interval") == 1
    assert output in (tmp_path / "runs/local-mock/run.log").read_text()
    result = mpidyn.read(tmp_path / "runs/local-mock")
    np.testing.assert_equal(result.posterior, fit_serially(result.settings).posterior)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--chek"], "unrecognized arguments: --chek"),
        (["--max-time", "soon"], '"soon" is not a positive duration'),
        (["absent.toml"], "absent.toml: cannot read"),
        (["--set", "sampler.chain=3"], "did you mean"),
        (["--set", "fixed.rho=0.1"], "fixed.rho: no such parameter"),
        (["--set", "truth="], "give catalogue.path"),
        (["--set", "catalogue.path=absent.fits"], "absent.fits"),
        (["--set", "catalogue.path=stars.csv"], "stars.csv"),
    ],
)
def test_invalid_input_gives_one_message_under_mpirun(tmp_path, arguments, message):
    (tmp_path / "stars.csv").write_text("ra,dec\n1,2\n3,4\n")
    status, output = run_job(2, "-m", "mpidyn.run", *arguments, cwd=tmp_path, timeout=60)
    assert status == 2 and "Traceback" not in output, output
    assert output.count("error:") == 1 and message in output, output


def test_check_shows_the_cuts_and_the_memory_and_writes_nothing(tmp_path):
    status, output = run_job(
        0, "-m", "mpidyn.run", EXAMPLE, "--check", *format_small_options(), cwd=tmp_path
    )
    assert status == 0 and "700" in output and "memory per rank" in output, output
    assert not list(tmp_path.iterdir())


def test_help_is_printed_once_without_importing_numpy():
    status, output = run_job(2, "-X", "importtime", "-m", "mpidyn.run", "--help")
    assert status == 0 and output.count("usage:") == 1
    assert "argparse" in output and "numpy" not in output and "mpi4py" not in output


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc to see the launcher's terminal")
def test_progress_bar_reaches_the_terminal_but_not_the_log(tmp_path):
    master_descriptor, terminal_descriptor = pty.openpty()
    job = subprocess.Popen(
        [MPIRUN, "-n", "1", sys.executable, "-m", "mpidyn.run", *format_small_options()],
        stdin=subprocess.DEVNULL,
        stdout=terminal_descriptor,
        cwd=tmp_path,
        env=os.environ | ENVIRONMENT | {"TQDM_MININTERVAL": "0"},
    )
    os.close(terminal_descriptor)
    terminal_output = b""
    with suppress(OSError), os.fdopen(master_descriptor, "rb", 0) as file:  # it ends with EIO
        while chunk := file.read(4096):
            terminal_output += chunk
    assert job.wait(60) == 0 and b"%|" in terminal_output
    assert b"%|" not in (tmp_path / "runs/local-mock/run.log").read_bytes()


@pytest.mark.parametrize(
    ("case", "kind"),
    [
        ("tgas-like", "gibbs"),
        ("gaia-dr2-s1", "gibbs"),
        ("tgas-like-300", "collapsed"),
        ("clusters", "collapsed"),
    ],
)
def test_fits_match_reference_posteriors(shared_data, case, kind):
    result = fit_serially(validate.load_case_settings(shared_data, case, {"sampler.kind": kind}))
    expected = validate.read_cases(shared_data)[case]["percentiles"]
    comparison = validate.compare_with_reference(result, expected)
    assert comparison.passed, comparison
    shifted = {name: [q + (p[2] - p[0]) / 3 for q in p] for name, p in expected.items()}
    assert not validate.compare_with_reference(result, shifted).passed
