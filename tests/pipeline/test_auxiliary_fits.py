import json
import re

import numpy as np
import pytest
from astropy.table import Table

import mpidyn
from mpidyn.interfaces.result import Outcome
from mpidyn.pipeline import auxiliary_settings
from mpidyn.pipeline.check_input import check_input
from mpidyn.runtime.stop_monitor import StopDecision, StopMonitor
from tests.pipeline.small_inputs import load_small_settings

NORTH = {"name": "north", "selection": {"latitude": [0, 90]}}
FIXED_SUN = {"name": "../<b>Sun</b> $held$", "fixed": {"z_sun": 30.0}}


def load_with_variants(*variants, **changes):
    return load_small_settings({"sampler.kind": "collapsed", "variant": list(variants)} | changes)


def run_fit(settings, directory, **options):
    return mpidyn.fit(settings, directory, quiet=True, **options)


def read_variant_log(directory, name):
    return (directory / "variant-fits" / name / "run.log").read_text()


def test_variants_are_ordinary_fits_that_are_neither_repeated_nor_deleted(tmp_path):
    first = run_fit(load_with_variants(NORTH), tmp_path / "run")
    directory, north = first.output_directory, read_variant_log(first.output_directory, "north")
    standalone_result = run_fit(
        load_with_variants(
            **{"catalogue.path": directory / "mock.fits", "selection.latitude": [0, 90]}
        ),
        tmp_path / "alone",
    )
    assert first.variants["north"].quantities["rho0"] == standalone_result.estimates["rho0"]

    two_variant_result = run_fit(load_with_variants(NORTH, FIXED_SUN, report=True), directory)
    assert read_variant_log(directory, "north") == north
    assert len(list((directory / "variant-fits").iterdir())) == 2
    assert mpidyn.read(directory).variants[FIXED_SUN["name"]].stars == 700
    budgets = json.loads((directory / "summary.json").read_text())["systematics"]
    assert list(budgets["z_sun"]["shifts"]) == ["north"]
    main_estimate, table = (
        two_variant_result.estimates["rho0"],
        Table.read(directory / "variants.ecsv"),
    )
    shifts = [
        auxiliary.quantities["rho0"].median - main_estimate.median
        for auxiliary in two_variant_result.variants.values()
    ]
    assert budgets["rho0"]["spread"] == pytest.approx(np.sqrt(np.mean(np.square(shifts))))
    np.testing.assert_allclose(
        table[table["quantity"] == "rho0"]["shift"] * main_estimate.sigma, shifts
    )
    page = (directory / "report.html").read_text()
    assert 'id="variants"' in page
    assert "<b>" not in page
    assert "could not be made" not in page

    with pytest.raises(mpidyn.InputError, match="variant north"):
        run_fit(load_with_variants(NORTH | {"selection": {"parallax": [50, 60]}}), directory)
    assert read_variant_log(directory, "north") == north
    changed = run_fit(load_with_variants(NORTH | {"selection": {"latitude": [10, 90]}}), directory)
    assert changed.variants["north"].stars < first.variants["north"].stars
    assert read_variant_log(directory, "north/previous-1") == north
    assert "selection.latitude was [0.0, 90.0]" in (directory / "run.log").read_text()

    assert not run_fit(load_with_variants(), directory, fresh=True).variants
    assert read_variant_log(directory / "previous-1", "north")


def test_variant_resumes_from_any_step(tmp_path, monkeypatch):
    uninterrupted = run_fit(load_with_variants(NORTH), tmp_path / "straight")
    directory = tmp_path / "stopped"
    run_fit(load_with_variants(), directory)
    calls = []

    def stop_every_eighth_call(self, communicator, checkpoint_interval=None):
        calls.append(checkpoint_interval)
        return StopDecision("a test", True) if len(calls) % 8 == 0 else StopDecision(None, False)

    monkeypatch.setattr(StopMonitor, "decide_stop", stop_every_eighth_call)
    stop_count = 0
    while (result := run_fit(load_with_variants(NORTH), directory)).outcome is Outcome.UNFINISHED:
        stop_count += 1
        assert stop_count < 30
    assert (
        read_variant_log(directory, "north").count("Resuming from the checkpoint") == stop_count > 0
    )
    assert (
        result.variants["north"].quantities["rho0"]
        == uninterrupted.variants["north"].quantities["rho0"]
    )


