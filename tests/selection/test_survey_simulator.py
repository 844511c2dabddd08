import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from scipy import special

from mpidyn.selection.completeness import CompletenessMap
from mpidyn.selection.sample import select_sample
from mpidyn.selection.survey_simulator import Survey, detect_stars, measure_stars
from mpidyn.settings.sample import SampleSettings


def draw_mock(errors="tgas", count=20_000, distance=0.1, dust=None, **tables):
    generator = np.random.default_rng(1)
    l, b = generator.uniform(0, 2 * np.pi, count), np.arcsin(generator.uniform(-1, 1, count))
    velocity, magnitude = generator.normal(0, 30, (count, 3)), generator.uniform(3, 12, count)
    sample = SampleSettings(dust=dust or {"kind": "none"}, **tables)
    survey = Survey.from_settings(sample, errors)
    detected = detect_stars(l, b, np.full(count, distance), magnitude, survey, generator)
    return measure_stars(detected, velocity[detected.row], survey, generator), survey


def test_noise_has_the_covariance_that_the_catalogue_reports():
    table, survey = draw_mock(catalogue={"parallax_systematic": 0.3, "parallax_offset": 0.2})
    stars = select_sample(survey.sample, table=table).catalogue
    position = SkyCoord(table["ra"], table["dec"], table["true_distance"]).galactic.cartesian.xyz
    velocity = {name: table[f"true_{name.lower()}"].quantity for name in "UVW"}
    cartesian = {"representation_type": "cartesian", "differential_type": "cartesian"}
    true = SkyCoord(*position, **velocity, **cartesian, frame="galactic")
    true.set_representation_cls("spherical", s="sphericalcoslat")
    expected = [10 + 0 * stars.l, true.pm_l_cosb.to_value("mas/yr"), true.pm_b.to_value("mas/yr")]
    residual = np.column_stack([stars.parallax, stars.proper_motion]) - np.transpose(expected)

    def compute_whitened_covariance(covariance):
        pulls = np.linalg.solve(np.linalg.cholesky(covariance), residual[..., None])[..., 0]
        return pulls.T @ pulls / len(pulls)

    np.testing.assert_allclose(compute_whitened_covariance(stars.covariance), np.eye(3), atol=0.03)
    mirrored = stars.covariance * np.outer([1, -1, 1], [1, -1, 1])
    assert np.trace(compute_whitened_covariance(mirrored)) > 4
    np.testing.assert_allclose(table["true_radial_velocity"], true.radial_velocity.value, atol=1e-6)


def test_only_bright_gaia_stars_have_radial_velocities():
    table, _ = draw_mock("gaia")
    bright = table[table["phot_g_mean_mag"] < 14]
    assert np.isfinite(table["radial_velocity"]).sum() == len(bright) < len(table)
    residual = bright["radial_velocity"] - bright["true_radial_velocity"]
    assert np.std(residual / bright["radial_velocity_error"]) == pytest.approx(1, abs=0.03)


def test_stars_are_kept_by_their_observed_parallax_and_the_completeness(tmp_path):
    values = np.tile([1.0, 0.0], (12, 1))
    CompletenessMap(values, np.array([8.0, 17.0])).write(tmp_path / "c.fits")
    selection = {"parallax": (12.0, 99.0), "completeness": tmp_path / "c.fits"}
    table, _ = draw_mock("gaia", selection=selection, catalogue={"parallax_systematic": 2.0})
    expected = 20_000 * special.ndtr(-1) / 2
    assert len(table) == pytest.approx(expected, abs=3 * expected**0.5)
    assert table["phot_g_mean_mag"].mean() == pytest.approx(11, abs=0.2)


def test_dusty_mock_passes_its_own_cuts():
    selection = {"max_magnitude": 17.0, "absolute_magnitude": (3, 5), "min_declination": -30}
    table, survey = draw_mock(
        "gaia", distance=1.0, dust={"kind": "toy", "scatter": 0.2}, selection=selection
    )
    assert len(select_sample(survey.sample, table=table).catalogue) == len(table) > 1000
    extinction = table["phot_g_mean_mag"] - table["true_absolute_magnitude"] - 10
    np.testing.assert_allclose(extinction, table["true_extinction"], atol=1e-9)
    model = survey.dust.compute_extinction(
        np.radians(table["l"].data), np.radians(table["b"].data), 1.0
    )
    assert np.std(table["true_extinction"] / model) == pytest.approx(0.2, abs=0.01)


def test_errors_are_resampled_from_stars_of_similar_magnitude(tmp_path):
    real, _ = draw_mock("gaia", count=3000)
    real.write(tmp_path / "real.fits")
    table, survey = draw_mock(tmp_path / "real.fits", catalogue={"parallax_systematic": 0.3})
    m, error = table["phot_g_mean_mag"], table["parallax_error"]
    assert np.isin(error.round(12), real["parallax_error"].round(12)).all()
    for low, high in ((8, 12), (16, 17)):
        expected = real["parallax_error"][abs(real["phot_g_mean_mag"] - low / 2 - high / 2) < 0.5]
        assert np.median(error[(m > low) & (m < high)]) == pytest.approx(
            np.median(expected), rel=0.06
        )
    assert np.all(
        (error > survey.errors.compute_min_error(m) - 1e-9)
        & (error < survey.errors.compute_max_error(m) + 1e-9)
    )
