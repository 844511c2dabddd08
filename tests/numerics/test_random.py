import numba
import numpy as np
from scipy import stats

from mpidyn.numerics.random import create_generator, derive_key, draw_normal, draw_uniform


@numba.njit
def draw_samples(key, count):
    draws = np.empty((2, count))
    for i in range(count):
        draws[0, i], draws[1, i] = draw_uniform(key, 2 * i), draw_normal(key, 2 * i + 1)
    return draws


def test_draws_follow_uniform_and_normal_distributions():
    uniform, normal = draw_samples(derive_key(1, "test"), 400_000)
    assert stats.kstest(uniform, "uniform").pvalue > 0.01
    assert stats.kstest(normal, "norm").pvalue > 0.01
    assert stats.kstest(1.02 * normal, "norm").pvalue < 0.01
    assert abs(stats.kurtosis(normal)) < 0.03


def test_counters_and_streams_are_uncorrelated():
    first, second = (
        draw_samples(derive_key(1, "a", 0), 100_000),
        draw_samples(derive_key(1, "a", 1), 100_000),
    )
    series = np.vstack([first, second, np.roll(first, 1, axis=1)])
    assert np.abs(np.corrcoef(series) - np.eye(6)).max() < 0.013


def test_seed_and_labels_determine_the_stream():
    assert create_generator(3, "x", np.int64(2)).random() == create_generator(3, "x", 2).random()
    assert len({derive_key(1, 23), derive_key(12, 3), derive_key(1, 2, 3)}) == 3
