import numpy as np
import pytest

from mpidyn.errors import InputError
from mpidyn.local.prepare import prepare_data
from mpidyn.local.simulation.simulator import build_simulator
from mpidyn.local.stars.horizontal_velocities import fit_mixture, get_covariances, load_mixture
from mpidyn.pipeline.model_registry import build_parameter_space
from mpidyn.pipeline.model_settings import parse_settings
from mpidyn.selection.sample import select_sample
from mpidyn.settings.load import override_settings
from tests.local.cases import (
    MIXTURE,
    POINT,
    attach_mock,
    attach_stars,
    build_likelihood,
    build_noisy_stars,
    build_settings,
    evaluate_likelihood,
    write_table,
)


def build_joint_settings(settings, *samples):
    tree = settings.model_dump(exclude_unset=True, exclude_none=True)
    return parse_settings(
        tree | {"sample": [{"name": n, **s} for n, s in zip("ab", samples, strict=True)]}
    )


def test_joint_likelihood_equals_separate_likelihoods(tmp_path):
    base = build_settings(tmp_path, {"mock.stars": 400})
    second = {"dust": {"kind": "toy", "scatter": 0.2}, "velocities": {"horizontal": 30.0}}
    cold = np.array([0.8, 0.5, 3.0, 5.0, 8.0])
    point = np.concatenate([POINT[:7], cold, POINT[7:]])
    stars = build_simulator(build_joint_settings(base, {}, second))(point, np.random.default_rng(1))
    assert np.std(stars["true_w"][stars["sample"] == 1]) < 6 < np.std(stars["true_w"][:400])
    files = [{"catalogue": {"path": str(tmp_path / f"{i}.fits")}} for i in range(2)]
    for i in range(2):
        stars[stars["sample"] == i].write(tmp_path / f"{i}.fits")

    settings = build_joint_settings(base, files[0], files[1] | second)
    space, prepared = build_parameter_space(settings), prepare_data(settings)
    assert [p.sample for p in space.parameters if p.name.startswith("alpha")] == [0, 1]
    assert space.names[7] == "alpha_b"
    assert sorted(prepared.identifier[prepared.row_index[prepared.row_index >= 0]]) == list(
        range(1, 801)
    )
    separate = [
        evaluate_likelihood(
            build_likelihood(prepare_data(override_settings(base, changes))), sample_point
        ).item()
        for changes, sample_point in (
            (files[0], POINT),
            (files[1] | second, np.delete(point, range(2, 7))),
        )
    ]
    assert evaluate_likelihood(build_likelihood(prepared), point)[0] == pytest.approx(
        separate, abs=1e-9
    )
    with pytest.raises(InputError, match="share 400 stars"):
        prepare_data(build_joint_settings(base, files[0], files[0]))


def test_stars_outside_luminosity_function_are_excluded_or_rejected(tmp_path):
    settings = build_settings(tmp_path, {"selection.absolute_magnitude": ""})
    stars = build_noisy_stars(40, relative_error=0.02)
    stars["phot_g_mean_mag"][0] += 8
    prepared = prepare_data(attach_stars(settings, stars, tmp_path))
    assert prepared.cuts[-1] == ("within the luminosity function", 39)
    assert "1 of 40 stars" in prepared.notes[-1]
    stars["phot_g_mean_mag"][1:10] -= 8
    with pytest.raises(InputError, match="10 of 40 stars"):
        prepare_data(attach_stars(settings, stars, tmp_path))


@pytest.mark.parametrize("errors", ["tgas", "gaia"])
def test_fitted_mixture_recovers_true_moments(tmp_path, errors):
    def compute_moments(mixture):
        weight, centres = mixture[:, 0], mixture[:, 1:3]
        spread = np.cov(centres.T, aweights=weight, ddof=0)
        return weight @ centres, spread + np.tensordot(weight, get_covariances(mixture), 1)

    settings = attach_mock(build_settings(tmp_path, {"mock.errors": errors}), tmp_path, 8000)
    mean, covariance = compute_moments(fit_mixture(select_sample(settings).catalogue))
    assert mean == pytest.approx(compute_moments(MIXTURE)[0], abs=1.5)
    assert covariance == pytest.approx(compute_moments(MIXTURE)[1], rel=0.1, abs=50)


def test_indefinite_mixture_covariance_is_rejected(tmp_path):
    write_table(tmp_path / "m.csv", weight=[1], u=[0], v=[0], var_u=[4], var_v=[9], cov_uv=[7])
    with pytest.raises(InputError, match="row 1"):
        load_mixture(tmp_path / "m.csv")


@pytest.mark.parametrize("names", [("a", "A"), ("a", ""), ("a", "b/c"), ("a", "b.c")])
def test_duplicate_or_invalid_sample_names_are_rejected(names):
    with pytest.raises(InputError, match="names must be unique"):
        parse_settings({"model": "local", "sample": [{"name": name} for name in names]})


def test_derived_rho0_cannot_be_fixed():
    tree = {"model": "local", "potential": {"kind": "layers"}, "fixed": {"rho0": 0.1}}
    with pytest.raises(InputError, match="the sum of rho_1, rho_2, rho_3, rho_const"):
        build_parameter_space(parse_settings(tree))
