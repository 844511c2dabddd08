import numpy as np
import pytest

from mpidyn.disc.preparation.prepare import prepare_data
from mpidyn.errors import InputError
from mpidyn.pipeline.model_registry import build_parameter_space
from mpidyn.settings.load import override_settings
from tests.disc import mock_inputs


@pytest.fixture(scope="module")
def settings():
    return mock_inputs.build_settings({"dust.kind": "none", "selection.absolute_magnitude": ""})


@pytest.fixture(scope="module")
def stars(settings):
    return mock_inputs.draw_catalogue(settings, 400)


def test_zero_likelihood_stars_are_excluded_and_logged(settings, stars, tmp_path):
    table = stars.copy()
    table["pmra"][6] = 2000.0
    table["parallax"][10], table["phot_g_mean_mag"][10] = 20.0, 16.0
    fitted = mock_inputs.write_catalogue(
        override_settings(settings, {"outliers.allow": False}), table, tmp_path
    )
    prepared = prepare_data(fitted)
    assert set(stars["source_id"]) - set(prepared.identifier) == {7, 11}
    assert [cut.stars for cut in prepared.cuts[-2:]] == [399, 398]
    assert any("bound to the Galaxy: 7." in note for note in prepared.notes)
    assert any("luminosity function" in note and ": 11." in note for note in prepared.notes)

    tolerant = prepare_data(override_settings(fitted, {"outliers.allow": True}))
    point = [*mock_inputs.TABLE_2, 0.01]
    assert 7 not in tolerant.identifier
    assert np.isfinite(
        mock_inputs.compute_log_likelihood(mock_inputs.build_likelihood(tolerant, point), point)
    )


@pytest.mark.parametrize("allow_outliers", [False, True])
def test_many_unbound_stars_raise_input_error(settings, stars, tmp_path, allow_outliers):
    settings = override_settings(settings, {"outliers.allow": allow_outliers})
    table = stars.copy()
    table["pmra"][:40] += 2000.0
    with pytest.raises(InputError, match=r"stars\.fits: 40 of 400 stars move too fast.*units"):
        prepare_data(mock_inputs.write_catalogue(settings, table, tmp_path))


def test_truncated_error_distribution_raises_input_error(settings, stars, tmp_path):
    """Stars with more than twice the minimum error fail the cut ϖ/σ > 5."""
    table, rng = stars.copy(), np.random.default_rng(0)
    table["parallax"] = rng.uniform(0.4, 0.5, len(table))
    table["parallax_error"] = rng.uniform(0.05, 0.2, len(table))
    table["pmra"] = table["pmdec"] = 0.0
    table["phot_g_mean_mag"] = 12.0
    cuts = {"selection.parallax": [0.4, 0.5], "selection.absolute_magnitude": [0, 0.5]}
    settings = override_settings(settings, cuts)
    truncated = table[table["parallax"] > 5 * table["parallax_error"]]
    with pytest.raises(InputError, match="show the errors that"):
        prepare_data(mock_inputs.write_catalogue(settings, truncated, tmp_path))
    # A file that includes the stars which fail the cut gives the whole error distribution.
    prepared = prepare_data(mock_inputs.write_catalogue(settings, table, tmp_path))
    assert set(prepared.identifier) == set(truncated["source_id"])


def test_radial_velocities_are_required_when_enabled(settings, stars, tmp_path):
    table = stars.copy()
    table.remove_columns(["radial_velocity", "radial_velocity_error"])
    with pytest.raises(InputError, match="no star has a radial_velocity"):
        prepare_data(
            override_settings(
                mock_inputs.write_catalogue(settings, table, tmp_path), {"velocities.radial": True}
            )
        )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"potential.kind": "table"}, "given together"),
        ({"sun.velocity": [11.1, 12.24, 7.25]}, "circular speed"),
        ({"fixed.outlier_fraction": 0.1, "outliers.allow": False}, "no such parameter"),
    ],
)
def test_invalid_settings_are_rejected(settings, changes, message):
    with pytest.raises(InputError, match=message):
        build_parameter_space(override_settings(settings, changes))


def test_mock_with_zero_detection_rate_raises_input_error(settings):
    with pytest.raises(InputError, match="trial stars pass"):
        mock_inputs.draw_catalogue(
            override_settings(settings, {"selection.max_magnitude": -8.0}), 100
        )
