"""All-sky maps in Galactic coordinates, with longitude increasing to the left."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from mpidyn.numerics.arrays import Array
from mpidyn.reporting.plots.style import GREY


def draw_sky(axes: Axes, field: Callable[[Array, Array], Array], label: str, **style: Any) -> None:
    """Colour Mollweide axes by `field(l, b)`, with l and b in radians. NaN is white."""
    x, y = np.linspace(-np.pi, np.pi, 541), np.linspace(-np.pi / 2, np.pi / 2, 271)
    l, b = np.meshgrid(-(x[1:] + x[:-1]) / 2 % (2 * np.pi), (y[1:] + y[:-1]) / 2)
    mesh = axes.pcolormesh(x, y, field(l, b), rasterized=True, **style)
    axes.set_xticks(np.radians([-120, -60, 0, 60, 120]), [])
    axes.set_yticks(np.radians([-60, -30, 0, 30, 60]))
    axes.tick_params(labelsize=8)
    axes.grid(color=GREY, linewidth=0.4, alpha=0.6)
    axes.set_xlabel("l (deg): 180 at the left, 0 at the centre, lines every 60")
    axes.set_ylabel("b (deg)")
    axes.figure.colorbar(mesh, ax=axes, label=label, location="bottom", shrink=0.7, aspect=30)
