"""The sky mask of Widmark & Monari §2.3.1, on Galactic HEALPix pixels in RING order."""

from typing import NamedTuple

import healpy
import numpy as np

from mpidyn.astro import healpix
from mpidyn.catalogue.columns import Columns
from mpidyn.catalogue.positions import SkyPositions
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array
from mpidyn.preprocessing.settings import CompletenessStep

_MAX_COUNT_RATIO = 1.1  # photometric scatter cannot raise counts further above the reference's


class SkyStars(NamedTuple):
    """The rows of a table that have a position and a magnitude."""

    row: Array
    pixel: Array
    magnitude: Array
    nside: int

    @classmethod
    def from_columns(
        cls, columns: Columns, magnitude: str, nside: int, usable: Array | bool = True
    ) -> SkyStars:
        m = columns.read_numbers(magnitude, "mag")
        pixel = healpix.find_pixels(
            nside, *SkyPositions.from_columns(columns).convert_to_galactic()
        )
        row = np.flatnonzero(np.isfinite(m) & (pixel >= 0) & usable)
        return cls(row, pixel[row], m[row], nside)

    def select_magnitudes(self, low: float, high: float) -> SkyStars:
        inside = (self.magnitude >= low) & (self.magnitude <= high)
        return SkyStars(self.row[inside], self.pixel[inside], self.magnitude[inside], self.nside)

    def count_per_pixel(self) -> Array:
        return np.bincount(self.pixel, minlength=12 * self.nside**2)


class SkyMask(NamedTuple):
    nside: int
    ratio: Array  # the survey's star count over the reference's, in each pixel
    rules: dict[str, Array]  # the cumulative mask after each rule, by the rule's description
    kept: Array


def compute_sky_mask(
    stars: SkyStars, reference: SkyStars, observations: Array | None, step: CompletenessStep
) -> SkyMask:
    """Apply the three rules. A pixel without reference stars is masked."""
    observed = stars.select_magnitudes(*step.mask_magnitudes).count_per_pixel()
    expected = reference.select_magnitudes(*step.mask_magnitudes).count_per_pixel()
    if not 0 < observed.sum() <= _MAX_COUNT_RATIO * expected.sum():
        raise InputError(
            f"{step.catalogue} has {observed.sum():,} stars within --mask-magnitudes, and "
            f"{step.reference} has {expected.sum():,}; give the more complete catalogue second, "
            "and magnitudes that both cover"
        )
    neighbours = healpy.get_all_neighbours(stars.nside, np.arange(len(observed)))

    def sum_neighbours(values: Array) -> Array:
        return np.where(neighbours >= 0, values[neighbours], 0).sum(axis=0)

    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.where(expected > 0, observed / expected, np.nan)
        area_ratio = (observed + sum_neighbours(observed)) / (expected + sum_neighbours(expected))
    masked = ~((ratio >= step.min_ratio) & (area_ratio >= step.min_area_ratio))
    rules = {"too few of the reference's stars": masked}
    if observations is not None:
        sparse = np.zeros(len(observed), bool)
        for level, minimum in zip(step.percentiles, step.min_observations, strict=True):
            percentile = compute_pixel_percentile(stars.pixel, observations, level, len(sparse))
            sparse |= percentile < minimum
        masked = rules["too few observations"] = masked | sparse | (sum_neighbours(sparse) > 0)
    masked = rules["small islands"] = masked | (sum_neighbours(masked) >= step.island)
    if masked.all():
        fractions = ", ".join(f"{rule}: {mask.mean():.0%}" for rule, mask in rules.items())
        raise InputError(
            f"{step.catalogue}: the whole sky is masked ({fractions}); lower --min-ratio, "
            "--min-area-ratio, --min-observations or --nside"
        )
    return SkyMask(stars.nside, ratio, rules, ~masked)


def compute_pixel_percentile(pixel: Array, values: Array, level: float, pixel_count: int) -> Array:
    """Return np.percentile of the finite `values` in each pixel, or NaN if there are none."""
    pixel, values = pixel[np.isfinite(values)], values[np.isfinite(values)]
    count = np.bincount(pixel, minlength=pixel_count)
    if not len(values):
        return np.full(pixel_count, np.nan)
    index = np.cumsum(count) - count + level / 100 * (count - 1)
    ordered = values[np.lexsort((values, pixel))]
    return np.where(count > 0, np.interp(index, np.arange(len(ordered)), ordered), np.nan)
