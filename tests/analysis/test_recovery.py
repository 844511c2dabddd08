import numpy as np
import pytest
from scipy.stats import norm

from mpidyn.analysis.recovery import Recovery
from mpidyn.interfaces.recovery import MockFit, ParameterRecovery


def simulate_recovery(sigma=1.0, bias=0.0, mock_count=1000):
    """Estimates that scatter by 1 about their truths, and report the error `sigma`."""
    generator = np.random.default_rng(3)
    truths = generator.uniform(-50, 50, mock_count)
    medians = truths + bias + generator.normal(size=mock_count)
    trials = tuple(
        MockFit(k, True, 100, {"x": ParameterRecovery("pc", t, m, sigma, norm.cdf(t, m, sigma))})
        for k, (t, m) in enumerate(zip(truths, medians, strict=True))
    )
    return Recovery(trials, from_prior=True)


def test_calibrated_errors_pass():
    recovery = simulate_recovery()
    row = recovery.statistics["x"]
    assert (row.scatter, row.error, row.bias) == pytest.approx((1, 1, 0), abs=0.08)
    assert (row.coverage_68, row.coverage_95) == pytest.approx((0.68, 0.95), abs=0.03)
    assert not recovery.miscalibrated


@pytest.mark.parametrize("options", [{"sigma": 0.6}, {"sigma": 1.6}, {"bias": 0.4}])
def test_miscalibrated_errors_fail(options):
    assert simulate_recovery(**options).miscalibrated == ["x"]


def test_bias_is_signed_and_in_posterior_sigmas():
    assert simulate_recovery(sigma=2.0, bias=-3.0).statistics["x"].bias == pytest.approx(
        -1.5, abs=0.05
    )


def test_single_mock_has_no_scatter():
    assert simulate_recovery(mock_count=1).statistics["x"].scatter is None
