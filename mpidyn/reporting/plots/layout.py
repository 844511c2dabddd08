"""Figure layout and labels. Margins are fixed, because automatic layout renders a figure twice."""

import math
import re
from collections.abc import Sequence
from functools import cache
from itertools import cycle, product
from typing import Any, NamedTuple

import numpy as np
from astropy.units import Unit, UnrecognizedUnit
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.mathtext import MathTextParser
from matplotlib.ticker import MaxNLocator

from mpidyn.interfaces.parameter_array import ParameterArray
from mpidyn.interfaces.parameter_space import DerivedSum, Parameter
from mpidyn.numerics.arrays import Array
from mpidyn.reporting.plots.style import COLOURS, escape_mathtext

type Legend = Sequence[tuple[str, dict[str, Any]]]  # each entry's name and line style

FIGURE_WIDTH = 10.0  # inches; the width of the page
SEGMENT_LENGTH = 0.92
LINE_STYLES: tuple[dict[str, Any], ...] = tuple(
    {"color": colour, "linestyle": dash} for dash, colour in product(("-", "--", ":"), COLOURS)
)
_LEFT, _RIGHT, _BOTTOM, _TOP, _LEGEND_ROW_HEIGHT = 0.8, 0.15, 0.55, 0.3, 0.24  # inches
_MAX_NAME_LENGTH = 36


def create_panels(
    panel_count: int = 1,
    column_count: int = 0,
    height: float = 3.2,
    width: float = FIGURE_WIDTH,
    legend: Legend = (),
) -> tuple[Figure, list[Axes]]:
    """Create a grid of axes with rows of `height` inches. The default is a single row."""
    column_count = column_count or panel_count
    row_count, panel_width = math.ceil(panel_count / column_count), width / column_count
    figure, panels = create_figure(width, row_count * height, legend), []
    size = panel_width - _LEFT - _RIGHT, height - _BOTTOM - _TOP
    for row, column in (divmod(index, column_count) for index in range(panel_count)):
        left, bottom = column * panel_width + _LEFT, (row_count - 1 - row) * height + _BOTTOM
        panels.append(add_axes(figure, left, bottom, *size))
        panels[-1].locator_params(nbins=5)
    return figure, panels


def create_run_panels(panel_count: int, run_names: Sequence[str]) -> tuple[Figure, list[Axes]]:
    """Create a grid of up to three columns, with a legend of the runs."""
    column_count = 2 if panel_count == 4 else min(panel_count, 3)
    width = min(FIGURE_WIDTH, 5.0 * column_count)
    return create_panels(panel_count, column_count, 3.0, width, build_legend(run_names))


def create_figure(width: float, height: float, legend: Legend = ()) -> Figure:
    """Create a figure of `width` by `height` inches, extended upwards for the legend."""
    if not legend:
        return Figure((width, height))
    names = [abbreviate_name(name) for name, _ in legend]
    column_count = max(1, int(width / (0.7 + 0.085 * max(map(len, names)))))
    height += _LEGEND_ROW_HEIGHT * math.ceil(len(legend) / column_count) + 0.08
    figure = Figure((width, height))
    handles = [Line2D([], [], **style) for _, style in legend]
    figure.legend(handles, names, loc="upper center", ncols=column_count, borderaxespad=0.1)
    return figure


def add_axes(figure: Figure, *bounds: float, **options: Any) -> Axes:
    """Add axes with `bounds` (left, bottom, width, height) in inches."""
    return figure.add_axes(tuple(np.divide(bounds, [*figure.get_size_inches()] * 2)), **options)


def build_legend(names: Sequence[str]) -> Legend:
    """Assign a line style to each name. The legend is empty for a single name."""
    return list(zip(names, cycle(LINE_STYLES))) if len(names) > 1 else []


def abbreviate_name(name: str) -> str:
    """Escape a user's `name`, and elide its middle if it is too long for a figure."""
    name, half = " ".join(name.split()), _MAX_NAME_LENGTH // 2
    is_short = len(name) <= _MAX_NAME_LENGTH
    return escape_mathtext(name if is_short else f"{name[: half - 1]}…{name[-half:]}")


def format_unit(unit: str) -> str:
    """Convert astropy's spelling, as in "solMass / pc3" to "M☉/pc³". Other text is unchanged."""
    if isinstance(Unit(unit, parse_strict="silent"), UnrecognizedUnit):
        return unit
    unit = re.sub(r"(?<=[a-zA-Z])(?<!\de)[23]\b", lambda power: "²³"[int(power[0]) - 2], unit)
    return unit.replace("solMass", "M☉").replace(" / ", "/")


def format_axis_label(name: str, unit: str, separator: str = " ") -> str:
    return f"{name}{separator}({escape_mathtext(format_unit(unit))})" if unit else name


def format_parameter_label(
    parameter: Parameter | DerivedSum | ParameterArray, separator: str = " "
) -> str:
    label = _choose_label(parameter.label, parameter.name)
    return format_axis_label(label, parameter.unit, separator)


@cache
def _choose_label(latex: str, name: str) -> str:
    """Return `latex` as mathtext, or `name` if it is empty or beyond matplotlib's subset."""
    try:
        MathTextParser("path").parse(f"${latex}$")
    except ValueError:
        return abbreviate_name(name)
    return f"${latex}$"


class AxisSegment(NamedTuple):
    """A linear map of [low, high] to [start, start + SEGMENT_LENGTH] on a shared axis.

    One Axes with many segments renders ten times faster than one Axes per panel.
    """

    low: float
    high: float
    start: float

    @classmethod
    def from_values(cls, arrays: Sequence[Array], start: float, tail: float = 0.5) -> AxisSegment:
        """Cover `arrays`, except for outliers far beyond the outer `tail` per cent of each."""
        minimum, lower, upper, maximum = np.transpose(
            [np.percentile(values, [0, tail, 100 - tail, 100]) for values in arrays]
        )
        padding = 0.15 * (upper - lower)
        low = np.maximum(lower - padding, minimum).min()
        high = np.minimum(upper + padding, maximum).max()
        margin = 0.0 if high > low else max(abs(low), 1.0) * 1e-3  # for a constant chain
        return cls(low - margin, high + margin, start)

    def __call__(self, values: Any) -> Array:
        return self.start + SEGMENT_LENGTH * np.subtract(values, self.low) / (self.high - self.low)


def set_segment_ticks(axis: Any, segments: Sequence[AxisSegment], **text_options: Any) -> None:
    ticks = {}
    for segment in segments:
        span = segment.high - segment.low
        low, high = segment.low + 0.06 * span, segment.high - 0.06 * span
        digit_count = max(6, math.ceil(math.log10(max(abs(low), abs(high)) / span)) + 3)
        for value in MaxNLocator(3, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high):
            if low <= value <= high:
                label = f"{value if abs(value) > 1e-9 * span else 0:.{digit_count}g}"
                ticks[float(segment(value))] = label.replace("-", "−")
    axis.set_ticks(list(ticks), list(ticks.values()), fontsize=8, **text_options)
