"""The estimates of the parameters and derived scalars: for the page, as LaTeX and as ECSV."""

import io
import re
from collections.abc import Mapping, Sequence
from itertools import batched

import numpy as np
from astropy.table import Table
from astropy.units import Unit

from mpidyn.inference.diagnostics import MAX_RHAT
from mpidyn.interfaces.model import ModelSpec
from mpidyn.interfaces.parameter_array import abbreviate_elements
from mpidyn.interfaces.parameter_space import DerivedSum, Parameter
from mpidyn.interfaces.report import TableBlock
from mpidyn.interfaces.result import PERCENTILES, Estimate, FitResult
from mpidyn.interfaces.verdict import get_table_warning, get_verdict_fields
from mpidyn.reporting.plain_text import (
    Cells,
    build_array_cells,
    build_estimate_cells,
    get_alignments,
    round_to_error,
)
from mpidyn.reporting.plots.layout import format_unit
from mpidyn.reporting.plots.posterior import ReportedParameters

_LATEX_NAMES = ("backslash", "asciitilde", "asciicircum", "less", "greater", "bar")
_LATEX_ESCAPES = {ord(character): "\\" + character for character in "#$%&_{}"} | {
    code: rf"\text{name}{{}}" for code, name in zip(rb"\~^<>|", _LATEX_NAMES, strict=True)
}
_UNSUPPORTED_CHARACTER = re.compile("[^ -~À-ÿ]|[ÐÞðþ]")  # absent from LaTeX's default fonts
_LATEX_ROWS_PER_PAGE = 28
_LATEX_TEMPLATE = r"""\begin{{table}}
\centering
\caption{{{caption}}}
\renewcommand{{\arraystretch}}{{1.3}}
\begin{{tabular}}{{lccl}}
\hline
Parameter & Median, 68\% interval & 95\% interval & Unit \\
\hline
{rows}
\hline
\end{{tabular}}
\end{{table}}
"""


def list_quantities(result: FitResult, spec: ModelSpec) -> list[Parameter | DerivedSum]:
    """Return the name, unit and LaTeX label of each of `result.quantities`."""
    reported = {parameter.name: parameter for parameter in result.space.reported}
    return [
        reported.get(name) or DerivedSum(name, estimate.unit, spec.get_label(name), ())
        for name, estimate in result.quantities.items()
    ]


def format_estimate(estimate: Estimate) -> str:
    """Format the median with the offsets of its 68% interval."""
    median, above, below = _format_median_and_offsets(estimate)
    return f"{median} ± {above}" if above == below else f"{median} +{above} −{below}"


def build_table_block(cells: Cells, caption: str, flagged: Sequence[int] = ()) -> TableBlock:
    """Convert console `cells`, which have a column "unit", to a table of the page."""
    header, *rows = cells
    index = len(header) - 1 - header[::-1].index("unit")  # an earlier one is a user's name
    rows = [[*row[:index], format_unit(row[index]), *row[index + 1 :]] for row in rows]
    return TableBlock(header, rows, get_alignments(cells, index), caption, flagged)


def build_estimates_block(result: FitResult, truth: Mapping[str, float]) -> TableBlock:
    """Tabulate `result.quantities`, and flag the parameters that have not converged."""
    flagged = [
        index
        for index, name in enumerate(result.quantities)
        if name in result.estimates and not _is_converged(result, name)
    ]
    values = result.space.fixed
    fixed = ", ".join(
        f"{n} = {values[n]:g}" if n in values else n for n in abbreviate_elements(values)
    )
    caption = f"{get_table_warning(result)} {fixed and f'Fixed: {fixed}.'}".strip()
    return build_table_block(build_estimate_cells(result.quantities, truth), caption, flagged)


