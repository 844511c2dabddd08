"""Extinction on the sky and along sight lines (Li & Binney 2022, figures 4 and 5)."""

from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mpidyn.reporting.plots.sky_map import draw_sky
from mpidyn.reporting.plots.style import COLOURS, apply_style
from mpidyn.selection.dust.extinction import Dust

_SIGHT_LINES = ((0, 10), (45, 10), (90, 0), (135, 10), (180, 10), (225, 10))
_DASHES = ("-", "--", "-.")


@apply_style
def plot_dust(dust: Dust, quantity: str = "Extinction", distance: float = 2.0) -> Figure:
    """Map the extinction out to `distance` (kpc), and plot it along sight lines."""
    figure = Figure((11, 4))
    grid = figure.add_gridspec(1, 2, width_ratios=(3, 2))
    sky = figure.add_subplot(grid[0], projection="mollweide")
    label = f"{quantity} out to {distance:g} kpc (mag; white is not covered)"
    extinction = dust.compute_extinction
    draw_sky(sky, lambda l, b: np.maximum(extinction(l, b, distance), 0.01), label, norm="log")
    draw_sight_lines(figure.add_subplot(grid[1]), dust, quantity)
    return figure


def draw_sight_lines(axes: Axes, dust: Dust, quantity: str = "Extinction") -> None:
    """Draw extinction against distance. Lines are pale where the map is unreliable."""
    distance = np.geomspace(0.05, 15, 300)
    for (l, b), colour, dash in zip(_SIGHT_LINES, COLOURS, cycle(_DASHES)):
        position = np.radians(l), np.radians(b), distance
        if dust.covers_directions(*position[:2]):
            extinction = dust.compute_extinction(*position)
            reliable = np.where(dust.is_reliable(*position), extinction, np.nan)
            axes.plot(distance, extinction, dash, color=colour, alpha=0.3)
            axes.plot(distance, reliable, dash, color=colour, label=f"{l}°, {b}°")
    axes.set(xscale="log", xlabel="Distance (kpc)", ylabel=f"{quantity} (mag)")
    if axes.lines:
        axes.legend(title="l, b (pale: not reliable)", loc="upper left")
