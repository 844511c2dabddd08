"""The schema of summary.json. The fields are the stored keys, and must not be renamed."""

from typing import Annotated, Literal, NotRequired, TypedDict

from pydantic import Field

from mpidyn.interfaces.result import CheckStatus

PercentileKey = Literal["2.5", "16", "50", "84", "97.5"]


class EstimateJson(TypedDict):
    unit: str
    percentiles: Annotated[dict[PercentileKey, float], Field(min_length=5)]
    rhat: float | None
    ess_bulk: float | None
    ess_tail: float | None


class CheckJson(TypedDict):
    name: str
    sample: str
    chi_square: float
    degrees: int
    p: float
    causes: tuple[str, ...]
    failed: bool


class PriorShareJson(TypedDict):
    flagged: bool
    share: float
    causes: tuple[str, ...]
    where: str


class AuxiliaryFitJson(TypedDict):
    converged: bool
    stars: int
    quantities: dict[str, EstimateJson]
    quadrature_converged: NotRequired[bool]
    has_excess_divergences: NotRequired[bool]


class TensionJson(TypedDict):
    flagged: bool
    chi_square: float
    degrees: float
    p: float
    misfits: dict[str, float]


class ShiftJson(TypedDict):
    sigmas: float
    chance: float


class ErrorBudgetJson(TypedDict):
    unit: str
    median: float
    error: float
    spread: float
    chance: float
    shifts: dict[str, ShiftJson]


class CutJson(TypedDict):
    name: str
    stars: int


class QuadratureJson(TypedDict):
    level: int
    shift: float | None


class SummaryJson(TypedDict):
    """Version 0.2.0 did not write the keys that are NotRequired."""

    format_version: int
    model: str
    sampler: str
    converged: bool
    exit_status: NotRequired[int]
    chains: int
    draws: int
    walkers: int
    parameters: dict[str, EstimateJson]
    derived: dict[str, EstimateJson]
    fixed: dict[str, float]
    check_status: NotRequired[CheckStatus]
    verdict: str
    failed_checks: NotRequired[list[str]]
    check_error: NotRequired[str | None]
    checks: list[CheckJson]
    prior: dict[str, PriorShareJson]
    own_fits: dict[str, AuxiliaryFitJson]
    tension: TensionJson | None
    variants: dict[str, AuxiliaryFitJson]
    systematics: dict[str, ErrorBudgetJson]
    cuts: list[CutJson]
    notes: tuple[str, ...]
    quadrature: QuadratureJson
    timings: dict[str, float]
    checksums: dict[str, str]
