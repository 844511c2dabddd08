import pickle
import re

import numpy as np
import pytest

import mpidyn
from tests.parallel.ranks import ROOT
from tests.pipeline.small_inputs import load_small_settings


@pytest.fixture(scope="module")
def log_p():
    return mpidyn.log_posterior(load_small_settings())


def test_log_posterior_equals_the_samplers_lp(log_p, tmp_path):
    result = mpidyn.fit(load_small_settings({"sampler.kind": "collapsed"}), tmp_path, quiet=True)
    draws = np.stack([result.posterior[name] for name in log_p.names], axis=-1)
    np.testing.assert_allclose(log_p(draws), result.stats["lp"], rtol=1e-12)
    assert pickle.loads(pickle.dumps(log_p))(list(draws[1, 5])) == log_p(draws)[1, 5]


def test_log_posterior_is_minus_infinity_outside_the_prior(log_p):
    assert log_p([-0.1, 0, 7]) == log_p([np.nan, 0, 7]) == -np.inf
    assert np.isfinite(log_p([0.1, 0, 7]))
    assert log_p.draw_prior(5).shape == (5, 3)
    with pytest.raises(ValueError, match="rho0, z_sun, w_sun"):
        log_p([0.1, 0])


def test_gradient_matches_finite_differences(log_p):
    points, steps = np.array([[0.06, 20, 9], [0.2, -10, 5], [-1, 0, 7]]), np.diag([1e-3, 0.5, 0.1])
    density, gradient = log_p.compute_value_and_gradient(points)
    np.testing.assert_allclose(density, log_p(points))
    differences = log_p(points[:2, None] + steps) - log_p(points[:2, None] - steps)
    np.testing.assert_allclose(2 * gradient[:2] @ steps, differences, rtol=0.01, atol=1e-3)
    assert not gradient[2].any()


def test_unconstrained_density_has_the_jacobian_and_a_matching_gradient(log_p):
    u, steps = log_p.unconstrain_values([[0.06, 20, 9], [0.2, -10, 5]]), 3e-3 * np.eye(3)
    density, gradient = log_p.compute_unconstrained_density(u)
    above, below = u[:, None] + steps, u[:, None] - steps
    differences = np.subtract(*(log_p.compute_unconstrained_density(v)[0] for v in (above, below)))
    np.testing.assert_allclose(gradient, differences / 6e-3, rtol=0.01, atol=0.1)
    log_jacobian = np.linalg.slogdet(
        log_p.constrain_values(above) - log_p.constrain_values(below)
    ).logabsdet
    assert np.ptp(density - log_p(log_p.constrain_values(u)) - log_jacobian) < 1e-3
    assert log_p.compute_unconstrained_density(u[0])[0] == density[0]


def test_refinement_changes_differences_slightly():
    log_p, points = mpidyn.log_posterior(load_small_settings()), [[0.1, 0, 7], [0.15, 5, 8]]
    coarse = np.diff(log_p(points))
    log_p.refine(points[0], log_p.levels - 1)
    assert 0 < abs(np.diff(log_p(points)) - coarse) < 0.05


def test_python_manual_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S):
        exec(code, names)
    assert names["result"].converged and names["sampler"].acceptance_fraction.mean() > 0.1
