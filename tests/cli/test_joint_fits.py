"""Joint fits, dust and variants, end to end."""

import json

import numpy as np
import pytest
from astropy.table import Table

import mpidyn
from mpidyn.astro import healpix
from mpidyn.astro.distance_modulus import modulus_to_distance
from mpidyn.pipeline.mock_catalogue import provide_catalogue
from mpidyn.pipeline.serial_fit import fit_serially
from mpidyn.selection.dust.compact_map import DustMap, quantise_reddening
from mpidyn.settings.save import format_toml
from tests.disc.mock_inputs import NAMES, TABLE_2, THIN_DUST, build_settings
from tests.parallel import ranks

FAST_FIT_OVERRIDES = {"sampler.chains": 2, "sampler.ess": 200, "report": False, "checks": False}


def load_example(name, free_prefixes, changes):
    """Load an example input, and fix every parameter whose name has none of `free_prefixes`."""
    settings = mpidyn.load_settings(mpidyn.INPUTS / f"{name}.toml")
    fixed = {
        key: value for key, value in settings.truth.items() if not key.startswith(free_prefixes)
    }
    return mpidyn.load_settings(settings, FAST_FIT_OVERRIDES | {"fixed": fixed} | changes)


def compute_pull(estimate, truth):
    return (estimate.median - truth) / estimate.sigma


@pytest.fixture(scope="module")
def joint_result(tmp_path_factory):
    changes = {"mock.stars": 2000, "sampler.ess": 400, "report": True, "checks": True}
    settings = load_example("local-joint", ("rho0", "z_sun", "w_sun", "alpha"), changes)
    return mpidyn.fit(settings, tmp_path_factory.mktemp("joint"), quiet=True)


def test_joint_errors_shrink_and_cover_the_truth(joint_result):
    for name in ("rho0", "z_sun", "w_sun"):
        sigmas = np.array(
            [auxiliary.quantities[name].sigma for auxiliary in joint_result.own_fits.values()]
        )
        assert joint_result.estimates[name].sigma == pytest.approx(
            np.sum(sigmas**-2) ** -0.5, rel=0.15
        )
        assert (
            abs(compute_pull(joint_result.estimates[name], joint_result.settings.truth[name])) < 3
        )
    assert not joint_result.tension.flagged
    assert joint_result.tension.degrees == pytest.approx(
        6, abs=2
    )  # three parameters, repeated twice
    assert mpidyn.read(joint_result.output_directory).tension == joint_result.tension
    for name in ("run.log", "report.html"):
        assert "The samples agree" in (joint_result.output_directory / name).read_text()
    page = (joint_result.output_directory / "report.html").read_text()
    assert 'id="samples"' in page
    assert "could not be made" not in page


def test_sample_from_another_potential_is_in_tension(joint_result, tmp_path):
    dense_settings = load_example("local-joint", ("rho0",), {"truth.rho0": 0.3, "mock.stars": 2000})
    with provide_catalogue(dense_settings) as mock_settings:
        changes = {
            "sample.middle.catalogue.path": mock_settings.samples[1].catalogue.path
        } | FAST_FIT_OVERRIDES
        mpidyn.fit(mpidyn.load_settings(joint_result.settings, changes), tmp_path, quiet=True)
    assert json.loads((tmp_path / "summary.json").read_text())["tension"]["flagged"]
    assert "middle fits worst" in (tmp_path / "run.log").read_text()


def test_prior_dominated_parameters_are_flagged(tmp_path):
    changes = {"mock.stars": 1000, "sampler.kind": "collapsed", "report": True, "checks": True}
    mpidyn.fit(load_example("local-mock", ("k", "w_sun"), changes), tmp_path, quiet=True)
    shares = json.loads((tmp_path / "summary.json").read_text())["prior"]
    assert [shares[name]["flagged"] for name in ("k", "density", "w_sun")] == [True, True, False]
    assert "What the prior decides" in (tmp_path / "report.html").read_text()


