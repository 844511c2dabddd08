"""Build a FitResult from a run's draws and state."""

from dataclasses import replace

import numpy as np

from mpidyn.analysis.prior_sensitivity import compute_prior_shares
from mpidyn.inference.diagnostics import compute_diagnostics
from mpidyn.inference.refinement import QUADRATURE_TOLERANCE
from mpidyn.inference.sampling_loop import MIN_MOVE_COUNT, RunState
from mpidyn.interfaces.result import (
    PERCENTILES,
    CredibleBand,
    Estimate,
    FitResult,
    QuadratureCheck,
)
from mpidyn.interfaces.sampler import Draws
from mpidyn.interfaces.state_keys import QUADRATURE_SHIFT
from mpidyn.numerics.arrays import Array
from mpidyn.pipeline.model_registry import build_parameter_space, load_model_spec
from mpidyn.settings.common import ModelSettings
from mpidyn.storage.data_files import DataFiles

PROFILE_DRAW_COUNT = 1000
_PRIOR_SHARE_DRAW_COUNT = 20_000


def build_result(settings: ModelSettings, run: RunState, draws: Draws | None) -> FitResult:
    """Return the part of a result that follows from the draws alone."""
    space, walker_count = build_parameter_space(settings), run.state.walker_count
    shift = float(run.state.tuning.get(QUADRATURE_SHIFT, np.nan))
    quadrature = assess_quadrature(run.state.quadrature.level, shift)
    result = FitResult(settings, space, run.outcome, {}, {}, walker_count, {}, quadrature)
    if draws is None or run.draw_count < MIN_MOVE_COUNT * walker_count:
        return result
    values = space.split_by_name(draws.points)
    diagnostics = run.diagnostics if run.is_finished else compute_diagnostics(values, walker_count)
    estimates = {
        name: Estimate.from_draws(unit, values[name], *map(float, diagnostics[name][:3]))
        for name, unit, *_ in space.reported
    }
    posterior, stats = (
        {name: _group_by_walker(array, walker_count) for name, array in arrays.items()}
        for arrays in (values, draws.stats)
    )
    return replace(
        result, posterior=space.stack_arrays(posterior), stats=stats, estimates=estimates
    )


def assess_quadrature(level: int, shift: float) -> QuadratureCheck:
    """`shift` is in posterior standard deviations, and NaN if no finer level was tried."""
    return QuadratureCheck(level, shift, converged=not shift >= QUADRATURE_TOLERANCE)


def attach_profiles(result: FitResult) -> FitResult:
    """Return `result` with the model's derived quantities and their prior sensitivity."""
    space, points, profiles = result.space, result.points(PROFILE_DRAW_COUNT), {}
    if compute := load_model_spec(result.settings.model).compute_derived_quantities:
        # Derived quantities depend on the model's own files, and not on those of the samples.
        checksums = {
            key: digest
            for key, digest in result.checksums.items()
            if key.partition(".")[0] not in (*ModelSettings.model_fields, "sample", "velocities")
        }
        with DataFiles.from_settings(result.settings, checksums).guard_reads():
            profiles = compute(result.settings, points)
    bands = {
        name: CredibleBand(unit, np.percentile(values, PERCENTILES, axis=0), axis)
        for name, (unit, values, axis) in profiles.items()
    }
    draws = space.extract_free_values(result.points(_PRIOR_SHARE_DRAW_COUNT))
    shares = compute_prior_shares(space, draws, points, profiles)
    return replace(result, profiles=bands, prior_shares=shares)


def _group_by_walker(array: Array, walker_count: int) -> Array:
    """Make each walker's trace contiguous, so that adjacent draws show its autocorrelation."""
    by_walker = array.reshape(len(array), -1, walker_count).transpose(0, 2, 1)
    return by_walker.reshape(len(array), -1).copy()
