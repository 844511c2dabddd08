"""The estimate of g(σ, m) from a sample, corrected for the selection on the parallax error."""

import numpy as np

from mpidyn.catalogue.star_catalogue import Catalogue
from mpidyn.errors import InputError
from mpidyn.selection.large_errors import (
    compute_parallax_window,
    compute_selection_volume,
    find_large_errors,
)
from mpidyn.selection.luminosity import load_luminosity
from mpidyn.selection.parallax_errors import ParallaxErrors
from mpidyn.selection.sample import select_sample
from mpidyn.selection.truncation import compute_edge_fraction, compute_truncation_weights
from mpidyn.settings.sample import SampleSettings
from mpidyn.settings.selection import SelectionSettings

_OFFSET_TOLERANCE = 0.1  # mas: the parallax offset may have been added after the file was cut
_NEGLIGIBLE_VOLUME_LOSS = 0.01
_MAX_EDGE_FRACTION, _MAX_MEAN_EDGE_FRACTION = 0.2, 0.1
_EDGE_MARGIN = 1.1  # a star within this factor of the cut in relative error is at its edge
_ROUNDED_MARGIN = 0.98  # rounded values may fail the cut that their file was made with
_MIN_WEIGHT = 0.05  # a star of less weight must not extend the range of magnitudes
_NEGLIGIBLE_WEIGHT = 0.5  # rare errors with weights above this do not measurably move a fit


def estimate_parallax_errors(
    sample: SampleSettings, stars: Catalogue, sun_radius: float | None = None
) -> ParallaxErrors:
    """Return `selection.parallax_errors`, or g(σ, m) of the selected `stars` before any ϖ/σ cut.

    Stars that fail the cut are used if the file has them; a cut of the file itself is inverted.
    `sun_radius` (kpc) selects the disc model.
    """
    cuts = sample.selection
    if cuts.parallax_errors:
        return ParallaxErrors.read(cuts.parallax_errors, stars.band, stars.measurement)
    if not stars.measurement.is_parallax:
        return _estimate_distance_errors(sample, stars, sun_radius)
    if ratio := cuts.min_parallax_over_error:
        stars = _select_with_cuts(sample, sun_radius, min_parallax_over_error=None)
        if not np.all(stars.parallax + _OFFSET_TOLERANCE > ratio * stars.parallax_error):
            ratio = float(np.min(stars.parallax / stars.parallax_error))  # any weaker cut
        if ratio > 0 and _compute_volume_loss(cuts, stars, ratio) > _NEGLIGIBLE_VOLUME_LOSS:
            return _invert_truncation(sample, stars, ratio, sun_radius)
    return _estimate_volume_weighted(sample, stars, sun_radius)


def _estimate_distance_errors(
    sample: SampleSettings, stars: Catalogue, sun_radius: float | None
) -> ParallaxErrors:
    """Return g of distances or moduli. A cut of the file in relative error cannot be inverted."""
    if ratio := sample.selection.min_parallax_over_error:
        stars = _select_with_cuts(sample, sun_radius, min_parallax_over_error=None)
        margin = stars.parallax / (ratio * stars.parallax_error)
        is_truncated = margin.min() > _ROUNDED_MARGIN and margin.max() > _EDGE_MARGIN**2
        if is_truncated and np.mean(margin < _EDGE_MARGIN) > _NEGLIGIBLE_VOLUME_LOSS:
            raise InputError(
                f"{sample.catalogue.path}: the file was already cut at a distance of {ratio:g} "
                "errors, so the fraction of stars that this cut removes is unknown; give the stars "
                "before that cut, or selection.parallax_errors, or fit "
                'selection.kind = "velocities" (or remove selection.min_parallax_over_error, if '
                "the file has no such cut)"
            )
    return ParallaxErrors.from_catalogue(
        stars.magnitude, stars.error_scale, measurement=stars.measurement
    )


def _select_with_cuts(
    sample: SampleSettings, sun_radius: float | None, **cuts: float | None
) -> Catalogue:
    selection = sample.selection.model_copy(update=cuts)
    return select_sample(sample.model_copy(update={"selection": selection}), sun_radius).catalogue


def _compute_volume_loss(cuts: SelectionSettings, stars: Catalogue, ratio: float) -> float:
    """Return the mean fraction of the stars' volume that ϖ/σ > `ratio` removes."""
    min_parallax = np.maximum(compute_parallax_window(cuts, stars.magnitude)[0], 0)
    return 1 - np.mean(np.minimum(min_parallax / (ratio * stars.parallax_error), 1) ** 3)


def _invert_truncation(
    sample: SampleSettings, stars: Catalogue, ratio: float, sun_radius: float | None
) -> ParallaxErrors:
    """Weight all the file's stars of these magnitudes: the nearest retain the largest errors."""
    stars = _select_with_cuts(
        sample,
        sun_radius,
        parallax=None,
        absolute_magnitude=None,
        min_radius=None,
        min_parallax_over_error=ratio,
        min_magnitude=stars.magnitude.min(),
        max_magnitude=stars.magnitude.max() + 1e-6,
    )
    columns = stars.magnitude, stars.parallax, stars.parallax_error
    weights = compute_truncation_weights(*columns, ratio)
    edge_fraction = compute_edge_fraction(*columns, ratio)
    # A disc sample is limited by this cut, so its faintest few stars are always at the edge.
    if (
        edge_fraction.mean() > _MAX_MEAN_EDGE_FRACTION
        if sun_radius
        else edge_fraction.max() > _MAX_EDGE_FRACTION
    ):
        raise InputError(
            f"{sample.catalogue.path}: every star has a parallax of over {ratio:g} errors, and too "
            "few are near enough to show the errors that this cut removed; give the stars before "
            "that cut, or nearer and fainter ones too, or selection.parallax_errors, or fit "
            'selection.kind = "velocities" (or remove selection.min_parallax_over_error, if the '
            "file has no such cut)"
        )
    return ParallaxErrors.from_catalogue(stars.magnitude, stars.parallax_error, weights)


def _estimate_volume_weighted(
    sample: SampleSettings, stars: Catalogue, sun_radius: float | None
) -> ParallaxErrors:
    """Weight large errors by the inverse of their selection volume, relative to the median's.

    They scatter distant stars past a parallax limit, and so are over-represented in the sample.
    """
    cuts, m, error = sample.selection, stars.magnitude, stars.parallax_error
    errors = ParallaxErrors.from_catalogue(m, error)
    # The trend beyond the outermost bins' centres may be that of the large errors themselves.
    clipped = np.clip(m, *errors.magnitude.take([1, -2], mode="wrap"))
    median = errors.interpolate_percentile(clipped, 50)
    large = find_large_errors(cuts, m, error, median)
    if not large.any():
        return errors
    luminosity = load_luminosity(cuts.luminosity, stars.band, "ob" if sun_radius else "field")
    systematic = sample.catalogue.parallax_systematic
    typical_volume, volume = (
        compute_selection_volume(cuts, luminosity, m[large], np.hypot(sigma[large], systematic))
        for sigma in (median, error)
    )
    ratio = typical_volume / (volume + np.finfo(float).tiny)
    if ratio.min() > _NEGLIGIBLE_WEIGHT:
        return errors
    weights = np.ones(len(stars))
    weights[large] = np.minimum(ratio, 1)
    kept = weights > _MIN_WEIGHT
    return ParallaxErrors.from_catalogue(m[kept], error[kept], weights[kept])
