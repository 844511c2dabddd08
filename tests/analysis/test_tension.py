import numpy as np
import pytest
from scipy import stats

from mpidyn.analysis.tension import compute_tension

# Each sample's errors in three shared parameters: two well constrained, and one weakly.
ERRORS = {"a": [0.1, 0.2, 3.0], "b": [0.2, 0.1, 2.0], "c": [0.4, 0.3, 5.0]}


def draw_posterior(means, errors, generator, draw_count):
    """Exact draws, under the prior N(0, 1) cut to positive values."""
    precision = 1 + np.sum(errors**-2.0, axis=0)
    mean, sigma = np.sum(means / errors**2, axis=0) / precision, precision**-0.5
    upper = generator.random((draw_count, 3)) * stats.norm.cdf(mean / sigma)
    return mean - sigma * stats.norm.ppf(upper)


def simulate_tension(generator, offset=0.0, draw_count=1000):
    """The tension, and the p of the naive χ² between the samples' separate posteriors."""
    errors = np.array(list(ERRORS.values()))
    means = generator.normal(abs(generator.normal(size=3)), errors)
    means[1, 0] += offset

    def compute_log_likelihood(points):
        return -0.5 * np.sum(((points[:, None] - means) / errors) ** 2, axis=2)

    draws = np.array(
        [draw_posterior(means[[i]], errors[[i]], generator, draw_count) for i in range(3)]
    )
    separate = {name: compute_log_likelihood(draws[i])[:, i] for i, name in enumerate(ERRORS)}
    centre, weight = draws.mean(axis=1), 1 / draws.var(axis=1)
    naive = np.sum(weight * (centre - np.average(centre, axis=0, weights=weight)) ** 2)
    joint = compute_log_likelihood(draw_posterior(means, errors, generator, draw_count))
    return compute_tension(joint, separate), stats.chi2.sf(naive, 6)


def test_p_is_uniform_where_a_naive_chi_square_is_not():
    generator = np.random.default_rng(1)
    tensions, naive = zip(*(simulate_tension(generator) for _ in range(300)), strict=True)
    assert stats.kstest([tension.p for tension in tensions], "uniform").pvalue > 0.01
    assert sum(tension.flagged for tension in tensions) <= 8
    assert stats.kstest(naive, "uniform").pvalue < 1e-6


def test_offset_sample_is_flagged_and_identified():
    tension, _ = simulate_tension(np.random.default_rng(2), offset=1.5)
    assert tension.flagged
    assert "TENSION" in tension.verdict
    assert tension.verdict.endswith("b fits worst")


def test_two_gaussians_match_the_analytic_chi_square():
    generator, means = np.random.default_rng(3), np.array([0.0, 4.0])
    joint = -0.5 * (generator.normal(2.0, 0.5**0.5, (100_000, 1)) - means) ** 2
    separate = {name: -0.5 * generator.normal(size=100_000) ** 2 for name in "ab"}
    tension = compute_tension(joint, separate)
    assert tension.degrees == pytest.approx(1.0, abs=0.1)
    assert tension.chi_square == pytest.approx(4.0**2 / 2, abs=0.1)
