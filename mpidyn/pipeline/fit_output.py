"""The root rank's steps after sampling: write the result files, and log the results."""

from dataclasses import replace
from pathlib import Path

from mpidyn.analysis.prior_sensitivity import format_prior_verdict
from mpidyn.analysis.systematics import compute_error_budgets
from mpidyn.inference.sampling_loop import RunState, SamplingLoop
from mpidyn.interfaces.result import FitResult, Outcome, StarPosteriors
from mpidyn.interfaces.verdict import format_verdict, get_table_warning
from mpidyn.pipeline.fit_session import FitSession
from mpidyn.pipeline.results import attach_profiles, build_result
from mpidyn.reporting.auxiliary_results import format_auxiliary_summary, format_variants_ecsv
from mpidyn.reporting.plain_text import format_array_table, format_estimates_table
from mpidyn.runtime.log import log_text, logger
from mpidyn.storage import output_directory as files
from mpidyn.storage.fingerprint import get_checksums
from mpidyn.storage.manifest import is_own_file, refuse_foreign_files
from mpidyn.storage.posterior_file import update_verdict, write_posterior
from mpidyn.storage.stars_file import write_stars
from mpidyn.storage.summary_file import write_summary


def write_results(
    session: FitSession, loop: SamplingLoop, run: RunState, stars: StarPosteriors | None
) -> FitResult:
    """Return the result, with its checks pending. Write its files only if the fit has finished."""
    directory, summary = session.job.output_directory, session.setup.summary
    assert summary is not None
    result = replace(
        build_result(session.fit_input.get_value().settings, run, loop.get_reported_draws(run)),
        cuts=summary.cuts,
        notes=summary.notes,
        checksums=get_checksums(session.fingerprint),
        output_directory=directory,
    )
    if run.is_finished:
        result = replace(attach_profiles(result), stars=stars)
        _write_arrays(result, directory)
    session.timer.record_phase("results")
    result = replace(result, timings=session.timer.seconds)
    if run.is_finished:
        _write_summary(result, directory)
    return result


def record_verdict(result: FitResult, directory: Path, truth: dict[str, float]) -> None:
    """Add the verdict of a checked `result` to its files, and log the results."""
    update_verdict(directory / files.POSTERIOR_NAME, result)
    if result.variants:
        files.write_text(directory / files.VARIANTS_NAME, format_variants_ecsv(result))
    _write_summary(result, directory)
    log_estimates(result, truth)
    log_text(f"{format_prior_verdict(result.prior_shares, result.space.fixed)}\n")
    if result.own_fits or result.variants:
        log_text(format_auxiliary_summary(result))
    logger.info(format_verdict(result))
    if result.outcome is Outcome.CHECKS_FAILED:
        logger.info(f"Converged, but did NOT pass its checks. The results are in {directory}")
    elif result.converged:
        logger.info(f"Converged. The results are in {directory}")
    else:
        logger.info(
            f"NOT converged at {result.draws:,} draws per chain. The results so far are in "
            f"{directory}; run again with a larger sampler.max_draws to continue"
        )


def log_estimates(result: FitResult, truth: dict[str, float]) -> None:
    table = format_estimates_table(result.quantities, truth) + format_array_table(result, truth)
    log_text(f"\n{table}\n  {get_table_warning(result)}".rstrip() + "\n")


def _write_arrays(result: FitResult, directory: Path) -> None:
    # These describe the previous draws, and must not outlive them if the run is killed.
    summary_path, variants_path = directory / files.SUMMARY_NAME, directory / files.VARIANTS_NAME
    refuse_foreign_files([summary_path])
    for path in filter(is_own_file, (summary_path, variants_path)):
        path.unlink()
    write_posterior(directory / files.POSTERIOR_NAME, result)
    if result.stars is not None:
        write_stars(directory / files.STARS_NAME, result.stars)


def _write_summary(result: FitResult, directory: Path) -> None:
    """Call it last: summary.json marks the other files as complete."""
    write_summary(directory / files.SUMMARY_NAME, result, compute_error_budgets(result))
