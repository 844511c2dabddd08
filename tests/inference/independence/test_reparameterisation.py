import numpy as np

from mpidyn.inference.independence.reparameterisation import TransformedSpace
from mpidyn.interfaces.parameter_space import DerivedSum, Parameter, ParameterSpace
from mpidyn.numerics.priors import Prior


def test_coordinates_are_those_of_stored_checkpoints():
    parameters = (
        Parameter("logit", "", "", Prior(2, 6, "log-uniform")),
        Parameter("linear", "", "", Prior(-9, 9)),
        Parameter("root", "", "", Prior(1, 3), peaks_at_lower_bound=True),
    )
    space = ParameterSpace(parameters, sums=(DerivedSum("sum", "", "", ("linear",)),))
    transformed, values = TransformedSpace.from_space(space), np.array([5.0, -4.0, 1.25])
    coordinates = np.array([np.log(3), -4.0, 0.5])
    np.testing.assert_allclose(transformed.apply_transform(values), coordinates)
    np.testing.assert_allclose(transformed.invert_transform(coordinates), values)
    expected = np.log(1 / 5 * (0.75 * 0.25) * 0.5**2)
    np.testing.assert_allclose(transformed.compute_log_prior(coordinates), expected)


def test_priors_with_infinite_bounds_have_finite_coordinates():
    priors = Prior(-np.inf, np.inf, "normal", 3, 2), Prior(0, np.inf, "normal", 3, 2)
    space = ParameterSpace(tuple(Parameter(str(prior), "", "", prior) for prior in priors))
    transformed = TransformedSpace.from_space(space)
    draws = transformed.draw_prior(np.random.default_rng(0), 100)
    assert np.isfinite(transformed.compute_log_prior(draws)).all()
