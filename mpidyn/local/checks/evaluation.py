"""Chi-square statistics of each sample against its predictions."""

from typing import cast

import numpy as np

from mpidyn.analysis import chi_square
from mpidyn.analysis.chi_square import compare_counts, compute_quantile_edges, find_bins
from mpidyn.interfaces.checks import Check
from mpidyn.interfaces.model import CheckResults
from mpidyn.interfaces.result import FitResult
from mpidyn.local.checks.prediction import SamplePrediction, VelocityPrediction, predict_samples
from mpidyn.local.settings import LocalSettings
from mpidyn.predictive.counts import (
    check_magnitudes,
    choose_bin_count,
    compute_height_edges,
    count_sky_cells,
)
from mpidyn.predictive.outcomes import (
    CAUSE_DF_FORM,
    CAUSE_DISEQUILIBRIUM,
    CAUSE_DUST,
    CAUSE_INCOMPLETENESS,
    CAUSE_LUMINOSITY,
    build_check,
    merge_checks,
)
from mpidyn.predictive.preparation import draw_check_point
from mpidyn.predictive.proper_motion_convention import check_proper_motion_convention
from mpidyn.predictive.velocity_tails import check_velocity_tails


def compute_checks(result: FitResult) -> CheckResults:
    settings = cast(LocalSettings, result.settings)
    predictions = predict_samples(settings, *draw_check_point(result))
    checks = tuple(
        check._replace(sample=prediction.sample.name if len(predictions) > 1 else "")
        for prediction in predictions
        for check in _check_sample(prediction)
    )
    return CheckResults(checks, predictions)


def _check_sample(prediction: SamplePrediction) -> list[Check]:
    stars, checks = prediction.selected.catalogue, []
    if heights := prediction.heights:
        edges = compute_quantile_edges(heights.observed, choose_bin_count(len(stars), 30, 60))
        profile = compare_counts(*heights.count_by_bin(edges))
        checks += build_check("counts against height", profile, CAUSE_DUST, CAUSE_DISEQUILIBRIUM)
        asymmetry = compare_counts(*heights.count_by_hemisphere()[1:])
        causes = CAUSE_DISEQUILIBRIUM, CAUSE_DUST
        checks += build_check("north against south, counts", asymmetry, *causes)
    if mock := prediction.mock:
        sky = count_sky_cells(stars, mock).statistic
        checks += build_check("counts across the sky", sky, CAUSE_DUST, CAUSE_INCOMPLETENESS)
        checks += check_magnitudes(stars, mock, CAUSE_LUMINOSITY, CAUSE_DUST)
    checks += _check_velocities(prediction.velocities) if prediction.velocities else []
    catalogue_checks = check_proper_motion_convention(stars) + check_velocity_tails(stars)
    return merge_checks(checks, catalogue_checks)


def _check_velocities(velocities: VelocityPrediction) -> list[Check]:
    (z, observed, replicates), causes = velocities, (CAUSE_DISEQUILIBRIUM, CAUSE_DF_FORM)
    scores = chi_square.compute_rank_scores(observed, replicates)
    layer = find_bins(abs(z), compute_height_edges(abs(z), 5))
    edges = compute_quantile_edges(replicates, choose_bin_count(len(z), 40, 60))
    bins = (find_bins(w.ravel(), edges) for w in (observed, replicates))
    distribution = compare_counts(*(np.bincount(i, minlength=len(edges) - 1) for i in bins))
    asymmetry = chi_square.contrast_scores(scores[:, :2], layer, z > 0)
    checks = build_check("distribution of W", distribution, *causes)
    checks += build_check("W against height", chi_square.compare_scores(scores, layer), *causes)
    return checks + build_check("north against south, velocities", asymmetry, CAUSE_DISEQUILIBRIUM)
