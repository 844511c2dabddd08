"""The expected keys are those of docs/running.md, docs/measurement.md and docs/mocks.md."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest

from mpidyn.analysis.recovery import Recovery
from mpidyn.analysis.systematics import compute_error_budgets
from mpidyn.errors import InputError
from mpidyn.interfaces.checks import Check
from mpidyn.interfaces.findings import PriorShare, Tension
from mpidyn.interfaces.likelihood import CutCount
from mpidyn.interfaces.recovery import MockFit, ParameterRecovery
from mpidyn.interfaces.result import (
    AuxiliaryFit,
    CheckStatus,
    Estimate,
    FitResult,
    Outcome,
    QuadratureCheck,
)
from mpidyn.pipeline.model_registry import build_parameter_space
from mpidyn.pipeline.model_settings import parse_settings
from mpidyn.storage.batch_files import read_mock_fit, write_mock_fit, write_recovery
from mpidyn.storage.posterior_file import PosteriorArrays
from mpidyn.storage.summary_file import read_summary, write_summary

ESTIMATE = Estimate("pc", (1.0, 2.0, 3.0, 4.0, 5.0), 1.01, 900.0, 800.0)
ESTIMATE_JSON = {
    "unit": "pc",
    "percentiles": {"2.5": 1, "16": 2, "50": 3, "84": 4, "97.5": 5},
    **{"rhat": 1.01, "ess_bulk": 900, "ess_tail": 800},
}


@pytest.fixture
def result(tmp_path):
    settings = parse_settings({"model": "local"})
    shifted = Estimate("pc", (3.0, 4.0, 5.0, 6.0, 7.0), 1.0, 700.0, 600.0)
    return FitResult(
        *(settings, build_parameter_space(settings), Outcome.CONVERGED),
        *({}, {"lp": np.zeros((4, 10))}, 1, {"z_sun": ESTIMATE}, QuadratureCheck(1, 0.02)),
        cuts=(CutCount("rows read", 300),),
        notes=("A note.",),
        timings={"total": 1 / 3},
        checksums={"catalogue.path": "ab"},
        checks=(Check("counts", "north", 50.0, 4, 1e-9, ("dust",)),),
        check_status=CheckStatus.FAILED,
        output_directory=tmp_path,
        prior_shares={"z_sun": PriorShare(0.75, ("z_sun > 0",), "z = 1 pc")},
        own_fits={"north": AuxiliaryFit(True, 100, {"z_sun": ESTIMATE}, False)},
        tension=Tension(7.0, 2.5, 0.05, {"north": 4.5}),
        variants={"cut": AuxiliaryFit(True, 200, {"z_sun": shifted})},
    )


def save_summary(result):
    path = result.output_directory / "summary.json"
    write_summary(path, result, compute_error_budgets(result))
    return path


def load_summary(result):
    arrays = PosteriorArrays(result.posterior, result.stats, result.profiles)
    path = result.output_directory / "summary.json"
    return read_summary(path, result.settings, result.space, arrays)


def test_summary_round_trips(result):
    save_summary(result)
    assert load_summary(result) == result


def test_summary_has_the_version_1_keys(result):
    summary = json.loads(save_summary(result).read_text())
    assert " ".join(summary) == (
        "format_version model sampler converged exit_status chains draws walkers parameters "
        "derived fixed check_status verdict failed_checks check_error checks prior own_fits "
        "tension variants systematics cuts notes quadrature timings checksums"
    )
    check = {"name": "counts", "sample": "north", "chi_square": 50, "degrees": 4, "p": 1e-9}
    share = {"flagged": True, "share": 0.75, "causes": ["z_sun > 0"], "where": "z = 1 pc"}
    fit = {"converged": True, "stars": 100, "quantities": {"z_sun": ESTIMATE_JSON}}
    tension = {"flagged": False, "chi_square": 7, "degrees": 2.5, "p": 0.05}
    budget = {"unit": "pc", "median": 3, "error": 1, "spread": 2, "chance": 0}
    expected = {
        "format_version": 1,
        "check_status": "failed",
        "parameters": {"z_sun": ESTIMATE_JSON},
        "checks": [check | {"causes": ["dust"], "failed": True}],
        "prior": {"z_sun": share},
        "own_fits": {
            "north": fit | {"quadrature_converged": False, "has_excess_divergences": False}
        },
        "tension": tension | {"misfits": {"north": 4.5}},
        "systematics": {"z_sun": budget | {"shifts": {"cut": {"sigmas": 2, "chance": 0}}}},
        "cuts": [{"name": "rows read", "stars": 300}],
        "quadrature": {"level": 1, "shift": 0.02},
    }
    assert {key: summary[key] for key in expected} == expected


def test_non_finite_diagnostic_is_stored_as_null(result):
    path = save_summary(replace(result, estimates={"z_sun": ESTIMATE._replace(rhat=math.inf)}))
    assert json.loads(path.read_text())["parameters"]["z_sun"]["rhat"] is None
    assert math.isnan(load_summary(result).estimates["z_sun"].rhat)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: data[:100], "invalid JSON"),
        (lambda data: b"\x89HDF\xff", "invalid JSON"),
        (lambda data: b"[1, 2]", "top level"),
        (lambda data: b'{"accuracy": 0.9}', "format_version: Field required"),
        (lambda data: data.replace(b'"2.5": 1.0,', b""), r"parameters\.z_sun\.percentiles"),
        (lambda data: data.replace(b'status": "failed"', b'status": "?"'), "check_status"),
        (lambda data: b'{"format_version": 2}', "format 2 .* upgrade mpidyn"),
    ],
)
def test_invalid_summary_raises_one_input_error(result, corrupt, message):
    path = save_summary(result)
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(InputError, match=rf"^\S*summary\.json.*{message}.*\Z"):
        load_summary(result)


def test_batch_files_have_the_version_1_keys(tmp_path):
    fit = MockFit(3, True, 100, {"x": ParameterRecovery("pc", 1.0, 2.0, 0.5, 0.1)}, False)
    write_mock_fit(tmp_path / "fit.json", fit)
    assert read_mock_fit(tmp_path / "fit.json") == fit
    write_recovery(tmp_path / "recovery.json", [fit], Recovery((fit,), False).statistics, False, [])
    parameter = {"unit": "pc", "truth": 1, "median": 2, "sigma": 0.5, "rank": 0.1}
    trial = {"number": 3, "converged": True, "max_draws": 100, "parameters": {"x": parameter}}
    row = {"unit": "pc", "truth": 1, "mean": 2, "scatter": None, "error": 0.5, "bias": 2}
    assert json.loads((tmp_path / "recovery.json").read_text()) == {
        "format_version": 1,
        "from_prior": False,
        "miscalibrated": [],
        "parameters": {"x": row | {"coverage_68": 0, "coverage_95": 1, "uniformity": None}},
        "trials": [trial | {"quadrature_converged": False, "has_excess_divergences": False}],
    }


def test_foreign_mock_fit_raises_input_error(tmp_path):
    (tmp_path / "fit.json").write_text('{"number": 1}')
    with pytest.raises(InputError, match=r"fit\.json is corrupt .*converged"):
        read_mock_fit(tmp_path / "fit.json")
