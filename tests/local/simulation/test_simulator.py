"""The simulator and the likelihood share no integral, so each tests the other."""

import numpy as np
import pytest

from mpidyn.errors import InputError
from mpidyn.local.simulation.simulator import build_simulator
from mpidyn.pipeline.mock_catalogue import provide_catalogue
from mpidyn.selection.parallax_errors import ParallaxErrors
from mpidyn.selection.sample import select_sample
from mpidyn.settings.load import override_settings
from tests.local.cases import POINT, TRUTH, attach_mock, build_settings, compute_z_scores


@pytest.mark.parametrize(
    "changes",
    [
        {"velocities.horizontal": ""},
        {"mock.errors": "tgas", "catalogue.parallax_systematic": 0.3, "velocities.use": "latitude"},
        {"selection.kind": "velocities"},
        {"selection.latitude": [0, 90]},
    ],
    ids=["fitted", "paper", "velocities", "north"],
)
def test_likelihood_peaks_at_the_truth(tmp_path, changes):
    settings = attach_mock(build_settings(tmp_path, changes), tmp_path, 40_000)
    assert max(map(abs, compute_z_scores(settings).values())) < 3.2


CUT = {"selection.min_parallax_over_error": 25.0}


def test_precision_cut_uses_errors_before_the_cut(tmp_path):
    uncut = attach_mock(build_settings(tmp_path, {"mock.errors": "tgas"}), tmp_path, 60_000)
    assert max(map(abs, compute_z_scores(override_settings(uncut, CUT)).values())) < 3.2


def test_truncated_error_distribution_is_recovered_from_near_stars(tmp_path):
    narrow = build_settings(
        tmp_path, CUT | {"mock.errors": "tgas", "selection.max_magnitude": 11.0}
    )
    wide = {"selection.parallax": [5, 900], "selection.absolute_magnitude": ""}
    path = attach_mock(override_settings(narrow, wide), tmp_path, 90_000).catalogue.path
    settings = override_settings(narrow, {"catalogue.path": path})
    assert max(map(abs, compute_z_scores(settings).values())) < 3.2
    assert abs(compute_z_scores(attach_truncated_errors(settings, tmp_path))["rho0"]) > 4
    with pytest.raises(InputError, match="give the stars before that cut"):
        compute_z_scores(attach_mock(narrow, tmp_path, 5000))


def test_mock_with_precision_cut_provides_its_error_table(tmp_path):
    changes = CUT | {"mock.errors": "tgas", "mock.stars": 40_000, "truth": TRUTH}
    with provide_catalogue(build_settings(tmp_path, changes)) as settings:
        assert max(map(abs, compute_z_scores(settings).values())) < 3.2
        assert abs(compute_z_scores(attach_truncated_errors(settings, tmp_path))["rho0"]) > 4


def attach_truncated_errors(settings, directory):
    """Use the errors that passed the cut as the whole distribution, which biases the fit."""
    stars = select_sample(settings).catalogue
    ParallaxErrors.from_catalogue(stars.magnitude, stars.parallax_error).write(
        directory / "g.ecsv", "G"
    )
    return override_settings(settings, {"selection.parallax_errors": directory / "g.ecsv"})


def test_dust_biases_the_density_unless_it_is_modelled(tmp_path):
    changes = {"dust.kind": "toy", "dust.scale": 10.0, "dust.scatter": 0.1}
    changes["selection.max_magnitude"] = 11.0
    settings = attach_mock(build_settings(tmp_path, changes), tmp_path, 60_000)
    assert max(map(abs, compute_z_scores(settings).values())) < 3.2
    assert compute_z_scores(override_settings(settings, {"dust.kind": "none"}))["rho0"] < -4


def test_mock_is_determined_by_the_seed(tmp_path):
    draw = build_simulator(build_settings(tmp_path, {"mock.stars": 50}))
    first, repeated, other = (draw(POINT, np.random.default_rng(s))["pmra"] for s in (1, 1, 2))
    assert len(first) == 50
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_unbounded_sample_is_rejected(tmp_path):
    with pytest.raises(InputError, match="extends beyond 10 kpc"):
        attach_mock(build_settings(tmp_path, {"selection.parallax": ""}), tmp_path, 100)


def test_sample_with_rare_distant_outliers_is_accepted(tmp_path):
    changes = {"selection.parallax": [4, 12.5], "catalogue.magnitude": "v_mag"}
    changes |= {"selection.luminosity": "", "catalogue.parallax_systematic": 0.3}
    assert (
        len(select_sample(attach_mock(build_settings(tmp_path, changes), tmp_path, 100)).catalogue)
        == 100
    )