def test_stop_before_a_changed_variant_is_prepared_loses_nothing(tmp_path):
    run_fit(load_with_variants(NORTH, FIXED_SUN), tmp_path)
    changed = load_with_variants(NORTH, FIXED_SUN | {"fixed": {"z_sun": 20.0}})
    assert run_fit(changed, tmp_path, max_time=1e-3).outcome is Outcome.UNFINISHED
    assert len(run_fit(changed, tmp_path).variants) == 2


def test_unconverged_variant_is_flagged_and_continues_with_more_draws(tmp_path):
    def limit_variant_draws(draws):
        return load_with_variants(NORTH | {"sampler": {"max_draws": draws}})

    assert not run_fit(limit_variant_draws(8), tmp_path).variants["north"].converged
    assert "NOT converged, but counted: variant north" in (tmp_path / "run.log").read_text()
    assert run_fit(limit_variant_draws(100_000), tmp_path).variants["north"].converged
    assert not (tmp_path / "variant-fits/north/previous-1").exists()


def test_variant_without_effect_is_logged(tmp_path):
    run_fit(load_with_variants(NORTH, {"name": "idle", "dust": {"scale": 2.0}}), tmp_path)
    assert re.findall("of (.*) have NO effect", (tmp_path / "run.log").read_text()) == [
        "variant idle"
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"selection": {"completeness": "absent.fits"}}, "absent.fits"),
        ({"selection": {"parallax": [50, 60]}}, "star"),
        ({"fixed": {"rho_1": 0.1}}, "no such parameter"),
        ({"truth": {"rho0": 0.2}}, "truth.rho0 cannot vary"),
        ({"dust": {"kind": "none"}}, "identical to the main fit"),
        ({"name": "North", "seed": 2}, "share a directory with variant north"),
    ],
)
def test_invalid_variant_is_rejected_before_sampling(tmp_path, changes, message):
    invalid_variant = {"name": "bad"} | changes
    settings, pattern = (
        load_with_variants(NORTH, invalid_variant),
        f"^variant {invalid_variant['name']}: .*{re.escape(message)}",
    )
    with pytest.raises(mpidyn.InputError, match=pattern):
        check_input(settings, 1, False)
    with pytest.raises(mpidyn.InputError, match=pattern):
        run_fit(settings, tmp_path)
    assert not list(tmp_path.rglob("checkpoint.h5"))


def test_single_sample_fit_keeps_its_priors_and_fixed_values():
    changes = {"fixed": {"k": 0.0, "beta_faint": 0.8}, "priors.alpha_middle": [0.2, 0.6]}
    joint = mpidyn.load_settings(mpidyn.INPUTS / "local-joint.toml", changes)
    bright, middle, faint = auxiliary_settings.build_sample_settings(joint).values()
    assert (bright.fixed, faint.fixed) == ({"k": 0.0}, {"k": 0.0, "beta": 0.8})
    assert (list(middle.priors), faint.priors) == (["alpha"], {})
    assert middle.samples == (joint.samples[1],)
    fixed_shared_parameters = {"fixed": {"rho0": 0.1, "z_sun": 0.0, "w_sun": 7.0}}
    assert not auxiliary_settings.build_sample_settings(
        mpidyn.load_settings(joint, fixed_shared_parameters)
    )


@pytest.mark.parametrize("name", ["local-joint", "local-dust", "local-variants"])
def test_example_inputs_have_auxiliary_fits(name):
    settings = mpidyn.load_settings(mpidyn.INPUTS / f"{name}.toml", {"catalogue.path": "any.fits"})
    assert auxiliary_settings.build_variant_settings(
        settings
    ) or auxiliary_settings.build_sample_settings(settings)
