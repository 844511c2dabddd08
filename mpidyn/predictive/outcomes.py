"""Convert χ² statistics to checks, and attach their possible causes."""

from scipy.special import chdtrc

from mpidyn.analysis.chi_square import (
    ChiSquare,
)
from mpidyn.interfaces.checks import Check, select_failed_checks

CAUSE_DUST, CAUSE_INCOMPLETENESS, CAUSE_DISEQUILIBRIUM = "dust", "incompleteness", "disequilibrium"
CAUSE_LUMINOSITY = "the luminosity function (or a cut in the file that [selection] lacks)"
CAUSE_DF_FORM = "the form of the distribution function"


def build_check(name: str, statistic: ChiSquare, *causes: str) -> list[Check]:
    """Return the check, or nothing if `statistic` has no degrees of freedom."""
    if not statistic.degrees_of_freedom:
        return []
    p = float(chdtrc(statistic.degrees_of_freedom, statistic.chi_square))
    return [Check(name, "", statistic.chi_square, statistic.degrees_of_freedom, p, causes)]


def merge_checks(model_checks: list[Check], catalogue_checks: list[Check]) -> list[Check]:
    """Concatenate the checks. A defect of the catalogue becomes each failure's first cause."""
    failures = select_failed_checks(model_checks + catalogue_checks)
    defects = tuple(check.causes[0] for check in failures if check in catalogue_checks)
    return [
        check._replace(causes=defects + check.causes) if check in failures else check
        for check in model_checks
    ] + catalogue_checks
