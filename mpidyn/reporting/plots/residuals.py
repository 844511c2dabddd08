"""Plots of stars against a model: histograms, residuals, trends and counts on the sky."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mpidyn.analysis.chi_square import compute_count_residuals, find_bins
from mpidyn.catalogue.star_catalogue import Catalogue
from mpidyn.numerics.arrays import Array
from mpidyn.predictive.counts import CellCounts
from mpidyn.reporting.plots.layout import FIGURE_WIDTH, add_axes, create_figure
from mpidyn.reporting.plots.style import BLUE, GREY, VERMILION

STARS_STYLE: dict[str, Any] = {"color": "black", "linewidth": 1.1}
MODEL_STYLE: dict[str, Any] = {"color": VERMILION, "linewidth": 1.4}
MOCK_STYLE: dict[str, Any] = {"color": BLUE, "linewidth": 1.4, "linestyle": "--"}
_POINT_STYLE: dict[str, Any] = STARS_STYLE | {"fmt": "o", "markersize": 3}

SKY_CAPTION = (
    "Counts on the sky, in magnitude and in parallax. Rows of cells have equal star counts, as do "
    "columns. A cell may include masked sky, and is grey if empty."
)
_MAX_RESIDUAL = 5.0  # sigmas, at the ends of the colour scale

type StyledValues = Sequence[tuple[Array, dict[str, Any]]]


def compute_histogram_edges(values: Array, tail_percent: float = 0.3) -> Array:
    """Return uniform bin edges that exclude `tail_percent` of the values at each end."""
    limits = np.percentile(values, [tail_percent, 100 - tail_percent])
    return np.histogram_bin_edges(values, int(np.clip(len(values) ** 0.45, 5, 50)), tuple(limits))


def draw_histograms(axes: Axes, label: str, observed: Array, models: StyledValues) -> Array:
    """Draw `observed`, and each of `models` scaled to the same total. Return the bin edges."""
    edges = compute_histogram_edges(observed)
    expected = [
        (np.histogram(values, edges)[0] * len(observed) / max(values.size, 1), style)
        for values, style in models
    ]
    _draw_binned(axes, label, edges, np.histogram(observed, edges)[0], expected)
    return edges


def draw_counts(axes: Axes, label: str, edges: Array, observed: Array, expected: Array) -> None:
    _draw_binned(axes, label, edges, observed, [(expected, MODEL_STYLE)])


def _draw_binned(axes: Axes, label: str, edges: Array, counts: Array, models: StyledValues) -> None:
    axes.plot(np.repeat(edges, 2)[1:-1], np.repeat(counts, 2), **STARS_STYLE)
    for expected, style in models:
        axes.plot(_compute_bin_centres(edges), expected, **style)
    axes.set(xlabel=label, ylabel="Stars per bin", xlim=edges[[0, -1]], ylim=(0, None))


def draw_residuals(axes: Axes, label: str, edges: Array, observed: Array, model: Array) -> None:
    """Draw the residuals of binned counts. The total of `model` is arbitrary."""
    axes.axhspan(-2, 2, color=GREY, alpha=0.2, linewidth=0)
    axes.axhline(0, **MODEL_STYLE)
    residuals = compute_count_residuals(observed, model)
    axes.plot(_compute_bin_centres(edges), residuals, "o", color="black", markersize=3)
    axes.set(xlabel=label, ylabel="(Stars − model) / σ", xlim=edges[[0, -1]])


def draw_asymmetry(axes: Axes, label: str, edges: Array, observed: Array, model: Array) -> None:
    """Draw the asymmetry of counts (bin, hemisphere). Errors include the noise of `model`."""
    stars, predicted = (
        (counts[:, 0] - counts[:, 1]) / np.maximum(counts.sum(axis=1), 1)
        for counts in (observed, model)
    )
    noise = sum(1 / np.maximum(counts.sum(axis=1), 1) for counts in (observed, model))
    error = np.sqrt((1 - predicted**2) * noise)
    axes.errorbar(_compute_bin_centres(edges), stars, error, **_POINT_STYLE)
    axes.plot(_compute_bin_centres(edges), predicted, **MODEL_STYLE)
    axes.set(xlabel=label, ylabel="(North − south) / total")


def draw_trend(
    axes: Axes,
    x: Array,
    edges: Array,
    statistic: Callable[[Array], Array],
    observed: Array,
    models: StyledValues,
) -> None:
    """Draw a `statistic` of `observed` (..., star) in bins of `x`, with half-sampling errors.

    Each of `models` has the shape (replicate, ..., star).
    """
    bin_index, rng = find_bins(x, edges), np.random.default_rng(0)
    bins = [np.flatnonzero(bin_index == index) for index in np.unique(bin_index)]
    centres = [np.median(x[rows]) for rows in bins]
    halves = (rng.permuted(np.tile(i, (24, 1)), axis=1)[:, : len(i) // 2 + 1] for i in bins)
    errors = [statistic(np.moveaxis(observed[..., half], -2, 0)).std() for half in halves]
    axes.errorbar(centres, [statistic(observed[..., i]) for i in bins], errors, **_POINT_STYLE)
    for replicates, style in models:
        axes.plot(centres, [statistic(replicates[..., rows]).mean() for rows in bins], **style)


def compute_median(values: Array) -> Array:
    return np.median(values, axis=-1)


def compute_robust_dispersion(values: Array) -> Array:
    """Return half the central 68% range: σ for a Gaussian, and insensitive to outliers."""
    low, high = np.percentile(values, [15.87, 84.13], axis=-1)
    return (high - low) / 2


def _compute_bin_centres(edges: Array) -> Array:
    return (edges[1:] + edges[:-1]) / 2


def plot_sky_counts(counts: CellCounts, stars: Catalogue, mock: Catalogue) -> Figure:
    """Plot the residuals on the sky, and the distributions of magnitude and parallax."""
    figure = create_figure(FIGURE_WIDTH, 6.0, [("stars", STARS_STYLE), ("mock stars", MOCK_STYLE)])
    draw_sky_residuals(figure, counts, 3.1, "(Stars − mock) / σ")
    labels = {"magnitude": "Apparent magnitude (mag)", "parallax": "Parallax (mas)"}
    for column, (name, label) in enumerate(labels.items()):
        axes = add_axes(figure, 0.8 + 5 * column, 0.55, 4.05, 1.85)
        draw_histograms(axes, label, getattr(stars, name), [(getattr(mock, name), MOCK_STYLE)])
    return figure


def draw_sky_residuals(figure: Figure, counts: CellCounts, bottom: float, label: str) -> None:
    """Draw a residual map at `bottom` (inches). Latitude bands of equal count have one height."""
    axes, rows = add_axes(figure, 0.8, bottom, 8.1, 2.8), np.arange(len(counts.row_edges))
    limits: dict[str, Any] = {"vmin": -_MAX_RESIDUAL, "vmax": _MAX_RESIDUAL}
    mesh = axes.pcolormesh(counts.column_edges, rows, counts.residuals, cmap="RdBu_r", **limits)
    axes.set_yticks(rows, [f"{b:.3g}".replace("-", "−") for b in counts.row_edges.round(1) + 0])
    axes.set(xlim=(180, -180), xticks=range(-180, 181, 60), facecolor="0.75")
    axes.set(xlabel="Galactic longitude (deg)", ylabel="Galactic latitude (deg)")
    colour_bar = add_axes(figure, 9.1, bottom, 0.15, 2.8)
    figure.colorbar(mesh, cax=colour_bar, label=label, extend="both")
