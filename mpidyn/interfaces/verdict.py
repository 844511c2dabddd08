"""The verdict of a fit, from its posterior predictive checks and its numerical checks."""

from dataclasses import replace

from mpidyn.interfaces import checks as predictive
from mpidyn.interfaces.checks import Check
from mpidyn.interfaces.result import AuxiliaryFit, CheckStatus, FitResult, Outcome
from mpidyn.interfaces.sampler import MAX_DIVERGENCE_RATE, has_excess_divergences

_TABLE_WARNINGS = {
    CheckStatus.PASSED: "",
    CheckStatus.FAILED: "FAILED checks of the fit: these values may be wrong.",
    CheckStatus.ERROR: "NOT checked, because of an error: these values may be wrong.",
    CheckStatus.SKIPPED: "Not checked against the stars.",
    CheckStatus.PENDING: "Not checked against the stars yet.",
}


def apply_checks(
    result: FitResult, checks: tuple[Check, ...], error: str | None = None
) -> FitResult:
    """Return `result` with `checks`, and the `check_status` and `outcome` that follow from them.

    `error` describes the exception that prevented the checks. Empty `checks` with no `error` means
    that they were skipped; an unconverged quadrature and divergences fail even then.
    """
    result = replace(result, checks=checks, check_error=error)
    if list_failed_checks(result):
        status = CheckStatus.FAILED
    elif error:
        status = CheckStatus.ERROR
    else:
        status = CheckStatus.PASSED if checks else CheckStatus.SKIPPED
    outcome = result.outcome
    if result.converged:
        outcome = Outcome.CHECKS_FAILED if status.is_failure else Outcome.CONVERGED
    return replace(result, check_status=status, outcome=outcome)


def list_failed_checks(result: FitResult) -> list[str]:
    """Return the title of each failed check, numerical checks first."""
    predictive_titles = [check.title for check in predictive.select_failed_checks(result.checks)]
    return [
        *_list_quadrature_failures(result),
        *_list_divergence_failures(result),
        *predictive_titles,
    ]


def format_verdict(result: FitResult) -> str:
    """Return the verdict as text, without a final full stop."""
    if result.check_error:
        verdict = (
            f"The checks of the fit could NOT be computed ({result.check_error}), so the values "
            "may be wrong. Correct the cause and repeat the run command"
        )
    elif result.check_status is CheckStatus.PENDING:
        verdict = "The model has NOT been checked against the stars yet"
    else:
        verdict = predictive.format_verdict(result.checks)
    if titles := _list_divergence_failures(result):
        verdict = (
            f"The fit FAILS a sampler check: more than {MAX_DIVERGENCE_RATE:.0%} of the "
            f"trajectories diverged ({'; '.join(titles)}), so the draws may miss part of the "
            "posterior. Narrow the priors, fix poorly constrained parameters, or try another "
            f"sampler.kind. {verdict}"
        )
    if not (titles := _list_quadrature_failures(result)):
        return verdict
    if not result.quadrature.converged:
        titles[0] += f", by {result.quadrature.shift:.2f} sigma"
    return (
        f"The fit FAILS a numerical check: the finest quadrature level still shifts a parameter "
        f"({'; '.join(titles)}), so the values may be wrong, not only their errors. {verdict}"
    )


def get_table_warning(result: FitResult) -> str:
    """Return the sentence that marks a table of `result`; empty if all checks passed."""
    return _TABLE_WARNINGS[result.check_status]


def get_verdict_fields(result: FitResult) -> dict[str, str]:
    """Return the fields that record the verdict in the metadata of every result file."""
    return {"check_status": result.check_status.value, "verdict": format_verdict(result)}


def _list_quadrature_failures(result: FitResult) -> list[str]:
    fits = _get_auxiliary_fits(result).items()
    titles = [f"quadrature in {name}" for name, fit in fits if not fit.quadrature_converged]
    return ["quadrature"] * (not result.quadrature.converged) + titles


def _list_divergence_failures(result: FitResult) -> list[str]:
    fits = _get_auxiliary_fits(result).items()
    titles = [f"divergences in {name}" for name, fit in fits if fit.has_excess_divergences]
    return ["divergences"] * has_excess_divergences(result.stats) + titles


def _get_auxiliary_fits(result: FitResult) -> dict[str, AuxiliaryFit]:
    kinds = ("sample", result.own_fits), ("variant", result.variants)
    return {f"{kind} {name}": fit for kind, fits in kinds for name, fit in fits.items()}
