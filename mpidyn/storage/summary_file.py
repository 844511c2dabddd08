"""Convert between a result and summary.json, which holds everything but its arrays."""

import json
import math
from pathlib import Path
from typing import get_args

from mpidyn.interfaces.checks import Check, select_failed_checks
from mpidyn.interfaces.error_budget import ErrorBudget
from mpidyn.interfaces.findings import PriorShare, Tension
from mpidyn.interfaces.likelihood import CutCount
from mpidyn.interfaces.parameter_space import ParameterSpace
from mpidyn.interfaces.result import (
    AuxiliaryFit,
    CheckStatus,
    Estimate,
    FitResult,
    Outcome,
    QuadratureCheck,
)
from mpidyn.interfaces.verdict import format_verdict, list_failed_checks
from mpidyn.settings.common import ModelSettings
from mpidyn.storage import summary_schema as schema
from mpidyn.storage.json_file import JSON_FORMAT_VERSION, read_json
from mpidyn.storage.output_directory import write_text
from mpidyn.storage.posterior_file import PosteriorArrays

_PERCENTILE_KEYS = get_args(schema.PercentileKey)


def write_summary(path: Path, result: FitResult, budgets: dict[str, ErrorBudget]) -> None:
    failed_checks, quadrature = select_failed_checks(result.checks), result.quadrature
    summary = schema.SummaryJson(
        format_version=JSON_FORMAT_VERSION,
        model=result.settings.model,
        sampler=result.sampler_kind,
        converged=result.converged,
        exit_status=result.run_outcome.value,
        chains=result.settings.sampler.chains,
        draws=result.draws,
        walkers=result.walkers,
        parameters=_encode_estimates(result.estimates),
        derived=_encode_estimates(result.derived),
        fixed=dict(result.space.fixed),
        check_status=result.check_status,
        verdict=format_verdict(result),
        failed_checks=list_failed_checks(result),
        check_error=result.check_error,
        checks=[_encode_check(check, check in failed_checks) for check in result.checks],
        prior={
            name: {"flagged": s.flagged, "share": s.share, "causes": s.causes, "where": s.where}
            for name, s in result.prior_shares.items()
        },
        own_fits={name: _encode_fit(fit) for name, fit in result.own_fits.items()},
        tension=_encode_tension(result.tension) if result.tension else None,
        variants={name: _encode_fit(fit) for name, fit in result.variants.items()},
        systematics={name: _encode_budget(budget) for name, budget in budgets.items()},
        cuts=[{"name": name, "stars": star_count} for name, star_count in result.cuts],
        notes=result.notes,
        quadrature={"level": quadrature.level, "shift": _encode_float(quadrature.shift)},
        timings=result.timings,
        checksums=result.checksums,
    )
    write_text(path, json.dumps(summary, indent=2, allow_nan=False) + "\n")


def read_summary(
    path: Path, settings: ModelSettings, space: ParameterSpace, arrays: PosteriorArrays
) -> FitResult:
    """Return the stored result. Pass it to `apply_checks`, which derives its outcome."""
    summary = read_json(path, schema.SummaryJson)
    quadrature, t = summary["quadrature"], summary["tension"]
    return FitResult(
        settings,
        space,
        Outcome.CONVERGED if summary["converged"] else Outcome.UNCONVERGED,
        arrays.posterior,
        arrays.stats,
        summary["walkers"],
        _decode_estimates(summary["parameters"]),
        QuadratureCheck(quadrature["level"], _decode_float(quadrature["shift"])),
        cuts=tuple(CutCount(cut["name"], cut["stars"]) for cut in summary["cuts"]),
        notes=summary["notes"],
        timings=summary["timings"],
        profiles=arrays.profiles,
        checksums=summary["checksums"],
        checks=tuple(
            Check(c["name"], c["sample"], c["chi_square"], c["degrees"], c["p"], c["causes"])
            for c in summary["checks"]
        ),
        check_status=summary.get("check_status", CheckStatus.SKIPPED),
        check_error=summary.get("check_error"),
        output_directory=path.parent,
        prior_shares={
            name: PriorShare(share["share"], share["causes"], share["where"])
            for name, share in summary["prior"].items()
        },
        own_fits={name: _decode_fit(fit) for name, fit in summary["own_fits"].items()},
        tension=Tension(t["chi_square"], t["degrees"], t["p"], t["misfits"]) if t else None,
        variants={name: _decode_fit(fit) for name, fit in summary["variants"].items()},
    )


def _encode_check(check: Check, failed: bool) -> schema.CheckJson:
    return schema.CheckJson(
        name=check.name,
        sample=check.sample,
        chi_square=check.chi_square,
        degrees=check.degrees,
        p=check.p,
        causes=check.causes,
        failed=failed,
    )


def _encode_tension(tension: Tension) -> schema.TensionJson:
    chi_square, degrees, p, misfits = tension
    return schema.TensionJson(
        flagged=tension.flagged, chi_square=chi_square, degrees=degrees, p=p, misfits=misfits
    )


def _encode_budget(budget: ErrorBudget) -> schema.ErrorBudgetJson:
    return schema.ErrorBudgetJson(
        unit=budget.main.unit,
        median=budget.main.median,
        error=budget.main.sigma,
        spread=budget.spread,
        chance=budget.chance,
        shifts={n: {"sigmas": s.sigmas, "chance": s.chance} for n, s in budget.shifts.items()},
    )


def _encode_fit(fit: AuxiliaryFit) -> schema.AuxiliaryFitJson:
    return schema.AuxiliaryFitJson(
        converged=fit.converged,
        stars=fit.stars,
        quantities=_encode_estimates(fit.quantities),
        quadrature_converged=fit.quadrature_converged,
        has_excess_divergences=fit.has_excess_divergences,
    )


def _decode_fit(fit: schema.AuxiliaryFitJson) -> AuxiliaryFit:
    flags = fit.get("quadrature_converged", True), fit.get("has_excess_divergences", False)
    return AuxiliaryFit(
        fit["converged"], fit["stars"], _decode_estimates(fit["quantities"]), *flags
    )


def _encode_estimates(estimates: dict[str, Estimate]) -> dict[str, schema.EstimateJson]:
    return {
        name: schema.EstimateJson(
            unit=estimate.unit,
            percentiles=dict(zip(_PERCENTILE_KEYS, estimate.percentiles, strict=True)),
            rhat=_encode_float(estimate.rhat),
            ess_bulk=_encode_float(estimate.ess_bulk),
            ess_tail=_encode_float(estimate.ess_tail),
        )
        for name, estimate in estimates.items()
    }


def _decode_estimates(entries: dict[str, schema.EstimateJson]) -> dict[str, Estimate]:
    return {
        name: Estimate(
            entry["unit"],
            tuple(entry["percentiles"][key] for key in _PERCENTILE_KEYS),
            *map(_decode_float, (entry["rhat"], entry["ess_bulk"], entry["ess_tail"])),
        )
        for name, entry in entries.items()
    }


def _encode_float(value: float) -> float | None:
    """JSON has no NaN or infinity, and the R-hat of constant chains is one of them."""
    return value if math.isfinite(value) else None


def _decode_float(value: float | None) -> float:
    return math.nan if value is None else value
