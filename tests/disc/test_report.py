from dataclasses import replace

import numpy as np
import pytest
from astropy.table import Table

import mpidyn
from mpidyn.disc.checks import prediction
from mpidyn.disc.checks.prediction import compute_checks
from mpidyn.disc.galaxy import Galaxy
from mpidyn.disc.plots import radial_velocities, structure
from mpidyn.disc.plots.report_sections import build_report_sections
from mpidyn.disc.potentials import from_callable
from mpidyn.interfaces.checks import select_failed_checks
from mpidyn.pipeline import mock_catalogue, model_registry
from mpidyn.pipeline.results import attach_profiles
from mpidyn.pipeline.serial_fit import fit_serially
from mpidyn.selection.sample import select_sample
from mpidyn.selection.survey_simulator import remeasure_stars
from mpidyn.settings.load import override_settings
from tests.reporting.inspection import collect_plots, find_layout_faults
from tools.calibrate_checks import CASES, check_mock

FIXED = {"ln_jphi0": 6.91, "p_r": 0.35, "p_z": 0.35, "ln_jtaper": 6.91, "ln_jtrans": 4.5}
SMALL = {"mock.stars": 3000, "fixed": FIXED, "sampler.chains": 2, "sampler.ess": 50}
ALL_COMPONENTS = {
    "velocities.radial": True,
    "outliers.allow": True,
    "fixed": FIXED | {"rv_offset": 6.0, "rv_scatter": 25.0, "outlier_fraction": 0.1},
}


@pytest.fixture(scope="module")
def fit_result(tmp_path_factory):
    """A fit with dust, radial velocities, binaries and outliers."""
    given = mpidyn.load_settings(mpidyn.INPUTS / "disc-mock.toml", SMALL | ALL_COMPONENTS)
    path = tmp_path_factory.mktemp("disc") / "stars.fits"
    mock_catalogue.write_first_mock(given, path)
    fitted = fit_serially(mock_catalogue.build_mock_fit_settings(given, path))
    return attach_profiles(fitted)


def test_good_mock_passes_every_check_and_gets_every_figure(fit_result):
    checks, predicted = compute_checks(fit_result)
    assert len(checks) == 10
    assert not select_failed_checks(checks)
    plots = collect_plots(build_report_sections(fit_result, predicted))
    assert {"map", "v-l", "v-b", "azimuths", "profiles", "v-los", "ratio"} <= plots.keys()
    assert not [fault for plot in plots.values() for fault in find_layout_faults(plot)]


def test_binaries_left_out_of_the_model_are_flagged_and_measured(fit_result):
    point = fit_result.points(1)[0]
    point[model_registry.build_parameter_space(fit_result.settings).names.index("rv_scatter")] = 0.0
    predicted = prediction.compute_prediction(fit_result.settings, point, np.random.default_rng(1))
    (worst, *_), v_los = (
        select_failed_checks(prediction.run_checks(predicted)),
        predicted.sample.velocity[2],
    )
    assert (worst.name, worst.causes[0]) == ("v_los against radius", "binaries")
    known = np.isfinite(v_los)
    scatter, noise = radial_velocities.compute_excess_scatter(
        v_los[known], predicted.single[:, 2, known]
    )
    assert noise < scatter == pytest.approx(25.0, rel=0.25)


def test_wrong_dust_is_flagged():
    case = CASES["wrong-dust"]
    assert select_failed_checks(check_mock(case._replace(changes=SMALL), 1))[0].causes[0] == "dust"


@pytest.mark.parametrize("case", ["disc-cos-dec", "disc-speed-cut"])
def test_defect_in_the_motions_is_named(fit_result, tmp_path, case):
    path = tmp_path / "stars.fits"
    CASES[case].defect(Table.read(fit_result.settings.catalogue.path)).write(path)
    settings = override_settings(fit_result.settings, {"catalogue.path": path})
    predicted = prediction.compute_prediction(
        settings, fit_result.points(1)[0], np.random.default_rng(1)
    )
    assert (
        select_failed_checks(prediction.run_checks(predicted))[0]
        .causes[0]
        .startswith(CASES[case].cause)
    )


def test_cylindrical_velocities_invert_the_heliocentric_projection(fit_result):
    galaxy, rng = Galaxy.from_settings(fit_result.settings), np.random.default_rng(1)
    stars = select_sample(fit_result.settings, galaxy.sun.radius).catalogue
    stars = replace(
        stars, covariance=1e-12 * stars.covariance, radial_velocity_error=np.zeros(len(stars))
    )
    true = rng.normal([[0], [230], [0]], 30, (3, len(stars)))
    velocity = galaxy.to_heliocentric(stars.l, stars.b, 1 / stars.parallax, true)
    view = prediction.ProjectedSample(
        remeasure_stars(stars, 1 / stars.parallax, velocity, rng), galaxy
    )
    assert view.to_cylindrical(view.velocity) == pytest.approx(true[:2], abs=1e-3)


def test_matter_density_matches_a_plummer_sphere():
    gm, z = 4.30091727e-6 * 1e11, np.array([0.0, 0.5, 1.0])
    potential = from_callable(lambda R, z: -gm / np.sqrt(R**2 + z**2 + 25))
    expected = 3e11 / (4 * np.pi * 5000**3) * (1 + (64 + z**2) / 25) ** -2.5
    assert structure.compute_matter_density(potential, 8.0, z) == pytest.approx(expected, rel=2e-3)


def test_binary_dispersion_matches_the_papers_equation_20():
    assert radial_velocities.compute_binary_dispersion(2.0, 2.0, 5.0) == pytest.approx(39, rel=0.02)
