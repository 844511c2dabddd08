"""Posterior plots of one or several runs (Widmark & Monari 2019, figures 6, 7 and 9 to 13)."""

from collections.abc import Mapping, Sequence
from itertools import combinations, combinations_with_replacement
from typing import Any, NamedTuple, Self

import contourpy
import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from mpidyn.analysis.chi_square import find_bins
from mpidyn.interfaces.parameter_space import DerivedSum, Parameter
from mpidyn.numerics.arrays import Array, Arrays
from mpidyn.reporting.plots import layout
from mpidyn.reporting.plots.layout import LINE_STYLES, SEGMENT_LENGTH, AxisSegment
from mpidyn.reporting.plots.style import GREY

type ReportedParameters = Sequence[Parameter | DerivedSum]
type DrawsByRun = Mapping[str, Arrays]
type Truth = Mapping[str, float]

CONTOUR_PROBABILITIES = (0.68, 0.95)
TRUTH_STYLE: dict[str, Any] = {"color": "black", "linewidth": 0.8, "linestyle": "--"}
_MAX_DRAW_COUNT, _CELL_COUNT, _BIN_COUNT = 20_000, 40, 24


class BinnedDraws(NamedTuple):
    """One parameter's draws on a grid, computed once for all panels."""

    values: Array
    edges: Array
    cell_index: Array  # _CELL_COUNT for a draw outside the edges
    sigma: float  # half the central 68% interval, in cells

    @classmethod
    def from_draws(cls, values: Array) -> Self:
        edges, step = np.linspace(*_compute_limits(values), _CELL_COUNT + 1, retstep=True)
        is_inside = (edges[0] <= values) & (values <= edges[-1])
        cell_index = np.where(is_inside, find_bins(values, edges), _CELL_COUNT)
        return cls(values, edges, cell_index, np.ptp(np.percentile(values, [16, 84])) / 2 / step)


def plot_corner(parameters: ReportedParameters, runs: DrawsByRun, truth: Truth) -> Figure:
    row_count, names = len(parameters), [parameter.name for parameter in parameters]
    size = min(layout.FIGURE_WIDTH - 1.4, 1.5 * row_count)
    figure = layout.create_figure(max(size + 1.4, 6.0), size + 1.25, layout.build_legend([*runs]))
    axes = layout.add_axes(figure, 1.25, 1.15, size, size)
    draws = [[_thin_draws(run[name]) for name in names] for run in runs.values()]
    columns = [
        AxisSegment.from_values([*arrays, *([np.array(truth[name])] if name in truth else [])], i)
        for i, (name, *arrays) in enumerate(zip(names, *draws, strict=True))
    ]
    rows = [column._replace(start=row_count - 1 - column.start) for column in columns]

    histograms = [list(map(_compute_histogram_outline, run)) for run in draws]
    peaks = np.max([[density.max() for _, density in run] for run in histograms], axis=0)
    for run, diagonal, style in zip(draws, histograms, LINE_STYLES, strict=False):
        thick_lines = [
            np.column_stack([columns[i](x), AxisSegment(0, 1.05 * peaks[i], rows[i].start)(y)])
            for i, (x, y) in enumerate(diagonal)
        ]
        thin_lines, binned = [], list(map(BinnedDraws.from_draws, run))
        for i, j in combinations(range(row_count), 2):
            inner, outer = compute_contours(binned[i], binned[j])
            thick_lines += [np.column_stack([columns[i](x), rows[j](y)]) for x, y in inner]
            thin_lines += [np.column_stack([columns[i](x), rows[j](y)]) for x, y in outer]
        axes.add_collection(LineCollection(thick_lines, linewidths=1.3, **style))
        axes.add_collection(LineCollection(thin_lines, linewidths=0.6, **style))

    spines = np.array([[0, SEGMENT_LENGTH], [0, 0], [SEGMENT_LENGTH, 0]])
    panels = combinations_with_replacement(range(row_count), 2)
    frames = [np.add(spines, (i, rows[j].start)) for i, j in panels]
    axes.add_collection(LineCollection(frames, colors=GREY, linewidths=0.6, clip_on=False))
    axes.set(xlim=(0, row_count), ylim=(0, row_count), frame_on=False)
    layout.set_segment_ticks(axes.xaxis, columns, rotation=90)
    layout.set_segment_ticks(axes.yaxis, rows[1:])
    margin = 0.6 * row_count / size
    font: dict[str, Any] = {"size": 9 if row_count <= 7 else 8, "multialignment": "center"}
    truth_lines: list[Any] = []
    for i, parameter in enumerate(parameters):
        label, bottom = layout.format_parameter_label(parameter, "\n"), rows[i].start
        axes.text(i + SEGMENT_LENGTH / 2, -margin, label, ha="center", va="top", **font)
        if i:
            centre = bottom + SEGMENT_LENGTH / 2
            axes.text(-margin, centre, label, ha="right", va="center", rotation=90, **font)
        if parameter.name in truth:
            x, y = columns[i](truth[parameter.name]), rows[i](truth[parameter.name])
            top, right = bottom + SEGMENT_LENGTH, max(i - 1 + SEGMENT_LENGTH, 0)
            truth_lines += [[(x, 0), (x, top)], [(0, y), (right, y)]]
    axes.add_collection(LineCollection(truth_lines, **TRUTH_STYLE))
    return figure


