"""A fit's result, as `mpidyn.fit` and `mpidyn.read` return it."""

import math
from dataclasses import dataclass, field
from enum import Enum, StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from mpidyn.interfaces.checks import Check
from mpidyn.interfaces.findings import PriorShare, Tension
from mpidyn.interfaces.likelihood import CutCount, StarQuantity
from mpidyn.interfaces.parameter_array import remove_index
from mpidyn.interfaces.parameter_space import ParameterSpace
from mpidyn.interfaces.profile import ProfileAxis
from mpidyn.numerics.arrays import Array, Arrays

if TYPE_CHECKING:
    from mpidyn.settings.common import ModelSettings

PERCENTILES = (2.5, 16.0, 50.0, 84.0, 97.5)


class Outcome(Enum):
    """How a fit ended. The value is the exit status."""

    CONVERGED = 0
    UNCONVERGED = 3  # it reached sampler.max_draws
    CHECKS_FAILED = 4  # it converged, but a check failed or could not be computed
    UNFINISHED = 75  # it stopped early, or is still running


class CheckStatus(StrEnum):
    """The combined state of a fit's checks."""

    PASSED = "passed"
    FAILED = "failed"
    ERROR = "error"  # an exception prevented the posterior predictive checks
    SKIPPED = "skipped"
    PENDING = "pending"  # the run has not reached them

    @property
    def is_failure(self) -> bool:
        return self in (CheckStatus.FAILED, CheckStatus.ERROR)


class Estimate(NamedTuple):
    """Summary statistics of one quantity's posterior."""

    unit: str
    percentiles: tuple[float, ...]  # at PERCENTILES
    rhat: float = math.nan  # the three diagnostics are NaN for a derived quantity
    ess_bulk: float = math.nan
    ess_tail: float = math.nan

    @classmethod
    def from_draws(cls, unit: str, draws: Array, *diagnostics: float) -> Self:
        return cls(unit, tuple(np.percentile(draws, PERCENTILES).tolist()), *diagnostics)

    @property
    def median(self) -> float:
        return self.percentiles[2]

    def interval(self, percent: int) -> tuple[float, float]:
        """Return the central credible interval. `percent` is 68 or 95."""
        step = {68: 1, 95: 2}[percent]
        return self.percentiles[2 - step], self.percentiles[2 + step]

    @property
    def sigma(self) -> float:
        """Half the width of the 68% interval."""
        low, high = self.interval(68)
        return (high - low) / 2

    @property
    def ess(self) -> float:
        """The minimum of the bulk and the tail effective sample size."""
        return min(self.ess_bulk, self.ess_tail)


class CredibleBand(NamedTuple):
    unit: str
    percentiles: Array  # (PERCENTILES, axis), or (PERCENTILES,) for a scalar
    axis: ProfileAxis | None = None


class QuadratureCheck(NamedTuple):
    """The result of comparing the fit's quadrature with the next level."""

    level: int
    shift: float  # the largest shift of a parameter's mean, in sigmas; NaN if not compared
    converged: bool = True  # false if `shift` reaches the tolerance


class StarPosteriors(NamedTuple):
    identifier: Array
    quantities: dict[str, StarQuantity]


class AuxiliaryFit(NamedTuple):
    """A fit of a variant, or of one sample of a joint fit, under the main fit's parameter names."""

    converged: bool
    stars: int
    quantities: dict[str, Estimate]
    quadrature_converged: bool = True
    has_excess_divergences: bool = False


