"""The potential, and the disc that the fit finds in it (Li & Binney's figures 3, 7, 15, 18, 19)."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from mpidyn.analysis.chi_square import compute_quantile_edges
from mpidyn.astro.constants import DENSITY_UNIT, FOUR_PI_G
from mpidyn.disc.checks.prediction import B, DiscPrediction
from mpidyn.disc.checks.replicates import compute_log_density
from mpidyn.disc.galaxy import Galaxy
from mpidyn.disc.plots.stars import RADIUS_LABEL
from mpidyn.disc.potential import Potential, epicycle, forces
from mpidyn.interfaces.result import CredibleBand
from mpidyn.numerics.arrays import Array
from mpidyn.predictive.counts import choose_bin_count
from mpidyn.reporting.plots import residuals
from mpidyn.reporting.plots.layout import LINE_STYLES, create_panels, format_axis_label
from mpidyn.reporting.plots.profiles import draw_band
from mpidyn.reporting.plots.residuals import MODEL_STYLE, STARS_STYLE

LOW_LATITUDE = 5.0  # deg
_STEP = 0.005  # kpc


def plot_potential(galaxy: Galaxy, point: Array) -> Figure:
    figure, (speed, matter, tracer) = create_panels(3, height=3.0)
    R, z, sun = np.linspace(0.2, 20, 150), np.linspace(0, 1, 101), galaxy.sun.radius
    speed.plot(R, epicycle(galaxy.potential, R).speed)
    speed.set(xlabel=RADIUS_LABEL, ylabel="Circular speed (km/s)", xlim=(0, 20))
    matter.plot(z, compute_matter_density(galaxy.potential, sun, z))
    matter.set(
        xlabel="z (kpc), at the Sun", ylabel=format_axis_label("Total density", DENSITY_UNIT)
    )
    density = compute_log_density(galaxy, galaxy.shape(point), np.full(len(z), sun), z / 2)
    tracer.plot(z / 2, np.exp(density - density[0]))
    tracer.set(xlabel="z (kpc), at the Sun", ylabel="Fitted disc, ρ(z) / ρ(0)")
    for axes in (speed, matter, tracer):
        axes.set_ylim(bottom=0)
    return figure


def compute_matter_density(potential: Potential, R: float, z: Array) -> Array:
    """M☉/pc³, by Poisson's equation."""
    sides = np.array([[-_STEP], [_STEP]])
    radial = (R + sides) * forces(potential, R + sides, z)[0] / R
    vertical = forces(potential, R, z + sides)[1]
    return -np.diff(radial + vertical, axis=0)[0] / (2 * _STEP) / (1e6 * FOUR_PI_G)


def plot_profiles(bands: Mapping[str, CredibleBand], prediction: DiscPrediction) -> Figure:
    """Radii outside the stars' 1st and 99th percentiles are shaded."""
    figure, (surface, sigmas, measured) = create_panels(3, height=3.3)
    sample = prediction.sample
    draw_band(surface, bands["surface_density"], LINE_STYLES[0])
    surface.set(yscale="log", ylabel="Σ(R) / Σ at the Sun")
    for i, (name, label) in enumerate((("r", "$σ_R$"), ("phi", "$σ_φ$"), ("z", "$σ_z$"))):
        draw_band(sigmas, bands[f"sigma_{name}"], LINE_STYLES[i * 7] | {"label": label})
    surface.set_ylim(bottom=max(surface.get_ylim()[0], 3e-3))
    sigmas.set(ylabel="Dispersion at z = 0 (km/s)", ylim=(0, None))
    sigmas.legend()
    inner, outer = np.quantile(sample.R, [0.01, 0.99])
    for axes in (surface, sigmas):
        first, last = axes.get_xlim()
        for span in ((first, max(inner, first)), (min(outer, last), last)):
            axes.axvspan(*span, color="0.93", zorder=0)
        axes.set_xlabel(RADIUS_LABEL)

    latitude = np.degrees(abs(sample.stars.b))
    low = latitude <= max(LOW_LATITUDE, np.quantile(latitude, 0.25))
    rings = compute_quantile_edges(sample.R[low], choose_bin_count(int(low.sum()), 10, 150))
    models = [(prediction.replicates[:, B, low], MODEL_STYLE | {"label": "model"})]
    dispersion, observed = residuals.compute_robust_dispersion, sample.velocity[B, low]
    residuals.draw_trend(measured, sample.R[low], rings, dispersion, observed, models)
    measured.plot([], [], "o", markersize=3, label="stars", **STARS_STYLE)
    measured.set(xlabel=RADIUS_LABEL, ylabel="Dispersion of $v_b$ (km/s)", ylim=(0, None))
    measured.legend(loc="lower left")
    return figure
