"""The infrared cuts on OB stars, and the selected stars' positions (Li & Binney's figure 2)."""

import numpy as np
from matplotlib.figure import Figure

from mpidyn.numerics.arrays import Array
from mpidyn.preprocessing.settings import OBStarsStep
from mpidyn.reporting.plots.style import BLUE, GREY, ORANGE, VERMILION, apply_style

_MAX_POINT_COUNT = 20_000


@apply_style
def plot_ob_stars(colours: tuple[Array, ...], kept: Array, xyz: Array, step: OBStarsStep) -> Figure:
    """`colours` are J − H, J − Ks, G − Ks of all rows; `xyz` (kpc) locates the `kept` ones."""
    figure = Figure((10, 8))
    upper, lower = figure.subplots(2, 2)
    j_h, j_k, g_k = colours
    size = np.clip(250 / np.sqrt(kept.sum()), 2, 10)
    style = {"marker": ".", "linestyle": "", "markersize": size, "markeredgewidth": 0}
    cuts = (j_h, "J − H", step.jh_slope, step.jh_intercept), (j_k, "J − Ks", step.jk_slope, 0)
    for axes, (colour, name, slope, intercept) in zip(upper, cuts, strict=True):
        for rows, shade, label in ((~kept, GREY, "rejected"), (kept, BLUE, "selected")):
            axes.plot(*map(_thin_points, (g_k[rows], colour[rows])), c=shade, label=label, **style)
        axes.axline((0, intercept), slope=slope, color=VERMILION, linestyle="--", label="cut")
        axes.set(xlabel="G − Ks (mag)", ylabel=f"{name} (mag)")
    upper[0].legend(markerscale=12 / size, loc="upper left")

    x, y, z = map(_thin_points, xyz)
    for axes, values, name in zip(lower, (y, z), "yz", strict=True):
        axes.plot(x - step.sun_radius, values, color=BLUE, **style)
        axes.plot(-step.sun_radius, 0, "*", color=ORANGE, mec="black", ms=11, label="Sun")
        axes.set(xlabel="Galactocentric x (kpc)", ylabel=f"{name} (kpc)")
    lower[0].set_aspect("equal", adjustable="datalim")
    lower[0].legend(loc="upper left")
    return figure


def _thin_points(values: Array) -> Array:
    return np.asarray(values[:: 1 + len(values) // _MAX_POINT_COUNT])
