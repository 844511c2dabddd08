import numpy as np
import pytest

from mpidyn.disc.preparation.prepare import prepare_data
from mpidyn.errors import InputError
from mpidyn.selection.luminosity import load_luminosity
from mpidyn.selection.sample import select_sample
from mpidyn.selection.undeclared_cuts.validation import check_undeclared_cuts
from mpidyn.settings.load import override_settings
from tests.disc import mock_inputs
from tests.selection.undeclared_cut_cases import SKY_CUTS, compute_absolute_magnitude, parse_advice

SUN_RADIUS = 8.2


def compute_radius(table):
    l, b = np.radians([table["l"].data, table["b"].data])
    return abs(SUN_RADIUS - np.exp(1j * l) * np.cos(b) / table["parallax"].data)


CUTS = SKY_CUTS | {
    "min-parallax": (lambda t: t["parallax"] > 0.25, {"parallax": [0.25, 1000]}),
    "max-magnitude": (lambda t: t["phot_g_mean_mag"] < 14, {"max_magnitude": 14}),
    "max-absolute": (lambda t: compute_absolute_magnitude(t) < 0, {"absolute_magnitude": [-10, 0]}),
    "precision": (
        lambda t: t["parallax"] > 10 * t["parallax_error"],
        {"min_parallax_over_error": 10},
    ),
    "min-radius": (lambda t: compute_radius(t) > 7, {"min_radius": 7}),
}


@pytest.fixture(scope="module")
def settings():
    return mock_inputs.build_settings({"dust.kind": "none", "outliers.allow": False})


@pytest.fixture(scope="module")
def stars(settings):
    return mock_inputs.draw_catalogue(settings, 6000)


def check_table(settings, table):
    selected = select_sample(settings, SUN_RADIUS, table)
    check_undeclared_cuts(settings, selected, load_luminosity(None, "G", "ob"), SUN_RADIUS)


@pytest.mark.parametrize(("cut", "expected"), CUTS.values(), ids=CUTS)
def test_error_names_the_keys_that_describe_the_file(settings, stars, cut, expected):
    table = stars[cut(stars)]
    with pytest.raises(InputError, match="undeclared cut") as error:
        check_table(settings, table)
    advice = parse_advice(error.value)
    assert advice == {key: pytest.approx(value, rel=0.01) for key, value in expected.items()}
    check_table(override_settings(settings, {"selection": advice}), table)


@pytest.mark.parametrize("star_count", [50, 500, 6000])
def test_clean_mock_is_accepted(settings, stars, star_count):
    check_table(settings, stars[:star_count])


def test_prepare_rejects_a_cut_unless_only_velocities_are_fitted(settings, stars, tmp_path):
    undeclared = mock_inputs.write_catalogue(
        settings, stars[compute_radius(stars) < 9][:2000], tmp_path
    )
    with pytest.raises(InputError, match=r'Galactocentric radius above 9 kpc.*"velocities"'):
        prepare_data(undeclared)
    assert len(
        prepare_data(override_settings(undeclared, {"selection.kind": "velocities"})).identifier
    )


def test_inner_edge_of_a_cold_tapered_disc_is_accepted():
    changes = {"dust.kind": "none", "outliers.allow": False, "selection.parallax": [0.5, 5]}
    settings = mock_inputs.build_settings(changes, truth=(18.6, 6.11, 5.41, -3.9, -1.4, 7.53, 2.68))
    stars = mock_inputs.draw_catalogue(settings, 3000)
    assert compute_radius(stars).min() > 7.5
    for star_count in (300, 1000, 3000):
        check_table(settings, stars[:star_count])
