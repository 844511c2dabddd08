"""The credible band of a parameter array against its index."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mpidyn.interfaces.parameter_array import ParameterArray
from mpidyn.interfaces.result import CredibleBand
from mpidyn.reporting.plots import layout
from mpidyn.reporting.plots.posterior import TRUTH_STYLE, Truth
from mpidyn.reporting.plots.profiles import draw_band


def plot_array(array: ParameterArray, runs: dict[str, CredibleBand], truth: Truth) -> Figure:
    """Draw each element as a step. Only a single run shows its 95% band."""
    figure, (axes,) = layout.create_panels(legend=layout.build_legend(list(runs)))
    edges = np.repeat(np.arange(array.size + 1) - 0.5, 2)[1:-1]
    for band, style in zip(runs.values(), layout.LINE_STYLES, strict=False):
        steps = np.repeat(band.percentiles, 2, axis=1)
        band = CredibleBand(band.unit, steps, band.axis and band.axis._replace(values=edges))
        draw_band(axes, band, style | {"linewidth": 0.8}, with_95=len(runs) == 1)
    if array.element_names[0] in truth:
        values = [truth.get(name, np.nan) for name in array.element_names]
        axes.plot(edges, np.repeat(values, 2), **TRUTH_STYLE)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_ylabel(layout.format_parameter_label(array))
    return figure
