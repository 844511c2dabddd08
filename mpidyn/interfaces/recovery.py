"""The records of a batch of mock fits, which `analysis` computes and `storage` writes."""

from typing import NamedTuple


class ParameterRecovery(NamedTuple):
    """One parameter in the fit of one mock."""

    unit: str
    truth: float
    median: float
    sigma: float
    rank: float  # the fraction of the draws below the truth


class MockFit(NamedTuple):
    """The fit of one mock, for the parameters that it shares with the generating model."""

    number: int
    converged: bool
    max_draws: int
    parameters: dict[str, ParameterRecovery]
    quadrature_converged: bool = True
    has_excess_divergences: bool = False


class RecoveryStatistics(NamedTuple):
    """One parameter over all the mocks."""

    unit: str
    truth: float  # the mean, if truths are drawn from the prior
    mean: float  # of the medians
    scatter: float | None  # of the medians about their truths; None for a single mock
    error: float  # the mean posterior sigma
    bias: float  # the mean offset from the truth, in units of `error`
    coverage_68: float
    coverage_95: float
    uniformity: float | None  # Kolmogorov-Smirnov p of the ranks; None for a fixed truth
