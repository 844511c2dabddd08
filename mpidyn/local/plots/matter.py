"""The fitted matter profiles against the baryon budget."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
from matplotlib.figure import Figure

from mpidyn.astro.constants import DENSITY_UNIT, FOUR_PI_G
from mpidyn.interfaces.profile import ProfileAxis
from mpidyn.interfaces.report import TableBlock
from mpidyn.interfaces.result import PERCENTILES, CredibleBand, Estimate
from mpidyn.local import profiles
from mpidyn.local.baryons import draw_baryon_profiles
from mpidyn.local.profiles import FORCE_UNIT, HEIGHTS, SLABS, SURFACE_UNIT
from mpidyn.local.settings import LocalSettings
from mpidyn.numerics.arrays import Array
from mpidyn.reporting.estimates import format_estimate
from mpidyn.reporting.plots.layout import create_panels, format_axis_label, format_unit
from mpidyn.reporting.plots.profiles import draw_band
from mpidyn.reporting.plots.style import BLUE, GREEN, VERMILION

_LEGEND = [
    ("all matter", {"color": BLUE}),
    ("baryons", {"color": VERMILION, "linestyle": "--"}),
    ("excess", {"color": GREEN, "linestyle": "-."}),
]


class MatterProfiles(NamedTuple):
    """Each field has the shape (total, baryons or excess; draw; height in `HEIGHTS`)."""

    density: Array
    surface: Array

    @classmethod
    def from_points(cls, settings: LocalSettings, points: Array, rng: np.random.Generator) -> Self:
        rows = profiles.convert_to_populations(settings, points)[:, 0]
        density = profiles.compute_matter_density(rows, HEIGHTS)
        total = density, profiles.compute_surface_density(rows, HEIGHTS)
        pairs = zip(total, draw_baryon_profiles(rows, HEIGHTS, rng), strict=True)
        return cls(*(np.array([fitted, baryons, fitted - baryons]) for fitted, baryons in pairs))


def plot_matter(matter: MatterProfiles, max_height: float) -> Figure:
    """Shade the heights beyond `max_height` (pc), where there are few stars."""
    figure, cells = create_panels(4, 2, 2.7, legend=_LEGEND)
    density, surface = (np.percentile(draws, PERCENTILES, axis=1) for draws in matter)
    force = surface * FOUR_PI_G / 2
    panels = (
        ("Density", DENSITY_UNIT, density, (0, 1)),
        ("Excess density", DENSITY_UNIT, density, (2,)),
        ("Vertical force", FORCE_UNIT, force, (0, 1)),
        ("Σ within ±z", SURFACE_UNIT, surface, (0, 1, 2)),
    )
    for axes, (name, unit, levels, components) in zip(cells, panels, strict=True):
        for component in components:
            band = CredibleBand(unit, levels[:, component], ProfileAxis("z", "pc", HEIGHTS))
            draw_band(axes, band, _LEGEND[component][1])
        axes.axhline(0, color="black", linewidth=0.5)
        axes.axvspan(max_height, max(max_height, HEIGHTS[-1]), color="0.93", zorder=0)
        axes.set(xlabel="Height above the mid-plane, z (pc)", ylabel=format_axis_label(name, unit))
    return figure


def build_excess_table(matter: MatterProfiles, estimates: Mapping[str, Estimate]) -> TableBlock:
    """Take the totals from the fit's `estimates`, so that the page's last digits agree."""
    quantities = [("rho0", "Mid-plane density", DENSITY_UNIT, matter.density[..., 0])]
    for name, z in SLABS.items():
        within = matter.surface[..., np.searchsorted(HEIGHTS, z)]
        quantities.append((name, f"Σ within ±{z:g} pc", SURFACE_UNIT, within))
    rows = []
    for name, title, unit, values in quantities:
        total, *parts = (Estimate.from_draws(unit, draws) for draws in values)
        cells = map(format_estimate, (estimates.get(name, total), *parts))
        fraction = np.mean(values[2] > 0)
        probability = f"{fraction:.3f}" if fraction < 0.999 else "> 0.999"
        rows.append((title, *cells, format_unit(unit), probability))
    caption = (
        "Medians and 68% intervals. The baryons are the budget of Schutz et al. (2018), each "
        "component isothermal in the fitted potential; the excess includes that budget's errors."
    )
    header = ("", "All matter", "Baryons", "Excess", "Unit", "P(> 0)")
    return TableBlock(header, rows, "<>>><>", caption)
