"""The `[catalogue]` table: the star table, and how to read it."""

from pydantic import Field, field_validator

from mpidyn.settings.fields import File, NonNegative, SettingsTable

MAX_STARS = 20_000_000
MAX_PARALLAX_SHIFT = 3.0  # mas; a larger offset or systematic is a value in µas

_BAND_COLUMNS = {
    "G": ("phot_g_mean_mag", "gmag", "g_mag"),
    "BP": ("phot_bp_mean_mag", "bpmag"),
    "RP": ("phot_rp_mean_mag", "rpmag"),
    "V": ("v_mag", "vmag"),
    "J": ("j_m", "jmag"),
    "Ks": ("ks_m", "ksmag"),
}


class CatalogueSettings(SettingsTable):
    path: File | None = None
    """The star table. Without it, `run` fits a mock drawn at `[truth]`."""
    magnitude: str | None = None
    """The column of apparent magnitudes. By default, Gaia's G."""
    band: str | None = None
    """The band of those magnitudes, if the column's name does not imply it."""
    columns: dict[str, str | float] = Field(default_factory=dict)
    """Maps a Gaia archive column to its name in the file, or an error column to a constant.

    Mapping `distance` or `distance_modulus` makes the fit use it in place of a parallax.
    """
    units: dict[str, str] = Field(default_factory=dict)
    """Units by column, where the file's are missing or wrong."""
    filter: str | None = None
    """A condition that rows must meet, such as `ruwe < 1.4`."""
    parallax_offset: float | str = 0.0
    """Added to each parallax before the cuts: a number (mas), a column, or `lindegren2021`.
    `-NAME` subtracts a column, and `tentative_parallax_bias` is always subtracted."""
    parallax_systematic: NonNegative = 0.0
    """Added in quadrature to each parallax error (mas)."""

    @field_validator("parallax_offset", "parallax_systematic")
    @classmethod
    def _validate_parallax_shift(cls, value: float | str) -> float | str:
        if isinstance(value, float) and abs(value) > MAX_PARALLAX_SHIFT:
            raise ValueError(f"give it in mas, not µas (the limit is {MAX_PARALLAX_SHIFT:g})")
        return value

    @field_validator("columns")
    @classmethod
    def _validate_constants(cls, columns: dict[str, str | float]) -> dict[str, str | float]:
        for name, source in columns.items():
            if not isinstance(source, str) and not (name.lower().endswith("_error") and source > 0):
                raise ValueError(
                    f"{name} = {source:g}: only an error column may be a constant, which must be "
                    "positive"
                )
        return columns

    @property
    def magnitude_column(self) -> str:
        return self.magnitude or "phot_g_mean_mag"

    @property
    def magnitude_band(self) -> str | None:
        """`band`, or the band that the column's name implies."""
        if self.magnitude == "gmag":  # Sloan's g, in VizieR's names
            return self.band
        name = self.magnitude_column.lower()
        return self.band or next(
            (band for band, names in _BAND_COLUMNS.items() if name in names), None
        )
