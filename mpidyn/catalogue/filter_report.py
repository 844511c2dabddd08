"""Log notes on the fraction that a row filter removes, by latitude and by magnitude.

A quality cut that varies over the sky is incompleteness. A cut that selects a population varies
because the populations have different scale heights, which is the signal that is fitted.
"""

import re
from itertools import pairwise

import numpy as np

from mpidyn.catalogue.column_names import strip_suffix
from mpidyn.catalogue.row_filter import FilterTerm
from mpidyn.numerics.arrays import Array

_BIN_COUNT = 5
_MAX_CHI_SQUARE = 18.47  # exceeded with p = 0.001 by a uniform filter, in five bins

_BAND = r"(bp|rp|bt|vt|ks|w[12]|[ubvgrizjhk])"
_QUALITY_COLUMN = re.compile(
    r"ruwe|astrometric_.*|ipd_.*|unreliable_.*|visibility_periods_used|duplicated_source|e_.*"
    r"|.*(_error|_excess_factor|_n_obs|_transits|flags?|qual(ity)?|fidelity.*)|gofal|epsi|nper"
)
_POPULATION_COLUMN = re.compile(
    rf".+ - .+|\(?{_BAND}[-_]?{_BAND}\)?_?0?|.*(colou?r|teff|logg).*|(log_?)?(age|mass)([\d_].*)?"
    r"|\[?(fe|m|alpha|mg)[_/]?(h|fe|m)\]?([\d_].*)?|sp(ectral)?_?type.*"
)
_INCOMPLETENESS = (
    "biases the fit unless the completeness map and the luminosity function describe the filtered "
    "stars"
)


def describe_filter_losses(
    terms: list[FilterTerm], b: Array, magnitude: Array, modelled: bool
) -> list[str]:
    """Describe the losses in quantile bins. Add advice if the stars' density is `modelled`."""
    kept = _combine_terms(terms, len(b))
    if kept.all():
        return []
    axes = {"|b| (deg)": np.degrees(np.abs(b)), "magnitude": magnitude}
    notes = []
    for label, values in axes.items():
        if binned := _bin_removed_fraction(kept, values):
            edges, _, fractions = binned
            cells = zip(pairwise(edges), fractions, strict=True)
            listed = ", ".join(f"{f:.1%} at {low:.1f}–{high:.1f}" for (low, high), f in cells)
            notes.append(f"The filter removes, by {label}: {listed}.")
    return notes + _advise_on_terms(terms, axes) if modelled else notes


def _advise_on_terms(terms: list[FilterTerm], axes: dict[str, Array]) -> list[str]:
    """Test the terms that select a population, then the others within that population."""
    row_count = len(terms[0].kept)
    population_terms = [term for term in terms if _selects_population(term)]
    other_terms = [term for term in terms if not _selects_population(term)]
    in_population = _combine_terms(population_terms, row_count)
    notes = []
    if uneven := _list_uneven_axes(in_population, axes):
        notes.append(
            f"The cut on {_join_column_names(population_terms)} selects a population, so it is "
            f"expected to vary with {uneven}. That is physical: do not correct for it. The "
            "luminosity function should be that population's."
        )
    kept = _combine_terms(other_terms, row_count)[in_population]
    axes = {label: values[in_population] for label, values in axes.items()}
    if uneven := _list_uneven_axes(kept, axes):
        subject = f"The cut on {_join_column_names(other_terms)} is uneven in {uneven}"
        if all(_is_quality_column(name) for term in other_terms for name in term.column_names):
            notes.append(f"{subject}, which {_INCOMPLETENESS}.")
        else:
            notes.append(
                f"{subject}. If it selects a population (by colour, type or age), that is "
                f"physical: do not correct for it. If it is a quality cut, it {_INCOMPLETENESS}."
            )
    return notes


def _is_quality_column(name: str) -> bool:
    return bool(_QUALITY_COLUMN.fullmatch(strip_suffix(name).lower()))


def _selects_population(term: FilterTerm) -> bool:
    return all(
        _POPULATION_COLUMN.fullmatch(strip_suffix(name).lower()) and not _is_quality_column(name)
        for name in term.column_names
    )


def _join_column_names(terms: list[FilterTerm]) -> str:
    return ", ".join(dict.fromkeys(name for term in terms for name in term.column_names))


def _combine_terms(terms: list[FilterTerm], row_count: int) -> Array:
    return np.logical_and.reduce([np.ones(row_count, bool), *(term.kept for term in terms)])


def _bin_removed_fraction(kept: Array, values: Array) -> tuple[Array, Array, Array] | None:
    """Return the bin edges, counts and removed fractions, or None if too few values are known."""
    known = np.isfinite(values)
    if np.count_nonzero(known) < _BIN_COUNT:
        return None
    edges = np.quantile(values[known], np.linspace(0, 1, _BIN_COUNT + 1))
    bins = np.digitize(values[known], edges[1:-1])
    counts = np.bincount(bins, minlength=_BIN_COUNT)
    return edges, counts, np.bincount(bins, ~kept[known], _BIN_COUNT) / np.maximum(counts, 1)


def _list_uneven_axes(kept: Array, axes: dict[str, Array]) -> str:
    """Name the axes along which the removed fraction varies beyond chance."""
    labels = []
    for label, values in axes.items():
        if binned := _bin_removed_fraction(kept, values):
            _, counts, fractions = binned
            mean = np.average(fractions, weights=counts)
            if np.sum(counts * (fractions - mean) ** 2) > _MAX_CHI_SQUARE * mean * (1 - mean):
                labels.append(label.split()[0])
    return " and ".join(labels)
