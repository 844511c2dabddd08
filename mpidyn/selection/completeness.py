"""HEALPix masks and completeness maps, and their FITS files."""

import math
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mpidyn.astro import healpix
from mpidyn.astro.frames import convert_to_equatorial
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array

_MAX_VALUE_COUNT = 2**28  # pixels × magnitudes: nside 4096 for a mask, or 512 with 85 magnitudes
_OBLIQUITY = math.radians(23.43928)
_UNSEEN_BELOW = -1e30
_ORDERINGS = {"RING": False, "NESTED": True, "NEST": True}
_FRAMES = {"G": "G", "GALACTIC": "G", "E": "E", "ECLIPTIC": "E"} | dict.fromkeys(
    ("C", "Q", "CELESTIAL", "EQUATORIAL", "ICRS"), "C"
)


@dataclass(frozen=True, eq=False)
class CompletenessMap:
    """The probability of being catalogued: linear between `magnitudes`, constant beyond."""

    values: Array  # (pixel, magnitude), 0 where masked; a plain mask has one column
    magnitudes: Array  # ascending; empty for a plain mask
    nested: bool = False
    frame: str = "G"  # Galactic (G), equatorial (C) or ecliptic (E)
    band: str | None = None

    @property
    def nside(self) -> int:
        return math.isqrt(len(self.values) // 12)

    def find_pixels(self, l: ArrayLike, b: ArrayLike) -> Array:
        """Return the pixel index at Galactic (l, b), in radians."""
        lon, lat = np.broadcast_arrays(l, b)
        if self.frame != "G":
            lon, lat = convert_to_equatorial(lon, lat)
        if self.frame == "E":
            lon, lat = _convert_to_ecliptic(lon, lat)
        return healpix.find_pixels(self.nside, lon, lat, self.nested)

    def interpolate_values(self, pixel: Array, m: ArrayLike) -> Array:
        """Return the completeness in `pixel` at apparent magnitude m. Broadcasts."""
        knot_count = len(self.magnitudes)
        if knot_count < 2:
            return self.values[pixel, 0] * np.ones(np.shape(m))
        position = np.interp(np.asarray(m, float), self.magnitudes, np.arange(knot_count))
        low = np.fmin(position, knot_count - 2).astype(np.intp)
        values, first = self.values.reshape(-1), pixel * knot_count + low
        bright = values[first]
        return bright + (position - low) * (values[first + 1] - bright)

    def write(self, path: Path, history: str = "") -> None:
        from astropy.io import fits

        columns = [fits.Column(f"C{k + 1}", "E", array=c) for k, c in enumerate(self.values.T)]
        table = fits.BinTableHDU.from_columns(columns, name="COMPLETENESS")
        table.header.update(
            PIXTYPE="HEALPIX",
            ORDERING="NESTED" if self.nested else "RING",
            COORDSYS=self.frame,
            NSIDE=self.nside,
            INDXSCHM="IMPLICIT",
            OBJECT="FULLSKY",
        )
        table.header.update({f"MAG{k + 1}": float(m) for k, m in enumerate(self.magnitudes)})
        if self.band:
            table.header["BAND"] = _escape_header_text(self.band)
        if history:
            table.header.add_history(_escape_header_text(history))
        table.writeto(path)


def read_completeness(path: Path) -> CompletenessMap:
    """Read a standard HEALPix FITS table, whole-sky or partial. Blank pixels are masked."""
    from astropy.io import fits

    try:
        # A corrupt file emits warnings that only repeat its error.
        with warnings.catch_warnings(action="ignore"), fits.open(path) as file:
            tables = (hdu for hdu in file if isinstance(hdu, fits.BinTableHDU))
            if (table := next(tables, None)) is None:
                raise InputError(f"{path}: no binary table; save the map with healpy.write_map")
            return _parse_table(table, path)
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{path}: not a readable HEALPix FITS map ({error})") from error


def check_completeness_size(nside: int, magnitude_count: int, source: object) -> None:
    if 12 * nside**2 * magnitude_count > _MAX_VALUE_COUNT:
        raise InputError(
            f"{source}: nside {nside} with {magnitude_count} magnitude(s) exceeds the limit of "
            f"{_MAX_VALUE_COUNT:,} values in a map; use a lower nside or fewer magnitudes"
        )


def _convert_to_ecliptic(ra: Array, dec: Array) -> tuple[Array, Array]:
    x, y, z = np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)
    cos, sin = math.cos(_OBLIQUITY), math.sin(_OBLIQUITY)
    y, z = cos * y + sin * z, cos * z - sin * y
    return np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))


