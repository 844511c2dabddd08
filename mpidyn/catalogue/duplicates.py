"""Stars that occur twice, in one catalogue or in two samples of a joint fit.

Two rows are one star if they are a copy (close on the sky, with measurements that agree far better
than their errors) or a remeasurement (closer than Gaia resolves, with consistent measurements).
Components of a binary and members of a cluster are neither: their noise is independent, and they
are resolved.
"""

from itertools import combinations

import numpy as np

from mpidyn.astro.frames import convert_to_equatorial
from mpidyn.astro.sky_pairs import find_close_pairs
from mpidyn.catalogue.star_catalogue import Catalogue
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array

_ARCSECOND = np.radians(1 / 3600)
_COPY_RADIUS = 3 * _ARCSECOND  # covers positions rounded to 0.001°
_COPY_SIGMAS, _COPY_MAGNITUDE_TOLERANCE = 0.03, 0.006
_REMEASUREMENT_RADIUS, _REMEASUREMENT_SIGMAS = 0.1 * _ARCSECOND, 5.0
_ROUNDING_GRID = 0.04 * _ARCSECOND  # divides 0.0001° and 1″; distinct stars may coincide on it
_IDENTIFIER_RADIUS = 60 * _ARCSECOND  # beyond it, equal identifiers are from different numberings


def find_duplicates(stars: Catalogue) -> Array:
    """Return the index pairs (n, 2) of rows that are the same star."""
    pairs, separation = find_close_pairs(stars.l, stars.b, _COPY_RADIUS, _get_tie_breaker(stars))
    first, second = stars.take_rows(pairs[:, 0]), stars.take_rows(pairs[:, 1])
    is_duplicate = _is_copy(first, second)
    if stars.has_row_numbers:
        is_duplicate |= _is_remeasurement(first, second, separation)
    else:  # Named components of a binary or a cloud may share one astrometric solution.
        is_duplicate &= separation <= _REMEASUREMENT_RADIUS
    return pairs[is_duplicate]


def _match_positions(first: Catalogue, second: Catalogue) -> Array:
    """Return the indices of the stars of `first` that have a duplicate in `second`."""
    pairs, separation = find_close_pairs(
        np.concatenate([first.l, second.l]),
        np.concatenate([first.b, second.b]),
        _COPY_RADIUS,
        np.concatenate([_get_tie_breaker(first), _get_tie_breaker(second)]),
    )
    is_across = (pairs[:, 0] < len(first)) & (pairs[:, 1] >= len(first))
    i, j = pairs[is_across].T
    a, b = first.take_rows(i), second.take_rows(j - len(first))
    return i[_is_copy(a, b) | _is_remeasurement(a, b, separation[is_across])]


def _match_identifiers(first: Catalogue, second: Catalogue) -> Array:
    """Return the indices of the stars of `first` whose identifiers are in `second`."""
    is_comparable = first.identifier.dtype.kind == second.identifier.dtype.kind
    if first.has_row_numbers or second.has_row_numbers or not is_comparable:
        return np.empty(0, np.intp)
    values, i, j = np.intersect1d(first.identifier, second.identifier, return_indices=True)
    # A missing identifier is stored as minus the row number, or as "row N".
    is_given = values >= 0 if values.dtype.kind == "i" else ~np.strings.startswith(values, "row ")
    delta_l = (first.l[i] - second.l[j] + np.pi) % (2 * np.pi) - np.pi
    separation = np.hypot(delta_l * np.cos(first.b[i]), first.b[i] - second.b[j])
    return i[is_given & (separation < _IDENTIFIER_RADIUS)]


def _get_tie_breaker(stars: Catalogue) -> Array:
    return stars.proper_motion[:, 1] / 10


def _is_copy(first: Catalogue, second: Catalogue) -> Array:
    is_copy = _compute_discrepancy(first, second) <= _COPY_SIGMAS
    if first.band == second.band:  # a missing magnitude compares false
        is_copy &= ~(np.abs(first.magnitude - second.magnitude) > _COPY_MAGNITUDE_TOLERANCE)
    return is_copy


def _is_remeasurement(first: Catalogue, second: Catalogue, separation: Array) -> Array:
    return (
        (separation <= _REMEASUREMENT_RADIUS)
        & ~(_has_rounded_position(first) & _has_rounded_position(second))
        & (_compute_discrepancy(first, second, use_radial=False) <= _REMEASUREMENT_SIGMAS)
    )


def _compute_discrepancy(first: Catalogue, second: Catalogue, use_radial: bool = True) -> Array:
    """Return each pair's largest difference in parallax or motion, in combined standard errors."""
    differences = np.column_stack(
        [first.parallax - second.parallax, first.proper_motion - second.proper_motion]
    )
    variances = np.einsum("nii->ni", first.covariance + second.covariance)
    discrepancy = np.max(np.abs(differences) / np.sqrt(variances), axis=1)
    if not use_radial:
        return discrepancy
    error = np.hypot(first.radial_velocity_error, second.radial_velocity_error)
    return np.fmax(discrepancy, np.abs(first.radial_velocity - second.radial_velocity) / error)


def _has_rounded_position(stars: Catalogue) -> Array:
    cells = np.array([(stars.l, stars.b), convert_to_equatorial(stars.l, stars.b)]) / _ROUNDING_GRID
    return np.any(np.all(np.abs(cells - np.round(cells)) < 1e-4, axis=1), axis=0)


def check_disjoint(catalogues: dict[str, Catalogue]) -> None:
    """Raise InputError if a star is in two of `catalogues`, which would count it twice."""
    for (first_name, first), (second_name, second) in combinations(catalogues.items(), 2):
        shared = np.union1d(_match_positions(first, second), _match_identifiers(first, second))
        if len(shared):
            label = "row " * first.has_row_numbers
            raise InputError(
                f'samples "{first_name}" and "{second_name}" share {len(shared):,} stars, such as '
                f"{label}{first.identifier[shared[0]]}; choose cuts that do not overlap"
            )
