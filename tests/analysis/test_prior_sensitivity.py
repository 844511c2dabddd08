import numpy as np
import pytest

from mpidyn.analysis.prior_sensitivity import compute_prior_shares, format_prior_verdict
from mpidyn.interfaces.parameter_array import ParameterArray
from mpidyn.interfaces.parameter_space import DerivedSum, Parameter, ParameterSpace
from mpidyn.interfaces.profile import Profile, ProfileAxis
from mpidyn.numerics.gaussian_priors import HierarchicalNormal, RandomWalk
from mpidyn.numerics.joint_priors import Dirichlet, Ordered
from mpidyn.numerics.priors import Prior

DRAW_COUNT = 40_000
WIDE = Prior(-100.0, 100.0)


def compute_shares(priors, draws, profiles=None, **constraints):
    parameters = tuple(Parameter(name, "", name, prior) for name, prior in priors.items())
    draws = draws.reshape(DRAW_COUNT, -1)
    return compute_prior_shares(
        ParameterSpace(parameters, **constraints), draws, draws, profiles or {}
    )


@pytest.mark.parametrize(
    ("prior", "draw", "share", "causes"),
    [
        (WIDE, lambda g: g.normal(size=DRAW_COUNT), 0.0, ()),
        (Prior(2.0, 3.0), lambda g: g.uniform(2, 3, DRAW_COUNT), 1.0, ("the prior on x",)),
        (Prior(0.0, 1e3), lambda g: g.exponential(size=DRAW_COUNT), 1.0, ("x > 0",)),
        (Prior(-1e3, 0.0), lambda g: -abs(g.normal(size=DRAW_COUNT)), 2 / np.pi, ("x < 0",)),
        (
            Prior(1.0, 1e6, "log-uniform"),
            lambda g: np.exp(g.normal(2.0, 0.3, DRAW_COUNT)),
            0.0,
            (),
        ),
    ],
)
def test_single_parameter_share_matches_analytic_value(prior, draw, share, causes):
    actual = compute_shares({"x": prior}, draw(np.random.default_rng(1)))["x"]
    assert actual.share == pytest.approx(share, abs=0.04)
    assert actual.causes == causes


def test_prior_share_propagates_along_degeneracies_only():
    # The data fix x + y to 0.1, and the prior x to 1. So the curve x + t y has the variance
    # (1 − t)² from the prior, and (0.1 t)² from the data.
    x, total = np.random.default_rng(2).normal(0, [1.0, 0.1], (DRAW_COUNT, 2)).T
    y, t = total - x, np.linspace(0, 2, 41)
    profiles = {
        "curve": Profile("", x[:, None] + t * y[:, None], ProfileAxis("t", "pc", t)),
        "near": Profile("", x + 0.95 * y),
        "constant": Profile("", np.full(DRAW_COUNT, 0.1)),
    }
    priors = {"x": WIDE._replace(kind="normal"), "y": WIDE}
    sums = (DerivedSum("total", "", "", ("x", "y")),)
    actual = compute_shares(priors, np.column_stack([x, y]), profiles, sums=sums)
    assert actual["y"].share == pytest.approx(1 / 1.01, abs=0.02)
    assert actual["y"].causes == ("the prior on x",)
    assert actual["near"].share == pytest.approx(0.05**2 / (0.05**2 + 0.095**2), abs=0.02)
    assert actual["total"].share < 0.01
    assert actual["constant"].share == 0
    assert format_prior_verdict(actual, {}).endswith(": x; y; curve at t = 0 to 0.9, 1.15 to 2 pc")
    assert "depends on the fixed w " in format_prior_verdict({}, {"w": 1.0})


def test_ordering_constraint_acts_as_a_bound():
    generator = np.random.default_rng(3)
    x = generator.normal(0, 0.01, DRAW_COUNT)
    draws = np.column_stack([x, x + generator.exponential(size=DRAW_COUNT)])
    actual = compute_shares({"x": WIDE, "y": WIDE}, draws, order_constraints=(("x", "y"),))
    assert (actual["x"].flagged, actual["y"].causes) == (False, ("x < y",))


def compute_array_share(prior, draws):
    space = ParameterSpace((), arrays=(ParameterArray("x", "", "", prior, draws.shape[1]),))
    return compute_prior_shares(space, space.extract_free_values(draws), draws, {})["x"]


def test_large_array_is_flagged_only_where_the_data_are_absent():
    sigma = np.where(np.arange(2000) < 1500, 0.1, 1.0)
    draws = np.random.default_rng(4).normal(0, sigma, (1000, 2000))
    actual = compute_array_share(Prior(-np.inf, np.inf, "normal"), draws)
    assert actual[1:] == (("the prior on x",), "index = 1500 to 1999")


@pytest.mark.parametrize("error", [0.05, 1.0, 30.0])
def test_random_walk_share_matches_the_gaussian_posterior(error):
    differences = np.eye(30) - np.eye(30, k=-1)
    precision = differences.T @ differences
    covariance = np.linalg.inv(precision + np.eye(30) / error**2)
    expected = np.diag(covariance @ precision @ covariance) / np.diag(covariance)
    draws = np.random.default_rng(5).multivariate_normal(np.zeros(30), covariance, 2000)
    actual = compute_array_share(RandomWalk(1.0, (1.0,)), draws)
    assert actual.share == pytest.approx(expected.max(), abs=0.08)


def test_scale_of_a_measured_array_is_not_flagged():
    generator = np.random.default_rng(7)
    values = generator.normal(generator.normal(size=200), 0.01, (1000, 200))
    scale = np.sqrt((values**2).sum(axis=1) / generator.chisquare(199, 1000))
    array = ParameterArray("x", "", "", HierarchicalNormal("scale"), 200)
    space = ParameterSpace((Parameter("scale", "", "", Prior(0, 9)),), arrays=(array,))
    draws = np.column_stack([scale, values])
    assert compute_prior_shares(space, draws, draws, {})["scale"].share < 0.05


def test_ordered_and_simplex_arrays_are_flagged_without_data():
    generator = np.random.default_rng(6)
    assert compute_array_share(Dirichlet(), generator.dirichlet([1] * 4, 1000)).flagged
    assert not compute_array_share(Dirichlet(), generator.dirichlet([200] * 4, 1000)).flagged
    ordered = Ordered(Prior(0, 5))
    assert compute_array_share(ordered, np.sort(generator.uniform(0, 5, (1000, 3)))).flagged
    assert not compute_array_share(ordered, generator.normal([1, 2, 3], 0.05, (1000, 3))).flagged
