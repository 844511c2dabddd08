"""The JSON files of a mock batch: batch.json, each mock's fit.json, and recovery.json.

The TypedDicts are their schemas. Their fields are the stored keys, and must not be renamed.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NotRequired, TypedDict

from mpidyn.interfaces.recovery import MockFit, ParameterRecovery, RecoveryStatistics
from mpidyn.storage.fingerprint import Fingerprint
from mpidyn.storage.json_file import JSON_FORMAT_VERSION, read_json
from mpidyn.storage.output_directory import write_text


class BatchJson(TypedDict):
    mocks: Fingerprint
    fits: Fingerprint  # of the sampler settings


class ParameterJson(TypedDict):
    unit: str
    truth: float
    median: float
    sigma: float
    rank: float


class MockFitJson(TypedDict):
    number: int
    converged: bool
    max_draws: int
    parameters: dict[str, ParameterJson]
    quadrature_converged: NotRequired[bool]  # these two are absent in version 0.2.0
    has_excess_divergences: NotRequired[bool]


class StatisticsJson(TypedDict):
    unit: str
    truth: float
    mean: float
    scatter: float | None
    error: float
    bias: float
    coverage_68: float
    coverage_95: float
    uniformity: float | None


class RecoveryJson(TypedDict):
    format_version: int
    from_prior: bool
    miscalibrated: list[str]
    parameters: dict[str, StatisticsJson]
    trials: list[MockFitJson]


def write_batch(path: Path, fingerprints: Mapping[str, Fingerprint]) -> None:
    _write_json(path, BatchJson(mocks=fingerprints["mocks"], fits=fingerprints["fits"]))


def read_batch(path: Path) -> dict[str, Fingerprint]:
    stored = read_json(path, BatchJson)
    return {"mocks": stored["mocks"], "fits": stored["fits"]}


def write_mock_fit(path: Path, fit: MockFit) -> None:
    _write_json(path, _encode_mock_fit(fit))


def read_mock_fit(path: Path) -> MockFit:
    fit = read_json(path, MockFitJson)
    parameters = {
        name: ParameterRecovery(p["unit"], p["truth"], p["median"], p["sigma"], p["rank"])
        for name, p in fit["parameters"].items()
    }
    flags = fit.get("quadrature_converged", True), fit.get("has_excess_divergences", False)
    return MockFit(fit["number"], fit["converged"], fit["max_draws"], parameters, *flags)


def write_recovery(
    path: Path,
    fits: Iterable[MockFit],
    statistics: Mapping[str, RecoveryStatistics],
    from_prior: bool,
    miscalibrated: list[str],
) -> None:
    contents = RecoveryJson(
        format_version=JSON_FORMAT_VERSION,
        from_prior=from_prior,
        miscalibrated=miscalibrated,
        parameters={name: _encode_statistics(row) for name, row in statistics.items()},
        trials=[_encode_mock_fit(fit) for fit in fits],
    )
    _write_json(path, contents)


def _encode_mock_fit(fit: MockFit) -> MockFitJson:
    parameters = {
        name: ParameterJson(unit=p.unit, truth=p.truth, median=p.median, sigma=p.sigma, rank=p.rank)
        for name, p in fit.parameters.items()
    }
    return MockFitJson(
        number=fit.number,
        converged=fit.converged,
        max_draws=fit.max_draws,
        parameters=parameters,
        quadrature_converged=fit.quadrature_converged,
        has_excess_divergences=fit.has_excess_divergences,
    )


def _encode_statistics(row: RecoveryStatistics) -> StatisticsJson:
    return StatisticsJson(
        unit=row.unit,
        truth=row.truth,
        mean=row.mean,
        scatter=row.scatter,
        error=row.error,
        bias=row.bias,
        coverage_68=row.coverage_68,
        coverage_95=row.coverage_95,
        uniformity=row.uniformity,
    )


def _write_json(path: Path, contents: BatchJson | MockFitJson | RecoveryJson) -> None:
    write_text(path, json.dumps(contents, indent=1) + "\n")
