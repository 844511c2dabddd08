import numpy as np
import pytest
from scipy import special

from mpidyn.errors import InputError
from mpidyn.selection.parallax_errors import ParallaxErrors


def draw_lognormal_errors(count=100_000):
    generator = np.random.default_rng(1)
    m = generator.uniform(8, 12, count)
    return m, np.exp(0.3 * (m - 10) + 0.4 * generator.standard_normal(count))


def test_gauss_rule_integrates_lognormal_distribution():
    m = np.linspace(8.2, 11.8, 7)
    sigma, weight = ParallaxErrors.from_catalogue(*draw_lognormal_errors()).build_gauss_rule(m, 5)
    # The mean of NormalCDF(ln σ) over a lognormal has a closed form.
    expected = special.ndtr(0.3 * (m - 10) / np.sqrt(1 + 0.4**2))
    np.testing.assert_allclose((weight * special.ndtr(np.log(sigma))).sum(1), expected, atol=0.006)
    variance = np.exp(0.6 * (m - 10) + 2 * 0.4**2)
    np.testing.assert_allclose((weight * sigma**2).sum(1), variance, rtol=0.04)


def test_deterministic_errors_have_no_scatter_at_any_magnitude():
    def compute_error(m):
        return np.hypot(0.02, 0.065 * 10 ** (0.2 * (m - 17)))

    m = np.random.default_rng(2).normal(13.5, 1.2, 40_000).clip(max=16.65)
    at = np.linspace(9, 16.65, 50)
    sigma, weight = ParallaxErrors.from_catalogue(m, compute_error(m)).build_gauss_rule(at, 3)
    assert np.all((weight * abs(sigma / compute_error(at)[:, None] - 1)).sum(axis=1) < 0.005)


def test_weights_correct_for_selection_on_the_error():
    m, error = draw_lognormal_errors()
    probability = np.minimum(1, 0.7 / error)
    is_selected = np.random.default_rng(3).random(len(m)) < probability
    corrected = ParallaxErrors.from_catalogue(
        m[is_selected], error[is_selected], 1 / probability[is_selected]
    )
    assert corrected.interpolate_percentile(10.0, 50) == pytest.approx(1, abs=0.025)
    assert (
        ParallaxErrors.from_catalogue(m[is_selected], error[is_selected]).interpolate_percentile(
            10.0, 50
        )
        < 0.92
    )


@pytest.mark.parametrize("count", [1, 2, 500])
def test_constant_errors_give_a_valid_rule(count):
    errors = ParallaxErrors.from_catalogue(np.full(count, 9.0), np.full(count, 0.3))
    sigma, weight = errors.build_gauss_rule([5.0, 9.0, 20.0], 6)
    np.testing.assert_allclose(sigma, 0.3, rtol=1e-5)
    np.testing.assert_allclose(weight.sum(axis=1), 1)


def test_table_round_trips_and_invalid_rows_are_rejected(tmp_path):
    errors = ParallaxErrors.from_catalogue(*draw_lognormal_errors(2000))
    errors.write(tmp_path / "g.ecsv", "V")
    np.testing.assert_allclose(ParallaxErrors.read(tmp_path / "g.ecsv").log_error, errors.log_error)
    with pytest.raises(InputError, match="band"):
        ParallaxErrors.read(tmp_path / "g.ecsv", "G")

    def read_rows(rows):
        (tmp_path / "g.csv").write_text(f"magnitude,percentile,parallax_error\n{rows}\n")
        return ParallaxErrors.read(tmp_path / "g.csv")

    assert read_rows("8,50,0.1\n10,50,0.4").interpolate_percentile(9.0, 90) == pytest.approx(0.2)
    for rows, message in [("8,0.5,1", "0 to 100"), ("8,50,0", "row 1"), ("8,9,2\n8,90,1", "fall")]:
        with pytest.raises(InputError, match=message):
            read_rows(rows)


@pytest.mark.parametrize("node_count", [6, 12, 24])
@pytest.mark.parametrize("outliers", [[8.8], [2.0, 4.0, 8.8], [500.0]])
def test_rule_keeps_the_weight_of_isolated_large_errors(node_count, outliers):
    error = np.append(np.linspace(0.3, 0.7, 200 - len(outliers)), outliers)
    sigma, weight = ParallaxErrors(np.zeros(1), np.log(error)[None]).build_gauss_rule(
        0.0, node_count
    )
    assert weight @ np.log(sigma) == pytest.approx(np.log(error).mean(), abs=1e-6)
    assert weight @ sigma**2 == pytest.approx(np.mean(error**2), rel=2e-3)
