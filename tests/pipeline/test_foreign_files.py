import re
import shutil

import pytest

import mpidyn
from mpidyn.cli.report import run_report_command
from mpidyn.pipeline import mock_catalogue
from mpidyn.storage.manifest import MANIFEST_NAME
from tests.parallel.ranks import run_job
from tests.pipeline.small_inputs import (
    EXAMPLE,
    format_small_options,
    load_small_settings,
    run_serial_batch,
)

USER_TEXT = "# written by the user\n"
VARIANT = {"variant": [{"name": "north", "selection": {"latitude": [0, 90]}}]}


def run_fit(directory, changes=None, fresh=False):
    settings = load_small_settings({"sampler.kind": "collapsed"} | (changes or {}))
    return mpidyn.fit(settings, directory, fresh=fresh, quiet=True)


def assert_refused(path, command):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(USER_TEXT)
    with pytest.raises(mpidyn.InputError, match=re.escape(str(path))):
        command()
    assert path.read_text() == USER_TEXT


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    return run_fit(tmp_path_factory.mktemp("finished")).output_directory


@pytest.fixture
def run_directory(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


def test_input_file_in_the_output_directory_gives_status_2(tmp_path):
    shutil.copy(EXAMPLE, tmp_path / "input.toml")
    (tmp_path / "run.log").touch()
    status, output = run_job(
        0, "-m", "mpidyn.run", "input.toml", "--output=.", *format_small_options(), cwd=tmp_path
    )
    assert status == 2 and "input.toml was not written by mpidyn" in output, output
    assert (tmp_path / "input.toml").read_bytes() == EXAMPLE.read_bytes()


@pytest.mark.parametrize("fresh", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        *("input.toml", "mock.fits", "prepared.h5", "checkpoint.h5", "checkpoint.previous.h5"),
        *("checkpoint.draws-a.bin", "checkpoint.draws-b.bin"),
        *("posterior.h5", "summary.json", "stars.fits", "report.html", "parameters.tex"),
        *("parameters.ecsv", "variants.ecsv", "variant-fits/north/summary.json"),
    ],
)
def test_run_refuses_a_foreign_file_before_sampling(tmp_path, name, fresh):
    assert_refused(tmp_path / name, lambda: run_fit(tmp_path, VARIANT | {"report": True}, fresh))
    assert not any(path.stat().st_size > len(USER_TEXT) for path in tmp_path.glob("checkpoint*"))


def test_files_that_a_run_does_not_need_to_write_are_left_alone(tmp_path):
    names = "run.log", "variants.ecsv", "report.html", "summary.json.partial", "prepared.h5.partial"
    for name in names:
        (tmp_path / name).write_text(USER_TEXT)
    for fresh in (False, True):
        assert run_fit(tmp_path, fresh=fresh).converged
        assert {(tmp_path / name).read_text() for name in names} == {USER_TEXT}
        assert (tmp_path / "run.1.log").read_text().count("Converged") == 1


def test_stored_input_runs_in_its_own_directory_and_keeps_edits(run_directory):
    path = run_directory / "input.toml"
    assert mpidyn.fit(path, run_directory, quiet=True).converged
    edited = USER_TEXT + path.read_text().replace("ess = 100", "ess = 101")
    path.write_text(edited)
    assert mpidyn.fit(path, run_directory, quiet=True).settings.sampler.ess == 101
    with pytest.raises(mpidyn.InputError, match=r"input\.toml has changed"):
        run_fit(run_directory)
    assert path.read_text() == edited


@pytest.mark.parametrize(
    "name", ["report.html", "parameters.tex", "report-figures", "report-figures/highlights.pdf"]
)
def test_report_refuses_a_foreign_file(finished_run, tmp_path, name):
    assert_refused(
        tmp_path / name, lambda: run_report_command([str(finished_run), "--output", str(tmp_path)])
    )


@pytest.mark.parametrize(
    "name",
    [
        *("batch.json", "recovery.json", "report.html"),
        *("mock-0001/stars.fits", "mock-0002/fit.json", "mock-0002/input.toml"),
    ],
)
def test_batch_refuses_a_foreign_file_before_drawing(tmp_path, monkeypatch, name):
    monkeypatch.setattr(mock_catalogue, "draw_mock", None)
    settings = load_small_settings({"report": True})
    assert_refused(tmp_path / name, lambda: run_serial_batch(settings, tmp_path, 2, True))


@pytest.mark.parametrize("name", ["input.toml", "parameters.tex", "stars.fits", "mock.fits"])
def test_directory_without_a_manifest_adopts_only_outputs(run_directory, name):
    (run_directory / MANIFEST_NAME).unlink()
    assert_refused(run_directory / name, lambda: run_fit(run_directory, {"report": True}))


def test_directory_without_manifests_resumes_and_moves_aside(run_directory):
    run_fit(run_directory, VARIANT)
    for fresh in (False, True):
        for path in list(run_directory.rglob(MANIFEST_NAME)):
            path.unlink()
        assert run_fit(run_directory, {} if fresh else VARIANT, fresh).converged
    assert mpidyn.read(run_directory / "previous-1").variants


def test_log_of_a_rejected_run_does_not_cause_adoption_of_later_files(tmp_path):
    catalogue_path, directory = tmp_path / "empty.csv", tmp_path / "run"
    catalogue_path.touch()
    with pytest.raises(mpidyn.InputError):
        run_fit(directory, {"catalogue.path": catalogue_path})
    assert (directory / "run.log").exists()
    user_text = 'model = "local"\nreport = false\n'  # matches the signature of a stored input
    (directory / "input.toml").write_text(user_text)
    with pytest.raises(mpidyn.InputError, match=r"input\.toml was not written by mpidyn"):
        run_fit(directory)
    assert (directory / "input.toml").read_text() == user_text
