"""The page that compares several runs: overlaid posteriors, and the shifts between them."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from mpidyn.errors import InputError
from mpidyn.interfaces.model import ModelSpec
from mpidyn.interfaces.report import PlotBlock, Section, TableBlock, TextBlock
from mpidyn.interfaces.result import FitResult
from mpidyn.interfaces.verdict import format_verdict
from mpidyn.reporting.estimates import build_table_block, format_estimate, list_quantities
from mpidyn.reporting.fit_page import describe_convergence, describe_samples
from mpidyn.reporting.page import Page, split_panels
from mpidyn.reporting.plots.arrays import plot_array
from mpidyn.reporting.plots.comparison import INTERVALS_CAPTION, plot_intervals
from mpidyn.reporting.plots.layout import LINE_STYLES
from mpidyn.reporting.plots.posterior import ReportedParameters, plot_corner
from mpidyn.reporting.plots.profiles import plot_profiles

MAX_RUN_COUNT = len(LINE_STYLES)
_FLAGGED_SHIFT = 3.0  # sigmas


def derive_run_names(directories: Sequence[Path]) -> list[str]:
    """Return the shortest path suffixes that distinguish `directories`."""
    paths = [directory.resolve() for directory in directories]
    if len(set(paths)) < len(paths):
        raise InputError("a run directory is given twice; give each once")
    for depth in range(1, max(len(path.parts) for path in paths)):
        names = ["/".join(path.parts[-depth:]) for path in paths]
        if len(set(names)) == len(names):
            return names
    return list(map(str, paths))


def build_comparison_page(results: dict[str, FitResult], spec: ModelSpec) -> Page:
    """Compare the quantities that all `results` measure. Shifts are relative to the first."""
    first = next(iter(results.values()))
    shared = list_quantities(first, spec)
    for result in results.values():
        if not result.draws:
            raise InputError(f"{result.output_directory} has no draws yet; resume it, or omit it")
        # A derived scalar without scatter depends only on fixed parameters.
        estimates = result.select_comparable(first).items()
        measured = {name for name, e in estimates if e.sigma > 0 or name in result.posterior}
        shared = [quantity for quantity in shared if quantity.name in measured]
    draws = {name: result.posterior for name, result in results.items()}
    sampled = [p for p in shared if all(p.name in posterior for posterior in draws.values())]
    array_plots = _build_array_plots(results)
    if not sampled and not array_plots:
        raise InputError("these runs have no free parameter in common; report on each by itself")
    overlays = (
        spec.build_highlights(sampled, draws, {}) if spec.build_highlights and sampled else []
    )
    caption = "Contours enclose 68% and 95% of each run's draws."
    for suffix, batch in split_panels(sampled):
        draw = partial(plot_corner, batch, draws, {})
        overlays.append(PlotBlock(f"corner{suffix}", caption, draw))
    fits = {name: result.quantities for name, result in results.items()}
    intervals = [
        PlotBlock(f"intervals{suffix}", INTERVALS_CAPTION, partial(plot_intervals, batch, fits))
        for suffix, batch in split_panels(shared)
    ]
    rows = [
        [p.name, *(format_estimate(fit[p.name]) for fit in fits.values()), p.unit] for p in shared
    ]
    values = build_table_block([["parameter", *fits, "unit"], *rows], "Medians and 68% intervals.")
    runs = [(name, describe_samples(r), f"{format_verdict(r)}.") for name, r in results.items()]
    sections = [
        Section("Results", [*_build_warnings(results), values]),
        Section("Shifts", [_build_shift_table(shared, results), *intervals]),
        Section("Posteriors", overlays + array_plots),
        Section("Profiles", _build_profile_plots(results)),
        Section("Runs", [TableBlock(("Run", "Sample", "Checks of the fit"), runs, "<<<")]),
    ]
    return Page(", ".join(results), f"{len(results)} runs compared", sections)


def _build_warnings(results: dict[str, FitResult]) -> list[TextBlock]:
    blocks = [
        TextBlock(f"{name}: {describe_convergence(result).text}", "bad")
        for name, result in results.items()
        if not result.converged
    ] or [TextBlock("Every run converged.", "good")]
    for name, result in results.items():
        if result.check_status.is_failure:
            blocks.append(TextBlock(f"{name}: {format_verdict(result)}.", "bad"))
    return blocks


def _build_shift_table(shared: ReportedParameters, results: dict[str, FitResult]) -> TableBlock:
    first_name, *other_names = results
    rows, flagged = [], []
    for index, quantity in enumerate(shared):
        first, *others = (result.quantities[quantity.name] for result in results.values())
        shifts = [
            (other.median - first.median) / (math.hypot(first.sigma, other.sigma) or math.nan)
            for other in others
        ]
        rows.append((quantity.name, *(f"{shift:+z.1f}" for shift in shifts)))
        if any(abs(shift) > _FLAGGED_SHIFT for shift in shifts):
            flagged.append(index)
    caption = (
        f"Each median minus that of {first_name}, over the two errors in quadrature. Runs with "
        f"common stars should differ by far less than 1. Rows over {_FLAGGED_SHIFT:g} are flagged."
    )
    alignments = "<" + ">" * len(other_names)
    return TableBlock(("Shift (σ)", *other_names), rows, alignments, caption, flagged)


def _build_array_plots(results: dict[str, FitResult]) -> list[PlotBlock]:
    """Overlay the arrays that vary in every run, with the same size and definition."""
    spaces = [result.space for result in results.values()]
    keys = [{(a.name, a.size, a.definition) for a in space.varying_arrays} for space in spaces]
    bands, plots = {name: result.array_bands for name, result in results.items()}, []
    for number, array in enumerate(spaces[0].varying_arrays, 1):
        if all((array.name, array.size, array.definition) in run_keys for run_keys in keys):
            draw = partial(plot_array, array, {run: b[array.name] for run, b in bands.items()}, {})
            plots.append(PlotBlock(f"array-{number}", "Medians and 68% intervals.", draw))
    return plots


def _build_profile_plots(results: dict[str, FitResult]) -> list[PlotBlock]:
    runs = {name: result.profiles for name, result in results.items()}
    curves = [name for name, band in next(iter(runs.values())).items() if band.axis]
    shared = [name for name in curves if all(name in bands for bands in runs.values())]
    draw = partial(plot_profiles, runs, shared)
    return [PlotBlock("profiles", "Medians and 68% bands.", draw)] if shared else []
