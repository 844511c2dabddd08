import numpy as np
import pytest

from mpidyn.interfaces.parameter_array import ParameterArray
from mpidyn.interfaces.parameter_space import Parameter, ParameterSpace
from mpidyn.interfaces.prior_constraints import ExponentialPrior
from mpidyn.interfaces.prior_gradient import compute_log_prior_gradient
from mpidyn.interfaces.unconstrained import UnconstrainedSpace
from mpidyn.numerics.gaussian_priors import GaussianProcess, HierarchicalNormal, RandomWalk
from mpidyn.numerics.joint_priors import Dirichlet, Ordered
from mpidyn.numerics.priors import Prior


def draw_prior_definition(generator):
    low, high = generator.uniform(0.1, 2), generator.uniform(4, 9)
    limits = [(low, high), (low, np.inf), (-np.inf, high), (-np.inf, np.inf)]
    normals = [Prior(*pair, "normal", 3.0, generator.uniform(1, 2)) for pair in limits]
    return [Prior(low, high), Prior(low, high, "log-uniform"), *normals][generator.integers(6)]


def build_array_priors(generator):
    options = {"mean": 0.5, "centred": generator.random() < 0.5}
    scale = "rho" if generator.random() < 0.7 else 0.7
    return [
        draw_prior_definition(generator),
        Ordered(draw_prior_definition(generator)),
        Dirichlet(generator.uniform(0.5, 3)),
        HierarchicalNormal(scale, **options),
        RandomWalk(scale, (2.0,), **options),
        RandomWalk(scale, (2.0, 0.5), **options),
        GaussianProcess(scale, generator.random((4, 2)), (0.3, 0.5), **options),
    ]


def build_random_space(seed):
    generator = np.random.default_rng(seed)
    parameters = [Parameter(name, "", "", draw_prior_definition(generator)) for name in "abcde"]
    parameters += [Parameter("rho", "", "", Prior(0, 1)), Parameter("k", "", "", Prior(-100, 0))]
    chain = tuple(str(name) for name in generator.permutation(list("abcd")))
    values = {**dict(zip(chain, (2.2, 2.8, 3.2, 3.8), strict=True)), "rho": 0.3, "k": -4.0}
    fixed = {name: value for name, value in values.items() if generator.random() < 0.25}
    exponential_priors = (ExponentialPrior("k", "rho", 50),)
    priors = build_array_priors(generator) if seed % 2 else []
    arrays = tuple(ParameterArray(f"x{i}", "", "", prior, 4) for i, prior in enumerate(priors))
    space = ParameterSpace(tuple(parameters), (chain,), exponential_priors, arrays=arrays)
    return space.apply_overrides(fixed | ({"x0[1]": 3.0} if arrays else {}), {})


def compute_finite_differences(function, u, step=1e-6):
    steps = step * np.eye(len(u))
    return (function(u + steps) - function(u - steps)) / (2 * step)


@pytest.fixture(params=range(30))
def space(request):
    return build_random_space(request.param)


def test_density_and_gradients_match_finite_differences(space):
    bijection = UnconstrainedSpace.from_space(space)
    u, cotangents = np.random.default_rng(0).normal(size=(2, 4, len(space.free)))
    log_prior, gradient = bijection.compute_log_prior_and_gradient(u)
    jacobians = np.array([compute_finite_differences(bijection.constrain_values, row) for row in u])
    expected = (
        space.compute_log_prior(bijection.constrain_values(u)) + np.linalg.slogdet(jacobians)[1]
    )
    np.testing.assert_allclose(log_prior - log_prior[0], expected - expected[0], atol=1e-5)
    np.testing.assert_allclose(
        bijection.pull_back_gradient(u, cotangents), np.matvec(jacobians, cotangents), atol=1e-6
    )
    np.testing.assert_allclose(
        bijection.pull_back_posterior_gradient(bijection.compute_image(u), cotangents),
        gradient + bijection.pull_back_gradient(u, cotangents),
        atol=1e-9,
    )
    for row, actual in zip(u, gradient, strict=True):
        expected = compute_finite_differences(
            lambda v: bijection.compute_log_prior_and_gradient(v)[0], row
        )
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def test_constrained_gradient_matches_finite_differences(space):
    u = np.random.default_rng(0).normal(size=(1, len(space.free)))
    free = UnconstrainedSpace.from_space(space).constrain_values(u)
    expected = compute_finite_differences(space.compute_log_prior, free[0])
    np.testing.assert_allclose(compute_log_prior_gradient(space, free)[0], expected, 1e-5, 1e-5)


def test_every_prior_draw_has_a_preimage(space):
    bijection = UnconstrainedSpace.from_space(space)
    draws = space.draw_prior(np.random.default_rng(0), 200)
    np.testing.assert_allclose(
        bijection.constrain_values(bijection.unconstrain_values(draws)), draws, atol=1e-11
    )


def test_rows_are_bitwise_independent(space):
    bijection = UnconstrainedSpace.from_space(space)
    u, cotangents = np.random.default_rng(0).normal(size=(2, 5, len(space.free)))

    def evaluate_rows(rows):
        image = bijection.compute_image(u[rows])
        gradient = bijection.pull_back_posterior_gradient(image, cotangents[rows])
        return np.column_stack([image.values, image.log_prior, gradient])

    np.testing.assert_array_equal(evaluate_rows([3]), evaluate_rows(slice(None))[[3]])


@pytest.mark.parametrize("seed", range(0, 30, 2))
def test_extreme_coordinates_stay_inside_the_prior(seed):
    space = build_random_space(seed)
    bijection = UnconstrainedSpace.from_space(space)
    u = np.random.default_rng(0).choice([-900, -40, 0, 40, 900], (100, len(space.free)))
    assert np.isfinite(space.compute_log_prior(bijection.constrain_values(u))).all()
    assert all(np.isfinite(a).all() for a in bijection.compute_log_prior_and_gradient(u))


def test_values_near_either_bound_keep_relative_precision():
    priors = Prior(0, 1000), Prior(-1000, 0)
    space = ParameterSpace(tuple(Parameter(str(prior), "", "", prior) for prior in priors))
    bijection, values = UnconstrainedSpace.from_space(space), np.array([[1e-20, -1e-20]])
    np.testing.assert_allclose(
        bijection.constrain_values(bijection.unconstrain_values(values)), values, 1e-12
    )
