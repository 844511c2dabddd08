import numpy as np
import pytest
from scipy import special, stats
from scipy.signal import lfilter

from mpidyn.inference.diagnostics import (
    _normalise_ranks,
    choose_next_check,
    compute_diagnostics,
    is_converged,
)


def draw_ar1_series(shape, rho, seed=0):
    """Draw AR(1) series of variance 1 and correlation time (1 + rho) / (1 − rho) along axis 1."""
    noise = np.random.default_rng(seed).normal(size=shape)
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise, axis=1)


@pytest.mark.parametrize("rho", [0.0, 0.5, 0.9])
def test_diagnostics_match_arviz(rho):
    arviz = pytest.importorskip("arviz")
    draws = np.exp(draw_ar1_series((4, 2001), rho)).round(1)  # skewed, and with ties
    actual = compute_diagnostics({"x": draws})["x"]
    assert actual.rhat == pytest.approx(arviz.rhat(draws), abs=1e-4)
    assert actual.ess_bulk == pytest.approx(arviz.ess(draws, method="bulk"), rel=0.02)
    tail_ess = arviz.ess(draws, method="tail", prob=(0.05, 0.95))
    assert actual.ess_tail == pytest.approx(tail_ess, rel=0.02)


@pytest.mark.parametrize(("offset", "scale"), [(0.4, 1), (0, 1.6)])
def test_shifted_or_scaled_chain_is_unconverged(offset, scale):
    draws = draw_ar1_series((4, 2000), 0.3)
    assert is_converged(compute_diagnostics({"x": draws}), 1000)
    draws[0] = offset + scale * draws[0]
    assert not is_converged(compute_diagnostics({"x": draws}), 10)


def test_correlated_walkers_reduce_ess():
    uncorrelated = draw_ar1_series((4, 4000, 16), 0.8)
    correlated = np.sqrt(0.5) * (uncorrelated + draw_ar1_series((4, 4000, 1), 0.8, seed=1))
    uncorrelated_ess = uncorrelated.size / 9
    for draws, expected in ((uncorrelated, uncorrelated_ess), (correlated, uncorrelated_ess / 8.5)):
        assert compute_diagnostics({"x": draws.reshape(4, -1)}, 16)["x"].ess_bulk == pytest.approx(
            expected, 0.15
        )


def test_short_run_is_unconverged_despite_large_ess():
    draws = draw_ar1_series((4, 600, 400), 0.98)[:, -100:].reshape(4, -1)
    actual = compute_diagnostics({"x": draws}, 400)
    assert actual["x"].ess_bulk > 1000
    assert not is_converged(actual, 1000)


def test_constant_chains_are_unconverged():
    actual = compute_diagnostics(
        {"x": np.ones((4, 256)), "y": np.repeat([[1.0], [2], [3], [4]], 256, axis=1)}
    )
    assert not any(is_converged({name: actual[name]}, 1) for name in actual)
    assert choose_next_check(256, actual, 1000, 128) > 256


def test_normal_scores_match_scipy_with_repeats_and_ties():
    generator = np.random.default_rng(0)
    x = np.repeat(generator.integers(10**5, size=10**5), generator.integers(1, 4, 10**5)).astype(
        float
    )
    expected = special.ndtri((stats.rankdata(x) - 0.375) / (x.size + 0.25))
    np.testing.assert_allclose(_normalise_ranks(x), expected, rtol=0, atol=1e-8)