def build_array_blocks(result: FitResult, truth: Mapping[str, float]) -> list[TableBlock]:
    """Summarise the parameter arrays, and flag those with an element that has not converged."""
    flagged = [
        index
        for index, array in enumerate(result.space.varying_arrays)
        if not all(_is_converged(result, n) for n in array.element_names if n in result.estimates)
    ]
    caption = "R-hat and ESS are the worst of the elements. parameters.ecsv has every element."
    cells = build_array_cells(result, truth)
    return [build_table_block(cells, caption, flagged)] if cells[1:] else []


def format_latex_table(result: FitResult, quantities: ReportedParameters, title: str) -> str:
    """Return one `table` environment per page of rows. They need no LaTeX package."""
    rows, estimates = [], result.quantities
    for quantity in quantities:
        estimate = estimates[quantity.name]
        median, above, below = _format_median_and_offsets(estimate)
        low, high = (round_to_error(value, estimate.sigma) for value in estimate.interval(95))
        cells = f"${median}^{{+{above}}}_{{-{below}}}$ & ${low}$ to ${high}$"
        is_fixed = quantity.name not in result.estimates and not estimate.sigma
        rows.append(_format_latex_row(quantity, f"${median}$ (fixed) &" if is_fixed else cells))
    for parameter in result.space.parameters:
        if parameter.name in result.space.fixed:
            value = np.format_float_positional(result.space.fixed[parameter.name], trim="-")
            rows.append(_format_latex_row(parameter, f"${value}$ (fixed) &"))
    caption = f"Posterior of the {result.settings.model} model for {title}."
    if len(samples := result.settings.samples) > 1:
        caption += f" Samples: {', '.join(f'({i}) {s.name}' for i, s in enumerate(samples, 1))}."
    caption += f"{' Not converged.' * (not result.converged)} {get_table_warning(result)}"
    captions = _escape_latex(caption), _escape_latex(f"{caption} Continued.")
    return "\n".join(
        _LATEX_TEMPLATE.format(caption=captions[index > 0], rows="\n".join(batch))
        for index, batch in enumerate(batched(rows, _LATEX_ROWS_PER_PAGE, strict=False))
    )


def format_ecsv_table(result: FitResult, title: str) -> str:
    """Return one row per scalar, derived or not, and then per array element, at full precision."""
    levels = [f"p{percent:g}".replace(".", "_") for percent in PERCENTILES]
    names = ("parameter", "unit", *levels, "rhat", "ess_bulk", "ess_tail")
    rows = [
        (name, e.unit, *e.percentiles, e.rhat, e.ess_bulk, e.ess_tail)
        for name, e in (result.quantities | result.estimates).items()
    ]
    metadata = {"run": title, "converged": result.converged, "fixed": dict(result.space.fixed)}
    table = Table(rows=rows, names=names, meta=metadata | get_verdict_fields(result))
    table.write(text := io.StringIO(), format="ascii.ecsv")
    return text.getvalue()


def _is_converged(result: FitResult, name: str) -> bool:
    estimate = result.estimates[name]
    return estimate.rhat < MAX_RHAT and estimate.ess >= result.settings.sampler.ess


def _format_median_and_offsets(estimate: Estimate) -> list[str]:
    median, (low, high) = estimate.median, estimate.interval(68)
    return [round_to_error(x, estimate.sigma) for x in (median, high - median, median - low)]


def _format_latex_row(quantity: Parameter | DerivedSum, cells: str) -> str:
    label = f"${quantity.label}$" if quantity.label else _escape_latex(quantity.name)
    try:
        unit = Unit(quantity.unit).to_string("latex_inline") if quantity.unit else ""
    except ValueError:  # a user's model may have units that astropy does not define
        unit = _escape_latex(quantity.unit)
    return rf"{label} & {cells} & {unit} \\"


def _escape_latex(text: str) -> str:
    """Escape `text`, and replace each unsupported character by its code point."""
    text = _UNSUPPORTED_CHARACTER.sub(lambda c: f"[U+{ord(c[0]):04X}]", " ".join(text.split()))
    return text.translate(_LATEX_ESCAPES)
