"""The report's plots of one sample's selection function."""

from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mpidyn.astro import healpix
from mpidyn.interfaces.report import PlotBlock
from mpidyn.reporting.plots import selection
from mpidyn.reporting.plots.dust import draw_sight_lines
from mpidyn.reporting.plots.layout import FIGURE_WIDTH, add_axes, create_figure, create_panels
from mpidyn.selection.luminosity import LuminosityFunction
from mpidyn.selection.parallax_errors import ParallaxErrors
from mpidyn.selection.sample import SelectedSample


def build_selection_plots(
    sample: SelectedSample, luminosity: LuminosityFunction, errors: ParallaxErrors, suffix: str = ""
) -> list[PlotBlock]:
    """The mask is omitted if the sample covers the whole sky uniformly."""
    sky, band = sample.sky, luminosity.band
    cut = sky.selection.absolute_magnitude
    draw_functions: dict[str, Callable[[Axes], None]] = {
        "the luminosity function": partial(selection.draw_luminosity, function=luminosity, cut=cut),
        "parallax errors": partial(selection.draw_parallax_errors, errors=errors, band=band),
    }
    if sky.map and len(sky.magnitudes):
        draw_functions["the completeness"] = partial(
            selection.draw_completeness, completeness=sky.map
        )
    if not sample.dust.is_none:
        draw_functions["extinction along six sight lines"] = partial(
            draw_sight_lines, dust=sample.dust
        )
    caption = f"Assumptions of the fit: {', '.join(draw_functions)}."
    plots = [
        PlotBlock(f"selection{suffix}", caption, partial(_plot_panels, [*draw_functions.values()]))
    ]
    if sky.map or not sky.covers_directions(*healpix.compute_pixel_centres(32)).all():
        plots.append(PlotBlock(f"mask{suffix}", "Sky coverage.", partial(_plot_mask, sample)))
    return plots


def _plot_panels(draw_functions: list[Callable[[Axes], None]]) -> Figure:
    figure, panels = create_panels(len(draw_functions), 2, 3.0)
    for axes, draw in zip(panels, draw_functions, strict=True):
        draw(axes)
    return figure


def _plot_mask(sample: SelectedSample) -> Figure:
    figure = create_figure(0.75 * FIGURE_WIDTH, 4.5)
    axes = add_axes(figure, 0.7, 0.1, 6.5, 4.3, projection="mollweide")
    selection.draw_mask(axes, sample.sky, float(np.median(sample.catalogue.magnitude)))
    return figure
