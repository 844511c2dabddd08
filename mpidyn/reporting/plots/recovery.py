"""Calibration plots of a batch of mocks: coverage, pulls and ranks."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from scipy.special import bdtr

from mpidyn.numerics.arrays import Array
from mpidyn.reporting.plots.layout import FIGURE_WIDTH, LINE_STYLES, abbreviate_name, create_panels
from mpidyn.reporting.plots.style import BLUE, GREY


def plot_coverage(ranks: Mapping[str, Array], pulls: Mapping[str, Array]) -> Figure:
    """Plot the coverage of central intervals, and the mean and scatter of the pulls."""
    legend = list(zip(ranks, LINE_STYLES, strict=False))
    figure, (coverage, bias) = create_panels(2, height=4.0, legend=legend)
    mock_count, levels = len(next(iter(ranks.values()))), np.linspace(0, 1, 51)
    low, high = np.transpose([_compute_binomial_range(mock_count, p) for p in levels]) / mock_count
    coverage.fill_between(100 * levels, 100 * low, 100 * high, color=GREY, alpha=0.25, lw=0)
    bias.axvspan(-2 / mock_count**0.5, 2 / mock_count**0.5, color=GREY, alpha=0.25, lw=0)
    for row, (name, style) in enumerate(legend):
        is_covered = np.abs(2 * ranks[name] - 1) <= levels[:, None]
        coverage.plot(100 * levels, 100 * is_covered.mean(axis=1), linewidth=1.1, **style)
        mean, scatter = pulls[name].mean(), pulls[name].std()
        bias.errorbar(mean, row, xerr=scatter, fmt="o", color=style["color"])
    coverage.set(xlabel="Central interval (%)", ylabel="Coverage of the truth (%)")
    bias.set_yticks(range(len(ranks)), list(map(abbreviate_name, ranks)), fontsize=8)
    bias.set(xlabel="(Median − truth) / σ: mean and scatter", ylim=(len(ranks) - 0.5, -0.5))
    return figure


def plot_truth_ranks(ranks: Mapping[str, Array]) -> Figure:
    """Plot histograms of the truth's rank among the draws (Talts et al. 2018)."""
    column_count = min(len(ranks), 3)
    figure, panels = create_panels(len(ranks), column_count, 2.2, FIGURE_WIDTH * column_count / 3)
    for axes, (name, values) in zip(panels, ranks.items(), strict=True):
        bin_count = int(np.clip(len(values) // 8, 4, 20))
        expected_range = _compute_binomial_range(len(values), 1 / bin_count)
        axes.axhspan(*expected_range, color=GREY, alpha=0.25, lw=0)
        axes.stairs(*np.histogram(values, bin_count, (0, 1)), color=BLUE, linewidth=1.6)
        label = f"Rank of the true {abbreviate_name(name)}"
        axes.set(xlabel=label, ylabel="Mocks per bin", xlim=(0, 1), ylim=(0, None))
    return figure


def _compute_binomial_range(trial_count: int, p: float) -> Array:
    """Return the central 95% range of a binomial count."""
    return np.searchsorted(bdtr(np.arange(trial_count + 1), trial_count, p), [0.025, 0.975])
