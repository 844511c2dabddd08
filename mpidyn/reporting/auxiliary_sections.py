"""The report's sections on the single-sample fits, the variants and the prior sensitivity."""

from functools import partial

from mpidyn.analysis.prior_sensitivity import format_prior_verdict
from mpidyn.analysis.systematics import compute_error_budgets
from mpidyn.interfaces.findings import PRIOR_DOMINANCE_THRESHOLD
from mpidyn.interfaces.model import ModelSpec
from mpidyn.interfaces.report import Block, FileBlock, PlotBlock, Section, TableBlock, TextBlock
from mpidyn.interfaces.result import FitResult
from mpidyn.reporting import auxiliary_results
from mpidyn.reporting.estimates import build_table_block, list_quantities
from mpidyn.reporting.plots.comparison import INTERVALS_CAPTION, plot_intervals, plot_variant_shifts
from mpidyn.reporting.plots.layout import LINE_STYLES
from mpidyn.storage.output_directory import VARIANTS_NAME


def build_auxiliary_verdicts(result: FitResult) -> list[TextBlock]:
    """Return the verdicts and warnings that precede the table of results."""
    verdicts = [(result.tension.verdict, result.tension.flagged)] if result.tension else []
    verdicts += [(text, True) for text in auxiliary_results.list_auxiliary_warnings(result)]
    if result.settings.variant and not result.variants:
        verdicts.append(("The variants are NOT finished. The same command resumes them", True))
    if shares := result.prior_shares:
        is_flagged = any(share.flagged for share in shares.values())
        verdicts.append((format_prior_verdict(shares, result.space.fixed), is_flagged))
    return [TextBlock(f"{text}.", "bad" if is_bad else "good") for text, is_bad in verdicts]


def build_auxiliary_sections(result: FitResult, spec: ModelSpec) -> list[Section]:
    return [
        Section("Each sample alone", _build_sample_blocks(result, spec) if result.own_fits else []),
        Section("Systematics", _build_variant_blocks(result) if result.variants else []),
        Section("What the prior decides", _build_prior_blocks(result)),
    ]


def _build_sample_blocks(result: FitResult, spec: ModelSpec) -> list[Block]:
    caption = (
        "Medians, and half the 68% intervals. A sample's misfit is the rise in its mean −2 ln L "
        "from its own fit to the joint one. If the samples agree, the misfits sum to about zero."
    )
    blocks: list[Block] = [build_table_block(auxiliary_results.build_sample_cells(result), caption)]
    if len(result.own_fits) < len(LINE_STYLES):
        names = auxiliary_results.list_shared_quantities(result)
        shared = [quantity for quantity in list_quantities(result, spec) if quantity.name in names]
        fits = {name: fit.quantities for name, fit in result.own_fits.items()}
        draw = partial(plot_intervals, shared, {"joint fit": result.quantities} | fits)
        blocks.append(PlotBlock("samples", INTERVALS_CAPTION, draw))
    return blocks


def _build_variant_blocks(result: FitResult) -> list[Block]:
    budgets, cells = compute_error_budgets(result), auxiliary_results.build_variant_cells(result)
    caption = (
        "Shifts are in sigmas of the main fit. The spread is their root mean square, and includes "
        "noise where a variant has fewer data. Rows are highlighted where the spread without that "
        "noise exceeds the statistical error."
    )
    excesses = (b.spread**2 - b.chance**2 - b.main.sigma**2 for b in budgets.values())
    flagged = [index for index, excess in enumerate(excesses) if excess > 0]
    blocks: list[Block] = [build_table_block(cells, caption, flagged)]
    if budgets:
        caption = "Error bars show the shift expected from a variant's larger statistical error."
        draw = partial(plot_variant_shifts, budgets, list(result.variants))
        blocks.append(PlotBlock("variants", caption, draw))
    return [*blocks, FileBlock(VARIANTS_NAME, auxiliary_results.format_variants_ecsv(result))]


def _build_prior_blocks(result: FitResult) -> list[Block]:
    rows = [
        (name, prior.where, f"{prior.share:.0%}", ", ".join(prior.causes))
        for name, prior in result.prior_shares.items()
        if prior.flagged
    ]
    caption = (
        f"Quantities whose prior accounts for over {PRIOR_DOMINANCE_THRESHOLD:.0%} of the "
        "posterior variance. At a limit of the prior, the data give at most a one-sided bound."
    )
    header = ("Quantity", "Range", "Prior's share of the variance", "Prior terms")
    return [TableBlock(header, rows, "<<><", caption)] if rows else []
