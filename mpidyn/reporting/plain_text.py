"""Plain-text formatting of results, for the console and as the cells of the page's tables."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from mpidyn.analysis.recovery import Recovery
from mpidyn.interfaces.likelihood import CutCount
from mpidyn.interfaces.result import Estimate, FitResult

type Cells = list[list[str]]  # the header, then the rows


def round_to_error(value: float, error: float) -> str:
    """Format `value` to the decimal place of the second significant digit of `error`."""
    if not 0 < error < math.inf:
        return f"{value:.4g}"
    return f"{value:z.{max(0, 1 - math.floor(math.log10(error)))}f}"


def align_columns(rows: Sequence[Sequence[str]], alignments: str) -> str:
    """Join `rows` into lines. `alignments` has `<` or `>` for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{alignment}{width}" for alignment, width in zip(alignments, widths, strict=True)]
    lines = ("  ".join(map(format, row, formats, strict=True)) for row in rows)
    return "\n".join(f"  {line}".rstrip() for line in lines)


def get_alignments(cells: Cells, unit_index: int) -> str:
    """Align the first column and the column of units left, and the others right."""
    left_indices = 0, unit_index % len(cells[0])
    return "".join("<" if index in left_indices else ">" for index in range(len(cells[0])))


def format_cuts_table(cuts: Sequence[CutCount]) -> str:
    rows = [(cut.name, f"{cut.stars:,}") for cut in cuts]
    return align_columns([("cut", "stars left"), *rows], "<>")


def format_estimates_table(estimates: dict[str, Estimate], truth: dict[str, float]) -> str:
    cells = build_estimate_cells(estimates, truth)
    return align_columns(cells, get_alignments(cells, -3))


def format_array_table(result: FitResult, truth: Mapping[str, float]) -> str:
    """Return a blank line and the summary of the parameter arrays, or "" if there are none."""
    cells = build_array_cells(result, truth)
    return f"\n\n{align_columns(cells, get_alignments(cells, -3))}" if cells[1:] else ""


def build_array_cells(result: FitResult, truth: Mapping[str, float]) -> Cells:
    """One row per array, with the worst R-hat and ESS of its elements."""
    header = ["array", "truths in 95%", "elements", "medians", "median error", "unit"]
    cells = [[*header, "R-hat", "ESS"]]
    for array in result.space.varying_arrays if result.draws else ():
        elements = {n: result.estimates[n] for n in array.element_names if n in result.estimates}
        statistics = [(e.median, e.sigma, e.rhat, e.ess) for e in elements.values()]
        medians, sigmas, rhat, ess = np.array(statistics).T
        error = float(np.median(sigmas))
        span = " to ".join(round_to_error(x, error) for x in (medians.min(), medians.max()))
        intervals = (
            (truth[name], *e.interval(95)) for name, e in elements.items() if name in truth
        )
        is_covered = [low <= value <= high for value, low, high in intervals]
        coverage = f"{np.mean(is_covered):.0%}" if is_covered else "-"
        summary = [f"{len(elements):,}", span, round_to_error(error, error), array.unit]
        cells.append([array.name, coverage, *summary, f"{rhat.max():.3f}", f"{ess.min():,.0f}"])
    return cells if truth else [[name, *rest] for name, _, *rest in cells]


def build_estimate_cells(estimates: dict[str, Estimate], truth: Mapping[str, float]) -> Cells:
    """The truth column is omitted if `truth` is empty. Derived scalars have no R-hat or ESS."""
    header = ["parameter", "truth", "median", "68% interval", "95% interval", "unit"]
    cells = [[*header, "R-hat", "ESS"]]
    for name, estimate in estimates.items():
        true_value = round_to_error(truth[name], estimate.sigma) if name in truth else "-"
        rhat, ess = estimate.rhat, estimate.ess
        diagnostics = ("-", "-") if math.isnan(ess) else (f"{rhat:.3f}", f"{ess:,.0f}")
        cells.append([name, true_value, *format_intervals(estimate), estimate.unit, *diagnostics])
    return cells if truth else [[name, *rest] for name, _, *rest in cells]


def format_intervals(estimate: Estimate) -> tuple[str, str, str]:
    """Return the median, the 68% interval and the 95% interval."""
    values = [round_to_error(value, estimate.sigma) for value in estimate.percentiles]
    return values[2], f"{values[1]} to {values[3]}", f"{values[0]} to {values[4]}"


def format_recovery_table(recovery: Recovery) -> str:
    cells = build_recovery_cells(recovery)
    return align_columns(cells, get_alignments(cells, cells[0].index("unit")))


def build_recovery_cells(recovery: Recovery) -> Cells:
    header = ["parameter", "truth", "mean", "scatter", "error", "unit", "bias/σ", "68%", "95%"]
    cells = [header + ["p(ranks)"] * recovery.from_prior]
    for name, row in recovery.statistics.items():
        values = (row.truth, row.mean, row.scatter, row.error)
        rounded = ["-" if value is None else round_to_error(value, row.error) for value in values]
        scores = [f"{row.bias:+.2f}", f"{row.coverage_68:.0%}", f"{row.coverage_95:.0%}"]
        scores += [] if row.uniformity is None else [f"{row.uniformity:.2g}"]
        cells.append([name, *rounded, row.unit, *scores])
    return cells