@dataclass(frozen=True)
class FitResult:
    """A fit that is still in warm-up has no draws: its dictionaries are empty."""

    settings: ModelSettings
    space: ParameterSpace
    outcome: Outcome
    posterior: Arrays  # (chain, draw), or (chain, draw, size); a chain's walkers are concatenated
    stats: Arrays  # (chain, draw) each; "lp" is the log posterior
    walkers: int
    estimates: dict[str, Estimate]  # of scalars, and of elements as `name[index]`
    quadrature: QuadratureCheck
    cuts: tuple[CutCount, ...] = ()
    notes: tuple[str, ...] = ()
    timings: dict[str, float] = field(default_factory=dict)  # seconds, over all restarts
    profiles: dict[str, CredibleBand] = field(default_factory=dict)
    stars: StarPosteriors | None = None  # of a finished fit, if its model has per-star results
    checksums: dict[str, str] = field(default_factory=dict)  # of each data file, by its key
    checks: tuple[Check, ...] = ()  # of the model against the stars
    check_status: CheckStatus = CheckStatus.PENDING
    check_error: str | None = None  # the exception that prevented `checks`
    output_directory: Path | None = None
    prior_shares: dict[str, PriorShare] = field(default_factory=dict)  # of parameters and profiles
    own_fits: dict[str, AuxiliaryFit] = field(default_factory=dict)  # of a joint fit's samples
    tension: Tension | None = None  # between `own_fits`
    variants: dict[str, AuxiliaryFit] = field(default_factory=dict)

    @property
    def derived(self) -> dict[str, Estimate]:
        """The profiles that are scalars."""
        return {
            name: Estimate(band.unit, tuple(band.percentiles.tolist()))
            for name, band in self.profiles.items()
            if band.axis is None and np.isfinite(band.percentiles).all()
        }

    @property
    def quantities(self) -> dict[str, Estimate]:
        """Every scalar estimate, with the parameters of individual samples last."""
        own = {p.name for p in self.space.free if p.sample is not None}
        estimates = {k: v for k, v in self.estimates.items() if remove_index(k) == k} | self.derived
        return dict(sorted(estimates.items(), key=lambda item: item[0] in own))

    @property
    def array_bands(self) -> dict[str, CredibleBand]:
        """The percentiles of each parameter array that varies, against its index."""
        bands, fixed = {}, self.space.fixed
        for array in self.space.varying_arrays if self.draws else ():
            rows = [
                [fixed[name]] * len(PERCENTILES)
                if name in fixed
                else self.estimates[name].percentiles
                for name in array.element_names
            ]
            bands[array.name] = CredibleBand(array.unit, np.array(rows).T, array.axis)
        return bands

    def select_comparable(self, other: FitResult) -> dict[str, Estimate]:
        """Return `quantities`, except those that `other` defines differently."""
        redefined = self.space.find_redefined(other.space)
        return {name: value for name, value in self.quantities.items() if name not in redefined}

    @property
    def converged(self) -> bool:
        """Whether the chains converged, whatever the `check_status`."""
        return self.outcome in (Outcome.CONVERGED, Outcome.CHECKS_FAILED)

    @property
    def run_outcome(self) -> Outcome:
        """The outcome of the run, auxiliary fits included. Its value is the exit status."""
        if self.check_status is CheckStatus.PENDING or self.outcome is Outcome.UNFINISHED:
            return Outcome.UNFINISHED
        auxiliary = *self.own_fits.values(), *self.variants.values()
        return self.outcome if all(fit.converged for fit in auxiliary) else Outcome.UNCONVERGED

    @property
    def sampler_kind(self) -> str:
        """The sampler that drew the samples: never `auto`."""
        return "nuts" if "diverging" in self.stats else self.settings.sampler.preferred_kind

    @property
    def draws(self) -> int:
        """Retained draws per chain."""
        return self.stats["lp"].shape[1] if self.stats else 0

    def points(self, count: int) -> Array:
        """Return up to `count` evenly spaced draws of all parameters, ordered as `space.names`."""
        total = self.settings.sampler.chains * self.draws
        index = np.linspace(0, total, min(count, total), endpoint=False).astype(int)
        points = np.tile(self.space.fixed_point, (len(index), 1))
        for name, values in self.space.layout.split_points(points).items():
            if name in self.posterior:
                values[...] = self.posterior[name][np.divmod(index, self.draws)]
        return points
