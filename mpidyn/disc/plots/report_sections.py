"""The disc model's sections of the report."""

from functools import partial
from typing import cast

import numpy as np

from mpidyn.disc.checks.prediction import B, DiscPrediction, L
from mpidyn.disc.parameters import RV_SCATTER
from mpidyn.disc.plots import stars, structure
from mpidyn.disc.plots.radial_velocities import build_rv_blocks
from mpidyn.disc.settings import DiscSettings
from mpidyn.interfaces.report import Block, PlotBlock, Section, TextBlock
from mpidyn.interfaces.result import FitResult
from mpidyn.numerics.random import create_generator
from mpidyn.predictive.counts import count_sky_cells
from mpidyn.predictive.preparation import THINNING_NOTE
from mpidyn.reporting.plots import residuals
from mpidyn.reporting.selection_blocks import build_selection_plots
from mpidyn.selection.luminosity import load_luminosity

_PROFILES_CAPTION = (
    "Surface density and dispersions, with 68% and 95% bands; each grey region holds 1% of the "
    "stars. Right: stars at low latitude, errors included, against the model at their positions."
)
_POSITIONS_CAPTION = "Radii and heights, against a mock of the model with the same selection."
_AZIMUTH_CAPTION = "Galactocentric azimuth, which is 0 at the Sun and increases along the rotation."


def build_report_sections(result: FitResult, prediction: DiscPrediction) -> list[Section]:
    settings = cast(DiscSettings, result.settings)
    rng = create_generator(settings.seed, "report")
    median = np.median(result.points(1000), axis=0)
    scatter = median[RV_SCATTER] if settings.velocities.radial else None
    profiles = partial(structure.plot_profiles, result.profiles, prediction)
    potential = partial(structure.plot_potential, prediction.sample.galaxy, median)
    caption = "The assumed potential, and the disc's vertical profile at the posterior medians."
    disc = [
        PlotBlock("profiles", _PROFILES_CAPTION, profiles),
        PlotBlock("potential", caption, potential),
    ]
    return [
        Section("Disc", disc),
        Section("Positions", _build_position_blocks(settings, prediction)),
        Section("Velocities", _build_velocity_blocks(prediction)),
        Section("Radial velocities", build_rv_blocks(prediction, scatter, rng)),
    ]


def _build_position_blocks(settings: DiscSettings, prediction: DiscPrediction) -> list[Block]:
    selected, sample, mock = prediction.selected, prediction.sample, prediction.mock
    blocks: list[Block] = [TextBlock(note) for note in selected.notes if note == THINNING_NOTE]
    caption = "The stars at the distances of their parallaxes. A cross marks the Sun."
    blocks.append(PlotBlock("map", caption, partial(stars.plot_map, sample)))
    if not (mock and prediction.errors):
        return blocks
    counts = count_sky_cells(sample.stars, mock.stars)
    luminosity = load_luminosity(settings.selection.luminosity, sample.stars.band, "ob")
    plot_sky = partial(residuals.plot_sky_counts, counts, sample.stars, mock.stars)
    return [
        *blocks,
        PlotBlock("places", _POSITIONS_CAPTION, partial(stars.plot_positions, sample, mock)),
        PlotBlock("azimuths", _AZIMUTH_CAPTION, partial(stars.plot_azimuths, sample, mock)),
        PlotBlock("sky", f"Against the mock. {residuals.SKY_CAPTION}", plot_sky),
        *build_selection_plots(selected, luminosity, prediction.errors),
    ]


def _build_velocity_blocks(prediction: DiscPrediction) -> list[PlotBlock]:
    advice = " If only the mock stars disagree, the positions are wrong: check the dust map."
    return [
        PlotBlock(
            name.replace("_", "-"),
            f"Heliocentric velocities along Galactic {direction}.{advice * bool(prediction.mock)}",
            partial(stars.plot_velocities, prediction, row, f"${name}$ (km/s)"),
        )
        for row, name, direction in ((B, "v_b", "latitude"), (L, "v_l", "longitude"))
    ]
