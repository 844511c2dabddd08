"""`mpidyn.fit(dict)` uses the default output directory of version 0.2.0, so scripts resume."""

import pytest

import mpidyn
from mpidyn.pipeline.run_name import derive_run_name

SELECTION = {"parallax": [5, 20], "absolute_magnitude": [3, 6]}
LOCAL = {"model": "local", "selection": SELECTION}
NO_DUST = {"dust": {"kind": "none"}}
SAMPLES = [{"name": "a", "dust": {"kind": "toy"}}, {"name": "b", **NO_DUST}]
CASES = {
    "local-937c92d6": LOCAL,
    "local-dbe8430d": LOCAL | NO_DUST,
    "local-43f1730e": LOCAL | {"dust": {"kind": "toy", "coefficient": 3.1}},
    "local-43e6206f": LOCAL | NO_DUST | {"sampler": {"kind": "collapsed", "chains": 2}},
    "local-bdbea9c5": LOCAL | {"fixed": {"k": -1e-7}, "priors": {"rho0": [0, 1]}},
    "local-2f2cbafb": LOCAL | {"catalogue": {"columns": {"parallax": "ϖ"}}},
    "local-2a8a222a": LOCAL | {"sample": SAMPLES},
    "disc-a717eda7": {"model": "disc", "outliers": {"allow": False}, **NO_DUST},
}


@pytest.mark.parametrize(("expected_name", "tree"), CASES.items())
def test_name_equals_the_one_from_version_0_2_0(expected_name, tree):
    assert derive_run_name(mpidyn.load_settings(tree)) == expected_name


def test_name_ignores_keys_that_leave_the_draws_unchanged():
    changes = {"checks": False, "report": False, "sampler.ess": 50, "checkpoint.every": 1}
    assert derive_run_name(mpidyn.load_settings(LOCAL, changes)) == "local-937c92d6"
