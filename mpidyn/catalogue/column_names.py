"""The quantities of a star table, and the column names that match each."""

import re
from collections.abc import Sequence
from typing import NamedTuple


class Quantity(NamedTuple):
    unit: str | None  # None if there is no default, so that the values are not converted
    aliases: tuple[str, ...] = ()  # VizieR's names, then others in common use


_DISTANCE_NAMES = (
    "Dist", "distance_pc", "distance_kpc", "dist_pc", "dist_kpc", "DistPc", "d_pc", "d_kpc",
)  # fmt: skip
_MODULUS_NAMES = ("distmod", "dist_mod", "DM", "MOD", "mu0", "(m-M)0")


def _list_error_names(*names: str) -> tuple[str, ...]:
    """Return the usual names of each column's error, such as `e_Dist` and `dist_err_pc`."""
    spellings = []
    for name in names:
        spellings.append(f"e_{name}")
        for suffix in ("_error", "_err"):
            spellings += [name + suffix, re.sub(r"(_k?pc)?$", rf"{suffix}\1", name, count=1)]
    return tuple(dict.fromkeys(spellings))


QUANTITIES = {
    "source_id": Quantity("", ("SOURCE_ID", "Source", "GaiaDR4", "GaiaDR3", "GaiaEDR3", "GaiaDR2")),
    "ra": Quantity("deg", ("RA_ICRS", "RAdeg", "RAJ2000", "_RAJ2000")),
    "dec": Quantity("deg", ("DE_ICRS", "DEdeg", "DEJ2000", "_DEJ2000")),
    "l": Quantity("deg", ("GLON", "_Glon")),
    "b": Quantity("deg", ("GLAT", "_Glat")),
    "parallax": Quantity("mas", ("Plx",)),
    "parallax_error": Quantity("mas", ("e_Plx",)),
    "distance": Quantity(None, _DISTANCE_NAMES),
    "distance_error": Quantity(None, _list_error_names("distance", *_DISTANCE_NAMES)),
    "distance_modulus": Quantity("mag", _MODULUS_NAMES),
    "distance_modulus_error": Quantity(
        "mag", _list_error_names("distance_modulus", *_MODULUS_NAMES)
    ),
    "pmra": Quantity("mas/yr", ("pmRA", "pm_ra_cosdec")),
    "pmdec": Quantity("mas/yr", ("pmDE", "pm_dec")),
    "pmra_error": Quantity("mas/yr", ("e_pmRA",)),
    "pmdec_error": Quantity("mas/yr", ("e_pmDE",)),
    "parallax_pmra_corr": Quantity("", ("PlxpmRAcor",)),
    "parallax_pmdec_corr": Quantity("", ("PlxpmDEcor",)),
    "pmra_pmdec_corr": Quantity("", ("pmRApmDEcor",)),
    "pml": Quantity("mas/yr", ("pmGLON", "pm_l_cosb", "pml_cosb")),
    "pmb": Quantity("mas/yr", ("pmGLAT", "pm_b")),
    "pml_error": Quantity("mas/yr", ("e_pmGLON", "pm_l_cosb_error", "pml_cosb_error")),
    "pmb_error": Quantity("mas/yr", ("e_pmGLAT", "pm_b_error")),
    "parallax_pml_corr": Quantity(""),
    "parallax_pmb_corr": Quantity(""),
    "pml_pmb_corr": Quantity(""),
    "radial_velocity": Quantity("km/s", ("RV", "dr2_radial_velocity", "RVDR2")),
    "radial_velocity_error": Quantity("km/s", ("e_RV", "dr2_radial_velocity_error", "e_RVDR2")),
    "v_lsr": Quantity("km/s", ("VLSR", "Vlsr", "V_LSR")),
    "v_lsr_error": Quantity("km/s", ("e_VLSR", "e_Vlsr", "e_V_LSR", "vlsr_error")),
    "phot_g_mean_mag": Quantity("mag", ("Gmag", "<Gmag>", "__Gmag_")),
    "nu_eff_used_in_astrometry": Quantity("1/um", ("nueff",)),
    "pseudocolour": Quantity("1/um", ("pscol",)),
    "ecl_lat": Quantity("deg", ("ELAT",)),
    "astrometric_params_solved": Quantity("", ("Solved",)),
    "tentative_parallax_bias": Quantity("mas"),
}

_CROSS_MATCH_SUFFIX = re.compile(r"_(\d[a-z]?|x|y)$")
"""Appended to clashing names by TOPCAT and astropy (`_1`, `_2a`) and by pandas (`_x`, `_y`)."""
_GALACTIC_PARTNERS = {"l": "b", "b": "l", "L": "B", "B": "L"}
_SLOAN_BANDS = {"umag", "rmag", "imag", "zmag"}


def strip_suffix(column_name: str) -> str:
    """Remove a cross-match suffix, if `column_name` has one."""
    return _CROSS_MATCH_SUFFIX.sub("", column_name)


def match_columns(name: str, column_names: Sequence[str]) -> list[str]:
    """Return the columns that match `name` best. More than one is an ambiguity.

    In order of precedence: an exact name or alias; one in another letter case; either with a
    cross-match suffix; and `l`, `b`, `L` or `B` where the table leaves their meaning in doubt.
    """
    spellings = (name, *QUANTITIES[name].aliases) if name in QUANTITIES else (name,)
    candidates = list(column_names)
    doubtful: list[str] = []
    if name in ("l", "b"):
        candidates, doubtful = _partition_galactic_names(name, column_names)
    elif "Gmag" in spellings and not _is_case_folded_vizier_table(column_names):
        # VizieR's "gmag" is Sloan's g, and its "GMAG" is an absolute magnitude.
        candidates = [c for c in candidates if strip_suffix(c) not in ("gmag", "GMAG")]

    if exact := [spelling for spelling in spellings if spelling in candidates]:
        return exact[:1]
    for spelling in spellings:
        if matches := [column for column in candidates if fold_name(column) == fold_name(spelling)]:
            return matches
    folded = dict.fromkeys(map(fold_name, spellings))
    suffixed = [c for key in folded for c in candidates if fold_name(strip_suffix(c)) == key]
    # Aliases with one suffix come from one table, as RA_ICRS_1 and RAJ2000_1 do.
    suffixes = {column.removeprefix(strip_suffix(column)) for column in suffixed}
    return (suffixed[:1] if len(suffixes) == 1 else suffixed) or doubtful


def fold_name(column_name: str) -> str:
    return column_name.casefold().replace(" ", "_")


def _partition_galactic_names(
    name: str, column_names: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Split the columns into candidates for `l` or `b`, and matches of last resort.

    A single letter may be a magnitude or a luminosity. So `b` without `l` is a last resort, as is
    `B` with `L`; `B` without `L` never matches.
    """
    candidates, doubtful = [], []
    for column in column_names:
        letter = strip_suffix(column)
        if letter.lower() != name:
            candidates.append(column)
            continue
        has_partner = column.replace(letter, _GALACTIC_PARTNERS[letter], 1) in column_names
        if has_partner and letter == name:
            candidates.append(column)
        elif has_partner or column == name:
            doubtful.append(column)
    return candidates, doubtful


def _is_case_folded_vizier_table(column_names: Sequence[str]) -> bool:
    """Whether `Gmag` may have lost its case with all other names, and cannot be Sloan's g."""
    text = "".join(column_names)
    names = {strip_suffix(column).lower() for column in column_names}
    return (text.islower() or text.isupper()) and "plx" in names and not names & _SLOAN_BANDS
