import time

import numpy as np
import pytest
from scipy import stats

from mpidyn.errors import InputError
from mpidyn.interfaces.parameter_array import ParameterArray
from mpidyn.interfaces.parameter_space import Parameter, ParameterSpace
from mpidyn.interfaces.unconstrained import UnconstrainedSpace
from mpidyn.numerics.gaussian_priors import GaussianProcess, HierarchicalNormal, RandomWalk
from mpidyn.numerics.joint_priors import Dirichlet, Ordered
from mpidyn.numerics.priors import Prior

SCALE = Parameter("scale", "", "", Prior(0, 2))
X = np.array([0.0, 0.4, 1.0, 2.5])
INDEX, DISTANCE = np.arange(4), abs(X - X[:, None]) / 0.8
RAMPS = np.maximum(INDEX[:, None] - [1, 2], 0)


def build_space(size=3):
    priors = {
        "offset": Prior(-5, 5),
        "field": RandomWalk("scale", (1.0,)),
        "edge": Ordered(Prior(0, 1)),
        "weight": Dirichlet(2.0),
    }
    arrays = tuple(ParameterArray(name, "", "", prior, size) for name, prior in priors.items())
    return ParameterSpace((SCALE,), arrays=arrays)


def draw_named_values(space, count=4000):
    draws = space.draw_prior(np.random.default_rng(1), count)
    return space.layout.split_points(space.expand_free_values(draws))


@pytest.mark.parametrize(
    ("prior", "compute_covariance"),
    [
        (HierarchicalNormal("scale", mean=3), lambda s: s**2 * np.eye(4)),
        (RandomWalk("scale", (2,), mean=3), lambda s: 4 + s**2 * np.minimum.outer(INDEX, INDEX)),
        (
            RandomWalk("scale", (2, 0.5), mean=3),
            lambda s: 4 + 0.25 * np.outer(INDEX, INDEX) + s**2 * RAMPS @ RAMPS.T,
        ),
        (
            GaussianProcess("scale", X, 0.8, mean=3),
            lambda s: s**2 * (1 + 3**0.5 * DISTANCE) * np.exp(-(3**0.5) * DISTANCE),
        ),
        (
            GaussianProcess("scale", X, 0.8, "exponential", mean=3),
            lambda s: s**2 * np.exp(-DISTANCE),
        ),
        (
            GaussianProcess("scale", X, 0.8, "squared-exponential", mean=3),
            lambda s: s**2 * np.exp(-(DISTANCE**2) / 2),
        ),
    ],
)
def test_gaussian_priors_match_their_covariance(prior, compute_covariance):
    space = ParameterSpace((SCALE,), arrays=(ParameterArray("x", "", "", prior, 4),))
    draws = space.draw_prior(np.random.default_rng(0), 5)
    expected = [
        stats.multivariate_normal([3] * 4, compute_covariance(row[0])).logpdf(row[1:])
        for row in draws
    ]
    np.testing.assert_allclose(
        np.diff(space.compute_log_prior(draws)), np.diff(expected), atol=1e-3
    )
    residuals = draw_named_values(space.apply_overrides({"scale": 0.7}, {}))["x"] - 3
    chi_square = np.vecdot(residuals, residuals @ np.linalg.inv(compute_covariance(0.7)))
    assert stats.kstest(chi_square, stats.chi2(4).cdf).pvalue > 0.01
    assert space.compute_log_prior(draws * [-1, 1, 1, 1, 1]).max() == -np.inf


def test_ordered_and_simplex_draws_have_beta_marginals():
    values = draw_named_values(build_space())
    assert stats.kstest(values["edge"][:, 1], stats.beta(2, 2).cdf).pvalue > 0.01
    assert stats.kstest(values["weight"][:, 2], stats.beta(2, 4).cdf).pvalue > 0.01
    assert stats.kstest(values["offset"][:, 2], stats.uniform(-5, 10).cdf).pvalue > 0.01
    np.testing.assert_allclose(values["weight"].sum(axis=1), 1)


