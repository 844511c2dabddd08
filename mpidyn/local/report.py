"""The local model's sections of the report."""

from collections.abc import Mapping
from functools import partial
from typing import cast

import numpy as np

from mpidyn.interfaces.report import Block, PlotBlock, Section, TextBlock
from mpidyn.interfaces.result import FitResult
from mpidyn.local.checks.prediction import SamplePrediction
from mpidyn.local.plots.matter import MatterProfiles, build_excess_table, plot_matter
from mpidyn.local.plots.stars import plot_heights, plot_longitudes, plot_velocities
from mpidyn.local.settings import LocalSettings
from mpidyn.numerics.random import create_generator
from mpidyn.predictive.counts import count_sky_cells
from mpidyn.predictive.preparation import THINNING_NOTE
from mpidyn.reporting.plots import posterior, residuals
from mpidyn.reporting.plots.posterior import DrawsByRun, ReportedParameters
from mpidyn.reporting.selection_blocks import build_selection_plots

_MATTER_DRAW_COUNT = 4000


def build_report_sections(result: FitResult, predictions: list[SamplePrediction]) -> list[Section]:
    settings = cast(LocalSettings, result.settings)
    rng = create_generator(settings.seed, "report")
    matter = MatterProfiles.from_points(settings, result.points(_MATTER_DRAW_COUNT), rng)
    catalogues = [prediction.selected.catalogue for prediction in predictions]
    heights = (1000 * abs(np.sin(c.b)) / np.maximum(c.parallax, 1e-3) for c in catalogues)
    max_height = max(float(np.quantile(z, 0.99)) for z in heights)
    caption = (
        "Medians, with 68% and 95% bands. Only 1% of the stars are in the grey region, where the "
        "curves are extrapolated."
    )
    plot = PlotBlock("matter", caption, partial(plot_matter, matter, max_height))
    sections = [Section("Matter", [build_excess_table(matter, result.quantities), plot])]
    for number, prediction in enumerate(predictions, 1):
        title, suffix = f"Sample {prediction.sample.name}", f"-{number}"
        title, suffix = (title, suffix) if len(predictions) > 1 else ("Stars", "")
        sections.append(Section(title, _build_sample_blocks(prediction, suffix)))
    return sections


def build_highlights(
    parameters: ReportedParameters, runs: DrawsByRun, truth: Mapping[str, float]
) -> list[PlotBlock]:
    by_name = {parameter.name: parameter for parameter in parameters}
    pair = [by_name["rho0"], by_name["k"]] if {"rho0", "k"} <= by_name.keys() else []
    singles = [by_name[name] for name in ("rho0", "z_sun", "w_sun") if name in by_name]
    caption = "The mid-plane density, and the Sun's height and vertical velocity."
    caption += " Contours hold 68% and 95% of the draws." * bool(pair)
    caption += " Black marks the mock's truth." * bool(truth)
    plot = partial(posterior.plot_highlights, pair, singles, runs, truth)
    return [PlotBlock("highlights", caption, plot)] if singles else []


def _build_sample_blocks(sample: SamplePrediction, suffix: str) -> list[Block]:
    stars, notes, mock = sample.selected.catalogue, sample.selected.notes, sample.mock
    blocks: list[Block] = [TextBlock(note) for note in notes if note == THINNING_NOTE]
    if sample.heights:
        caption = (
            "The effective area, and the counts that it predicts. Each star is at a true height "
            "drawn given its parallax and magnitude. Grey is ±2σ."
        )
        blocks.append(PlotBlock(f"heights{suffix}", caption, partial(plot_heights, sample.heights)))
    if sample.velocities:
        caption = (
            f"Vertical velocities of the {len(sample.velocities.height):,} stars that are at low "
            "latitude or have a radial velocity that the fit uses. The model's are measured "
            "with the stars' errors. A dispersion is half the range of the central 68%."
        )
        plot = partial(plot_velocities, sample.velocities)
        blocks.append(PlotBlock(f"velocities{suffix}", caption, plot))
    if mock:
        counts = count_sky_cells(stars, mock)
        caption = f"Against a mock of the model. {residuals.SKY_CAPTION}"
        sky_plot = partial(residuals.plot_sky_counts, counts, stars, mock)
        blocks.append(PlotBlock(f"sky{suffix}", caption, sky_plot))
    elif sample.heights:
        caption = (
            "Counts on the sky against the mean at each latitude. A table of the effective area "
            "does not define the sample's footprint, so these are not among the checks."
        )
        blocks.append(PlotBlock(f"sky{suffix}", caption, partial(plot_longitudes, stars)))
    if sample.luminosity and sample.errors:
        blocks += build_selection_plots(sample.selected, sample.luminosity, sample.errors, suffix)
    return blocks
