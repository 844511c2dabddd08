"""The options of each `prepare` step. A field's docstring is its --help text."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from mpidyn.errors import InputError
from mpidyn.settings.fields import Interval, NonNegative, Positive, SettingsTable


def format_flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def _check_power_of_two(value: int) -> int:
    if value & (value - 1):
        raise ValueError("expected a power of 2")
    return value


Nside = Annotated[int, Field(ge=1, le=4096), AfterValidator(_check_power_of_two)]
Percent = Annotated[float, Field(ge=0, le=100)]


class PreprocessingStep(SettingsTable):
    output: Path
    """The file to write. A figure is written to a PNG file with the same stem."""
    overwrite: bool = False
    """Replace existing files."""
    credit: str | None = None
    """Credit for the source data, stored in the output file."""

    def reject_options(self, source: str, *keys: str) -> None:
        """Raise InputError if one of `keys`, which `source` would ignore, is set."""
        for key in filter(self.model_fields_set.__contains__, keys):
            raise InputError(f"{format_flag(key)} does not apply to {source}; remove it")

    def allow_only_options(self, source: str, *keys: str) -> None:
        allowed = {*PreprocessingStep.model_fields, *keys}
        self.reject_options(source, *sorted(self.model_fields_set - allowed))


class CompletenessStep(PreprocessingStep):
    """A sky mask, a completeness map and the parallax errors (Widmark & Monari §2.3)."""

    catalogue: Path | None = None
    """The whole survey, before any cut in parallax."""
    reference: Path | None = None
    """A catalogue that is complete at these magnitudes, such as Tycho-2."""
    magnitude: str | None = None
    """The column of apparent magnitudes. By default, Gaia's G."""
    reference_magnitude: str | None = None
    """The reference's magnitude column, if it differs from --magnitude."""
    band: str | None = None
    """The photometric band, if the column's name does not identify it."""
    nside: Nside | None = None
    """HEALPix resolution: by default 16, or 64 for --gaiaunlimited."""
    mask_magnitudes: Interval = (7.0, 11.0)
    """Magnitudes of the stars that are counted for the mask."""
    min_ratio: NonNegative = 0.85
    """Mask a pixel with less than this fraction of the reference's stars."""
    min_area_ratio: NonNegative = 0.85
    """Mask a pixel that, with its neighbours, has less than this fraction."""
    observations: str | None = None
    """The column with each star's count of independent observations, or `none` to skip that rule.
    By default `transits`, or else `astrometric_n_good_obs_al` over the 9 CCDs of a transit."""
    percentiles: tuple[Percent, Percent] = (20.0, 10.0)
    """Percentiles of the observation count to test in each pixel."""
    min_observations: tuple[NonNegative, NonNegative] = (9.5, 7.5)
    """Mask a pixel, and its neighbours, where one of those percentiles is below its value here."""
    island: Annotated[int, Field(ge=1)] = 6
    """Mask a pixel with this many masked neighbours or more."""
    fit_magnitudes: Interval = (7.5, 11.0)
    """Magnitudes at which the completeness is fitted. The map is zero outside them."""
    latitude_bins: Annotated[int, Field(ge=1)] = 20
    """Number of Galactic latitude bins, which are fitted separately."""
    degree: Annotated[int, Field(ge=0, le=6)] = 2
    """Degree of the polynomial in magnitude."""
    gaiaunlimited: str | None = None
    """Import this gaiaunlimited selection function instead, such as DR3SelectionFunctionTCG."""
    option: tuple[str, ...] = ()
    """KEY=VALUE arguments for the class's constructor."""
    import_magnitudes: Interval = (6.0, 22.0)
    """Magnitudes between which an imported map is tabulated."""
    step: Annotated[float, Field(ge=0.02)] = 0.25
    """Spacing of a fitted map's magnitudes."""