def test_simplex_density_and_gradient_include_the_last_element():
    space = ParameterSpace((), arrays=(ParameterArray("w", "", "", Dirichlet(2.5), 3),))
    free = np.array([[0.2, 0.3], [0.6, 0.1], [0.6, 0.5]])
    expected = stats.dirichlet([2.5] * 3).logpdf(free[:2].T)
    log_prior = space.compute_log_prior(free)
    np.testing.assert_allclose(np.diff(log_prior[:2]), np.diff(expected))
    assert log_prior[2] == -np.inf
    np.testing.assert_array_equal(space.extract_free_gradient(np.array([1.0, 5, 7])), [-6, -2])


def test_tables_set_arrays_by_number_list_and_element():
    fixed = {"offset[1]": 2.0, "field": 0.5, "weight": [0.2, 0.3, 0.5]}
    priors = {"offset[2]": Prior(1.5, np.inf), "offset": Prior(1, 2), "edge": Prior(4, 5)}
    space = build_space().apply_overrides(fixed, priors)
    values = draw_named_values(space)
    np.testing.assert_allclose(values["offset"].mean(axis=0), [1.5, 2, 1.75], atol=0.02)
    np.testing.assert_allclose(values["edge"].mean(axis=0), [4.25, 4.5, 4.75], atol=0.02)
    truth = {"scale": 1, "offset[0]": 1.2, "offset": 1.7, "edge": [4.1, 4.2, 4.3]}
    point = space.build_point(truth)
    assert point.tolist() == [1, 1.2, 1.7, 1.7, 0.5, 0.5, 0.5, 4.1, 4.2, 4.3, 0.2, 0.3, 0.5]
    stacked = space.stack_arrays(space.split_by_name(space.extract_free_values(point[None])))
    np.testing.assert_equal(
        stacked, {"scale": [1], "offset": [[1.2, 2, 1.7]], "edge": [[4.1, 4.2, 4.3]]}
    )


@pytest.mark.parametrize(
    ("fixed", "priors", "message"),
    [
        ({"offset": [1, 2]}, {}, "fixed.offset: expected one number, or a list of 3, got a list"),
        ({"scale": [1]}, {}, "fixed.scale: expected one number"),
        ({"offset[3]": 1}, {}, "the index must be from 0 to 2"),
        ({"feld": 1}, {}, r"there are scale, offset, field, edge, weight\); did you mean field"),
        ({"field[1]": 1}, {}, "fixed.field: it has a joint prior"),
        ({"edge": 0.5}, {}, "must be ascending"),
        ({"weight": 0.5}, {}, "sum to 1"),
        ({"scale": 0}, {}, "the scale of field, scale, must be"),
        ({}, {"scale": Prior(-1, 1)}, "the scale of field, scale, must be"),
        ({"offset": 0}, {"offset[1]": Prior(0, 1)}, "both"),
        ({}, {"field[1]": Prior(0, 1)}, "field has a joint prior"),
        ({}, {"field": Prior(0, np.inf)}, "needs both low and high"),
        ({}, {"weight": Prior(0, 1)}, "cannot be independent"),
    ],
)
def test_invalid_array_overrides_raise_input_error(fixed, priors, message):
    with pytest.raises(InputError, match=message):
        build_space().apply_overrides(fixed, priors)


def test_cost_is_linear_in_the_parameter_count():
    def measure_seconds(size):
        start = time.process_time()
        space = build_space(size).apply_overrides({"offset[0]": 1.0}, {})
        draws, bijection = (
            space.draw_prior(np.random.default_rng(0), 4),
            UnconstrainedSpace.from_space(space),
        )
        assert np.isfinite(space.compute_log_prior(draws)).all()
        np.testing.assert_allclose(
            bijection.constrain_values(bijection.unconstrain_values(draws)), draws, atol=1e-9
        )
        space.stack_arrays(space.split_by_name(draws))
        space.build_point(dict(zip(space.names, space.expand_free_values(draws)[0], strict=True)))
        return time.process_time() - start

    small = min(measure_seconds(250) for _ in range(3))
    assert measure_seconds(5000) < 80 * small  # 20 if linear, and 400 if quadratic
