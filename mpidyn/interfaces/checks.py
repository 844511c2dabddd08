"""Checks of a fit against its data, and the verdict that they lead to."""

from collections.abc import Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

FAMILY_WISE_RATE = 0.01  # the probability that a correct model fails any of a fit's checks


class Check(NamedTuple):
    name: str
    sample: str  # empty unless the fit is joint
    chi_square: float
    degrees: int
    p: float
    causes: tuple[str, ...]  # of a failure, the most likely first

    @property
    def title(self) -> str:
        return f"{self.name} in {self.sample}" if self.sample else self.name

    @property
    def p_text(self) -> str:
        return format_p_value(self.p)


def format_p_value(p: float) -> str:
    """Values below 1e-10 are not shown: the χ² approximation fails that far into the tail."""
    return f"{p:.2g}" if p >= 1e-10 else "< 1e-10"


def select_failed_checks(checks: Sequence[Check]) -> list[Check]:
    """Return the checks that fail after the Bonferroni correction, the smallest p first."""
    failed = (check for check in checks if check.p < FAMILY_WISE_RATE / len(checks))
    return sorted(failed, key=lambda check: (check.p, -check.chi_square / check.degrees))


def format_verdict(checks: Sequence[Check]) -> str:
    """Return one sentence: whether the checks pass, and otherwise the likely causes."""
    if not checks:
        return "The model was not checked against the stars"
    if not (failed := select_failed_checks(checks)):
        worst = min(checks, key=lambda check: check.p)
        return f"The model passes all {len(checks)} checks of the fit (minimum p: {worst.p_text})"
    names = "; ".join(check.title for check in failed[:3]) + "; …" * (len(failed) > 3)
    causes_by_rank = zip_longest(*(check.causes for check in failed))
    cause, *others = dict.fromkeys(filter(None, chain.from_iterable(causes_by_rank)))
    return (
        f"The model FAILS {len(failed)} of {len(checks)} checks of the fit ({names}), so the "
        f"values may be wrong, not only their errors: the likely cause is {cause}"
        + (f", or else {' or '.join(others[:2])}" if others else "")
    )
