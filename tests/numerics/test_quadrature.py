import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpidyn.numerics.quadrature import fill_gauss_rule


def build_quadrature(x, w, node_count):
    nodes, weights = np.empty(node_count), np.empty(node_count)
    fill_gauss_rule(np.asarray(x, float), np.asarray(w, float), nodes, weights)
    return nodes, weights


@pytest.mark.parametrize("node_count", [1, 2, 3, 5, 9, 16, 24])
def test_gaussian_gives_gauss_hermite(node_count):
    t = np.linspace(-14, 14, 801)
    nodes, weights = build_quadrature(7 + 0.01 * t, np.exp(-0.5 * t**2) * (t[1] - t[0]), node_count)
    expected_nodes, expected_weights = np.polynomial.hermite_e.hermegauss(node_count)
    np.testing.assert_allclose((nodes - 7) / 0.01, expected_nodes, atol=1e-7)
    np.testing.assert_allclose(weights, expected_weights, rtol=1e-6)


@given(st.integers(0, 10**6), st.integers(1, 8))
def test_polynomials_are_exact(seed, node_count):
    generator = np.random.default_rng(seed)
    x, w = np.sort(generator.uniform(0.5, 2, 40)), generator.random(40) ** 6
    nodes, weights = build_quadrature(x, w, node_count)
    for power in range(2 * node_count):
        assert weights @ nodes**power == pytest.approx(w @ x**power, rel=1e-9)


def test_nodes_in_excess_of_the_support_have_zero_weight():
    np.testing.assert_allclose(build_quadrature([1, 2, 3], [1, 0, 3], 4)[1], [1, 3, 0, 0])
    np.testing.assert_allclose(build_quadrature([1, 2, 3], [0, 5, 0], 2), [[2, 2], [5, 0]])
    np.testing.assert_allclose(build_quadrature([1, 2, 3], [0, 0, 0], 2), [[2, 2], [0, 0]])
