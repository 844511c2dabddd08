import numpy as np
import pytest

from mpidyn.numerics.grid_sampling import draw_from_cells


def test_each_density_is_drawn_from_its_own_cells():
    log_weight = np.array(
        [[-np.inf, 900.0], [0.0, 900.0], [np.log(3), -np.inf], [-np.inf, -np.inf]]
    )
    draws = draw_from_cells(log_weight, 20_000, np.random.default_rng(1))
    fractions = [np.histogram(column, 8, (0, 1))[0] / 20_000 for column in draws.T]
    expected = np.repeat([[0, 1, 3, 0], [2, 2, 0, 0]], 2, axis=1) / 8
    assert np.array(fractions) == pytest.approx(expected, abs=0.01)
