"""`prepare completeness`: a survey against a reference catalogue, or a gaiaunlimited map."""

from pathlib import Path

import numpy as np

from mpidyn.catalogue.columns import Columns
from mpidyn.catalogue.readers import read_table
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array
from mpidyn.preprocessing.completeness.fit import build_knots, fit_completeness, tabulate_query
from mpidyn.preprocessing.completeness.mask import SkyStars, compute_sky_mask
from mpidyn.preprocessing.completeness.plots import plot_survey
from mpidyn.preprocessing.external_maps import create_external_map
from mpidyn.preprocessing.output_files import create_outputs
from mpidyn.preprocessing.settings import CompletenessStep
from mpidyn.reporting.plots.selection import plot_completeness
from mpidyn.reporting.plots.style import save_figure
from mpidyn.selection.completeness import check_completeness_size
from mpidyn.selection.parallax_errors import ParallaxErrors
from mpidyn.settings.catalogue import CatalogueSettings

_CCDS_PER_TRANSIT = 9
_IMPORT_OPTIONS = ("option", "import_magnitudes")


def prepare_completeness(step: CompletenessStep, provenance: dict[str, str]) -> None:
    history = "; ".join(provenance.values())
    if step.gaiaunlimited and not step.catalogue:
        step.allow_only_options("--gaiaunlimited", "gaiaunlimited", "nside", *_IMPORT_OPTIONS)
        with create_outputs(step, (".fits",)) as (map_path, figure_path):
            package = "gaiaunlimited.selectionfunctions"
            query = create_external_map(package, step.gaiaunlimited, step.option).query
            completeness = tabulate_query(query, step.nside or 64, step.import_magnitudes)
            completeness.write(map_path, history)
            save_figure(plot_completeness(completeness), figure_path)
    elif step.catalogue and step.reference and not step.gaiaunlimited:
        step.reject_options("a catalogue and its reference", *_IMPORT_OPTIONS)
        _fit_survey(step, step.catalogue, step.reference, history)
    else:
        raise InputError("give either a catalogue and a reference catalogue, or --gaiaunlimited")


def _fit_survey(step: CompletenessStep, path: Path, reference_path: Path, history: str) -> None:
    nside, knots = step.nside or 16, build_knots(step.fit_magnitudes, step.step)
    check_completeness_size(nside, len(knots) + 2, "--nside")
    settings = CatalogueSettings(magnitude=step.magnitude, band=step.band)
    reference_magnitude = step.reference_magnitude or step.magnitude
    reference_settings = CatalogueSettings(magnitude=reference_magnitude, band=step.band)
    band, reference_column = settings.magnitude_band, reference_settings.magnitude_column
    if band and reference_settings.magnitude_band not in (None, band):
        raise InputError(f"{reference_path}: expected magnitudes in band {band}, as in {path}")
    with create_outputs(step, (".fits",), "_errors.ecsv") as (map_path, figure_path, errors_path):
        columns = Columns(read_table(path), settings, path)
        reference_columns = Columns(read_table(reference_path), reference_settings, reference_path)
        error = columns.read_numbers("parallax_error")
        # No fit can use a star without a parallax, so it counts as undetected.
        stars = SkyStars.from_columns(columns, settings.magnitude_column, nside, error > 0)
        reference = SkyStars.from_columns(reference_columns, reference_column, nside)
        observations = _read_observation_counts(columns, step.observations, stars)
        mask = compute_sky_mask(stars, reference, observations, step)
        for rule, masked in mask.rules.items():
            print(f"{masked.mean():7.1%} of the sky masked after: {rule}")
        fit = fit_completeness(stars, reference, mask.kept, step, band)
        low, high = step.fit_magnitudes
        used = mask.kept[stars.pixel] & (stars.magnitude >= low) & (stars.magnitude <= high)
        errors = ParallaxErrors.from_catalogue(stars.magnitude[used], error[stars.row[used]])
        print(f"{np.count_nonzero(used):,} stars fitted, at magnitudes {low:g} to {high:g}")
        fit.map.write(map_path, history)
        errors.write(errors_path, band, history=history)
        save_figure(plot_survey(mask, fit, errors), figure_path)


def _read_observation_counts(columns: Columns, name: str | None, stars: SkyStars) -> Array | None:
    """Default to transits, since TGAS's CCD counts are far above the paper's thresholds."""
    if name:
        return None if name.lower() == "none" else columns.read_numbers(name)[stars.row]
    for column, divisor in (("transits", 1), ("astrometric_n_good_obs_al", _CCDS_PER_TRANSIT)):
        if columns.find_column(column):
            return columns.read_numbers(column)[stars.row] / divisor
    raise InputError(
        f'{columns.path}: no column "transits" or "astrometric_n_good_obs_al"; name the count of '
        "observations with --observations, or skip that rule with --observations none"
    )
