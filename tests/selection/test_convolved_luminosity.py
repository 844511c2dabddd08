import numpy as np
import pytest
from scipy.stats import norm

from mpidyn.selection.convolved_luminosity import (
    ConvolvedLuminosityFunction,
    compute_brighter_fraction,
)
from mpidyn.selection.luminosity import LuminosityFunction

UNIFORM = LuminosityFunction(np.array([1.0, 3.0]), np.array([5.0, 5.0]))
MAGNITUDES = np.linspace(-0.93, 4.9, 60)


@pytest.mark.parametrize("max_extinction", [None, 3.0])
@pytest.mark.parametrize("extinction", [0.5, 1.3, 3.0])
def test_convolved_uniform_function_matches_closed_form(extinction, max_extinction):
    convolved = ConvolvedLuminosityFunction.from_luminosity(UNIFORM, 0.2, max_extinction)
    width = 0.2 * extinction
    x = (MAGNITUDES - [[1.0], [3.0]]) / width
    expected_density = np.subtract(*norm.cdf(x))
    expected_fraction = width * np.subtract(*(x * norm.cdf(x) + norm.pdf(x))) / 2
    fraction = [compute_brighter_fraction(convolved, m, extinction) for m in MAGNITUDES]
    np.testing.assert_allclose(fraction, expected_fraction, atol=1e-4)
    density = convolved(MAGNITUDES, np.full(60, extinction))
    centre = convolved(np.array([2.0]), np.zeros(1))
    np.testing.assert_allclose(density / centre, expected_density, atol=0.02)


def test_zero_scatter_leaves_function_unchanged():
    convolved = ConvolvedLuminosityFunction.from_luminosity(UNIFORM)
    fraction = [compute_brighter_fraction(convolved, m, 2.0) for m in MAGNITUDES]
    np.testing.assert_allclose(fraction, np.clip((MAGNITUDES - 1) / 2, 0, 1), atol=1e-9)
    np.testing.assert_allclose(convolved(MAGNITUDES, np.ones(60)), UNIFORM(MAGNITUDES) / 5)