def test_rho0_is_recovered_with_the_dust_map_and_biased_without(tmp_path):
    pixels, moduli = np.arange(192), np.arange(4.0, 9.0, 0.5)
    l, b = healpix.compute_pixel_centres(4)
    order = np.argsort(healpix.find_pixels(4, l, b, nested=True))
    inverse_scale_length = (
        abs(np.sin(b[order, None])) + 0.01
    ) / 0.05  # a layer with a scale height of 50 pc
    pixel_factors = np.random.default_rng(1).uniform(0.5, 1.5, (192, 1))
    reddening = (
        1.5
        * pixel_factors
        * -np.expm1(-inverse_scale_length * modulus_to_distance(moduli))
        / inverse_scale_length
    )
    DustMap(np.full(192, 4), pixels, moduli, quantise_reddening(reddening), np.ones(192)).write(
        tmp_path / "dust.h5"
    )
    dust = {"kind": "map", "path": tmp_path / "dust.h5", "scale": 1.0}
    settings = load_example("local-dust", ("rho0", "z_sun"), {"dust": dust, "mock.stars": 40_000})
    result = mpidyn.fit(settings, tmp_path / "run", quiet=True)
    assert abs(compute_pull(result.estimates["rho0"], 0.1)) < 3
    assert compute_pull(result.variants["no dust"].quantities["rho0"], 0.1) < -4


def test_hemisphere_variants_recover_the_truth_on_any_rank_count(tmp_path):
    settings = load_example("local-variants", ("rho0", "z_sun", "w_sun"), {"mock.stars": 4000})
    changes = {"variant": settings.variant[:2], "dust.kind": "none", "truth.z_sun": 0.0}
    settings = mpidyn.load_settings(settings, changes)
    (tmp_path / "halves.toml").write_text(format_toml(settings, tmp_path))
    serial_result = mpidyn.fit(tmp_path / "halves.toml", tmp_path / "1", quiet=True)
    north, south = serial_result.variants.values()
    assert north.stars + south.stars == serial_result.cuts[-1].stars
    for name in serial_result.estimates:
        assert abs(compute_pull(north.quantities[name], settings.truth[name])) < 3
        assert abs(compute_pull(south.quantities[name], settings.truth[name])) < 3
    status, output = ranks.run_job(4, "-m", "mpidyn.run", "halves.toml", "--output=4", cwd=tmp_path)
    assert status == 0, output
    assert (tmp_path / "4/variants.ecsv").read_text() == (tmp_path / "1/variants.ecsv").read_text()


def test_disc_model_supports_variants(tmp_path):
    fixed = dict(zip(NAMES[2:], TABLE_2[2:], strict=True))
    variant = {"name": "north", "selection.latitude": [0, 90]}
    changes = {"mock.stars": 500, "fixed": fixed, "variant": [variant], "sampler.ess": 50}
    result = mpidyn.fit(
        build_settings(FAST_FIT_OVERRIDES | THIN_DUST | changes), tmp_path, quiet=True
    )
    north = result.variants["north"]
    assert north.stars < 350
    assert abs(compute_pull(north.quantities["jr0"], TABLE_2[0])) < 3
    assert set(Table.read(tmp_path / "variants.ecsv")["quantity"]) == {
        "jr0",
        "jz0",
        "outlier_fraction",
    }


@pytest.mark.slow
def test_two_samplers_agree_on_four_real_samples(shared_data, tmp_path):
    data, samples, fixed = shared_data / "gaia-dr2", [], {}
    for name in ("s1", "s3", "s5", "s7"):
        Table.read(data / f"{name}.fits")[::25].write(tmp_path / f"{name}.fits")
        selection = {"effective_area": data / f"{name}_area.ecsv"}
        catalogue = {"path": tmp_path / f"{name}.fits"}
        samples.append({"name": name, "catalogue": catalogue, "selection": selection})
        fixed |= {f"beta_{name}": 0.89, f"sigma2_{name}": 19.0, f"sigma3_{name}": 41.0}
    tree = {
        "model": "local",
        "potential": {"kind": "layers"},
        "selection": {"luminosity": data / "luminosity.ecsv"},
        "velocities": {"horizontal": data / "horizontal.ecsv"},
        "sample": samples,
        "fixed": fixed,
    }
    collapsed, gibbs = (
        fit_serially(mpidyn.load_settings(tree, FAST_FIT_OVERRIDES | {"sampler.kind": kind}))
        for kind in ("collapsed", "gibbs")
    )
    assert collapsed.converged
    assert gibbs.converged
    for name, estimate in collapsed.estimates.items():
        assert abs(compute_pull(estimate, gibbs.estimates[name].median)) < 0.35
