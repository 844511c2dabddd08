"""A sample's heights and velocities against the model (Widmark & Monari's figures 5, 8)."""

import numpy as np
from matplotlib.figure import Figure

from mpidyn.analysis.chi_square import EXACT_MODEL_COUNT, compute_quantile_edges
from mpidyn.catalogue.star_catalogue import Catalogue
from mpidyn.local.checks.prediction import HeightPrediction, VelocityPrediction
from mpidyn.predictive.counts import choose_bin_count, count_sky_cells
from mpidyn.reporting.plots import residuals as plots
from mpidyn.reporting.plots.layout import FIGURE_WIDTH, create_figure, create_panels
from mpidyn.reporting.plots.residuals import MOCK_STYLE, MODEL_STYLE, STARS_STYLE

_Z_LABEL, _W_LABEL = "Height above the Sun, z (pc)", "Heliocentric W (km/s)"


def plot_heights(heights: HeightPrediction) -> Figure:
    legend = [("stars", STARS_STYLE), ("model", MODEL_STYLE), ("effective area", MOCK_STYLE)]
    figure, (area, counts, asymmetry, residuals) = create_panels(4, 2, 2.7, legend=legend)
    edges = plots.compute_histogram_edges(heights.observed, 0.05)
    unbounded = np.concatenate([[-np.inf], edges, [np.inf]])
    observed, model = (values[1:-1] for values in heights.count_by_bin(unbounded))
    expected = model * len(heights.observed) / EXACT_MODEL_COUNT
    plots.draw_counts(counts, _Z_LABEL, edges, observed, expected)
    plots.draw_residuals(residuals, _Z_LABEL, edges, observed, model)
    plots.draw_asymmetry(asymmetry, "|z| (pc)", *heights.count_by_hemisphere())

    z = np.linspace(1.2 * edges[0] - 0.2 * edges[-1], 1.2 * edges[-1] - 0.2 * edges[0], 400)
    density = heights.probability / (heights.z[1] - heights.z[0])
    for values, style in ((heights.area, MOCK_STYLE), (density, MODEL_STYLE)):
        area.plot(z, 1000 * np.interp(z, heights.z, values, 0, 0), **style)
    area.set(xlabel=_Z_LABEL, ylabel="Probability density (1/kpc)", xlim=z[[0, -1]])
    area.set_ylim(bottom=0)
    return figure


def plot_velocities(velocities: VelocityPrediction) -> Figure:
    legend = [("stars", STARS_STYLE), ("model at the stars' positions", MODEL_STYLE)]
    figure, (counts, centres, residuals, widths) = create_panels(4, 2, 2.7, legend=legend)
    models = [(velocities.replicates, MODEL_STYLE)]
    edges = plots.draw_histograms(counts, _W_LABEL, velocities.observed, models)
    observed, model = (np.histogram(values, edges)[0] for values in velocities[1:])
    plots.draw_residuals(residuals, _W_LABEL, edges, observed, model)
    bin_count = choose_bin_count(len(velocities.height), 12, 60)
    layers = compute_quantile_edges(velocities.height, bin_count)
    for axes, statistic, label in (
        (centres, plots.compute_median, "Median W (km/s)"),
        (widths, plots.compute_robust_dispersion, "Dispersion of W (km/s)"),
    ):
        plots.draw_trend(axes, velocities.height, layers, statistic, velocities.observed, models)
        axes.set(xlabel=_Z_LABEL, ylabel=label)
    return figure


def plot_longitudes(stars: Catalogue) -> Figure:
    """Plot counts against the mean at each latitude, for a sample of unknown footprint."""
    counts = count_sky_cells(stars, stars)
    uniform = EXACT_MODEL_COUNT * np.outer(
        counts.observed.sum(axis=1), np.diff(counts.column_edges)
    )
    figure = create_figure(FIGURE_WIDTH, 3.5)
    plots.draw_sky_residuals(figure, counts._replace(model=uniform), 0.55, "(Stars − mean) / σ")
    return figure
