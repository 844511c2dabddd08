"""The report of one fit."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mpidyn.inference.diagnostics import MAX_RHAT
from mpidyn.interfaces.checks import FAMILY_WISE_RATE, Check, select_failed_checks
from mpidyn.interfaces.likelihood import SupportsRefinement
from mpidyn.interfaces.model import ModelSpec
from mpidyn.interfaces.parameter_space import DerivedSum, Parameter
from mpidyn.interfaces.report import Block, FileBlock, PlotBlock, Section, TableBlock, TextBlock
from mpidyn.interfaces.result import CheckStatus, FitResult, Outcome
from mpidyn.interfaces.verdict import format_verdict
from mpidyn.reporting import estimates as parameter_tables
from mpidyn.reporting.auxiliary_sections import build_auxiliary_sections, build_auxiliary_verdicts
from mpidyn.reporting.page import Page, render_page, render_plots, split_panels
from mpidyn.reporting.plots.arrays import plot_array
from mpidyn.reporting.plots.chains import MAX_CHAIN_COUNT, plot_traces_and_ranks
from mpidyn.reporting.plots.posterior import plot_corner
from mpidyn.runtime.log import logger
from mpidyn.settings.common import ModelSettings
from mpidyn.settings.save import flatten_settings, format_toml
from mpidyn.storage import output_directory as files
from mpidyn.storage.posterior_file import read_versions

_MAX_PARAMETERS_PER_FIGURE = 16


class ReportInput(NamedTuple):
    """What the report needs besides the result."""

    spec: ModelSpec
    given_settings: ModelSettings  # for a mock they differ from the settings as fitted
    truth: dict[str, float]  # empty unless the run drew its own mock


def write_report(
    result: FitResult,
    report_input: ReportInput,
    wait_for_model: Callable[[], tuple[FitResult, Sequence[Section]]],
    directory: Path,
    figure_directory: Path | None,
) -> None:
    """Render the sampler's figures, then wait for the checked result and the model's sections."""
    spec, _, truth = report_input
    assert result.output_directory
    title, settings = result.output_directory.resolve().name, result.settings
    sections = build_auxiliary_sections(result, spec) + _build_draw_sections(result, spec, truth)
    *overview, chains = render_plots(sections, figure_directory)
    result, model_sections = wait_for_model()
    tables = {}
    if result.draws:
        quantities = parameter_tables.list_quantities(result, spec)
        tables[files.LATEX_NAME] = parameter_tables.format_latex_table(result, quantities, title)
        tables[files.ECSV_NAME] = parameter_tables.format_ecsv_table(result, title)
    for name, text in tables.items():
        files.write_text(directory / name, text)
    downloads = map(FileBlock._make, tables.items())
    cut_rows = [(cut.name, f"{cut.stars:,}") for cut in result.cuts]
    cuts = [TableBlock(("Cut", "Stars left"), cut_rows, "<>")] if cut_rows else []
    sections = [
        Section("Results", [*_build_result_blocks(result, truth), *downloads]),
        Section("Checks of the fit", [_build_check_table(result.checks)] if result.checks else []),
        *overview,
        *model_sections,
        chains,
        Section("Cuts", [*cuts, *map(TextBlock, result.notes)]),
        Section("Provenance", _build_provenance_blocks(result, report_input)),
    ]
    subtitle = f"Model: {settings.model} · sampler: {result.sampler_kind}"
    write_page(Page(title, subtitle, sections), directory, figure_directory)


def write_page(page: Page, directory: Path, figure_directory: Path | None) -> None:
    html, errors = render_page(page, figure_directory)
    files.write_text(path := directory / files.REPORT_NAME, html)
    for error in errors:
        logger.warning(f"Warning: {error.text}")
    figures = f", with each figure in {figure_directory}" if figure_directory else ""
    logger.info(f"The report is {path}{figures}")


def describe_convergence(result: FitResult) -> TextBlock:
    """State whether the fit converged, with the remedy if it did not."""
    sampler, resume = result.settings.sampler, "If it has stopped, the same command resumes it."
    if not result.draws:
        return TextBlock(f"NOT finished: the fit is in warm-up, with no draws yet. {resume}", "bad")
    rhat = max(estimate.rhat for estimate in result.estimates.values())
    ess = min(estimate.ess for estimate in result.estimates.values())
    state = f"{sampler.chains} chains of {result.draws:,} draws"
    state += f"; R-hat ≤ {rhat:.3f}, ESS ≥ {ess:,.0f}"
    if result.converged:
        return TextBlock(f"Converged: {state}.", "good")
    span = ", over enough autocorrelation times for a reliable ESS" * (result.walkers > 1)
    problem = f"where {MAX_RHAT} and {sampler.ess:,} are needed{span}. Do not quote these numbers"
    if result.outcome is Outcome.UNFINISHED:
        if rhat < MAX_RHAT and ess >= sampler.ess:
            problem = "but the run has not completed"
        return TextBlock(f"NOT finished: {state}, {problem}. {resume}", "bad")
    return TextBlock(
        f"NOT converged: {state}, {problem}. Run again with a larger sampler.max_draws to resume; "
        "if the traces show chains that disagree, try another sampler.kind with --fresh.",
        "bad",
    )


def describe_samples(result: FitResult) -> str:
    samples = result.settings.samples
    names = ", ".join(sample.catalogue.path.name for sample in samples if sample.catalogue.path)
    terms = [f"{result.cuts[-1].stars:,} stars from {names}" if result.cuts else f"Data: {names}"]
    if dust_kinds := {sample.dust.kind for sample in samples if sample.dust}:
        terms.append(f"dust: {', '.join(sorted(dust_kinds))}")
    if any(sample.selection.effective_area for sample in samples):
        terms.append("effective area from a table")
    if any(sample.selection.kind == "velocities" for sample in samples):
        terms.append("velocities alone")
    return "; ".join(terms) + "."


def _build_result_blocks(result: FitResult, truth: dict[str, float]) -> list[Block]:
    convergence, samples = describe_convergence(result), TextBlock(describe_samples(result))
    if not result.draws:
        return [convergence, samples]
    has_passed = result.check_status is CheckStatus.PASSED
    verdict = TextBlock(f"{format_verdict(result)}.", "good" if has_passed else "bad")
    scalars = parameter_tables.build_estimates_block(result, truth)
    tables = [scalars, *parameter_tables.build_array_blocks(result, truth)]
    return [convergence, verdict, *build_auxiliary_verdicts(result), samples, *tables]


def _build_check_table(checks: Sequence[Check]) -> TableBlock:
    failures, rows = select_failed_checks(checks), []
    for check in checks:
        outcome = f"fails: {' or '.join(check.causes)}" if check in failures else "passes"
        statistic = f"{check.chi_square:,.1f}", str(check.degrees), check.p_text
        rows.append((check.title, *statistic, outcome))
    caption = (
        f"Posterior predictive checks. A check fails at p < {FAMILY_WISE_RATE:g}/{len(checks)}, so "
        f"a correct model fails at least one in {FAMILY_WISE_RATE:.0%} of fits."
    )
    header = ("Check", "χ²", "Degrees of freedom", "p", "Outcome, and likely cause")
    return TableBlock(header, rows, "<>>><", caption, [checks.index(check) for check in failures])


def _build_draw_sections(
    result: FitResult, spec: ModelSpec, truth: dict[str, float]
) -> list[Section]:
    """Return the sections Posterior and Chains. Shared parameters precede those of each sample."""
    parameters = [p for p in result.space.reported if p.name in result.posterior]  # the scalars
    runs, bands = {"": result.posterior}, result.array_bands
    corner_note = "Contours enclose 68% and 95% of the draws."
    corner_note += " Dashed lines mark the mock's truth." * bool(truth)
    chain_note = "Mixed chains have flat rank histograms."
    if result.settings.sampler.chains > MAX_CHAIN_COUNT:
        chain_note += f" The first {MAX_CHAIN_COUNT} chains are shown."
    if result.walkers > 1:
        chain_note += f" Each chain concatenates its {result.walkers} walkers."
    groups: dict[tuple[str, str], list[Parameter | DerivedSum]] = {("", ""): []}
    for parameter in parameters:
        group = "", ""  # the suffixes of a figure's name and of its caption
        if isinstance(parameter, Parameter) and (index := parameter.sample) is not None:
            group = f"-{index + 1}", f" of sample {result.settings.samples[index].name}"
        groups.setdefault(group, []).append(parameter)
    corners, chains = [], []
    if parameters and spec.build_highlights:
        corners = spec.build_highlights(parameters, runs, truth)
    for (sample_suffix, owner), members in groups.items():
        for part, batch in split_panels(members, _MAX_PARAMETERS_PER_FIGURE):
            suffix = sample_suffix + (part and f"-part{part}")
            draw = partial(plot_corner, batch, runs, truth)
            corners.append(PlotBlock(f"corner{suffix}", f"Posterior{owner}. {corner_note}", draw))
            draw = partial(plot_traces_and_ranks, batch, result.posterior)
            caption = f"Thinned traces and ranks{owner}. {chain_note}"
            chains.append(PlotBlock(f"chains{suffix}", caption, draw))
    for number, array in enumerate(result.space.varying_arrays if bands else (), 1):
        caption = f"Medians of {array.name}, with the 68% and 95% intervals."
        caption += " The dashed line is the mock's truth." * (array.element_names[0] in truth)
        draw = partial(plot_array, array, {"": bands[array.name]}, truth)
        corners.append(PlotBlock(f"array-{number}", caption, draw))
    return [Section("Posterior", corners), Section("Chains", chains)]


def _build_provenance_blocks(result: FitResult, report_input: ReportInput) -> list[Block]:
    assert result.output_directory
    times = (f"{phase} {seconds:,.1f} s" for phase, seconds in result.timings.items() if seconds)
    rows = [("Seed", str(result.settings.seed)), ("Time", ", ".join(times))]
    if isinstance(report_input.spec.build_likelihood, SupportsRefinement):
        level, shift = result.quadrature.level, result.quadrature.shift
        refinement = f"; the next level shifts a parameter by {shift:.3f} sigma" * (shift >= 0)
        rows.append(("Quadrature", f"level {level}{refinement}"))
    if (path := result.output_directory / files.POSTERIOR_NAME).exists():
        rows.append(("Versions", ", ".join(map(" ".join, read_versions(path).items()))))
    paths = flatten_settings(report_input.given_settings) | flatten_settings(result.settings)
    checksums = [(key, Path(paths[key]).name, digest) for key, digest in result.checksums.items()]
    return [
        TableBlock(("Property", "Value"), rows, "<<"),
        TableBlock(("Key", "File", "SHA-256"), checksums, "<<<"),
        FileBlock(files.INPUT_NAME, format_toml(result.settings, result.output_directory)),
    ]
