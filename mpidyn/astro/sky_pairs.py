"""Pairs of nearby directions in O(n log n) time.

This uses numpy alone, because importing scipy.spatial takes longer than the search in a usual fit.
"""

import numpy as np

from mpidyn.astro.frames import compute_unit_vector
from mpidyn.numerics.arrays import Array

_MAX_NEIGHBOUR_COUNT = 64
"""Successors compared with each direction. It bounds the work where many positions coincide."""
_TIE_BREAK_SCALE = 1e-7
_ZONE_STRIDE = 4.0
"""Separates the sort keys of adjacent zones, since |l − π| cos b spans π."""
_MAX_KEY_GRADIENT = np.hypot(1, np.pi)
"""Of |l − π| cos b on the sphere."""


def find_close_pairs(l: Array, b: Array, radius: float, tie_breaker: Array) -> tuple[Array, Array]:
    """Return index pairs (n, 2), i < j and sorted, within `radius`, and their separations (rad).

    `l` is in [0, 2π].
    Directions are sorted by latitude zone and then by |l − π| cos b, which has no
    discontinuity at l = 0 or at the poles. A close pair shares a zone in at least one of two
    staggered sets of zones. Coincident directions are ordered by `tie_breaker`, and each is
    compared with those that are nearest in it.
    """
    directions = compute_unit_vector(l, b)
    within_zone = np.abs(l - np.pi) * np.cos(b) + _TIE_BREAK_SCALE * np.arctan(tie_breaker)
    window = _MAX_KEY_GRADIENT * radius + np.pi * _TIE_BREAK_SCALE
    pair_codes = [np.empty(0, np.intp)]
    for stagger in (0.0, 0.5):
        keys = _ZONE_STRIDE * np.floor(b / (2 * radius) + stagger) + within_zone
        order = np.argsort(keys)
        keys = np.append(keys[order], np.inf)
        active = np.flatnonzero(np.diff(keys) <= window)
        for offset in range(1, _MAX_NEIGHBOUR_COUNT + 1):
            active = active[keys[active + offset] - keys[active] <= window]
            if not len(active):
                break
            first, second = np.sort([order[active], order[active + offset]], axis=0)
            is_close = _compute_chords(directions, first, second) <= radius
            pair_codes.append(first[is_close] * len(l) + second[is_close])
    first, second = np.divmod(np.unique(np.concatenate(pair_codes)), max(len(l), 1))
    return np.column_stack([first, second]), _compute_chords(directions, first, second)


def _compute_chords(directions: Array, first: Array, second: Array) -> Array:
    return np.linalg.norm(directions[:, first] - directions[:, second], axis=0)
