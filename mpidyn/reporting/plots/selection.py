"""Plots of the luminosity function, the mask, the completeness and the parallax errors."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mpidyn.numerics.arrays import Array
from mpidyn.reporting.plots.sky_map import draw_sky
from mpidyn.reporting.plots.style import BLUE, ORANGE, SKY, apply_style, escape_mathtext
from mpidyn.selection.completeness import CompletenessMap
from mpidyn.selection.luminosity import LuminosityFunction
from mpidyn.selection.parallax_errors import ParallaxErrors
from mpidyn.selection.sky import SkySelection


@apply_style
def plot_luminosity(function: LuminosityFunction) -> Figure:
    figure = Figure((6, 4))
    draw_luminosity(figure.add_subplot(), function)
    return figure


@apply_style
def plot_completeness(completeness: CompletenessMap) -> Figure:
    """Map the completeness at the magnitude where it varies most, and plot it by magnitude."""
    figure = Figure((11, 4))
    grid = figure.add_gridspec(1, 2, width_ratios=(3, 2))
    values, knots = completeness.values, completeness.magnitudes
    knot = values.std(axis=0).argmax()
    shown = np.where(values.any(axis=1), values[:, knot], np.nan)
    label = f"Completeness at magnitude {knots[knot]:g}" if len(knots) else "Completeness"
    sky = figure.add_subplot(grid[0] if len(knots) else grid[:], projection="mollweide")
    draw_sky(sky, lambda l, b: shown[completeness.find_pixels(l, b)], label, vmin=0.0, vmax=1.0)
    if len(knots):
        draw_completeness(figure.add_subplot(grid[1]), completeness)
    return figure


def draw_luminosity(
    axes: Axes, function: LuminosityFunction, cut: tuple[float, float] | None = None
) -> None:
    """Draw the normalised `function`, and shade the range `cut` of absolute magnitude."""
    density = function.density / function.compute_cumulative(np.inf)
    axes.semilogy(function.magnitude, density, color=BLUE)
    shown = function.magnitude[density > 1e-5 * density.max()]
    axes.set_xlim(shown[0] - 0.3, shown[-1] + 0.3)
    axes.set_ylim(1e-5 * density.max(), 2 * density.max())
    if cut:
        axes.axvspan(*cut, color=ORANGE, alpha=0.25, linewidth=0, label="sample cut")
        axes.legend(loc="upper left")
    axes.set_xlabel(format_magnitude_label("Absolute", function.band))
    axes.set_ylabel("Fraction of stars per mag")


def draw_mask(axes: Axes, sky: SkySelection, magnitude: float) -> None:
    """Map the sky cuts and the completeness at `magnitude` on Mollweide axes."""

    def compute_masked_completeness(l: Array, b: Array) -> Array:
        completeness = sky.compute_completeness(l, b, magnitude)
        return np.where(sky.covers_directions(l, b), completeness, np.nan)

    label = f"Completeness at magnitude {magnitude:.1f} (white is masked)"
    draw_sky(axes, compute_masked_completeness, label, vmin=0.0, vmax=1.0)


def draw_completeness(axes: Axes, completeness: CompletenessMap) -> None:
    """Draw the percentiles over unmasked pixels against magnitude."""
    unmasked = completeness.values[completeness.values.any(axis=1)]
    low, median, high = np.percentile(unmasked, [5, 50, 95], axis=0)
    knots = completeness.magnitudes
    axes.fill_between(knots, low, high, color=SKY, alpha=0.5, linewidth=0, label="90% of pixels")
    axes.plot(knots, median, color=BLUE, label="median")
    axes.set(xlabel=format_magnitude_label("Apparent", completeness.band), ylabel="Completeness")
    axes.legend()


def draw_parallax_errors(axes: Axes, errors: ParallaxErrors, band: str | None) -> None:
    m = np.linspace(errors.magnitude[0], errors.magnitude[-1], 200)
    for percent, alpha in ((95, 0.3), (68, 0.6)):
        low, high = (errors.interpolate_percentile(m, 50 + sign * percent / 2) for sign in (-1, 1))
        axes.fill_between(m, low, high, color=SKY, alpha=alpha, lw=0, label=f"{percent}% of stars")
    axes.plot(m, errors.interpolate_percentile(m, 50), color=BLUE, label="median")
    axes.set_ylim(0, 1.2 * axes.get_ylim()[1])
    axes.set_xlabel(format_magnitude_label("Apparent", band))
    name, unit = errors.measurement.scale_name.replace("_", " "), errors.measurement.scale_unit
    axes.set_ylabel(f"Catalogued {name}{f' ({unit})' if unit else ''}")
    axes.legend(loc="upper left", ncols=3)


def format_magnitude_label(kind: str, band: str | None) -> str:
    return f"{kind} magnitude{f' in {escape_mathtext(band)}' if band else ''} (mag)"
