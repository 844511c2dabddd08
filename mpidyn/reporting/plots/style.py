"""The style of all figures. It modifies neither pyplot's state nor the user's rcParams."""

from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

# Okabe and Ito's palette and cividis are legible with colour blindness and in greyscale.
BLUE, VERMILION, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
PURPLE, SKY, GREY = "#CC79A7", "#56B4E9", "#777777"
COLOURS = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY)

STYLE: dict[Any, Any] = {
    "figure.constrained_layout.use": True,
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.formatter.min_exponent": 3,  # 0.6 fits the margin of a log axis, and 6 × 10⁻¹ does not
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "lines.linewidth": 1.6,
    "image.cmap": "cividis",
    "text.usetex": False,
}
apply_style = mpl.rc_context(STYLE)  # decorates a function that creates or saves a figure


def escape_mathtext(text: str) -> str:
    """Escape a user's `text` for matplotlib, and blank the characters that are invalid in SVG."""
    return "".join(c if c.isprintable() else " " for c in text).replace("$", r"\$")


@apply_style
def save_figure(figure: Figure, path: Path) -> None:
    figure.savefig(path, dpi=130)
