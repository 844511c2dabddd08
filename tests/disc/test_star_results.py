"""Per-star results against a mock's true values."""

import numpy as np
import pytest
from astropy.coordinates import SkyCoord

from mpidyn.disc.preparation.prepare import prepare_data
from mpidyn.pipeline.model_registry import build_parameter_space
from tests.disc import mock_inputs

RADIAL = {"velocities.radial": True, "truth.rv_offset": 8.0, "truth.rv_scatter": 12.0}
CASES = {"proper motions": {"truth.outlier_fraction": 0.05}}
CASES["radial velocities"] = CASES["proper motions"] | RADIAL


@pytest.fixture(scope="module", params=CASES, name="case")
def compute_results(request, tmp_path_factory):
    """Return the means and the spreads by name, and the mock."""
    settings = mock_inputs.build_settings(mock_inputs.THIN_DUST | CASES[request.param])
    mock = mock_inputs.draw_catalogue(settings, 2500)
    settings = mock_inputs.write_catalogue(settings, mock, tmp_path_factory.mktemp("mock"))
    prepared = prepare_data(settings)
    truth = build_parameter_space(settings).build_point(settings.truth)
    model = mock_inputs.build_likelihood(prepared, truth)
    quantities = model.compute_star_quantities(np.array([truth, truth]))
    means, spreads = (
        {
            name: mock_inputs.to_catalogue_order(prepared, quantity[field])
            for name, quantity in quantities.items()
            if quantity[field] is not None
        }
        for field in (1, 2)
    )
    mock = mock[np.isin(mock["source_id"], prepared.identifier)]
    sky = SkyCoord(mock["ra"], mock["dec"], unit="deg").galactic
    _, _, x, y = model.galaxy.to_positions(sky.l.rad, sky.b.rad, mock["true_distance"].value)
    u, v, w = (
        mock[f"true_{k}"].value + c for k, c in zip("uvw", model.galaxy.sun[2:], strict=True)
    )
    mock["true_v_r"], mock["true_v_phi"], mock["true_v_z"] = u * x + v * y, u * y - v * x, w
    mock["true_v_los"] = mock["true_radial_velocity"]
    return means, spreads, mock


def test_true_values_lie_within_their_spreads(case):
    means, spreads, mock = case
    assert list(spreads) == ["distance", "v_los", "v_r", "v_phi", "v_z"]
    for name, spread in spreads.items():
        z_scores = (means[name] - mock[f"true_{name}"].value) / spread
        assert [z_scores.mean(), z_scores.std()] == pytest.approx([0, 1], abs=0.08), name
        assert z_scores[means["outlier_probability"] > 0.9].std() == pytest.approx(1, abs=0.3), name


def test_residuals_are_normalised_for_disc_stars_only(case):
    means, _, mock = case
    for name in (name for name in means if name.endswith("_residual")):
        members, outliers = (means[name][mock["true_outlier"] == flag] for flag in (False, True))
        assert [np.nanmean(members), np.nanstd(members)] == pytest.approx([0, 1], abs=0.1), name
        assert np.nanstd(outliers) > 2, name
    if "radial_velocity_residual" in means:
        is_measured = np.isfinite(np.ma.filled(mock["radial_velocity"], np.nan))
        assert np.array_equal(np.isfinite(means["radial_velocity_residual"]), is_measured)


def test_outlier_probabilities_are_calibrated(case):
    means, _, mock = case
    for low, high in ((0, 0.1), (0.1, 0.9), (0.9, 1)):
        in_bin = (low <= means["outlier_probability"]) & (means["outlier_probability"] <= high)
        p = means["outlier_probability"][in_bin]
        assert len(p) > 10
        assert abs(mock["true_outlier"][in_bin].sum() - p.sum()) < 1 + 3.5 * np.sqrt(p @ (1 - p))
