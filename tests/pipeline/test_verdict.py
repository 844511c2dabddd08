import json
import shutil

import h5netcdf
import pytest
from astropy.table import Table

import mpidyn
from mpidyn.cli.report import run_report_command
from mpidyn.interfaces.result import Outcome
from mpidyn.local.checks import evaluation
from mpidyn.pipeline import (
    auxiliary_plan,
    fit_input,
    fit_output,
    mock_catalogue,
    model_registry,
    results,
)
from tests.parallel.ranks import run_job
from tests.pipeline.small_inputs import (
    EXAMPLE,
    format_small_options,
    load_small_settings,
    run_serial_batch,
)

CHECKED = {"checks": True, "sampler.kind": "collapsed"}
WRONG_MODEL = {"mock.fit.fixed.w_sun": 20.0}
VARIANT = {"variant": [{"name": "north", "selection": {"latitude": [0, 90]}}]}


def run_fit(directory, changes=None):
    return mpidyn.fit(load_small_settings(CHECKED | (changes or {})), directory, quiet=True)


def read_summary(directory):
    return json.loads((directory / "summary.json").read_text())


def assert_stored_status(directory, check_status, exit_status):
    summary, result = read_summary(directory), mpidyn.read(directory)
    assert (summary["check_status"], summary["exit_status"]) == (check_status, exit_status)
    assert (result.check_status, result.outcome.value) == (check_status, exit_status)
    with h5netcdf.File(directory / "posterior.h5") as file:
        for attributes in (file.attrs, file["posterior"].attrs):
            assert attributes["check_status"] == check_status
            assert attributes["verdict"] == summary["verdict"]


@pytest.fixture(scope="module")
def passed_run(tmp_path_factory):
    return run_fit(tmp_path_factory.mktemp("passed")).output_directory


@pytest.fixture
def run_directory(passed_run, tmp_path):
    return shutil.copytree(passed_run, tmp_path / "run")


def test_failed_check_gives_status_4_and_marks_every_output(tmp_path, capsys):
    arguments = format_small_options(WRONG_MODEL | {"checks": "true", "sampler.kind": "collapsed"})
    status, output = run_job(
        2, "-X", "importtime", "-m", "mpidyn.run", EXAMPLE, "--output", tmp_path, *arguments
    )
    assert status == 4, output
    assert "matplotlib" not in output and not (tmp_path / "report.html").exists()
    assert "FAILED checks of the fit" in output
    assert_stored_status(tmp_path, "failed", 4)
    summary = read_summary(tmp_path)
    assert summary["converged"] and summary["failed_checks"]
    assert "values may be wrong, not only their errors" in summary["verdict"]
    assert summary["verdict"] in output

    rerun = run_fit(tmp_path, WRONG_MODEL | {"report": True})
    assert rerun.outcome is Outcome.CHECKS_FAILED and rerun.converged
    assert read_summary(tmp_path)["checks"] == summary["checks"]
    for name in ("report.html", "parameters.tex"):
        assert "FAILED checks of the fit" in (tmp_path / name).read_text()
    assert Table.read(tmp_path / "parameters.ecsv").meta["check_status"] == "failed"

    for key in ("check_status", "check_error", "failed_checks", "exit_status"):
        del summary[key]  # as version 0.2.0 stored it
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    assert mpidyn.read(tmp_path).outcome is Outcome.CHECKS_FAILED
    (tmp_path / "mock.fits").unlink()
    run_report_command([str(tmp_path), "--output", str(tmp_path / "paper")])
    assert summary["verdict"] in capsys.readouterr().out


def test_checks_false_is_recorded_and_resumes_the_same_run(run_directory):
    assert_stored_status(run_directory, "passed", 0)
    assert not run_fit(run_directory, {"checks": False}).checks
    assert_stored_status(run_directory, "skipped", 0)


def test_unconverged_fit_keeps_status_3(tmp_path):
    run_fit(tmp_path, WRONG_MODEL | {"sampler.max_draws": 16})
    assert_stored_status(tmp_path, "failed", 3)


def test_exception_in_checks_gives_status_4(run_directory, monkeypatch):
    monkeypatch.setattr(evaluation, "compute_checks", lambda _: 1 / 0)
    assert "ZeroDivisionError" in run_fit(run_directory).check_error
    assert_stored_status(run_directory, "error", 4)


def raise_interrupt(*_):
    raise KeyboardInterrupt


