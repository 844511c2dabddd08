"""Read the result of a run that has finished, has stopped or is still running."""

from dataclasses import replace
from pathlib import Path

from mpidyn.errors import InputError
from mpidyn.inference.sampling_loop import RunState
from mpidyn.interfaces.result import CheckStatus, FitResult, Outcome
from mpidyn.interfaces.verdict import apply_checks
from mpidyn.pipeline import model_registry
from mpidyn.pipeline.mock_catalogue import get_fitted_settings
from mpidyn.pipeline.model_settings import read_settings
from mpidyn.pipeline.results import assess_quadrature, attach_profiles, build_result
from mpidyn.settings.common import ModelSettings
from mpidyn.storage import output_directory as files
from mpidyn.storage.checkpoint import Checkpoint, read_latest_checkpoint
from mpidyn.storage.fingerprint import get_checksums
from mpidyn.storage.posterior_file import read_posterior
from mpidyn.storage.stars_file import read_stars
from mpidyn.storage.summary_file import read_summary


def read(folder: str | Path) -> FitResult:
    """Return a run's latest result. It needs no MPI, and does not disturb a running fit."""
    directory = Path(folder)  # the parameter's name is public
    if not (directory / files.INPUT_NAME).is_file():
        raise InputError(f"{directory} is not a run directory: it has no {files.INPUT_NAME}")
    settings = get_fitted_settings(read_settings(directory / files.INPUT_NAME), directory)
    checkpoint = read_latest_checkpoint(directory)
    if (directory / files.SUMMARY_NAME).exists() and (directory / files.POSTERIOR_NAME).exists():
        result = _read_result_files(settings, directory)
        if checkpoint is None or checkpoint.final_draw_count == result.draws:
            return result
    if checkpoint is None:
        raise InputError(f"{directory} has no checkpoint yet; wait for one (see checkpoint.every)")
    return _convert_checkpoint(settings, checkpoint, directory)


def _read_result_files(settings: ModelSettings, directory: Path) -> FitResult:
    space = model_registry.build_parameter_space(settings)
    arrays = read_posterior(directory / files.POSTERIOR_NAME)
    result = read_summary(directory / files.SUMMARY_NAME, settings, space, arrays)
    if (directory / files.STARS_NAME).exists():
        result = replace(result, stars=read_stars(directory / files.STARS_NAME))
    result = replace(result, quadrature=assess_quadrature(*result.quadrature[:2]))
    if result.check_status is CheckStatus.PENDING:
        return replace(result, outcome=Outcome.UNFINISHED)
    return apply_checks(result, result.checks, result.check_error)


def _convert_checkpoint(
    settings: ModelSettings, checkpoint: Checkpoint, directory: Path
) -> FitResult:
    result = replace(
        build_result(settings, RunState(checkpoint.state, checkpoint.draws), checkpoint.draws),
        cuts=checkpoint.cuts,
        notes=checkpoint.notes,
        timings=checkpoint.timings,
        checksums=get_checksums(checkpoint.fingerprint),
        output_directory=directory,
    )
    return attach_profiles(result) if result.draws else result
