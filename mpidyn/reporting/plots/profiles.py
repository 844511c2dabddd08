"""The credible bands of a model's derived profiles."""

from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mpidyn.interfaces.result import CredibleBand
from mpidyn.reporting.plots.layout import LINE_STYLES, create_run_panels, format_axis_label


def draw_band(axes: Axes, band: CredibleBand, style: dict[str, Any], with_95: bool = True) -> None:
    """Draw the median, the 68% band and optionally the 95% band."""
    assert band.axis
    x, levels = band.axis.values, band.percentiles
    for limits in (levels[[1, 3]], levels[[0, 4]])[: 1 + with_95]:
        axes.fill_between(x, *limits, color=style["color"], alpha=0.2, linewidth=0)
    axes.plot(x, levels[2], **style)
    axes.set(xlabel=format_axis_label(band.axis.name, band.axis.unit), xlim=(x[0], x[-1]))


def plot_profiles(runs: Mapping[str, Mapping[str, CredibleBand]], names: list[str]) -> Figure:
    figure, panels = create_run_panels(len(names), list(runs))
    for axes, name in zip(panels, names, strict=True):
        for bands, style in zip(runs.values(), LINE_STYLES, strict=False):
            draw_band(axes, bands[name], style, with_95=False)
            axes.set_ylabel(format_axis_label(name.replace("_", " "), bands[name].unit), size=9)
    return figure
