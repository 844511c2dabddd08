"""`prepare luminosity`: a luminosity function from isochrones or from nearby stars."""

from pathlib import Path

import numpy as np

from mpidyn.astro.distance_modulus import distance_to_modulus
from mpidyn.catalogue.columns import Columns
from mpidyn.catalogue.readers import read_table
from mpidyn.catalogue.row_filter import RowFilter
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array
from mpidyn.preprocessing.luminosity.isochrones import get_band_name, read_isochrones
from mpidyn.preprocessing.luminosity.population import StarFormationHistory, synthesize_population
from mpidyn.preprocessing.output_files import create_outputs
from mpidyn.preprocessing.settings import LuminosityStep
from mpidyn.reporting.plots.selection import plot_luminosity
from mpidyn.reporting.plots.style import save_figure
from mpidyn.selection.luminosity import LuminosityFunction
from mpidyn.settings.catalogue import CatalogueSettings

_CATALOGUE_OPTIONS = ("catalogue", "magnitude", "filter", "min_parallax", "complete")
_MAX_ABS_MAGNITUDE = 25.0  # beyond it are placeholders, and stars obscured by their own dust


def prepare_luminosity_function(step: LuminosityStep, provenance: dict[str, str]) -> None:
    with create_outputs(step, (".ecsv",)) as (table_path, figure_path):
        if step.isochrones:
            step.reject_options("--isochrones", *_CATALOGUE_OPTIONS)
            magnitude, weight, band = _synthesize_stars(step)
        elif step.catalogue:
            step.allow_only_options("--catalogue", "band", "smoothing", *_CATALOGUE_OPTIONS)
            magnitude, weight, band = _weight_catalogue_stars(step, step.catalogue)
        else:
            raise InputError("give --isochrones or --catalogue")
        kept = abs(magnitude) < _MAX_ABS_MAGNITUDE
        if not kept.any():
            raise InputError(f"{step.catalogue or step.isochrones[0]}: no star passes the cuts")
        magnitude, weight = magnitude[kept], weight[kept]
        function = LuminosityFunction.from_stars(magnitude, weight, band, step.smoothing)
        values = ", ".join(f"{value:.2f}" for value in function.compute_quantile([0.05, 0.5, 0.95]))
        print(f"5, 50 and 95% of the stars are brighter than M_{band} = {values}")
        function.write(table_path, **provenance)
        save_figure(plot_luminosity(function), figure_path)


def _synthesize_stars(step: LuminosityStep) -> tuple[Array, Array, str]:
    """Return the absolute magnitudes, weights and band of the model stars that pass the cuts."""
    if step.band is None:
        raise InputError("--isochrones requires --band, such as G or V")
    if step.history:
        step.reject_options("--history", "ages", "timescale")
        history = StarFormationHistory.from_file(step.history)
    else:
        age = np.linspace(*step.ages, 1001)
        history = StarFormationHistory(age, np.exp((age - age[-1]) / (step.timescale or np.inf)))
    isochrones = read_isochrones(step.isochrones, step.metallicity)
    population = synthesize_population(isochrones, history)

    def read_magnitudes(band: str) -> Array:
        print(f'band {band} is read from column "{(name := isochrones.find_band_column(band))}"')
        return population.interpolate_column(isochrones.read_values(name))

    kept = np.ones(len(population.weight), bool)
    if (step.min_colour, step.max_colour) != (None, None):
        blue, red = map(read_magnitudes, step.colour)
        kept &= _is_between(blue - red, step.min_colour, step.max_colour)
    if step.min_temperature or step.max_temperature:
        temperature = 10 ** population.interpolate_column(isochrones.read_values("logTe"))
        kept &= _is_between(temperature, step.min_temperature, step.max_temperature)
    return read_magnitudes(step.band)[kept], population.weight[kept], get_band_name(step.band)


def _weight_catalogue_stars(step: LuminosityStep, path: Path) -> tuple[Array, Array, str]:
    """Return the absolute magnitudes, the weights 1/V_max (pc⁻³; Schmidt 1968) and the band."""
    settings = CatalogueSettings(magnitude=step.magnitude, band=step.band)
    columns = Columns(read_table(path), settings, path)
    m = columns.read_numbers(settings.magnitude_column, "mag")
    parallax, band = columns.read_numbers("parallax"), settings.magnitude_band
    if band is None:
        raise InputError(f'{path}: the band of "{step.magnitude}" is not known; give --band')
    valid = np.isfinite(m) & (parallax > 0)
    kept = valid & (parallax >= step.min_parallax) & _is_between(m, *step.complete or (None, None))
    if step.filter:
        try:
            row_filter = RowFilter(step.filter, columns, settings.magnitude_column)
            for term in row_filter.evaluate_terms(np.arange(len(m))):
                kept &= term.kept
        except InputError as error:
            raise InputError(str(error).replace("catalogue.filter", "--filter")) from error
    if kept.sum() < 100:
        raise InputError(
            f"{path}: only {kept.sum()} stars pass --min-parallax {step.min_parallax:g}, "
            "--complete and --filter; at least 100 are required"
        )
    # The limits are the survey's, so they ignore the filter. The margin keeps every V_max positive.
    bright, faint = step.complete or (m[valid].min() - 0.01, m[valid].max() + 0.01)
    radius = 1000 / max(step.min_parallax, parallax[valid].min())
    m, distance = m[kept], 1000 / parallax[kept]
    inner = (distance * 10 ** ((bright - m) / 5)) ** 3
    volume = np.minimum(distance * 10 ** ((faint - m) / 5), radius) ** 3 - inner
    print(
        f"{len(m):,} stars within {radius:.0f} pc, assumed complete from magnitude {bright:.1f} to "
        f"{faint:.1f}; mean V/Vmax = {np.mean((distance**3 - inner) / volume):.2f} (expected 0.5)"
    )
    return m - distance_to_modulus(distance / 1000), 3 / (4 * np.pi * volume), band


def _is_between(values: Array, low: float | None, high: float | None) -> Array:
    low, high = -np.inf if low is None else low, np.inf if high is None else high
    return (values > low) & (values < high)
