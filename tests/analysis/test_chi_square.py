import numpy as np
import pytest
from scipy import stats

from mpidyn.analysis.chi_square import (
    EXACT_MODEL_COUNT,
    compare_counts,
    compare_scores,
    compute_rank_scores,
    contrast_scores,
)


def compute_p_value(statistic):
    return stats.chi2.sf(*statistic)


def test_mock_comparison_equals_contingency_test():
    observed, mock = np.array([[30, 52, 18, 41], [80, 170, 66, 99]])
    expected = stats.chi2_contingency([observed, mock])
    assert compare_counts(observed, mock) == pytest.approx((expected.statistic, expected.dof))


def test_exact_model_comparison_equals_pearson_test():
    observed, fractions = np.array([30, 52, 18]), np.array([0.25, 0.5, 0.25])
    expected = stats.chisquare(observed, 100 * fractions).statistic
    assert compare_counts(observed, EXACT_MODEL_COUNT * fractions) == pytest.approx((expected, 2))


def test_sparse_and_empty_cells_are_excluded():
    assert compare_counts(np.array([50, 50, 1, 0]), np.array([500, 500, 0, 0])) == (0, 1)
    assert (
        compare_counts(np.array([[9, 0], [0, 0]]), np.array([[90, 0], [5, 5]])).degrees_of_freedom
        == 0
    )


def draw_scores(rng, shift=0.0, stretch=1.0):
    """Scores of 600 stars, each with its score location and scale."""
    centre, width = rng.normal(0, 50, 600), rng.lognormal(0, 1, 600)
    observed = centre + width * (shift + stretch * rng.standard_t(4, 600))
    return compute_rank_scores(observed, centre + width * rng.standard_t(4, (4, 600)))


def test_p_values_are_uniform_for_heterogeneous_stars():
    rng, group, north = np.random.default_rng(1), np.arange(600) % 3, np.arange(600) < 200
    scores = [draw_scores(rng) for _ in range(400)]
    for p in (
        [compute_p_value(compare_scores(score, group)) for score in scores],
        [compute_p_value(contrast_scores(score, group, north)) for score in scores],
    ):
        assert stats.kstest(p, "uniform").pvalue > 0.01


def test_scores_distinguish_scale_error_from_asymmetry():
    rng, group, north = np.random.default_rng(2), np.arange(600) % 3, np.arange(600) < 200
    wide, asymmetric = draw_scores(rng, stretch=2.0), draw_scores(rng, shift=1.5 * north)
    assert compute_p_value(compare_scores(wide, group)) < 1e-6
    assert compute_p_value(contrast_scores(wide, group, north)) > 0.01
    assert compute_p_value(contrast_scores(asymmetric, group, north)) < 1e-6