def test_kill_before_the_verdict_leaves_no_passed_summary(run_directory, monkeypatch):
    monkeypatch.setattr(evaluation, "compute_checks", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_fit(run_directory)
    assert_stored_status(run_directory, "pending", 75)
    monkeypatch.undo()
    assert run_fit(run_directory).outcome is Outcome.CONVERGED
    monkeypatch.setattr(fit_output, "write_posterior", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_fit(run_directory)
    assert not (run_directory / "summary.json").exists()


def force_quadrature_shifts(monkeypatch, *shifts):
    """Give successive fits these shifts, in sigmas."""
    assess, remaining = results.assess_quadrature, iter(shifts)
    monkeypatch.setattr(
        results, "assess_quadrature", lambda level, _: assess(level, next(remaining))
    )


def test_unconverged_quadrature_fails_even_without_checks(run_directory, monkeypatch):
    force_quadrature_shifts(monkeypatch, 0.4)
    run_fit(run_directory, {"checks": False})
    assert_stored_status(run_directory, "failed", 4)
    assert read_summary(run_directory)["failed_checks"] == ["quadrature"]


def test_unconverged_quadrature_of_an_auxiliary_fit_fails_the_run(run_directory, monkeypatch):
    force_quadrature_shifts(monkeypatch, 0.09, 0.4)
    run_fit(run_directory, VARIANT)
    assert_stored_status(run_directory, "failed", 4)
    assert read_summary(run_directory)["failed_checks"] == ["quadrature in variant north"]
    assert Table.read(run_directory / "variants.ecsv").meta["check_status"] == "failed"


def test_unconverged_quadrature_fails_a_mock_batch(tmp_path, monkeypatch, capsys):
    force_quadrature_shifts(monkeypatch, 0.4)
    for _ in range(2):
        outcome = run_serial_batch(load_small_settings(CHECKED), tmp_path, 1, True)
        assert outcome is Outcome.CHECKS_FAILED
        assert "quadrature check FAILS in mocks 1" in capsys.readouterr().out


def test_excess_divergences_fail_a_mock_batch(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("mpidyn.analysis.recovery.has_excess_divergences", lambda _: True)
    assert (
        run_serial_batch(load_small_settings(CHECKED), tmp_path, 1, True) is Outcome.CHECKS_FAILED
    )
    assert "divergence check FAILS in mocks 1" in capsys.readouterr().out


@pytest.fixture
def catalogue(passed_run, tmp_path):
    return shutil.copy(passed_run / "mock.fits", tmp_path / "catalogue.fits")


def replace_catalogue_before(monkeypatch, owner, name, catalogue, restore=False):
    function = getattr(owner, name)

    def replace_and_call(*arguments, **keywords):
        original = catalogue.read_bytes()
        Table.read(catalogue)[:600].write(catalogue, overwrite=True)
        value = function(*arguments, **keywords)
        if restore:
            catalogue.write_bytes(original)
        return value

    monkeypatch.setattr(owner, name, replace_and_call)


@pytest.mark.parametrize(
    ("owner", "name", "restore"),
    [
        (fit_input, "open_output_directory", False),
        (model_registry, "prepare_data", True),
        (auxiliary_plan.AuxiliaryPlan, "prepare_tasks", False),
        (auxiliary_plan.AuxiliaryPlan, "run_tasks", False),
    ],
)
def test_replaced_catalogue_is_never_fitted(catalogue, tmp_path, monkeypatch, owner, name, restore):
    replace_catalogue_before(monkeypatch, owner, name, catalogue, restore)
    with pytest.raises(mpidyn.InputError, match=r"catalogue\.fits .* has changed"):
        run_fit(tmp_path / "run", VARIANT | {"catalogue.path": catalogue})
    assert not list(tmp_path.glob("run/variant-fits/*/checkpoint.h5"))


@pytest.mark.parametrize(
    ("owner", "name", "restore"),
    [(fit_output, "write_results", False), (evaluation, "compute_checks", True)],
)
def test_replaced_catalogue_is_not_checked(catalogue, tmp_path, monkeypatch, owner, name, restore):
    replace_catalogue_before(monkeypatch, owner, name, catalogue, restore)
    result = run_fit(tmp_path / "run", {"catalogue.path": catalogue})
    assert not result.checks and "catalogue.fits (catalogue.path) has changed" in result.check_error
    assert_stored_status(tmp_path / "run", "error", 4)


def test_mock_is_not_drawn_from_a_replaced_file(catalogue, tmp_path, monkeypatch):
    replace_catalogue_before(monkeypatch, mock_catalogue, "draw_mock", catalogue)
    settings = load_small_settings({"mock.errors": catalogue})
    with pytest.raises(mpidyn.InputError, match="has changed"):
        run_serial_batch(settings, tmp_path / "batch", 1, False)
    assert not list(tmp_path.glob("batch/*/stars.fits"))
