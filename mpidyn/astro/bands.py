"""Check that a file's photometric band is the catalogue's."""

from collections.abc import Mapping
from pathlib import Path

from mpidyn.errors import InputError


def check_band(path: Path, stated: str | None, band: str | None) -> None:
    """Raise InputError if the `stated` band of `path` differs from the catalogue's `band`."""
    if stated and band and stated.casefold() != band.casefold():
        raise InputError(
            f'{path}: made for band "{stated}", but the catalogue\'s magnitudes are in "{band}"; '
            "give a file for that band, or correct catalogue.band"
        )


def get_stated_band(meta: Mapping[str, object]) -> str | None:
    """Return the band in a table's metadata. FITS converts keys to upper case."""
    band = meta.get("band") or meta.get("BAND")
    return str(band) if band else None
