"""The model in docs/models.md, run from a directory outside the package."""

import os
import re
import sys

import numpy as np
import pytest
from astropy.table import Table

import mpidyn
from tests.parallel import ranks

TRUTH = {"mean_u": -10, "mean_v": -20, "mean_w": -7, "sigma_u": 35, "sigma_v": 22, "sigma_w": 15}
STAR_COUNT = 500  # two blocks, so the third rank has none
SHORT_RUN = "--set=sampler.ess=200"


def draw_catalogue():
    from astropy import units
    from astropy.coordinates import Galactic, SkyCoord

    generator = np.random.default_rng(1)
    mean, sigma = np.reshape(list(TRUTH.values()), (2, 3))
    position = generator.normal(0, 100, (3, STAR_COUNT)) * units.pc
    velocity = generator.normal(mean, sigma, (STAR_COUNT, 3)).T * units.km / units.s
    frame = Galactic(
        *position, *velocity, representation_type="cartesian", differential_type="cartesian"
    )
    stars = SkyCoord(frame).icrs
    table = Table({"ra": stars.ra.deg, "dec": stars.dec.deg, "parallax": stars.distance.parallax})
    table["pmra"], table["pmdec"] = stars.pm_ra_cosdec, stars.pm_dec
    for name in ("parallax", "pmra", "pmdec"):
        table[f"{name}_error"] = 0.02
    return table


@pytest.fixture
def project_directory(tmp_path, monkeypatch):
    page = (ranks.ROOT / "docs/models.md").read_text()
    for name, text in re.findall(r"```(?:python|toml)\n# (\S+)\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(text)
    draw_catalogue().write(tmp_path / "stars.fits")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    sys.modules.pop("ellipsoid", None)


def run_model(rank_count, *arguments, expected_status=0):
    command = "-m", "mpidyn.run", "ellipsoid.toml", SHORT_RUN, *arguments
    status, output = ranks.run_job(rank_count, *command, cwd=os.curdir)
    assert status == expected_status, output
    return output


def test_restarted_fit_on_three_ranks_equals_one_rank_and_recovers_the_truth(project_directory):
    run_model(1, "--output=one", "--set=report=false")
    run_model(3, "--output=three", "--max-time=0.001", expected_status=75)
    output = run_model(3, "--output=three")
    assert "Resuming from the checkpoint" in output and "Warning" not in output, output
    one_rank_result, three_rank_result = mpidyn.read("one"), mpidyn.read("three")
    np.testing.assert_equal(three_rank_result.posterior, one_rank_result.posterior)
    for name, estimate in three_rank_result.estimates.items():
        assert abs(estimate.median - TRUTH[name]) < 3.5 * estimate.sigma < 8
    page = (project_directory / "three/report.html").read_text()
    assert 'id="corner"' in page and "could not be made" not in page


def test_changed_model_source_is_not_resumed(project_directory):
    mpidyn.fit("ellipsoid.toml", max_time=1e-6, quiet=True)
    source_path = project_directory / "ellipsoid.py"
    source_path.write_text(source_path.read_text().replace("-0.5 *", "-0.25 *"))
    with pytest.raises(mpidyn.InputError, match="source file of model ellipsoid:spec has changed"):
        mpidyn.fit("ellipsoid.toml", quiet=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sampler.kind": "gibbs"}, 'lacks .*update_latents.*"collapsed" or "ensemble"'),
        ({"variant": [{"name": "g", "sampler.kind": "gibbs"}]}, "variant g: .*update_latents"),
        ({"model": "elipsoid:spec"}, "No module named 'elipsoid'"),
        ({"model": "ellipsoid:Spec"}, "has no attribute 'Spec'"),
        ({"model": "ellipsoid:prepare_data"}, "is a function, expected a ModelSpec"),
        ({"catalogue.path": "", "truth": TRUTH}, "no build_simulator"),
    ],
)
def test_unsupported_input_is_rejected_before_warmup(project_directory, changes, message):
    with pytest.raises(mpidyn.InputError, match=message):
        mpidyn.fit(mpidyn.load_settings("ellipsoid.toml", changes), quiet=True)
    assert not list(project_directory.rglob("checkpoint.h5"))
