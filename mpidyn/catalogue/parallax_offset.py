"""The offset added to parallaxes: a constant, a column, or a Gaia release's zero point."""

import re
import warnings
from collections.abc import Iterator

import numpy as np

from mpidyn.catalogue.columns import Columns
from mpidyn.catalogue.tables import convert_to_text
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array
from mpidyn.settings.catalogue import MAX_PARALLAX_SHIFT

_FIVE_PARAMETERS, _SIX_PARAMETERS = 31, 95
_DR4_BIAS = "tentative_parallax_bias"  # DR4's data model subtracts it from `parallax`
_DR4_SOLUTION_TYPES = (
    7, 27, 63, 479, 2015, 2079, 2463, 3999, 4127, 4575, 6111, 6175, 8223, 8607, 10143, 10271,
)  # fmt: skip
"""The values of `astrometric_params` in DR4's draft data model that DR3 does not have."""
_REFERENCE_EPOCHS = {2015.0: "DR1", 2015.5: "DR2", 2017.5: "DR4"}
_RELEASE_COLUMNS = {
    _DR4_BIAS: "DR4",
    "astrometric_params": "DR4",
    "astrometry_origin": "DR4",
    "astrometric_pseudo_colour": "DR2",
}


def compute_parallax_offset(columns: Columns, offset: float | str) -> Array | float:
    """Return each row's offset (mas), with NaN where it is undefined."""
    if not isinstance(offset, str):
        return offset
    if offset.lower() == "lindegren2021":
        _require_dr3(columns)
        return -_compute_zero_point(columns)
    is_negated = offset.startswith("-")
    offset = offset.removeprefix("-")
    if not columns.find_column(offset):
        raise InputError(
            f'{columns.path}: no column "{offset}"; catalogue.parallax_offset takes a number '
            '(mas, without quotes), a column, or "lindegren2021"'
        )
    values = columns.read_numbers(offset, "mas")
    if np.any(mask := np.abs(values) > MAX_PARALLAX_SHIFT):
        raise InputError(
            f'{columns.path}: row {mask.argmax() + 1} has "{offset}" = {values[mask][0]:g} mas, '
            f"over the limit of {MAX_PARALLAX_SHIFT:g}; give its unit under [catalogue.units]"
        )
    is_dr4_bias = columns.require_column(offset) in columns.list_matches(_DR4_BIAS)
    return -values if is_negated or is_dr4_bias else values


def describe_unused_bias(columns: Columns, offset: float | str) -> list[str]:
    """Return a note if the table has DR4's parallax bias and no offset is applied."""
    if offset or not (matches := columns.list_matches(_DR4_BIAS)):
        return []
    return [
        "Gaia DR4's parallax bias is not corrected; to subtract it, set "
        f'catalogue.parallax_offset = "{matches[0]}".'
    ]


def _require_dr3(columns: Columns) -> None:
    for release, evidence in _detect_other_releases(columns):
        remedy = f'"{_DR4_BIAS}"' if release == "DR4" else "that release's zero point, in mas"
        raise InputError(
            f'{columns.path}: catalogue.parallax_offset = "lindegren2021" is calibrated for Gaia '
            f"EDR3 and DR3 only, but {evidence} indicates Gaia {release}; set it to {remedy}"
        )


def _detect_other_releases(columns: Columns) -> Iterator[tuple[str, str]]:
    """Yield each Gaia release other than EDR3 and DR3 that the table shows, with the evidence."""
    for name, release in _RELEASE_COLUMNS.items():
        for column in columns.list_matches(name):
            yield release, f'the column "{column}"'
    for column in (*columns.list_matches("designation"), *columns.list_matches("DR3Name")):
        names = convert_to_text(np.asarray(columns.table[column]))
        for prefix in np.unique(np.strings.slice(names, 9)):
            if match := re.match(r"Gaia (DR[124-9])", prefix):
                yield match[1], f'"{column}"'
    for column in (*columns.list_matches("ref_epoch"), *columns.list_matches("Epoch")):
        if columns.table[column].dtype.kind == "f":
            for epoch, release in _REFERENCE_EPOCHS.items():
                if np.any(np.asarray(columns.table[column]) == epoch):
                    yield release, f'"{column}" = {epoch:.1f}'
    solution_types = columns.read_numbers("astrometric_params_solved")
    if np.any(is_dr4 := np.isin(solution_types, _DR4_SOLUTION_TYPES)):
        yield "DR4", f"the solution type {solution_types[is_dr4][0]:g}"


def _compute_zero_point(columns: Columns) -> Array:
    """Return the parallax bias Z5 or Z6 (mas) of Lindegren et al. 2021, A&A 649, A4."""
    try:
        from zero_point import zpt
    except ImportError as error:
        raise InputError(
            'catalogue.parallax_offset = "lindegren2021" needs a package that is not installed; '
            "run: pip install gaiadr3-zeropoint"
        ) from error
    names = ("phot_g_mean_mag", "nu_eff_used_in_astrometry", "pseudocolour", "ecl_lat")
    inputs = [columns.read_numbers(name) for name in names]
    solved = columns.read_numbers("astrometric_params_solved")
    known = np.isin(solved, (_FIVE_PARAMETERS, _SIX_PARAMETERS)) & np.isfinite(inputs[0])
    zero_point = np.full(len(columns), np.nan)
    zpt.load_tables()
    # Outside its calibrated range the package warns and extrapolates. Its option to suppress the
    # warning returns NaN instead, which would be an undeclared cut in magnitude and colour.
    with warnings.catch_warnings(action="ignore"):
        zero_point[known] = zpt.get_zpt(*(values[known] for values in inputs), solved[known])
    return zero_point