def plot_highlights(
    pair: ReportedParameters, singles: ReportedParameters, runs: DrawsByRun, truth: Truth
) -> Figure:
    """Plot the joint posterior of `pair`, unless it is empty, and the marginals of `singles`."""
    figure, panels = layout.create_run_panels(len(singles) + bool(pair), list(runs))
    styled_runs = list(zip(runs.values(), LINE_STYLES, strict=False))
    if pair:
        axes, (x, y) = panels.pop(0), pair
        for run, style in styled_runs:
            binned = (BinnedDraws.from_draws(_thin_draws(run[p.name])) for p in pair)
            for lines, width in zip(compute_contours(*binned), (1.6, 0.7), strict=True):
                axes.add_collection(LineCollection([xy.T for xy in lines], lw=width, **style))
        if x.name in truth and y.name in truth:
            axes.plot(truth[x.name], truth[y.name], "+", color="black", markersize=10)
        axes.autoscale_view()
        axes.set(xlabel=layout.format_parameter_label(x), ylabel=layout.format_parameter_label(y))
    for axes, parameter in zip(panels, singles, strict=True):
        for run, style in styled_runs:
            axes.plot(*_compute_histogram_outline(_thin_draws(run[parameter.name])), **style)
        if parameter.name in truth:
            axes.axvline(truth[parameter.name], **TRUTH_STYLE)
        label = layout.format_parameter_label(parameter)
        axes.set(xlabel=label, ylabel="Posterior density", yticks=[], ylim=(0, None))
    return figure


def compute_contours(x: BinnedDraws, y: BinnedDraws) -> list[list[Array]]:
    """Return the lines (2, vertex) that enclose each of CONTOUR_PROBABILITIES of the draws.

    The Gaussian smoothing kernel has the correlation of the draws, to preserve narrow ridges.
    """
    if min(np.ptp(x.values), np.ptp(y.values)) == 0:
        return [[] for _ in CONTOUR_PROBABILITIES]
    size, draw_count, sigmas = _CELL_COUNT + 1, len(x.values), [x.sigma, y.sigma]
    counts = np.bincount(x.cell_index * size + y.cell_index, minlength=size**2)
    counts = counts.reshape(size, size)[:-1, :-1]
    kernel = np.corrcoef(x.values, y.values) * np.outer(sigmas, sigmas) * draw_count**-0.25
    kernel += 0.3 * np.eye(2)
    shape = (2 * _CELL_COUNT, 2 * _CELL_COUNT)
    u, v = np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1])
    exponent = kernel[0, 0] * u**2 + 2 * kernel[0, 1] * u * v + kernel[1, 1] * v**2
    # Division by the smoothed window corrects the boundary bias at the limit of a prior.
    spectra = np.fft.rfft2([counts, np.ones_like(counts)], shape) * np.exp(-2 * np.pi**2 * exponent)
    density = np.divide(*np.fft.irfft2(spectra, shape)[:, :_CELL_COUNT, :_CELL_COUNT])
    # The levels use the raw counts, because smoothing broadens the distribution.
    order = np.argsort(-density, axis=None)
    enclosed = np.cumsum(counts.ravel()[order]) / draw_count
    levels = np.interp(CONTOUR_PROBABILITIES, enclosed, density.ravel()[order])
    x_centres, y_centres = ((edges[1:] + edges[:-1]) / 2 for edges in (x.edges, y.edges))
    tracer: Any = contourpy.contour_generator(x_centres, y_centres, density.T, line_type="Separate")
    return [[np.transpose(line) for line in tracer.lines(level)] for level in levels]


def _thin_draws(draws: Array) -> Array:
    return draws.ravel()[:: -(-draws.size // _MAX_DRAW_COUNT)]


def _compute_limits(values: Array) -> tuple[float, float]:
    return AxisSegment.from_values([values], 0)[:2]


def _compute_histogram_outline(values: Array) -> tuple[Array, Array]:
    density, edges = np.histogram(values, _BIN_COUNT, _compute_limits(values), density=True)
    return np.repeat(edges, 2), np.pad(np.repeat(density, 2), 1)
