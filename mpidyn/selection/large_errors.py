"""Parallax errors large enough to scatter stars into a sample from any distance."""

import numpy as np
from scipy.special import ndtr

from mpidyn.astro.distance_modulus import modulus_to_distance, modulus_to_parallax
from mpidyn.numerics.arrays import Array
from mpidyn.selection.luminosity import LuminosityFunction
from mpidyn.selection.parallax_errors import ParallaxErrors
from mpidyn.settings.selection import SelectionSettings

_MAX_RELATIVE_ERROR = 0.18  # of the smallest selected parallax
_MIN_OUTLIER_RATIO = 2.5  # to the median error at that magnitude
_SCALE_HEIGHT = 0.3  # kpc; the weights depend on it only through stars far beyond the sample
_MODULI = np.arange(0.0, 15.0, 0.05)
_CHUNK_SIZE = 4096  # stars


def compute_parallax_window(cuts: SelectionSettings, magnitude: Array) -> tuple[Array, Array]:
    """Return the observed parallaxes (mas) that the cuts allow at each magnitude, without dust."""
    low, high = (np.full(len(magnitude), cut) for cut in cuts.parallax or (-np.inf, np.inf))
    if cuts.absolute_magnitude:
        far, near = (modulus_to_parallax(magnitude - cut) for cut in cuts.absolute_magnitude)
        low, high = np.maximum(low, far), np.minimum(high, near)
    return low, high


def find_large_errors(
    cuts: SelectionSettings, magnitude: Array, error: Array, median_error: Array
) -> Array:
    """Return a mask of errors that are atypical and comparable with the lower parallax limit."""
    low = compute_parallax_window(cuts, magnitude)[0]
    is_large = (low > 0) & (error > _MAX_RELATIVE_ERROR * low)
    # A cut in ϖ/σ above 5.5 leaves no such error a chance to scatter a distant star in.
    is_uncut = (cuts.min_parallax_over_error or 0) * _MAX_RELATIVE_ERROR < 1
    return is_large & (error > _MIN_OUTLIER_RATIO * median_error) & is_uncut


def has_large_errors(cuts: SelectionSettings, errors: ParallaxErrors) -> bool:
    if not errors.measurement.is_parallax:  # only a parallax is consistent with any distance
        return False
    m = errors.magnitude
    largest, median = errors.interpolate_percentile(m, 100), errors.interpolate_percentile(m, 50)
    return bool(find_large_errors(cuts, m, largest, median).any())


def compute_selection_volume(
    cuts: SelectionSettings, luminosity: LuminosityFunction, magnitude: Array, error: Array
) -> Array:
    """Return the relative number of selected disc stars at each magnitude and error (mas)."""
    distance = modulus_to_distance(_MODULI)
    shell = distance**2 * -np.expm1(-distance / _SCALE_HEIGHT)
    volumes = []
    for start in range(0, len(magnitude), _CHUNK_SIZE):
        m, sigma = (values[start : start + _CHUNK_SIZE] for values in (magnitude, error))
        low, high = (
            ndtr((1 / distance - limit[:, None]) / sigma[:, None])
            for limit in compute_parallax_window(cuts, m)
        )
        volumes.append((luminosity(m[:, None] - _MODULI) * (low - high)) @ shell)
    return np.concatenate(volumes)
