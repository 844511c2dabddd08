"""The systematic error of a quantity, from its shifts in the variants of a fit."""

import math
from typing import NamedTuple

from mpidyn.interfaces.result import Estimate


class Shift(NamedTuple):
    """In units of the main fit's sigma."""

    sigmas: float
    chance: float  # the expected scatter of a fit to a subset: √(σ² − σ_main²)


class ErrorBudget(NamedTuple):
    """One quantity, and its shift in each of the variants that have it."""

    main: Estimate
    shifts: dict[str, Shift]

    @property
    def spread(self) -> float:
        """The root mean square of the shifts, in the quantity's unit."""
        return self._compute_rms([shift.sigmas for shift in self.shifts.values()])

    @property
    def chance(self) -> float:
        """The spread expected from statistical noise alone."""
        return self._compute_rms([shift.chance for shift in self.shifts.values()])

    def _compute_rms(self, sigmas: list[float]) -> float:
        return self.main.sigma * math.hypot(*sigmas) / math.sqrt(len(sigmas))