class LuminosityStep(PreprocessingStep):
    """A luminosity function, from isochrones (Li & Binney §2.1) or from nearby stars."""

    isochrones: tuple[Path, ...] = ()
    """Files of PARSEC or MIST isochrones: the services' text, or any table with their columns."""
    band: str | None = None
    """The band, such as G or V. For isochrones it may be a column's name."""
    metallicity: float | None = None
    """The [M/H] to use, if the isochrones have several."""
    ages: Interval = (0.0, 10.0)
    """Ages between which stars formed (Gyr)."""
    timescale: Positive | None = None
    """e-folding time of the declining star-formation rate (Gyr). By default it is constant."""
    history: Path | None = None
    """A table of `age` (Gyr) and `rate`, in place of --ages and --timescale."""
    colour: tuple[str, str] = ("BP", "RP")
    """The two bands of the colour cut."""
    min_colour: float | None = None
    """Blue limit of the colour cut (mag)."""
    max_colour: float | None = None
    """Red limit of the colour cut (mag)."""
    min_temperature: Positive | None = None
    """Minimum effective temperature (K)."""
    max_temperature: Positive | None = None
    """Maximum effective temperature (K)."""
    catalogue: Path | None = None
    """Nearby stars with parallaxes, in place of --isochrones."""
    magnitude: str | None = None
    """The catalogue's column of apparent magnitudes. By default, Gaia's G."""
    filter: str | None = None
    """A condition on the catalogue's columns, as in catalogue.filter: "0.6 < bp_rp < 1"."""
    min_parallax: Positive = 20.0
    """Minimum parallax of the stars to count (mas)."""
    complete: Interval | None = None
    """Apparent magnitudes between which the catalogue is complete. By default, its full range."""
    smoothing: Annotated[float, Field(ge=0, le=5)] = 0.1
    """Width of the Gaussian that smooths the result (mag)."""


class DustStep(PreprocessingStep):
    """A compact dust map, from Bayestar's file, a Cartesian cube or a dustmaps query."""

    source: Path | None = None
    """Bayestar's HDF5 file, or a heliocentric Galactic cube of dust density in FITS or HDF5."""
    query: str | None = None
    """A dustmaps class to query instead, such as edenhofer2023.Edenhofer2023Query."""
    option: tuple[str, ...] = ()
    """KEY=VALUE arguments for the class's constructor."""
    to_reddening: Positive | None = None
    """E(B−V) in one unit of the query's values, or of the quantity in a cube's unit."""
    dataset: str | None = None
    """Cube: the FITS extension or HDF5 dataset, if the file has several."""
    axes: Literal["xyz", "xzy", "yxz", "yzx", "zxy", "zyx"] | None = None
    """Cube: the order of the axes, such as xyz (FITS: NAXIS1 first; HDF5: first index first)."""
    voxel_size: tuple[float, ...] = ()
    """Cube: the voxel size (pc), one value or one for each axis; negative for a reversed axis."""
    sun_position: tuple[float, float, float] | None = None
    """Cube: the Sun's position on each axis, in voxels. The first voxel spans 0 to 1."""
    unit: str | None = None
    """Cube: the unit of the density: A0, AV, AG, tauG, E(B-V) or ZGR23, then /pc or /kpc."""
    distances: tuple[Positive, Positive] = (0.02, 20.0)
    """Distances between which a query or cube is tabulated (kpc)."""
    nside: Nside | None = None
    """HEALPix resolution in the plane: by default 1024 for Bayestar's file, and otherwise 256."""
    latitudes: tuple[Positive, ...] = (5.0, 10.0, 20.0)
    """The resolution halves beyond each of these |b| (deg)."""
    step: Annotated[float, Field(ge=0.01)] | None = None
    """Spacing in distance modulus: by default 0.25, or 0.1 for a cube."""


class OBStarsStep(PreprocessingStep):
    """The OB stars among rows of Gaia, StarHorse and 2MASS (Li & Binney §2)."""

    catalogue: Path
    """The table that `python -m mpidyn.fetch ob-stars` writes."""
    min_parallax_over_error: Positive = 5.0
    """Minimum parallax over its error."""
    max_colour: float = 0.0
    """Red limit in dereddened BP − RP."""
    max_absolute_magnitude: float = 2.0
    """Faint limit in dereddened absolute G."""
    jh_slope: float = 0.14
    """Keep J − H < slope × (G − Ks) + intercept."""
    jh_intercept: float = 0.02
    """The intercept of the J − H cut."""
    jk_slope: float = 0.23
    """Keep J − Ks < slope × (G − Ks)."""
    min_temperature: NonNegative = 10_000.0
    """Minimum StarHorse temperature (K)."""
    min_radius: NonNegative = 3.0
    """Minimum Galactocentric radius (kpc)."""
    sun_radius: Positive = 8.2
    """The Sun's Galactocentric radius (kpc)."""
