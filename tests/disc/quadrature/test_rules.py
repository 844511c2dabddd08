"""Error control and storage of the stars' quadrature."""

import numpy as np
import pytest
from scipy.special import logsumexp

from mpidyn.disc.actions import Actions
from mpidyn.disc.df import log_df
from mpidyn.disc.galaxy import Galaxy
from mpidyn.disc.quadrature.line_rule import RuleTolerance, accept_errors
from mpidyn.disc.quadrature.packed_integrals import PackedIntegrals, pack_nodes
from mpidyn.disc.quadrature.parallax_scan import has_spike
from tests.disc import mock_inputs


def test_error_budget_rejects_accumulating_errors_and_accepts_cancelling_ones():
    budget = RuleTolerance(1e-3, 1.0, np.zeros(3))
    accepted_count = sum(accept_errors(budget, 9e-4, 0.0, 0.0) for _ in range(256))
    assert 0 < accepted_count < 10
    assert all(accept_errors(budget, sign * 9e-4, 0.0, 0.0) for sign in (-1, -1, 1) * 4)


def test_unresolved_parallax_peak_is_detected():
    fractions = np.exp(-(((np.arange(20) - 13) / 2) ** 2) / 2) / 5
    assert not has_spike(fractions)
    fractions[3] = 0.02
    assert has_spike(fractions)


@pytest.mark.parametrize(("lane_count", "typical_count"), [(256, 12), (32, 12), (256, 100)])
def test_packed_integrals_match_direct_sums_with_little_padding(lane_count, typical_count):
    rng, galaxy = np.random.default_rng(0), Galaxy.from_settings(mock_inputs.build_settings())
    counts = rng.integers(typical_count // 2, typical_count, lane_count)
    counts[[3, 20]] = 900, 2000
    actions = Actions(*rng.uniform([0, 0, 500], [60, 15, 3000], (counts.sum(), 3)).T)
    log_weight = rng.normal(size=counts.sum())
    fields = pack_nodes(galaxy, log_weight, actions)
    integrals = PackedIntegrals.from_blocks(
        [PackedIntegrals.from_counts(counts, fields)], lane_count
    )

    shape = galaxy.shape(mock_inputs.TABLE_2)
    terms = np.split(log_weight + log_df(shape, *actions), np.cumsum(counts)[:-1])
    expected = [logsumexp(own) for own in terms]
    assert integrals.compute_logs(np.array([shape]))[0, 0] == pytest.approx(expected, abs=1e-4)
    assert integrals.values.size < 1.2 * fields.size
