"""The shift of each quantity in each variant of a fit, and the resulting systematic error."""

import math

from mpidyn.interfaces.error_budget import ErrorBudget, Shift
from mpidyn.interfaces.result import Estimate, FitResult

_MIN_ERROR_RATIO = 1.1  # a smaller ratio of two errors is within the Monte Carlo noise


def compute_error_budgets(result: FitResult) -> dict[str, ErrorBudget]:
    """Return a budget for each quantity that varies in the main fit and exists in a variant."""
    budgets = {}
    for name, main in result.quantities.items():
        shifts = {
            label: compute_shift(main, variant.quantities[name])
            for label, variant in result.variants.items()
            if name in variant.quantities and main.sigma
        }
        if shifts:
            budgets[name] = ErrorBudget(main, shifts)
    return budgets


def compute_shift(main: Estimate, variant: Estimate) -> Shift:
    ratio = variant.sigma / main.sigma
    expected_scatter = math.sqrt(ratio**2 - 1) if ratio > _MIN_ERROR_RATIO else 0.0
    return Shift((variant.median - main.median) / main.sigma, expected_scatter)
