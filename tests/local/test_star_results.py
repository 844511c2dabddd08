"""Per-star results against a mock's true values."""

import numpy as np
import pytest
from astropy.table import Table
from scipy import stats

from mpidyn.local.prepare import prepare_data
from mpidyn.pipeline.star_results import convert_to_catalogue_order
from tests.local.cases import POINT, attach_mock, build_likelihood, build_settings


@pytest.mark.parametrize("use", ["latitude", "all"])
def test_star_results_are_calibrated(tmp_path, use):
    settings = attach_mock(build_settings(tmp_path, {"velocities.use": use}), tmp_path, 4000)
    prepared, mock = prepare_data(settings), Table.read(tmp_path / "stars.fits")
    model = build_likelihood(prepared)

    def compute_column(name, field="mean", point=POINT):
        quantity = model.compute_star_quantities(np.array([point, point]))[name]
        return convert_to_catalogue_order(getattr(quantity, field), prepared.row_index)

    truth = {"distance": 1000 * mock["true_distance"], "vertical_velocity": mock["true_w"]}
    for name, values in truth.items():
        z_scores = (compute_column(name) - values.value) / compute_column(name, "spread")
        assert [z_scores.mean(), z_scores.std()] == pytest.approx([0, 1], abs=0.06)

    residuals = compute_column("vertical_velocity_residual")
    is_measured = np.isfinite(residuals)
    assert is_measured.all() if use == "all" else 0.3 < is_measured.mean() < 0.5
    assert stats.kstest(residuals[is_measured], "norm").pvalue > 0.001
    slow_sun = np.append(POINT[:-1], 0.0)
    assert np.nanmean(compute_column("vertical_velocity_residual", point=slow_sun)) < -0.3
