"""The Sun's default velocity follows the potential, and a given one must be consistent with it."""

import numpy as np
import pytest

from mpidyn.disc import potentials
from mpidyn.disc.galaxy import Galaxy
from mpidyn.disc.mock import build_simulator
from mpidyn.disc.preparation.prepare import prepare_data
from mpidyn.disc.sun import resolve_defaults, resolve_sun_velocity, validate_sun_velocity
from mpidyn.errors import InputError
from mpidyn.pipeline.model_settings import read_settings
from mpidyn.settings.load import override_settings
from mpidyn.settings.save import format_toml
from mpidyn.storage.fingerprint import compute_fingerprint
from tests.disc import mock_inputs

PAPER_VELOCITY = (11.1, 250.24, 7.25)
PECULIAR_V = 12.24


def compute_circular_speed(R):
    """Differentiate the built-in potential's analytic form, independently of its spline."""
    inner, outer = potentials.evaluate_milky_way(R + np.array([-1e-4, 1e-4]), np.zeros(2))
    return np.sqrt(R * (outer - inner) / 2e-4)


@pytest.fixture(scope="module")
def slow_settings(tmp_path_factory):
    """Settings with a potential whose circular speed at the Sun is 220 km/s."""
    path = tmp_path_factory.mktemp("potential") / "slow.h5"
    factor = (220 / compute_circular_speed(8.2)) ** 2
    potential = potentials.from_callable(lambda R, z: factor * potentials.evaluate_milky_way(R, z))
    potentials.write(potential, path)
    return mock_inputs.build_settings(
        {"potential": {"kind": "table", "path": path}, "dust.kind": "none"}
    )


def test_default_in_the_built_in_potential_is_exactly_the_papers():
    settings = mock_inputs.build_settings()
    assert resolve_sun_velocity(settings) == PAPER_VELOCITY
    assert compute_fingerprint(resolve_defaults(settings))["sun.velocity"] == list(PAPER_VELOCITY)


def test_potential_that_the_built_in_one_fits_has_the_same_default(shared_data):
    table = {"kind": "table", "path": shared_data / "young-disc/potential.h5"}
    assert resolve_sun_velocity(mock_inputs.build_settings({"potential": table})) == PAPER_VELOCITY


@pytest.mark.parametrize("radius", [4.0, 9.0, 10.0, 12.0])
def test_default_follows_the_radius(radius):
    u, v, w = resolve_sun_velocity(mock_inputs.build_settings({"sun.radius": radius}))
    assert (u, w) == (11.1, 7.25)
    assert v == pytest.approx(compute_circular_speed(radius) + PECULIAR_V, abs=0.02)


def test_default_follows_the_potential_after_saving(slow_settings, tmp_path):
    (tmp_path / "input.toml").write_text(format_toml(slow_settings, tmp_path))
    saved = read_settings(tmp_path / "input.toml")
    assert resolve_sun_velocity(saved)[1] == pytest.approx(220 + PECULIAR_V, abs=0.02)
    assert resolve_sun_velocity(override_settings(saved, {"potential": ""})) == PAPER_VELOCITY


def test_default_does_not_bias_a_fit_in_another_potential(slow_settings, tmp_path):
    fixed = {"ln_jphi0": 6.91, "ln_jtaper": 6.91, "ln_jtrans": 4.5}
    settings = override_settings(
        slow_settings, mock_inputs.NO_OUTLIERS | {"fixed": fixed, "truth.jr0": 4.0}
    )
    stars = mock_inputs.draw_catalogue(
        override_settings(settings, {"sun.velocity": [11.1, 232.24, 7.25]}), 1000
    )
    fitted = mock_inputs.write_catalogue(settings, stars, tmp_path)
    assert any("(11.1, 232.2" in note for note in prepare_data(fitted).notes)
    assert mock_inputs.compute_score_statistic(fitted) < 3.5
    assert (
        mock_inputs.compute_score_statistic(
            override_settings(fitted, {"sun.velocity": [11.1, 246.0, 7.25]})
        )
        > 8
    )


def test_implausible_velocity_is_rejected_but_a_stored_run_can_use_it(slow_settings):
    settings = override_settings(slow_settings, {"sun.velocity": PAPER_VELOCITY})
    for start in (prepare_data, build_simulator):
        with pytest.raises(InputError, match=r"V = 250\.24 .* 30\.2 km/s.* is 220\.0 km/s"):
            start(settings)
    assert Galaxy.from_settings(settings).sun[2:] == PAPER_VELOCITY
    assert resolve_defaults(settings).sun.velocity == PAPER_VELOCITY


@pytest.mark.parametrize(
    ("velocity", "name"),
    [((11.1, 220.0, 7.25), "V"), ((-11.1, 250.0, 7.25), "U"), ((11.1, 250.0, 72.5), "W")],
)
def test_each_component_is_validated(velocity, name):
    with pytest.raises(InputError, match=f"sun.velocity: {name} = "):
        validate_sun_velocity(mock_inputs.build_settings({"sun.velocity": velocity}))


@pytest.mark.parametrize("peculiar_v", [0.0, 5.25, 12.24, 26.0])
def test_plausible_peculiar_velocities_are_used_as_given(slow_settings, peculiar_v):
    settings = override_settings(slow_settings, {"sun.velocity": (10.0, 220 + peculiar_v, 7.0)})
    validate_sun_velocity(settings)
    assert resolve_sun_velocity(settings) == (10.0, 220 + peculiar_v, 7.0)
