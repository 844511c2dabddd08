"""Results of the analyses that accompany a fit: prior sensitivity and tension between samples."""

from typing import NamedTuple

from mpidyn.interfaces.checks import FAMILY_WISE_RATE, format_p_value

PRIOR_DOMINANCE_THRESHOLD = 0.5


class PriorShare(NamedTuple):
    share: float  # for a profile, the maximum along it
    causes: tuple[str, ...] = ()  # if flagged: the dominant prior terms, the largest first
    where: str = ""  # the ranges of a profile in which it is flagged

    @property
    def flagged(self) -> bool:
        return self.share > PRIOR_DOMINANCE_THRESHOLD


class Tension(NamedTuple):
    chi_square: float  # d − 2 ln S
    degrees: float  # d: the count of shared constraints, estimated from the variances of ln L
    p: float
    misfits: dict[str, float]  # each sample's term of −2 ln S

    @property
    def flagged(self) -> bool:
        return self.p < FAMILY_WISE_RATE

    @property
    def verdict(self) -> str:
        p_text = format_p_value(self.p)
        test = f"χ² {self.chi_square:.1f} for {self.degrees:.1f} degrees; p: {p_text}"
        if not self.flagged:
            return f"The samples agree on their shared parameters ({test})"
        worst = max(self.misfits, key=self.misfits.__getitem__)
        suffix = f"; {worst} fits worst" * (len(self.misfits) > 2)
        return f"The samples are in TENSION ({test}), so the joint errors are too small{suffix}"
