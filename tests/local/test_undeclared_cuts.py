import numpy as np
import pytest

from mpidyn.errors import InputError
from mpidyn.local import parameters
from mpidyn.local.prepare import prepare_data, prepare_sample
from mpidyn.local.simulation.simulator import build_simulator
from mpidyn.pipeline.model_settings import read_settings
from mpidyn.selection.error_model import load_error_model
from mpidyn.selection.luminosity import load_luminosity
from mpidyn.selection.sample import select_sample
from mpidyn.selection.undeclared_cuts.validation import check_undeclared_cuts
from mpidyn.settings.load import override_settings
from tests.local.cases import POINT, attach_stars, build_settings, compute_z_scores, write_table
from tests.selection.undeclared_cut_cases import SKY_CUTS, compute_absolute_magnitude, parse_advice

CUTS = SKY_CUTS | {
    "min-parallax": (lambda t: t["parallax"] > 6, {"parallax": [6, 20]}),
    "max-parallax": (lambda t: t["parallax"] < 12, {"parallax": [5, 12]}),
    "min-magnitude": (lambda t: t["phot_g_mean_mag"] > 9.5, {"min_magnitude": 9.5}),
    "max-magnitude": (lambda t: t["phot_g_mean_mag"] < 11, {"max_magnitude": 11}),
    "min-absolute": (lambda t: compute_absolute_magnitude(t) > 4, {"absolute_magnitude": [4, 6]}),
    "max-absolute": (lambda t: compute_absolute_magnitude(t) < 5, {"absolute_magnitude": [3, 5]}),
    "precision": (
        lambda t: t["parallax"] > 15 * t["parallax_error"],
        {"min_parallax_over_error": 15},
    ),
    "three-cuts": (
        lambda t: (t["parallax"] > 6) & (t["b"] < 0) & (t["phot_g_mean_mag"] < 11),
        {"parallax": [6, 20], "latitude": [-90, 0], "max_magnitude": 11},
    ),
}


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    changes = {"selection.parallax": [5, 20], "selection.absolute_magnitude": [3, 6]}
    return build_settings(tmp_path_factory.mktemp("cuts"), changes | {"mock.errors": "tgas"})


@pytest.fixture(scope="module")
def stars(settings):
    return build_simulator(override_settings(settings, {"mock.stars": 12_000}))(
        POINT, np.random.default_rng(1)
    )


def check_table(settings, table):
    luminosity = load_luminosity(settings.selection.luminosity, "G")
    check_undeclared_cuts(settings, select_sample(settings, table=table), luminosity)


@pytest.mark.parametrize(("cut", "expected"), CUTS.values(), ids=CUTS)
def test_error_names_the_keys_that_describe_the_file(settings, stars, cut, expected):
    table = stars[cut(stars)]
    with pytest.raises(InputError, match="undeclared cut") as error:
        check_table(settings, table)
    advice = parse_advice(error.value)
    assert advice == {key: pytest.approx(value, abs=0.05) for key, value in expected.items()}
    corrected = override_settings(settings, {"selection": advice})
    check_table(corrected, table)
    assert len(select_sample(corrected, table=table).catalogue) == len(table)


@pytest.mark.parametrize("name", ["min-parallax", "max-magnitude", "half-sky", "precision"])
def test_advice_recovers_the_truth(settings, stars, tmp_path, name):
    undeclared = attach_stars(settings, stars[CUTS[name][0](stars)], tmp_path)
    with pytest.raises(InputError, match="undeclared cut") as error:
        prepare_data(undeclared)
    corrected = override_settings(undeclared, {"selection": parse_advice(error.value)})
    if name == "precision":
        assert "give selection.parallax_errors" in str(error.value)
        load_error_model("tgas", settings.catalogue).compute_distribution().write(
            tmp_path / "g.ecsv", "G"
        )
        corrected = override_settings(corrected, {"selection.parallax_errors": tmp_path / "g.ecsv"})
    assert max(map(abs, compute_z_scores(corrected).values())) < 3.2


@pytest.mark.parametrize(
    ("cut", "message"),
    [
        (lambda t: abs(t["b"]) > 15, "latitude just .* HEALPix mask"),
        (lambda t: t["ra"] < 180, "right ascension just .* HEALPix mask"),
        (lambda t: abs(t["l"] % 180 - 90) < 60, "selection.longitude = .* HEALPix mask"),
        (lambda t: np.sin(np.radians(t["b"].data)) < 0.08 * t["parallax"], "height above 80 pc"),
    ],
    ids=["high-latitude", "right-ascension", "two-longitude-ranges", "height"],
)
def test_cut_without_a_key_is_reported(settings, stars, cut, message):
    with pytest.raises(InputError, match=message):
        check_table(settings, stars[cut(stars)])


def test_half_sky_is_detected_in_100_stars(settings, stars):
    with pytest.raises(InputError, match=r"selection\.longitude"):
        check_table(settings, stars[stars["l"] < 180][:100])


@pytest.mark.parametrize("decimals", [1, 2])
def test_rounded_values_at_a_declared_cut_are_accepted(settings, stars, decimals):
    table = stars.copy()
    for name in ("phot_g_mean_mag", "parallax"):
        table[name] = np.round(table[name], decimals)
    check_table(override_settings(settings, {"selection.max_magnitude": 11.0}), table)


def test_smooth_incompleteness_is_accepted(settings, stars):
    completeness = 1 / (1 + np.exp((stars["phot_g_mean_mag"].data - 10.5) / 0.1))
    check_table(settings, stars[np.random.default_rng(0).random(len(stars)) < completeness])


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"dust.kind": "toy", "dust.scale": 10, "selection.max_magnitude": 11.0},
        {"selection.absolute_magnitude": "", "selection.max_magnitude": 17.0},
    ],
    ids=["plain", "dust", "luminosity-edge"],
)
def test_mocks_from_the_prior_are_accepted(tmp_path, changes):
    settings = build_settings(tmp_path, changes | {"mock.stars": 2000})
    space, draw = parameters.build_parameter_space(settings), build_simulator(settings)
    generator = np.random.default_rng(2)
    for dispersion_scale in (1.0, 0.1, 0.01):
        truth = space.expand_free_values(space.draw_prior(generator, 1))[0]
        truth[4:7] *= dispersion_scale
        table = draw(truth, generator)
        for star_count in (50, 300, 2000):
            check_table(settings, table[:star_count])


def test_area_table_is_checked_against_heights(settings, stars, tmp_path):
    z = np.linspace(-200, 200, 401)
    area = np.maximum(200**2 - z**2, 0) - np.maximum(50**2 - z**2, 0)
    changes = {"parallax": "", "absolute_magnitude": ""}
    changes["effective_area"] = write_table(tmp_path / "area.ecsv", z=z, area=area)
    tabulated = override_settings(settings, {"selection": changes})
    prepare_data(attach_stars(tabulated, stars, tmp_path))
    height = 1000 * np.sin(np.radians(stars["b"].data)) / stars["parallax"].data
    with pytest.raises(InputError, match="give the effective area of the stars in this file"):
        prepare_data(attach_stars(tabulated, stars[height < 120], tmp_path))
    south = attach_stars(tabulated, stars[stars["b"] < 0], tmp_path)
    with pytest.raises(InputError, match=r"selection.latitude = \[-90, 0\]"):
        prepare_data(south)
    prepare_data(override_settings(south, {"selection.latitude": [-90, 0]}))


def test_table_with_edges_smoothed_by_errors_is_accepted(shared_data):
    settings = read_settings(shared_data.parent / "inputs/gaia-dr2-tall.toml")
    assert prepare_sample(settings.samples[0]).area is not None
