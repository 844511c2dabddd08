"""The stars against the disc model (Li & Binney's figures 2 and 9 to 14)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from mpidyn.analysis.chi_square import compute_quantile_edges, find_bins
from mpidyn.disc.checks.prediction import DiscPrediction, ProjectedSample
from mpidyn.numerics.arrays import Array
from mpidyn.predictive.counts import choose_bin_count, compute_height_edges, count_by_hemisphere
from mpidyn.reporting.plots import residuals
from mpidyn.reporting.plots.layout import FIGURE_WIDTH, add_axes, create_figure, create_panels
from mpidyn.reporting.plots.residuals import MOCK_STYLE, MODEL_STYLE, STARS_STYLE
from mpidyn.reporting.plots.style import VERMILION

RADIUS_LABEL = "Galactocentric radius, R (kpc)"
_MODEL_LEGEND = ("model at the stars' positions", MODEL_STYLE)

Curve = tuple[Array, Array, str, dict[str, Any]]  # R (star,), values (..., star), name and line


def plot_map(sample: ProjectedSample) -> Figure:
    """Plot the stars face-on and edge-on, with the Galactic centre at the origin."""
    figure, sun = create_figure(FIGURE_WIDTH, 4.3), sample.galaxy.sun
    x, y = -sample.R * np.cos(np.radians(sample.phi)), sample.R * np.sin(np.radians(sample.phi))
    radius = np.quantile(np.hypot(x + sun.radius, y), 0.995)
    height = np.quantile(abs(sample.z), 0.998)
    x_range = (-sun.radius - radius, -sun.radius + radius)
    bin_count = int(np.clip(len(x) ** 0.45, 8, 120))
    sides = (
        (y, radius, 0.0, "y (kpc), along the rotation"),
        (sample.z, height, sun.height, "z (kpc)"),
    )
    counts = [np.histogram2d(x, v, bin_count, (x_range, (-h, h)))[0].T for v, h, *_ in sides]
    norm = LogNorm(1, max(np.max(counts), 10))
    for column, (_, limit, y_sun, label) in enumerate(sides):
        axes = add_axes(figure, 0.75 + 4.45 * column, 0.55, 3.6, 3.6)
        extent = (*x_range, -limit, limit)
        style = {"origin": "lower", "aspect": "auto", "interpolation": "none"}
        image = axes.imshow(counts[column], norm=norm, extent=extent, **style)  # type: ignore[arg-type]
        axes.plot(-sun.radius, y_sun, "+", color=VERMILION, markersize=10, markeredgewidth=2)
        axes.set(xlabel="x (kpc), towards the centre", ylabel=label)
    figure.colorbar(image, cax=add_axes(figure, 9.0, 0.55, 0.15, 3.6), label="Stars per cell")
    return figure


def plot_velocities(prediction: DiscPrediction, row: int, label: str) -> Figure:
    sample, mock = prediction.sample, prediction.mock
    models: list[Curve] = [(sample.R, prediction.replicates[:, row], *_MODEL_LEGEND)]
    if mock:
        models.append((mock.R, mock.velocity[row], "mock stars", MOCK_STYLE))
    return plot_by_radius(label, sample.R, sample.velocity[row], models, max_count=6)


def plot_azimuths(sample: ProjectedSample, mock: ProjectedSample) -> Figure:
    models: list[Curve] = [(mock.R, mock.phi, "mock stars", MOCK_STYLE)]
    return plot_by_radius("φ (deg)", sample.R, sample.phi, models, max_count=6)


def plot_by_radius(
    label: str, R: Array, observed: Array, models: Sequence[Curve], max_count: int
) -> Figure:
    """Histograms in rings that hold equal numbers of stars."""
    ring_count = choose_bin_count(len(R), max_count, 150)
    edges = compute_quantile_edges(R, ring_count)
    column_count = 2 if ring_count == 4 else min(ring_count, 3)
    legend = [("stars", STARS_STYLE), *(model[2:] for model in models)]
    width = min(FIGURE_WIDTH, 2.0 + 4 * column_count)
    figure, panels = create_panels(ring_count, column_count, 2.3, width, legend)
    for ring, (axes, (inner, outer)) in enumerate(zip(panels, pairwise(edges), strict=True)):
        curves = [(v[..., find_bins(r, edges) == ring], style) for r, v, _, style in models]
        residuals.draw_histograms(axes, label, observed[find_bins(R, edges) == ring], curves)
        axes.set_title(f"R = {inner:.1f} to {outer:.1f} kpc", y=1.0)
    return figure


def plot_positions(sample: ProjectedSample, mock: ProjectedSample) -> Figure:
    legend = [("stars", STARS_STYLE), ("mock stars", MODEL_STYLE)]
    figure, (radius, height, asymmetry) = create_panels(3, height=3.0, legend=legend)
    residuals.draw_histograms(radius, RADIUS_LABEL, sample.R, [(mock.R, MODEL_STYLE)])
    residuals.draw_histograms(height, "z (kpc)", sample.z, [(mock.z, MODEL_STYLE)])
    edges = compute_height_edges(sample.z, 8)
    counts = (count_by_hemisphere(stars.z, edges) for stars in (sample, mock))
    residuals.draw_asymmetry(asymmetry, "|z| (kpc)", edges, *counts)
    return figure
