"""Radial velocities against the disc model, and binaries (Li & Binney's figures 16 to 20, §7.3)."""

from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from mpidyn.analysis.chi_square import compute_quantile_edges
from mpidyn.disc.checks.prediction import LOS, DiscPrediction
from mpidyn.disc.plots.stars import RADIUS_LABEL, Curve, plot_by_radius
from mpidyn.interfaces.report import Block, PlotBlock, TextBlock
from mpidyn.numerics.arrays import Array
from mpidyn.predictive.counts import choose_bin_count
from mpidyn.reporting.plots import residuals
from mpidyn.reporting.plots.layout import create_panels
from mpidyn.reporting.plots.residuals import MOCK_STYLE, MODEL_STYLE, STARS_STYLE

_MIN_STAR_COUNT = 20
_EARTH_SPEED = 29.78  # km/s: √(GM☉/au)
_MASSES, _INVERSE_SEPARATION = (3.8, 3.8), 5.0  # the lightest B stars (M☉), and the paper's ⟨au/r⟩
_SINGLE, _BINARY = ("model", MODEL_STYLE), ("model with binaries", MOCK_STYLE)


class _MeasuredVelocities(NamedTuple):
    """Of the stars with a radial velocity: v_los, v_R and v_φ, as (..., 3, star)."""

    R: Array
    observed: Array
    single: Array
    binary: Array


def compute_binary_dispersion(primary: float, secondary: float, inverse_separation: float) -> float:
    """Return a primary's v_los dispersion (km/s) from masses in M☉ and ⟨au/r⟩ (their eq. 19)."""
    return _EARTH_SPEED * secondary * (inverse_separation / (3 * (primary + secondary))) ** 0.5


def compute_excess_scatter(observed: Array, replicates: Array) -> tuple[float, float]:
    """Return the dispersion in excess of `replicates` (replicate, star), and its 2σ noise level."""
    stars = residuals.compute_robust_dispersion((observed - replicates[1:]).ravel())
    model = residuals.compute_robust_dispersion((replicates[0] - replicates[1:]).ravel())
    return float(max(stars**2 - model**2, 0) ** 0.5), float(2 * model / len(observed) ** 0.25)


def build_rv_blocks(
    prediction: DiscPrediction, fitted: float | None, rng: np.random.Generator
) -> list[Block]:
    """`fitted` is the fit's `rv_scatter`, if it has one."""
    sample = prediction.sample
    has_rv = np.isfinite(sample.velocity[LOS])
    if has_rv.sum() < _MIN_STAR_COUNT:
        return []
    scatter, source = fitted, "as fitted (rv_scatter)"
    if scatter is None:
        observed, single = sample.velocity[LOS, has_rv], prediction.single[:, LOS, has_rv]
        scatter, noise = compute_excess_scatter(observed, single)
        source = f"their excess over the model's (2σ noise level {noise:.0f} km/s)"
    binary = prediction.single.copy()
    binary[:, LOS] += rng.normal(0, scatter, binary[:, LOS].shape)
    rows = [
        np.concatenate([v[..., LOS:, :], sample.to_cylindrical(v)], axis=-2)[..., has_rv]
        for v in (sample.velocity, prediction.single, binary)
    ]
    measured = _MeasuredVelocities(sample.R[has_rv], *rows)
    expected = compute_binary_dispersion(*_MASSES, _INVERSE_SEPARATION)
    inverse_separation = _INVERSE_SEPARATION * (scatter / expected) ** 2
    text = (
        f"{has_rv.sum():,} stars have a radial velocity. Binaries are drawn as a scatter of "
        f"{scatter:.1f} km/s in it, {source}. If every star were a pair of {_MASSES[0]} M☉ stars, "
        f"that would require ⟨1/r⟩ = {inverse_separation:.2g} per au; the {_INVERSE_SEPARATION:g} "
        f"per au of Li & Binney's eqs 19 and 20 would give {expected:.0f} km/s."
    )
    where = "against the model at the stars' positions."
    plot = partial(_plot_histograms, measured)
    return [
        TextBlock(text),
        PlotBlock("v-los", f"Heliocentric v_los {where}", partial(plot, 0, "$v_{los}$ (km/s)")),
        PlotBlock("v-r", f"Galactocentric v_R {where}", partial(plot, 1, "$v_R$ (km/s)")),
        PlotBlock("ratio", f"Measured dispersions {where}", partial(_plot_dispersions, measured)),
    ]


def _plot_histograms(measured: _MeasuredVelocities, row: int, label: str) -> Figure:
    R, observed, single, binary = measured
    models: list[Curve] = [(R, single[:, row], *_SINGLE), (R, binary[:, row], *_BINARY)]
    return plot_by_radius(label, R, observed[row], models, max_count=4)


def _plot_dispersions(measured: _MeasuredVelocities) -> Figure:
    R, observed, single, binary = measured
    figure, panels = create_panels(3, height=3.0, legend=[("stars", STARS_STYLE), _SINGLE, _BINARY])
    rings = compute_quantile_edges(R, choose_bin_count(len(R), 8, 150))
    dispersion = residuals.compute_robust_dispersion
    statistics = {
        "$σ_R$ (km/s)": lambda v: dispersion(v[..., 1, :]),
        "$σ_φ$ (km/s)": lambda v: dispersion(v[..., 2, :]),
        "$σ_R / σ_φ$": lambda v: dispersion(v[..., 1, :]) / dispersion(v[..., 2, :]),
    }
    models = [(single, MODEL_STYLE), (binary, MOCK_STYLE)]
    for axes, (label, statistic) in zip(panels, statistics.items(), strict=True):
        residuals.draw_trend(axes, R, rings, statistic, observed, models)
        axes.set(xlabel=RADIUS_LABEL, ylabel=label)
    return figure
