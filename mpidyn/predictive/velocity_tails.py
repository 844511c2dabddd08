"""Check that no earlier cut has truncated the distribution of a velocity or a proper motion.

Let y₁ ≥ y₂ ≥ … be the largest values of a quantity. If its tail is exponential, the normalised
spacings i (yᵢ − yᵢ₊₁) are independent and exponential with one scale (Rényi's representation), so
the ratio of two means of them has an F distribution. The square of a Gaussian velocity has nearly
such a tail, and a mixture has a heavier one. At a cut, the outermost spacings are far too small.
The test does not use the fitted velocity distribution, which partly absorbs a cut.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import fdtr, ndtri

from mpidyn.astro.constants import LSR_VELOCITY
from mpidyn.astro.frames import (
    KMS_PER_MASYR_KPC,
    compute_proper_motion_rotation,
    compute_unit_vector,
)
from mpidyn.catalogue.star_catalogue import Catalogue
from mpidyn.interfaces.checks import Check
from mpidyn.numerics.arrays import Array

TAIL_CHECK = "tails of the velocities"

_OUTER_COUNTS = (8, 16, 32, 64, 128, 256)  # spacings in the outer window, at each scale tested
_WINDOW_RATIO = 8  # the inner window ends at this multiple of the outer count
_MAX_TAIL_FRACTION = 0.25
# The null hypothesis allows this ratio of outer to inner spacings. A Gaussian gives 0.6 or more,
# whatever its mean.
_TOLERATED_RATIO = 0.5
_REST_VELOCITY = np.array(LSR_VELOCITY)  # heliocentric, of the local standard of rest (km/s)


def check_velocity_tails(stars: Catalogue, replicates: Sequence[Catalogue] = ()) -> list[Check]:
    """Return the check, or nothing for too few stars. Its p-value is conservative.

    An edge that the model's `replicates` of the stars have too, such as the terminal velocity of
    Galactic rotation, is tolerated.
    """
    predicted = [_compute_tail_variables(replicate) for replicate in replicates]
    tests = []
    for cut, (values, limit) in _compute_tail_variables(stars).items():
        expected = [_compute_spacing_ratios(variables[cut][0]) for variables in predicted]
        for count, ratio in _compute_spacing_ratios(values).items():
            model_ratios = [ratios[count] for ratios in expected if count in ratios]
            tolerated = _TOLERATED_RATIO * min(1.0, np.mean(model_ratios or 1.0))
            p = fdtr(2 * count, 2 * (_WINDOW_RATIO - 1) * count, ratio / tolerated)
            tests.append((float(p), cut.format(limit)))
    if not tests:
        return []
    min_p, cut = min(tests)
    p = min(1.0, len(tests) * min_p)
    chi_square = float(ndtri(max(p, 1e-300) / 2) ** 2)
    cause = f"an earlier cut at {cut}" if p < 1 else "an earlier cut in velocity"
    return [Check(TAIL_CHECK, "", chi_square, 1, p, (cause,))]


def _compute_spacing_ratios(values: Array) -> dict[int, float]:
    """Map each outer count to the mean normalised spacing of its outer window over the inner's."""
    counts = [n for n in _OUTER_COUNTS if n * _WINDOW_RATIO <= _MAX_TAIL_FRACTION * len(values)]
    largest = np.sort(values)[::-1][: _WINDOW_RATIO * max(counts, default=0) + 1]
    spacings = -np.diff(largest) * np.arange(1, len(largest))
    inner_means = {n: spacings[n : n * _WINDOW_RATIO].mean() for n in counts}
    return {n: float(spacings[:n].mean() / mean) for n, mean in inner_means.items() if mean > 0}


def _compute_tail_variables(stars: Catalogue) -> dict[str, tuple[Array, float]]:
    """Map a template for each cut to the variable whose upper tail it removes, and its limit."""
    stars = stars.take_rows(stars.parallax > 0)
    motion = stars.proper_motion.T
    equatorial = np.einsum("nij,in->jn", compute_proper_motion_rotation(stars.l, stars.b), motion)
    velocity = np.vstack([motion * KMS_PER_MASYR_KPC / stars.parallax, stars.radial_velocity])
    axes = np.array(
        [
            compute_unit_vector(stars.l + np.pi / 2, np.zeros(1)),
            compute_unit_vector(stars.l, stars.b + np.pi / 2),
            compute_unit_vector(stars.l, stars.b),
        ]
    )
    peculiar = velocity - _REST_VELOCITY @ axes
    magnitudes = {
        "v_tan": (np.hypot(*velocity[:2]), "km/s"),
        "total proper motion": (np.hypot(*motion), "mas/yr"),
    }
    components = {
        "v_tan relative to the LSR": (np.hypot(*peculiar[:2]), "km/s"),
        "speed": (np.linalg.norm(velocity, axis=0), "km/s"),
        "speed relative to the LSR": (np.linalg.norm(peculiar, axis=0), "km/s"),
        "|radial velocity|": (velocity[2], "km/s"),
        "|v_l|": (velocity[0], "km/s"),
        "|v_b|": (velocity[1], "km/s"),
        "|W|": ((velocity * axes[:, 2]).sum(axis=0), "km/s"),
        "|pml|": (motion[0], "mas/yr"),
        "|pmb|": (motion[1], "mas/yr"),
        "|pmra|": (equatorial[0], "mas/yr"),
        "|pmdec|": (equatorial[1], "mas/yr"),
    }
    variables = {}
    for name, (signed, unit) in (magnitudes | components).items():
        values = abs(signed[np.isfinite(signed)])
        variables[f"{name} < {{:.3g}} {unit}"] = values**2, values.max(initial=0)
        if name in magnitudes:
            # A 2-D density is finite at the origin, so −ln(magnitude) has an exponential tail.
            values = values[values > 0]
            variables[f"{name} > {{:.3g}} {unit}"] = -np.log(values), values.min(initial=np.inf)
    return variables
