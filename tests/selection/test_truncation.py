import numpy as np
import pytest

from mpidyn.selection.truncation import compute_edge_fraction, compute_truncation_weights


def test_weights_invert_the_cut_unless_edge_fraction_is_large():
    generator = np.random.default_rng(0)
    errors, parallaxes = generator.lognormal(np.log([[0.04], [0.25]]), [[0.3], [0.6]], (2, 40_000))

    def compute_estimates(largest_parallax):
        kept = (parallaxes > 5 * errors) & (parallaxes < largest_parallax)
        measures = generator.random(kept.sum()), parallaxes[kept], errors[kept], 5.0
        mean = np.average(errors[kept], weights=compute_truncation_weights(*measures))
        return errors[kept].mean(), mean, compute_edge_fraction(*measures).max()

    unweighted, weighted, at_edge = compute_estimates(np.inf)
    assert weighted == pytest.approx(errors.mean(), rel=0.01)
    assert unweighted < 0.95 * errors.mean()
    assert at_edge < 0.05
    _, weighted, at_edge = compute_estimates(0.25)
    assert weighted < 0.95 * errors.mean()
    assert at_edge > 0.3
