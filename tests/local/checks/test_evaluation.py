import re
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import mpidyn
from mpidyn.interfaces.checks import select_failed_checks
from mpidyn.local.checks.evaluation import compute_checks
from mpidyn.local.report import build_report_sections
from mpidyn.pipeline.mock_catalogue import provide_catalogue
from mpidyn.pipeline.serial_fit import fit_serially
from mpidyn.predictive import preparation
from tests.pipeline.small_inputs import FIXED, load_small_settings
from tests.reporting.inspection import collect_plots, find_layout_faults
from tools.calibrate_checks import CASES, check_mock

QUICK = {"sampler.kind": "collapsed", "fixed": FIXED}


def check_case(case, star_count, seed):
    case = CASES[case]
    return check_mock(
        case._replace(changes=case.changes | QUICK | {"mock.stars": star_count}), seed
    )


def evaluate_fit(settings):
    result = fit_serially(settings)
    checks, predictions = compute_checks(result)
    return SimpleNamespace(checks=checks, sections=build_report_sections(result, predictions))


def evaluate_mock(changes):
    with provide_catalogue(load_small_settings(QUICK | changes)) as settings:
        return evaluate_fit(settings)


@pytest.mark.slow
def test_correct_model_gives_uniform_p_values():
    fits = [check_case("local", 2000, seed) for seed in range(12)]
    p = np.array([[check.p for check in fit] for fit in fits])
    assert p.shape == (12, 9)
    assert stats.kstest(p[:, :7].ravel(), "uniform").pvalue > 0.01
    assert p[:, 7:].min() > 0.05, "the checks of the catalogue's motions are conservative"
    assert not any(map(select_failed_checks, fits))


def test_injected_asymmetry_fails_north_south_check():
    worst = select_failed_checks(check_case("north-south", 20_000, 1))[0]
    assert (worst.name, worst.causes[0]) == ("north against south, counts", "disequilibrium")


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("cos-dec", "pmra without the factor cos δ"),
        ("speed-cut", r"an earlier cut at v_tan < (49\.9|50) km/s"),
    ],
)
def test_proper_motion_defect_is_diagnosed(case, cause):
    assert re.fullmatch(cause, select_failed_checks(check_case(case, 4000, 1))[0].causes[0])


def test_undeclared_mask_fails_sky_check():
    circle = {"l": 10.0, "b": 0.0, "radius": 25.0}
    hole = {"selection.exclude": [circle], "mock.fit.selection.exclude": []}
    assert (
        select_failed_checks(evaluate_mock(hole | {"mock.stars": 5000}).checks)[0].name
        == "counts across the sky"
    )


def test_thinned_sample_passes(monkeypatch):
    monkeypatch.setattr(preparation, "MAX_CHECKED_STAR_COUNT", 1500)
    evaluation = evaluate_mock({"mock.stars": 6000, "velocities.use": "all", "mock.errors": "gaia"})
    assert len(evaluation.checks) == 9
    assert not select_failed_checks(evaluation.checks)
    assert evaluation.sections[1].blocks[0].text == preparation.THINNING_NOTE


@pytest.mark.parametrize(
    ("changes", "figures"),
    [
        ({"mock.stars": 12}, {"velocities", "heights", "sky", "selection"}),
        ({"mock.fit.selection.kind": "velocities"}, {"velocities"}),
        (
            {"selection.latitude": [30, 90], "dust.kind": "toy", "mock.errors": "gaia"},
            {"heights", "sky", "selection", "mask"},
        ),
    ],
    ids=["12-stars", "velocities-only", "polar-cap-with-dust"],
)
def test_report_includes_only_applicable_plots(changes, figures):
    evaluation = evaluate_mock(changes)
    plots = collect_plots(evaluation.sections)
    assert plots.keys() == {"matter"} | figures
    assert not [fault for plot in plots.values() for fault in find_layout_faults(plot)]
    assert not select_failed_checks(evaluation.checks)


def test_gaia_dr2_fails_only_the_w_distribution_check(shared_data):
    changes = {"sampler.kind": "collapsed", "sampler.ess": 50, "sampler.chains": 2}
    settings = mpidyn.load_settings(shared_data.parent / "inputs/gaia-dr2-s1.toml", changes)
    evaluation = evaluate_fit(settings)
    assert [check.name for check in select_failed_checks(evaluation.checks)] == [
        "distribution of W"
    ]
    assert not find_layout_faults(collect_plots(evaluation.sections)["sky"])
