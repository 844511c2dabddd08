"""Equivalent parallaxes, from `parallax`, `distance` or `distance_modulus`."""

import re
from typing import NamedTuple

import numpy as np

from mpidyn.catalogue.columns import Columns
from mpidyn.catalogue.distance_measurements import (
    DISTANCE,
    MODULUS,
    PARALLAX,
    PROPORTIONAL_DISTANCE,
    DistanceMeasurement,
)
from mpidyn.catalogue.tables import compute_unit_factor
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array
from mpidyn.settings.catalogue import CatalogueSettings

_UNIT_IN_NAME = re.compile(r"(k?pc)([_)\]]|$)", re.IGNORECASE)
# Too few stars lie within 5 pc, or beyond 50 kpc, for a sample to have its median there.
_MAX_KPC_MEDIAN, _MIN_PC_MEDIAN = 5.0, 50.0
_MAX_MODULUS = 30.0  # mag; a larger absolute value is a sentinel
_REGRESSION_STAR_COUNT, _MAX_MAGNITUDE = 20_000, 40.0
_MIN_DISTANT_MODULUS = 3.0  # mag; in a sample with a larger median, a modulus of 0 is a sentinel
_SENTINELS = (99.0, 99.9, 99.99, 999.0, 9999.0, 99999.0)


class Distances(NamedTuple):
    measurement: DistanceMeasurement
    parallax: Array  # mas; NaN where the value is missing, or is not a possible distance
    error: Array  # mas
    notes: list[str]
    is_sentinel: Array  # by row


def read_distances(columns: Columns, settings: CatalogueSettings, magnitude: Array) -> Distances:
    """Read every row. `magnitude` is the apparent magnitude, with NaN where missing."""
    measurement, notes = _choose_measurement(columns)
    names = measurement.name, f"{measurement.name}_error"
    value, error = map(columns.read_numbers, names)
    if measurement.is_parallax:
        return Distances(measurement, value, error, notes, np.zeros(len(value), bool))
    for key in ("parallax_offset", "parallax_systematic"):
        if getattr(settings, key):
            raise InputError(
                f"{columns.path}: catalogue.{key} applies to parallaxes, but the fit uses "
                f'"{columns.require_column(measurement.name)}"; remove that key'
            )
    if measurement is MODULUS:
        value[np.abs(value) > _MAX_MODULUS] = np.nan
        is_distant = np.mean(value > _MIN_DISTANT_MODULUS) > np.mean(value <= _MIN_DISTANT_MODULUS)
        is_sentinel = (value == 0) & is_distant
    else:
        is_sentinel = np.isin(value, _SENTINELS) & np.isin(error, _SENTINELS)
        factor = _find_stated_factor(columns, names[0])
        if factor is None:
            unit = _infer_unit(columns, value)
            factor = compute_unit_factor(unit, "kpc", "")
            notes.append(f"The distances have no unit; their values imply {unit}.")
        value, error = value * factor, error * (_find_stated_factor(columns, names[1]) or factor)
    parallax = measurement.invert_transform(value)
    parallax_error = measurement.compute_parallax_error(parallax, error)
    if measurement is DISTANCE and np.isfinite(magnitude).any():
        is_proportional = _are_errors_proportional(value, error, magnitude)
        measurement = PROPORTIONAL_DISTANCE if is_proportional else DISTANCE
        notes.append(
            f"A selection function takes the {'relative' if is_proportional else 'absolute'} "
            "distance errors as independent of distance at each magnitude."
        )
    return Distances(measurement, parallax, parallax_error, notes, is_sentinel)


def _choose_measurement(columns: Columns) -> tuple[DistanceMeasurement, list[str]]:
    """Prefer a mapped quantity, then a parallax, then a quantity that has an error column."""

    def compute_priority(kind: DistanceMeasurement) -> tuple[bool, ...]:
        names = kind.name, f"{kind.name}_error"
        has_value, has_error = (bool(columns.list_matches(name)) for name in names)
        return *map(columns.is_mapped, names), has_value, kind.is_parallax, has_error

    chosen, *others = sorted((PARALLAX, MODULUS, DISTANCE), key=compute_priority, reverse=True)
    if compute_priority(chosen) == compute_priority(others[0]):
        raise InputError(
            f"{columns.path}: the table has both a distance and a distance modulus; map only the "
            "one whose errors are Gaussian under [catalogue.columns], as in distance_modulus = "
            f'"{columns.require_column(MODULUS.name)}"'
        )
    unused = [f'"{name}"' for kind in others for name in columns.list_matches(kind.name)]
    if chosen.is_parallax and not unused:
        return chosen, []
    note = (
        f'Distances are from "{columns.require_column(chosen.name)}", with errors that are '
        f"Gaussian in {chosen.name.replace('_', ' ')}."
    )
    if unused:
        note += f" To use {' or '.join(unused)} instead, map it under [catalogue.columns]."
    return chosen, [note]


def _find_stated_factor(columns: Columns, name: str) -> float | None:
    """Return the factor to kpc, if the column has a unit or its name contains one."""
    column = columns.require_column(name)
    in_name = _UNIT_IN_NAME.search(column)
    for unit in (str(columns.table[column].unit or "").strip("-"), in_name and in_name[1].lower()):
        if unit:
            return compute_unit_factor(unit, "kpc", f'{columns.path}: column "{column}"')
    return None


def _infer_unit(columns: Columns, distance: Array) -> str:
    positive = distance[distance > 0]
    median = np.median(positive) if len(positive) else 0.0
    if _MAX_KPC_MEDIAN < median < _MIN_PC_MEDIAN:
        raise InputError(
            f'{columns.path}: "{columns.require_column("distance")}" has no unit, and its median '
            f'of {median:.3g} could be in pc or kpc; set distance = "pc" or "kpc" under '
            "[catalogue.units]"
        )
    return "pc" if median >= _MIN_PC_MEDIAN else "kpc"


def _are_errors_proportional(distance: Array, error: Array, magnitude: Array) -> bool:
    """Whether d ln σ / d ln(distance), at a fixed apparent magnitude, is nearer 1 than 0."""
    is_valid = np.isfinite(distance + error) & (np.abs(magnitude) < _MAX_MAGNITUDE)
    rows = np.flatnonzero(is_valid & (distance > 0) & (error > 0))
    rows = rows[:: 1 + len(rows) // _REGRESSION_STAR_COUNT]
    design = np.column_stack([np.log(distance[rows]), np.vander(magnitude[rows], 3)])
    return bool(np.linalg.lstsq(design, np.log(error[rows]))[0][0] > 0.5)
