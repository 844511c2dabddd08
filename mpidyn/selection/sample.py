"""Selection of a sample from a catalogue, with the star count after each cut."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from astropy.table import Table

from mpidyn.catalogue.columns import Columns
from mpidyn.catalogue.filter_report import describe_filter_losses
from mpidyn.catalogue.radial_velocities import describe_radial_velocity_use
from mpidyn.catalogue.readers import read_table
from mpidyn.catalogue.row_filter import RowFilter
from mpidyn.catalogue.rows import CatalogueRows
from mpidyn.catalogue.star_catalogue import Catalogue
from mpidyn.errors import InputError
from mpidyn.interfaces.likelihood import CutCount
from mpidyn.numerics.arrays import Array
from mpidyn.selection.cuts import build_cuts, estimate_distance, get_min_parallax_over_error
from mpidyn.selection.dust import extinction_law
from mpidyn.selection.dust.extinction import Dust, MappedDust, load_dust
from mpidyn.selection.sky import SkySelection
from mpidyn.selection.unbound import exclude_unbound_stars
from mpidyn.settings.catalogue import MAX_STARS
from mpidyn.settings.sample import SampleSettings

_MIN_DISTANCE_OVER_ERROR = 2.0  # below it, the quadrature does not resolve a star's distance

__all__ = [
    "SelectedSample",
    "check_distance_errors",
    "get_min_parallax_over_error",
    "select_sample",
]


class SelectedSample(NamedTuple):
    catalogue: Catalogue
    cuts: tuple[CutCount, ...]
    notes: tuple[str, ...]
    sky: SkySelection
    dust: Dust


def select_sample(
    sample: SampleSettings,
    sun_radius: float | None = None,
    table: Table | None = None,
    keep_unbound: bool = False,
) -> SelectedSample:
    """Read, cut and validate a sample's stars.

    `sun_radius` (kpc) selects the disc model, and `table` replaces `catalogue.path`.
    """
    settings, selection = sample.catalogue, sample.selection
    is_full, band = selection.kind == "full", settings.magnitude_band
    if is_full and selection.effective_area is None and sample.dust is None:
        raise InputError(
            'dust.kind is not set: dust removes stars, so set "none", "toy" or "map" under [dust]'
        )
    path = settings.path or Path("the catalogue")
    if table is None:
        if settings.path is None:
            raise InputError("catalogue.path is not set; give the star table under [catalogue]")
        table = read_table(path)
    limits = (selection.min_magnitude, selection.max_magnitude, selection.absolute_magnitude)
    is_photometric = is_full or limits != (None, None, None)
    all_rows = CatalogueRows(Columns(table, settings, path), settings, is_photometric)
    dust = load_dust(sample.dust, band, is_disc=sun_radius is not None)
    sky = SkySelection.from_settings(selection, dust, band)
    if is_full and selection.effective_area and not dust.is_none:
        _require_dust_coverage(all_rows, dust)

    rows, counts, filter_notes = _apply_cuts(sample, all_rows, sky, sun_radius)
    if coloured_dust := _fit_dust_to_colours(sample, rows, dust):
        dust, sky = coloured_dust, replace(sky, dust=coloured_dust)
        if selection.absolute_magnitude:  # the only cut that depends on the coefficient
            rows, counts, filter_notes = _apply_cuts(sample, all_rows, sky, sun_radius)
    if len(rows) > MAX_STARS:
        raise InputError(
            f"{path}: {len(rows):,} stars pass, over the limit of {MAX_STARS:,}; tighten the cuts"
        )
    used = sample.used_velocities
    stars, notes = rows.build_catalogue(used.radial)
    if not keep_unbound:
        stars, unbound_notes = exclude_unbound_stars(stars, used, path)
        if unbound_notes:
            counts.append(CutCount("bound to the Galaxy", len(stars)))
        notes += unbound_notes
    notes.append(describe_radial_velocity_use(stars, used.radial))
    if isinstance(dust, MappedDust) and (is_full or selection.absolute_magnitude):
        notes += dust.describe_use(stars.l, stars.b, estimate_distance(stars))
    return SelectedSample(stars, tuple(counts), (*notes, *filter_notes), sky, dust)


def check_distance_errors(sample: SampleSettings, stars: Catalogue) -> None:
    """Raise InputError if a distance or a modulus of the selected `stars` is too imprecise."""
    is_imprecise = stars.parallax < _MIN_DISTANCE_OVER_ERROR * stars.parallax_error
    if not stars.measurement.is_parallax and (count := np.count_nonzero(is_imprecise)):
        raise InputError(
            f"{sample.catalogue.path}: {count:,} stars have a {stars.measurement.name}_error of "
            f"over {1 / _MIN_DISTANCE_OVER_ERROR:.0%} in distance; check its unit, or set "
            f"selection.min_parallax_over_error to at least {_MIN_DISTANCE_OVER_ERROR:g}"
        )


def _apply_cuts(
    sample: SampleSettings, rows: CatalogueRows, sky: SkySelection, sun_radius: float | None
) -> tuple[CatalogueRows, list[CutCount], list[str]]:
    """Return the selected rows, the count after each cut, and the notes on `catalogue.filter`."""
    settings, counts, notes = sample.catalogue, [CutCount("rows read", len(rows))], []

    def apply_mask(label: str, mask: Array) -> CatalogueRows:
        if not mask.any():
            previous = ", ".join(f"{name}: {count:,}" for name, count in counts)
            raise InputError(
                f'{rows.columns.path}: no star is left after "{label}" ({previous}); check that '
                "cut, and the units of the columns that it uses"
            )
        counts.append(CutCount(label, int(np.count_nonzero(mask))))
        return rows.keep_rows(mask)

    for label, is_present in rows.find_complete_rows().items():
        rows = apply_mask(f"with {label}", is_present[rows.index])
    for label, predicate in build_cuts(sample.selection, sky, sky.dust, sun_radius).items():
        rows = apply_mask(label, predicate(rows))
    if settings.filter:  # last, so that its notes describe the otherwise selected stars
        row_filter = RowFilter(settings.filter, rows.columns, settings.magnitude_column)
        terms = row_filter.evaluate_terms(rows.index)
        mask = np.logical_and.reduce([term.kept for term in terms])
        is_full = sample.selection.kind == "full"
        notes = describe_filter_losses(terms, rows.b, rows.magnitude, is_full)
        rows = apply_mask(f"filter {' '.join(settings.filter.split())}", mask)
    return rows, counts, notes


def _fit_dust_to_colours(sample: SampleSettings, rows: CatalogueRows, dust: Dust) -> Dust | None:
    """Return `dust` with the default coefficient for the colours of `rows`, if that applies."""
    band = sample.catalogue.magnitude_band
    is_default = sample.dust is not None and sample.dust.coefficient is None
    if not (is_default and band and isinstance(dust, MappedDust) and dust.map.unit):
        return None
    if not extinction_law.is_colour_dependent(band):
        return None
    if (colour := extinction_law.read_colours(rows.columns)) is None:
        return None
    reddening = dust.map.compute_reddening(rows.l, rows.b, estimate_distance(rows))
    estimate = extinction_law.estimate_sample_coefficient(
        dust.map.unit, band, colour[rows.index], reddening
    )
    if estimate is None:
        return None
    origin = f"for band {band} and the stars' colours (mean intrinsic BP − RP {estimate[1]:.2f})"
    # Rounding keeps the fit independent of the summation order, and the logged value exact.
    return replace(dust, coefficient=round(estimate[0], 3), coefficient_origin=origin)


def _require_dust_coverage(rows: CatalogueRows, dust: Dust) -> None:
    rows = rows.keep_rows(rows.find_complete_rows()["astrometry"])
    if outside_count := np.count_nonzero(~dust.covers_directions(rows.l, rows.b)):
        raise InputError(
            f"{rows.columns.path}: {outside_count:,} stars lie off the dust map, and a table of "
            "the effective area cannot account for their loss; give a map that covers them, or "
            "remove selection.effective_area and give all the cuts"
        )
