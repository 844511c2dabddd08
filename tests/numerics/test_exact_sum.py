import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpidyn.numerics.exact_sum import convert_from_limbs, sum_to_limbs

terms = st.lists(st.floats(-1e25, 1e25), max_size=40).map(np.array)


@given(terms, st.integers(0, 40), st.randoms(use_true_random=False))
def test_any_order_and_split_gives_the_same_bits(values, split_index, random):
    total = convert_from_limbs(sum_to_limbs(values))
    random.shuffle(values)
    assert (
        convert_from_limbs(sum_to_limbs(values[:split_index]) + sum_to_limbs(values[split_index:]))
        == total
    )
    assert total == pytest.approx(math.fsum(values), abs=1e-28 + 1e-15 * np.abs(values).sum())


def test_cancellation_preserves_small_terms():
    assert convert_from_limbs(sum_to_limbs(np.array([1e20, 1e-12, -1e20]))) == pytest.approx(
        1e-12, rel=1e-15
    )


@pytest.mark.parametrize("term", [np.nan, np.inf, -np.inf, 1e31])
def test_overflowing_term_makes_only_its_own_sum_nan(term):
    totals = convert_from_limbs(sum_to_limbs(np.array([[1.0, term], [2.0, 1.0]])))
    np.testing.assert_array_equal(totals, [3.0, np.nan])


def test_empty_shard_sums_to_zero():
    np.testing.assert_array_equal(
        convert_from_limbs(sum_to_limbs(np.empty((0, 3, 2)))), np.zeros((3, 2))
    )
