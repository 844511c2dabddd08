"""Detection of columns whose values are implausible, as a sample, in their assumed unit.

A wrong unit is a factor of 1,000 or more, so each threshold lies far from real samples. A column
listed under `[catalogue.units]` is exempt.
"""

from collections.abc import Callable

import numpy as np

from mpidyn.astro.frames import KMS_PER_MASYR_KPC
from mpidyn.catalogue.column_names import QUANTITIES
from mpidyn.catalogue.columns import Columns
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array

_MIN_STAR_COUNT = 10
_MAX_STAR_COUNT = 20_000  # approximate size of the regular subsample that is tested
_MIN_SPEED = 0.3  # km/s, for a component's 90th percentile: below an open cluster's dispersion
_MAX_SPEED = 1500.0  # km/s, for a component's median: about three times the escape speed
_TYPICAL_SPEED = 50.0  # km/s
_MOTION_UNITS = {"uas/yr": 1e-3, "arcsec/yr": 1e3, "deg/yr": 3.6e6, "rad/yr": 2.06e8}  # in mas/yr
# 1/yr: median proper-motion error / parallax error. Hipparcos has 0.9, Gaia 0.8 to 3, masers 15.
_ERROR_RATIO_RANGE = (0.025, 400.0)
# mas. A median outside this range attributes a wrong velocity to the parallax.
_MIN_PARALLAX_ERROR, _MAX_PARALLAX_ERROR = 0.001, 5.0
_MIN_PARALLAX = 0.1  # mas, for the 90th percentile, if the errors are below _MIN_PARALLAX_ERROR
_MAX_RADIAL_VELOCITY_ERROR = 30.0  # km/s, for a median error that is also far above the scatter


def check_astrometric_units(
    columns: Columns, motion_names: tuple[str, str], get_values: Callable[[str], Array]
) -> None:
    """Raise InputError if the parallaxes, the motions or their errors are in another unit.

    `get_values` returns the selected rows of a quantity.
    """

    def get_subsample(name: str) -> Array:
        values = get_values(name)
        return values[:: max(1, len(values) // _MAX_STAR_COUNT)]

    parallax, parallax_error = map(get_subsample, ("parallax", "parallax_error"))
    if len(parallax) < _MIN_STAR_COUNT or (typical_error := np.median(parallax_error)) <= 0:
        return
    if typical_error < _MIN_PARALLAX_ERROR and np.quantile(parallax, 0.9) < _MIN_PARALLAX:
        evidence = f"the median parallax is {np.median(parallax):.2g} ± {typical_error:.2g} mas"
        _reject_unit(columns, evidence, {"parallax": "arcsec"})

    has_distance = parallax > 2 * parallax_error
    for name in motion_names:
        if np.count_nonzero(has_distance) >= _MIN_STAR_COUNT:
            motion = np.abs(get_subsample(name)[has_distance])
            speeds = KMS_PER_MASYR_KPC * motion / parallax[has_distance]
            _check_tangential_speeds(columns, name, speeds, float(typical_error))

    for name in (f"{name}_error" for name in motion_names):
        error = get_subsample(name)
        ratio = np.median(error) / typical_error
        # Constant errors are the user's choice, as in an idealised mock.
        if ratio > 0 and np.ptp(error) and np.ptp(parallax_error):
            evidence = (
                f"the median errors are {np.median(error):.2g} mas/yr in proper motion and "
                f"{typical_error:.2g} mas in parallax"
            )
            if ratio < _ERROR_RATIO_RANGE[0]:
                _reject_unit(columns, evidence, {name: "arcsec/yr", "parallax_error": "uas"})
            if ratio > _ERROR_RATIO_RANGE[1]:
                _reject_unit(columns, evidence, {name: "uas/yr", "parallax_error": "arcsec"})


def _check_tangential_speeds(
    columns: Columns, name: str, speeds: Array, parallax_error: float
) -> None:
    median, upper = np.quantile(speeds, (0.5, 0.9))
    if not median or (upper >= _MIN_SPEED and median <= _MAX_SPEED):
        return
    column = columns.require_column(name)
    evidence = f'the median tangential speed along "{column}" is {median:.2g} km/s'
    if upper < _MIN_SPEED and parallax_error > _MAX_PARALLAX_ERROR:
        _reject_unit(columns, evidence, {"parallax": "uas"})
    elif median > _MAX_SPEED and parallax_error < _MIN_PARALLAX_ERROR:
        _reject_unit(columns, evidence, {"parallax": "arcsec"})
    else:
        misfits = {u: abs(np.log(median * x / _TYPICAL_SPEED)) for u, x in _MOTION_UNITS.items()}
        _reject_unit(columns, evidence, {name: min(misfits, key=misfits.__getitem__)})


def check_distance_units(columns: Columns, name: str, parallax: Array, motion: Array) -> None:
    """Raise InputError if the quantity `name` and the total proper motions give absurd speeds."""
    if len(parallax) < _MIN_STAR_COUNT:
        return
    median, upper = np.quantile(KMS_PER_MASYR_KPC * motion / parallax, (0.5, 0.9))
    if median and (upper < _MIN_SPEED or median > _MAX_SPEED):
        raise InputError(
            f"{columns.path}: the median tangential speed is {median:.2g} km/s, so "
            f'"{columns.require_column(name)}" or the proper motions are in another unit; give the '
            "unit of each affected column, errors included, under [catalogue.units]"
        )


def check_radial_velocity_units(
    columns: Columns, names: tuple[str, str], velocity: Array, error: Array
) -> None:
    """Raise InputError if the velocities or errors, whose quantities are `names`, are in m/s."""
    if len(velocity) < _MIN_STAR_COUNT:
        return
    # Unique values, so that a repeated marker such as -9999 is reported by its row instead.
    speed = np.median(np.abs(np.unique(velocity[:_MAX_STAR_COUNT])))
    if speed > _MAX_SPEED and np.ptp(velocity):
        _reject_unit(columns, f"the median radial speed is {speed:.0f} km/s", {names[0]: "m/s"})
    typical_error, scatter = np.median(error), np.std(velocity)
    if typical_error > max(_MAX_RADIAL_VELOCITY_ERROR, 3 * scatter):
        evidence = (
            f"the median radial velocity error is {typical_error:.0f} km/s, though the velocities "
            f"scatter by only {scatter:.0f} km/s"
        )
        _reject_unit(columns, evidence, {names[1]: "m/s"})


def _reject_unit(columns: Columns, evidence: str, suspected_units: dict[str, str]) -> None:
    """Raise InputError, unless `[catalogue.units]` gives the unit of every suspected column."""
    suspects = [
        f'"{columns.require_column(name)}" appears to be in {unit}, not {QUANTITIES[name].unit}'
        for name, unit in suspected_units.items()
        if not columns.has_declared_unit(name)
    ]
    if suspects:
        raise InputError(
            f"{columns.path}: {evidence}, so {', or '.join(suspects)}; give the unit of each "
            "affected column, errors included, under [catalogue.units]"
        )
