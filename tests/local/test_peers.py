import numpy as np
import pytest

from mpidyn.settings.load import override_settings
from tests.local.cases import attach_mock, build_settings, evaluate_likelihood
from tools.peers.marginal import MarginalLikelihood


@pytest.mark.parametrize("changes", [{"velocities.use": "latitude"}, {"potential.kind": "layers"}])
def test_likelihood_matches_double_precision_peer(tmp_path, changes):
    marginal = MarginalLikelihood(
        override_settings(attach_mock(build_settings(tmp_path), tmp_path, 5000), changes)
    )
    points = marginal.initial_point * np.random.default_rng(1).uniform(
        0.9, 1.1, (10, len(marginal.initial_point))
    )
    expected = [marginal.compute_log_likelihood(point) for point in points]
    assert evaluate_likelihood(marginal.model, points)[:, 0] == pytest.approx(expected, abs=5e-3)
