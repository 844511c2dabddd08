"""`auto` and `nuts` through the pipeline: what the files, the log and the verdict record."""

import json

import numpy as np
import pytest

import mpidyn
from mpidyn.errors import InputError
from mpidyn.interfaces.result import Outcome
from tests.pipeline.small_inputs import load_small_settings


def read_summary(directory):
    return json.loads((directory / "summary.json").read_text())


def test_auto_resumes_only_a_run_of_its_first_sampler(tmp_path):
    short = {"sampler.kind": "gibbs", "sampler.max_draws": 20}
    first = mpidyn.fit(load_small_settings(short), tmp_path, quiet=True)
    with pytest.raises(InputError, match=r"sampler\.kind was"):
        mpidyn.fit(load_small_settings({"sampler.first": "collapsed"}), tmp_path, quiet=True)
    resumed = mpidyn.fit(load_small_settings(), tmp_path, quiet=True)
    np.testing.assert_array_equal(resumed.posterior["rho0"][:, :20], first.posterior["rho0"])
    assert (resumed.settings.sampler.kind, read_summary(tmp_path)["sampler"]) == ("auto", "gibbs")


def test_change_to_nuts_is_recorded_and_divergences_fail_the_checks(tmp_path, monkeypatch):
    monkeypatch.setattr("mpidyn.inference.auto._MAX_STALLED_STEP_COUNT", 0)
    monkeypatch.setattr("mpidyn.inference.auto._MAX_STALLED_DRAW_COUNT", 0)
    monkeypatch.setattr("mpidyn.interfaces.sampler.MAX_DIVERGENCE_RATE", -1.0)
    result = mpidyn.fit(load_small_settings(), tmp_path, quiet=True)
    summary, stored = read_summary(tmp_path), mpidyn.read(tmp_path)
    assert result.outcome is stored.outcome is Outcome.CHECKS_FAILED
    assert (summary["sampler"], summary["failed_checks"]) == ("nuts", ["divergences"])
    assert {"diverging", "energy", "tree_depth", "n_steps", "step_size"} <= set(stored.stats)
    log = (tmp_path / "run.log").read_text()
    for expected in "Changing to nuts", "by nuts", "(slowest: ", "trajectories diverged":
        assert expected in log


def test_divergences_in_a_variant_fail_the_checks(tmp_path, monkeypatch):
    monkeypatch.setattr("mpidyn.interfaces.sampler.MAX_DIVERGENCE_RATE", -1.0)
    changes = {"sampler.kind": "collapsed", "variant": [{"name": "hmc", "sampler.kind": "nuts"}]}
    mpidyn.fit(load_small_settings(changes), tmp_path, quiet=True)
    assert read_summary(tmp_path)["failed_checks"] == ["divergences in variant hmc"]
    assert mpidyn.read(tmp_path).outcome is Outcome.CHECKS_FAILED
