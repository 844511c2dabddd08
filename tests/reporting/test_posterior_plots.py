from functools import partial

import numpy as np
import pytest
from matplotlib.path import Path

from mpidyn.interfaces.parameter_space import Parameter
from mpidyn.interfaces.report import PlotBlock
from mpidyn.numerics.priors import Prior
from mpidyn.reporting.plots.chains import compute_rank_histograms, plot_traces_and_ranks
from mpidyn.reporting.plots.posterior import (
    CONTOUR_PROBABILITIES,
    BinnedDraws,
    compute_contours,
    plot_corner,
)
from tests.reporting.inspection import find_layout_faults


@pytest.mark.parametrize("correlation", [0.0, 0.97])
def test_contours_match_the_gaussian_highest_density_regions(correlation):
    covariance = [[1, correlation], [correlation, 1]]
    draws, held_out = np.random.default_rng(1).multivariate_normal([0, 0], covariance, (2, 20_000))
    contours = compute_contours(*map(BinnedDraws.from_draws, draws.T))
    for probability, loops in zip(CONTOUR_PROBABILITIES, contours, strict=True):
        x, y = max(loops, key=np.size)
        inside = Path(np.column_stack([x, y])).contains_points(held_out)
        area = abs(np.sum(x * np.roll(y, 1) - y * np.roll(x, 1))) / 2
        ellipse = -2 * np.pi * np.log(1 - probability) * np.sqrt(1 - correlation**2)
        assert inside.mean() == pytest.approx(probability, abs=0.02)
        assert area == pytest.approx(ellipse, rel=0.08)


def test_rank_histograms_are_uniform_unless_a_chain_is_shifted():
    chains = np.random.default_rng(1).normal(size=(4, 10_000))
    assert abs(compute_rank_histograms(chains) - 1).max() < 0.2
    chains[0] += 1
    assert compute_rank_histograms(chains)[0, -1] > 2


@pytest.mark.parametrize("parameter_count", [1, 12])
def test_layout_is_valid_with_a_constant_parameter(parameter_count):
    parameters = [
        Parameter(f"p{i}", "solMass / pc3", f"p_{{{i}}}", Prior(0, 1))
        for i in range(parameter_count)
    ]
    draws = {
        p.name: np.random.default_rng(i).normal(size=(9, 20)) for i, p in enumerate(parameters)
    }
    draws["p0"] = np.full((9, 20), 0.5)
    for draw in (
        partial(plot_corner, parameters, {"": draws}, {"p0": 0.4}),
        partial(plot_traces_and_ranks, parameters, draws),
    ):
        assert not find_layout_faults(PlotBlock("figure", "", draw))


def test_two_chains_have_different_colours():
    posterior = {"x": np.random.default_rng(0).normal(size=(2, 50))}
    figure = plot_traces_and_ranks([Parameter("x", "", "x", Prior(0, 1))], posterior)
    for axes in figure.axes:
        assert len(np.unique(axes.collections[-1].get_colors(), axis=0)) == 2
