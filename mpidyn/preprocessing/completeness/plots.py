"""The figure of a completeness map that was fitted against a reference catalogue."""

import numpy as np
from matplotlib.figure import Figure

from mpidyn.astro import healpix
from mpidyn.preprocessing.completeness.fit import CompletenessFit
from mpidyn.preprocessing.completeness.mask import SkyMask
from mpidyn.reporting.plots.selection import draw_parallax_errors, format_magnitude_label
from mpidyn.reporting.plots.sky_map import draw_sky
from mpidyn.reporting.plots.style import BLUE, VERMILION, apply_style
from mpidyn.selection.parallax_errors import ParallaxErrors


@apply_style
def plot_survey(mask: SkyMask, fit: CompletenessFit, errors: ParallaxErrors) -> Figure:
    """Plot the equivalents of Widmark & Monari's figures 2 to 4."""
    figure = Figure((10, 8))
    grid = figure.add_gridspec(2, 2, height_ratios=(3, 2))
    sky = figure.add_subplot(grid[0, :], projection="mollweide")
    ratio = np.where(mask.kept, mask.ratio, np.nan)
    label = "Survey / reference star count"
    draw_sky(sky, lambda l, b: ratio[healpix.find_pixels(mask.nside, l, b)], label, vmax=1.0)
    sky.set_title(f"{1 - mask.kept.mean():.0%} of the sky is masked (white)")
    axes = figure.add_subplot(grid[1, 0])
    lines = axes.plot(fit.magnitudes, fit.curves.T, color=BLUE, alpha=0.45, lw=0.9, ls="--")
    lines[0].set_label(f"fits in {len(fit.curves)} bins of latitude")
    centres = (fit.magnitudes[1:] + fit.magnitudes[:-1]) / 2
    axes.plot(centres, fit.count_ratio, "o", color=VERMILION, ms=4, label="unmasked sky")
    axes.set(xlabel=format_magnitude_label("Apparent", fit.map.band), ylabel="Completeness")
    axes.legend()
    draw_parallax_errors(figure.add_subplot(grid[1, 1]), errors, fit.map.band)
    return figure
