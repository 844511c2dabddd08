"""How well the fits of many mocks recover their true parameters (as Li & Binney's Table 2)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mpidyn.interfaces.recovery import MockFit, ParameterRecovery, RecoveryStatistics
from mpidyn.interfaces.result import FitResult
from mpidyn.interfaces.sampler import has_excess_divergences
from mpidyn.numerics.random import create_generator

RANK_TEST_ERROR_RATE = (
    0.01  # the probability that calibrated posteriors fail any rank uniformity test
)


def compare_with_truth(number: int, result: FitResult, truth: dict[str, float]) -> MockFit:
    """A random element stands for each array, so that the ranks of all mocks are independent."""
    parameters, generator = {}, create_generator(result.settings.seed, "element", number)
    scalars = (name for name in result.estimates if name in result.posterior)
    selected = [(name, name, result.posterior[name]) for name in scalars]
    for array in result.space.varying_arrays:
        names = array.element_names
        if indices := [
            i for i, name in enumerate(names) if name in truth and name in result.estimates
        ]:
            index = generator.choice(indices)
            selected.append((array.name, names[index], result.posterior[array.name][..., index]))
    for key, name, draws in selected:
        if name in truth:
            estimate, rank = result.estimates[name], float(np.mean(draws < truth[name]))
            parameters[key] = ParameterRecovery(
                estimate.unit, truth[name], estimate.median, estimate.sigma, rank
            )
    max_draws = result.settings.sampler.max_draws
    return MockFit(
        number,
        result.converged,
        max_draws,
        parameters,
        result.quadrature.converged,
        has_excess_divergences(result.stats),
    )


@dataclass(frozen=True)
class Recovery:
    fits: tuple[MockFit, ...]
    from_prior: bool  # whether each mock's truth is a draw from the prior

    @cached_property
    def statistics(self) -> dict[str, RecoveryStatistics]:
        return {
            name: self._compute_statistics([trial.parameters[name] for trial in self.fits])
            for name in self.fits[0].parameters
        }

    @property
    def miscalibrated(self) -> list[str]:
        """The parameters with non-uniform ranks (Talts et al. 2018), Bonferroni-corrected."""
        tested = {
            name: r.uniformity for name, r in self.statistics.items() if r.uniformity is not None
        }
        return [name for name, p in tested.items() if p < RANK_TEST_ERROR_RATE / len(tested)]

    def describe_numerical_failures(self) -> str | None:
        failed_numbers = {
            "quadrature": [fit.number for fit in self.fits if not fit.quadrature_converged],
            "divergence": [fit.number for fit in self.fits if fit.has_excess_divergences],
        }
        failures = "; ".join(
            f"{check} check FAILS in mocks {', '.join(map(str, numbers))}"
            for check, numbers in failed_numbers.items()
            if numbers
        )
        if not failures:
            return None
        return (
            f"The {failures}, which are counted, so the values may be wrong, not only their errors"
        )

    def _compute_statistics(self, fits: Sequence[ParameterRecovery]) -> RecoveryStatistics:
        truth, median, sigma, rank = np.array([fit[1:] for fit in fits]).T
        offset, credible_level, uniformity = median - truth, np.abs(2 * rank - 1), None
        if self.from_prior:
            from scipy.stats import kstest  # slow to import, and few batches need it

            uniformity = float(kstest(rank, "uniform").pvalue)
        return RecoveryStatistics(
            unit=fits[0].unit,
            truth=truth.mean(),
            mean=median.mean(),
            scatter=offset.std(ddof=1) if len(fits) > 1 else None,
            error=sigma.mean(),
            bias=offset.mean() / sigma.mean(),
            coverage_68=np.mean(credible_level <= 0.68),
            coverage_95=np.mean(credible_level <= 0.95),
            uniformity=uniformity,
        )
