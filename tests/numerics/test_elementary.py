import numba
import numpy as np
import pytest

from mpidyn.numerics.elementary import exp, log


@numba.njit(error_model="numpy")
def fill_exp_and_log(x, exps, logs):
    for i in range(len(x)):
        exps[i], logs[i] = exp(x[i]), log(x[i])


def evaluate_exp_and_log(values, float_type):
    x = np.asarray(values, dtype=float_type)
    exps, logs = np.empty_like(x), np.empty_like(x)
    fill_exp_and_log(x, exps, logs)
    return x.astype(np.longdouble), exps, logs


@pytest.mark.parametrize("float_type", [np.float32, np.float64])
def test_exp_and_log_match_long_double(float_type):
    eps, limit = np.finfo(float_type).eps, 0.97 * np.log(np.finfo(float_type).max)
    x, exps, _ = evaluate_exp_and_log(np.linspace(-limit, limit, 20_001), float_type)
    assert np.all(np.abs(exps / np.exp(x) - 1) < eps * (3 + np.abs(x)))
    x, _, logs = evaluate_exp_and_log(np.r_[exps, np.linspace(0.5, 2, 1000)], float_type)
    assert np.all(np.abs(logs - np.log(x)) <= 3 * eps * np.abs(np.log(x)))


@pytest.mark.parametrize("float_type", [np.float32, np.float64])
def test_zero_infinite_and_nan_arguments_follow_ieee(float_type):
    _, exps, logs = evaluate_exp_and_log([0, -1e4, 1e4, np.inf, -np.inf, np.nan], float_type)
    np.testing.assert_array_equal(exps, [1, 0, np.inf, np.inf, 0, np.nan])
    np.testing.assert_allclose(logs, [-np.inf, np.nan, np.log(1e4), np.inf, np.nan, np.nan], 1e-6)


def test_loops_vectorise():
    evaluate_exp_and_log([1.0], np.float32)
    assert all(
        " x float>" in code or " x double>" in code
        for code in fill_exp_and_log.inspect_llvm().values()
    )
