"""Plots that compare the estimates of several fits."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mpidyn.interfaces.error_budget import ErrorBudget
from mpidyn.interfaces.result import Estimate
from mpidyn.reporting.plots import layout
from mpidyn.reporting.plots.posterior import ReportedParameters
from mpidyn.reporting.plots.style import COLOURS, GREY

INTERVALS_CAPTION = "Medians, with 68% and 95% intervals."
_MARKERS = "osD^vPX"  # coprime with the count of colours, so 42 variants have distinct styles


def plot_intervals(
    parameters: ReportedParameters, fits: Mapping[str, Mapping[str, Estimate]]
) -> Figure:
    """Plot one panel per parameter and one row per fit. The first fit's 68% interval is shaded."""
    column_count, rows = min(len(parameters), 3), range(len(fits))
    height, width = 1.1 + 0.17 * len(fits), max(10 * column_count / 3, 6.0)
    legend = layout.build_legend(list(fits))
    figure, panels = layout.create_panels(len(parameters), column_count, height, width, legend)
    styles = layout.LINE_STYLES[: len(fits)]
    colours, dashes = ([style[key] for style in styles] for key in ("color", "linestyle"))
    for axes, parameter in zip(panels, parameters, strict=True):
        estimates = [fit[parameter.name] for fit in fits.values()]
        axes.axvspan(*estimates[0].interval(68), color=GREY, alpha=0.15, linewidth=0)
        for percent, style in ((95, {"linewidths": 1.0, "linestyles": dashes}), (68, {"lw": 3.0})):
            low, high = zip(*(estimate.interval(percent) for estimate in estimates), strict=True)
            axes.hlines(rows, low, high, colors=colours, **style)
        axes.plot([estimate.median for estimate in estimates], rows, "|", color="black")
        label = layout.format_parameter_label(parameter)
        axes.set(xlabel=label, yticks=[], ylim=(len(fits) - 0.4, -0.6))
        axes.spines["left"].set_visible(False)
    return figure


def plot_variant_shifts(budgets: Mapping[str, ErrorBudget], variants: Sequence[str]) -> Figure:
    """Plot one row per quantity. Error bars show the shift expected from noise alone."""
    styles: dict[str, dict[str, Any]] = {
        name: {"color": colour, "marker": marker, "markersize": 4.5, "linestyle": "none"}
        for name, colour, marker in zip(variants, cycle(COLOURS), cycle(_MARKERS))
    }
    legend = [
        *styles.items(),
        ("statistical error", {"color": GREY, "alpha": 0.25, "linewidth": 8}),
        ("spread", {"color": "black", "marker": "|", "markersize": 10, "linestyle": "none"}),
    ]
    rows, height = np.arange(len(budgets)), len(budgets) * min(0.2 + 0.05 * len(variants), 0.8)
    figure = layout.create_figure(layout.FIGURE_WIDTH, height + 0.7, legend)
    axes = layout.add_axes(figure, 1.8, 0.6, layout.FIGURE_WIDTH - 2.0, height)
    axes.axvspan(-1, 1, color=GREY, alpha=0.25, linewidth=0)
    for edge in rows[1:] - 0.5:
        axes.axhline(edge, color=GREY, linewidth=0.3)
    spread = np.array([budget.spread / budget.main.sigma for budget in budgets.values()])
    for x in (-spread, spread):
        axes.vlines(x, rows - 0.42, rows + 0.42, color="black", linewidth=1.0)
    for name, offset in zip(variants, np.linspace(-0.45, 0.45, len(styles) + 2)[1:], strict=False):
        shift, noise = np.transpose([b.shifts.get(name, [np.nan] * 2) for b in budgets.values()])
        axes.errorbar(shift, rows + offset, xerr=noise, elinewidth=0.8, **styles[name])
    limit = max(1.5, *np.abs(axes.get_xlim()))
    axes.set_yticks(rows, list(map(layout.abbreviate_name, budgets)), fontsize=9)
    axes.set(xlim=(-limit, limit), ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlabel("Shift of the median (σ of the main fit)")
    return figure