def _parse_table(table: Any, path: Path) -> CompletenessMap:
    header, names = table.header, table.columns.names
    nested = _parse_keyword(header, "ORDERING", _ORDERINGS, "RING or NESTED", path)
    frame = _parse_keyword(header, "COORDSYS", _FRAMES, "G, C (equatorial) or E (ecliptic)", path)
    is_partial = str(header.get("INDXSCHM", "")).upper() == "EXPLICIT"
    layers = names[1:] if is_partial else names
    magnitudes = _parse_magnitudes(header, len(layers), path)

    # healpy packs 1024 pixels into a row.
    pixel_count = header["NAXIS2"] * table.columns[0].format.repeat
    nside = int(header.get("NSIDE", 0 if is_partial else math.isqrt(pixel_count // 12)))
    check_completeness_size(nside, len(layers), path)
    pixels = table.data[names[0]].reshape(-1) if is_partial else np.arange(pixel_count)
    is_in_range = np.all((pixels >= 0) & (pixels < 12 * nside**2))
    is_complete = is_partial or pixel_count == 12 * nside**2
    if nside < 1 or not is_in_range or not is_complete or (nested and nside & (nside - 1)):
        raise InputError(
            f"{path}: its {pixel_count} pixels do not form a HEALPix map of NSIDE = {nside}; "
            "correct NSIDE, or save the map with healpy.write_map"
        )

    values = np.zeros((12 * nside**2, len(layers)), np.float32)
    for k, name in enumerate(layers):
        values[pixels, k] = table.data[name].reshape(-1)
    values[np.isnan(values) | (values < _UNSEEN_BELOW)] = 0
    if values.min() < 0 or values.max() > 1 + 1e-6:
        raise InputError(
            f"{path}: values range from {values.min():g} to {values.max():g}; "
            "a completeness is a fraction from 0 to 1"
        )
    if not values.any():
        raise InputError(f"{path}: every pixel is masked; kept pixels must be above 0")
    return CompletenessMap(np.minimum(values, 1), magnitudes, nested, frame, header.get("BAND"))


def _parse_keyword(
    header: Any, key: str, values_by_text: dict[str, Any], choices: str, path: Path
) -> Any:
    stated = str(header.get(key, "")).strip().upper()
    if stated not in values_by_text:
        found = f'has {key} = "{stated}"' if stated else f"does not give {key}"
        raise InputError(f"{path}: the header {found}; set it to {choices}")
    return values_by_text[stated]


def _parse_magnitudes(header: Any, column_count: int, path: Path) -> Array:
    keys = [f"MAG{k + 1}" for k in range(column_count)]
    if column_count == 1 and "MAG1" not in header:
        return np.empty(0)
    if any(key not in header for key in keys) or f"MAG{column_count + 1}" in header:
        raise InputError(
            f"{path}: {column_count} column(s) of completeness need exactly the header keys "
            f"MAG1 to MAG{column_count}, giving the apparent magnitude of each"
        )
    magnitudes = np.array([float(header[key]) for key in keys])
    if not np.all(np.diff(magnitudes) > 0):
        raise InputError(f"{path}: MAG1 to MAG{column_count} must increase; reorder the columns")
    return magnitudes


def _escape_header_text(text: str) -> str:
    return text.encode("unicode_escape").decode("ascii")
