"""The results of the auxiliary fits (single samples and variants), for the log and the page."""

import io

from mpidyn.analysis.systematics import compute_error_budgets
from mpidyn.interfaces.result import FitResult
from mpidyn.interfaces.verdict import get_verdict_fields
from mpidyn.reporting.plain_text import Cells, align_columns, get_alignments, round_to_error

_ECSV_NAMES = (
    "quantity unit main_median main_sigma spread variant median sigma shift chance converged"
)


def list_shared_quantities(result: FitResult) -> list[str]:
    fits = result.own_fits.values()
    return [name for name in result.quantities if all(name in fit.quantities for fit in fits)]


def build_sample_cells(result: FitResult) -> Cells:
    """Tabulate the shared quantities in the joint fit and in the fit of each sample alone."""
    fits = result.own_fits.values()
    cells = [["", "joint", *result.own_fits, "unit"]]
    for name in list_shared_quantities(result):
        estimates = (result.quantities[name], *(fit.quantities[name] for fit in fits))
        pairs = ([round_to_error(x, e.sigma) for x in (e.median, e.sigma)] for e in estimates)
        cells.append([name, *map(" ± ".join, pairs), estimates[0].unit])
    if result.tension:
        cells.append(["misfit", "", *(f"{x:+z.1f}" for x in result.tension.misfits.values()), ""])
    return [*cells, ["stars", _format_star_count(result), *(f"{fit.stars:,}" for fit in fits), ""]]


def build_variant_cells(result: FitResult) -> Cells:
    """Tabulate each quantity's error and spread, and its shift in each variant, in sigmas."""
    variants = result.variants
    cells = [["", "median", "error", "spread", "by chance", *variants, "unit"]]
    for name, budget in compute_error_budgets(result).items():
        main, shifts = budget
        values = main.median, main.sigma, budget.spread, budget.chance
        sigmas = (f"{shifts[key].sigmas:+z.1f}σ" if key in shifts else "-" for key in variants)
        cells.append([name, *(round_to_error(x, main.sigma) for x in values), *sigmas, main.unit])
    star_counts = (f"{fit.stars:,}" for fit in variants.values())
    return [*cells, ["stars", _format_star_count(result), "", "", "", *star_counts, ""]]


def _format_star_count(result: FitResult) -> str:
    return f"{result.cuts[-1].stars:,}" if result.cuts else "-"


def list_auxiliary_warnings(result: FitResult) -> list[str]:
    fits = {f"sample {name}": fit for name, fit in result.own_fits.items()}
    fits |= {f"variant {name}": fit for name, fit in result.variants.items()}
    warnings = []
    if names := ", ".join(name for name, fit in fits.items() if not fit.converged):
        advice = "Run again with a larger sampler.max_draws to resume them"
        warnings.append(f"NOT converged, but counted: {names}. {advice}")
    # The fits share one seed, so identical posteriors give identical draws.
    main = {name: estimate.percentiles for name, estimate in result.quantities.items()}
    for name, fit in fits.items():
        if main and {key: estimate.percentiles for key, estimate in fit.quantities.items()} == main:
            warnings.append(f"The keys of {name} have NO effect on this fit, so it tests nothing")
    return warnings


def format_auxiliary_summary(result: FitResult) -> str:
    paragraphs = []
    if result.tension:
        cells = build_sample_cells(result)
        table = align_columns(cells, get_alignments(cells, -1))
        paragraphs += ["Each sample alone:", table, result.tension.verdict]
    if result.variants:
        cells = build_variant_cells(result)
        table = align_columns(cells, get_alignments(cells, -1))
        paragraphs += ["Shifts of the variants, and their spread:", table]
    return "\n" + "\n\n".join([*paragraphs, *list_auxiliary_warnings(result)]) + "\n"


def format_variants_ecsv(result: FitResult) -> str:
    """Return one row per quantity and variant, at full precision."""
    from astropy.table import Table  # slow to import, and most fits have no variants

    rows = []
    for name, budget in compute_error_budgets(result).items():
        main = name, budget.main.unit, budget.main.median, budget.main.sigma, budget.spread
        for variant, shift in budget.shifts.items():
            fit = result.variants[variant]
            estimate = fit.quantities[name]
            rows.append((*main, variant, estimate.median, estimate.sigma, *shift, fit.converged))
    table = Table(rows=rows or None, names=_ECSV_NAMES.split(), meta=get_verdict_fields(result))
    table.write(text := io.StringIO(), format="ascii.ecsv")
    return text.getvalue()
