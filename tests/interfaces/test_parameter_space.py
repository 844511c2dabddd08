import numpy as np
import pytest
from scipy import stats

from mpidyn.errors import InputError
from mpidyn.interfaces.parameter_space import DerivedSum, Parameter, ParameterSpace
from mpidyn.interfaces.prior_constraints import ExponentialPrior
from mpidyn.numerics.priors import Prior

SPACE = ParameterSpace(
    (
        Parameter("rho", "", "", Prior(0, 1), domain=(0, np.inf)),
        Parameter("k", "", "", Prior(-1000, 0)),
        Parameter("low", "", "", Prior(0, 1)),
        Parameter("high", "", "", Prior(0, 1)),
    ),
    order_constraints=(("low", "high"),),
    exponential_priors=(ExponentialPrior("k", "rho", 50),),
    sums=(DerivedSum("both", "", "", ("low", "high")),),
)


def draw_named_values(space):
    return space.split_by_name(space.draw_prior(np.random.default_rng(1), 4000))


def test_draws_follow_joint_prior():
    values = draw_named_values(SPACE)
    assert stats.kstest(values["rho"], stats.beta(2, 1).cdf).pvalue > 0.01  # not normalised in k
    assert stats.kstest(values["rho"], "uniform").pvalue < 0.01
    assert stats.kstest(-values["k"] / (50 * values["rho"]), "expon").pvalue > 0.01
    assert stats.kstest(values["low"], stats.beta(1, 2).cdf).pvalue > 0.01
    assert stats.kstest(values["both"], stats.triang(0.5, 0, 2).cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        (Prior(-np.inf, np.inf, "normal", 0.1, 0.2), stats.truncnorm(-0.5, 4.5, 0.1, 0.2)),
        (Prior(0.01, 3, "log-uniform"), stats.loguniform(0.01, 3)),
    ],
)
def test_input_prior_replaces_default(prior, expected):
    space = SPACE.apply_overrides({"low": 0.2, "high": 0.5}, {"rho": prior, "k": Prior(-2, -1)})
    assert stats.kstest(draw_named_values(space)["rho"], expected.cdf).pvalue > 0.01
    actual = space.compute_log_prior(np.array([[0.1, -1.2], [0.7, -1.9]]))
    np.testing.assert_allclose(np.diff(actual), np.diff(expected.logpdf([0.1, 0.7])))


def test_fixed_parameter_keeps_its_column_and_order_constraint():
    space = SPACE.apply_overrides({"low": 0.6}, {})
    np.testing.assert_array_equal(
        space.expand_free_values(np.array([0.5, -3, 0.7])), [0.5, -3, 0.6, 0.7]
    )
    assert space.compute_log_prior(np.array([0.5, -3, 0.5])) == -np.inf
    assert draw_named_values(space)["high"].min() > 0.6


@pytest.mark.parametrize(
    ("fixed", "priors", "message"),
    [
        ({"roh": 1}, {}, "fixed.roh: no such parameter.*did you mean rho"),
        ({"rho": -1}, {}, "fixed.rho must lie between"),
        ({"rho": 0.1}, {"rho": Prior(0, 1)}, "both"),
        ({}, {"rho": Prior(-1, 1)}, "priors.rho"),
        ({"low": 0.7, "high": 0.2}, {}, "allow no values of low < high"),
        (dict.fromkeys(SPACE.names, 0.1), {}, "at least one free"),
    ],
)
def test_invalid_overrides_raise_input_error(fixed, priors, message):
    with pytest.raises(InputError, match=message):
        SPACE.apply_overrides(fixed, priors)
