import numpy as np
import pytest

from mpidyn.disc.df import Shape, build_shape_table, log_df
from mpidyn.numerics.sobol import generate_sobol_points
from tests.disc.mock_inputs import TABLE_2, TABLE_3


def build_shape(point):
    return Shape(*build_shape_table(np.array([point]), 10.0, 20.0)[0])


def compute_paper_df(point, jr, jz, jphi):
    """Li & Binney's eqs 7-12, as printed."""
    jr0, jz0, jphi0, p_r, p_z = point[0], point[1], np.exp(point[2]), point[3], point[4]
    jv, jd = np.abs(jphi) + 10, np.abs(jphi) + 20
    f = jd / (2 * jphi0**2) * np.exp(-jd / jphi0)
    f *= 1 + np.tanh((jphi - np.exp(point[5])) / np.exp(point[6]))
    for j, j0, p in ((jr, jr0, p_r), (jz, jz0, p_z)):
        f *= (jphi0 / jv) ** p / j0 * np.exp(-((jphi0 / jv) ** p) * j / j0)
    return f


@pytest.mark.parametrize(("point", "min_jphi"), [(TABLE_2, 400), (TABLE_3, -2000)])
def test_df_matches_the_papers_equations(point, min_jphi):
    jr, jz, jphi = np.random.default_rng(0).uniform([0, 0, min_jphi], [90, 20, 3000], (500, 3)).T
    difference = log_df(build_shape(point), jr, jz, jphi) - np.log(
        compute_paper_df(point, jr, jz, jphi)
    )
    assert np.ptp(difference) < 1e-4


def test_unbound_orbits_have_zero_density():
    assert log_df(build_shape(TABLE_2), np.inf, np.inf, 2000.0) == -np.inf


def test_sobol_points_form_a_net_and_do_not_depend_on_batching():
    points = generate_sobol_points(0, 4096, 5, "test")
    assert np.array_equal(points[:, 3072:], generate_sobol_points(3072, 1024, 5, "test"))
    for i in range(5):
        for j in range(i):
            counts = np.histogram2d(points[i], points[j], 16, [[0, 1]] * 2)[0]
            assert np.all(counts == 16)
