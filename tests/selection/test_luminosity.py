import numpy as np
import pytest
from scipy import integrate, stats

from mpidyn.errors import InputError
from mpidyn.selection.luminosity import LuminosityFunction, load_luminosity

GAPPED = LuminosityFunction(np.array([0.0, 1, 2, 3, 5]), np.array([0.0, 2, 0, 0, 1]), "V")


def test_integral_and_quantiles_are_exact():
    magnitude = np.array([0.3, 1.5, 3.5, 4.9])
    expected = [integrate.quad(GAPPED, -1, m, points=[0, 1, 2, 3])[0] for m in magnitude]
    np.testing.assert_allclose(GAPPED.compute_cumulative(magnitude), expected, rtol=1e-8)
    np.testing.assert_allclose(
        GAPPED.compute_quantile(np.array(expected) / 3), magnitude, rtol=1e-8
    )
    assert GAPPED([-0.1, 5.1]).tolist() == [0, 0]


def test_draws_follow_the_function_within_limits():
    ramp = LuminosityFunction(np.array([0.0, 4.0]), np.array([0.0, 7.0]))
    drawn = ramp.draw_magnitudes(5000, np.random.default_rng(1), 1.0, 3.0)
    assert stats.kstest(drawn, lambda m: (m**2 - 1) / 8).pvalue > 0.01
    assert stats.kstest(drawn, lambda m: (m - 1) / 2).pvalue < 1e-6


def test_file_records_its_band(tmp_path):
    GAPPED.write(tmp_path / "v.ecsv")
    np.testing.assert_array_equal(load_luminosity(tmp_path / "v.ecsv", "v").density, GAPPED.density)
    with pytest.raises(InputError, match='made for band "V"'):
        load_luminosity(tmp_path / "v.ecsv", "G")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,1\n2,-3", "row 2"),
        ("1,\n2,3", "row 1"),
        ("1,1\n1,3", "two rows; keep one"),
        ("1,0\n2,0", "above zero"),
    ],
)
def test_invalid_rows_are_reported(tmp_path, rows, message):
    (tmp_path / "f.csv").write_text(f"absolute_magnitude,density\n{rows}\n")
    with pytest.raises(InputError, match=message):
        load_luminosity(tmp_path / "f.csv", "G")


def test_descending_rows_are_sorted(tmp_path):
    (tmp_path / "f.csv").write_text("absolute_magnitude,density\n2,3\n1,1\n")
    assert load_luminosity(tmp_path / "f.csv", "G")(1.5) == 2


def test_built_in_function_depends_on_band_and_population():
    points = load_luminosity(None, "G", "ob").compute_quantile([0.05, 0.5, 0.95])
    np.testing.assert_allclose(points, [-1.6, 0.4, 1.3], atol=0.1)
    assert load_luminosity(None, "V").band == "V"
    for band in ("J", None):
        with pytest.raises(InputError, match="no built-in"):
            load_luminosity(None, band)


def test_built_in_g_function_matches_gaia_measurement(shared_data):
    measured = load_luminosity(shared_data / "gaia-dr2/luminosity.ecsv", "G")
    magnitude = np.arange(2.0, 7.6, 0.25)
    ratio = load_luminosity(None, "G")(magnitude) / measured(magnitude)
    np.testing.assert_allclose(ratio / ratio.mean(), 1, atol=0.1)
