"""Trace plots, and rank plots (Vehtari et al. 2021, §4.5)."""

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from mpidyn.numerics.arrays import Array, Arrays
from mpidyn.reporting.plots import layout
from mpidyn.reporting.plots.layout import AxisSegment
from mpidyn.reporting.plots.posterior import ReportedParameters
from mpidyn.reporting.plots.style import COLOURS, GREY

MAX_CHAIN_COUNT = len(COLOURS)
_ROW_HEIGHT, _TRACE_POINT_COUNT, _BIN_COUNT, _MAX_RANKED_COUNT = 0.62, 200, 20, 100_000


def plot_traces_and_ranks(parameters: ReportedParameters, posterior: Arrays) -> Figure:
    """Plot one row per parameter. All chains are ranked; up to MAX_CHAIN_COUNT are shown."""
    row_count, height = len(parameters), len(parameters) * _ROW_HEIGHT
    chain_count, draw_count = posterior[parameters[0].name].shape
    colours = list(COLOURS[:chain_count])  # matplotlib reads a tuple of two as (colour, alpha)
    legend = [(f"chain {number}", {"color": colour}) for number, colour in enumerate(colours, 1)]
    figure = layout.create_figure(layout.FIGURE_WIDTH, height + 0.6, legend)
    traces = layout.add_axes(figure, 1.75, 0.55, 5.3, height)
    ranks = layout.add_axes(figure, 7.75, 0.55, 2.05, height)

    indices = np.unique(np.linspace(0, draw_count - 1, _TRACE_POINT_COUNT).astype(int))
    edges = np.repeat(np.linspace(0, 1, _BIN_COUNT + 1), 2)[1:-1]
    segments, trace_lines, rank_lines, uniform_levels = [], [], [], []
    for start, parameter in enumerate(reversed(parameters)):
        thinned = posterior[parameter.name][:MAX_CHAIN_COUNT, indices]
        segments.append(segment := AxisSegment.from_values([thinned], start, tail=0.0))
        trace_lines += [np.column_stack([indices, segment(chain)]) for chain in thinned]
        histograms = compute_rank_histograms(posterior[parameter.name])[:MAX_CHAIN_COUNT]
        segment = AxisSegment(0.0, max(2.0, histograms.max()), start)
        rank_lines += [np.column_stack([edges, segment(np.repeat(row, 2))]) for row in histograms]
        uniform_levels.append(float(segment(1.0)))
        label, y = layout.format_parameter_label(parameter, "\n"), start + layout.SEGMENT_LENGTH / 2
        transform = traces.get_yaxis_transform()
        traces.text(-0.22, y, label, size=9, ha="center", va="center", transform=transform)

    traces.add_collection(LineCollection(trace_lines, colors=colours, linewidths=0.5, alpha=0.8))
    traces.set(xlim=(0, max(draw_count - 1, 1)), ylim=(0, row_count), xlabel="Draw after warm-up")
    layout.set_segment_ticks(traces.yaxis, segments)
    ranks.hlines(uniform_levels, 0, 1, color=GREY, linewidth=0.6)
    ranks.add_collection(LineCollection(rank_lines, colors=colours, linewidths=0.9))
    ranks.set(xlim=(0, 1), ylim=(0, row_count), xlabel="Rank among all chains", xticks=(0, 0.5, 1))
    ranks.set_yticks(uniform_levels, ["1"] * row_count, fontsize=8)
    ranks.set_ylabel("Rank density", size=9 if row_count > 2 else 6)
    return figure


def compute_rank_histograms(draws: Array) -> Array:
    """Return the density (chain, bin) of each chain's ranks among all chains; 1 is uniform."""
    draws = draws[:, :: -(-draws.size // _MAX_RANKED_COUNT)]
    edges = np.quantile(draws, np.linspace(0, 1, _BIN_COUNT + 1)[1:-1])
    counts = [np.bincount(np.searchsorted(edges, chain), minlength=_BIN_COUNT) for chain in draws]
    return np.array(counts) * _BIN_COUNT / draws.shape[1]
