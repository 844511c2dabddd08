"""Rotations between the equatorial (ICRS) and Galactic frames. Angles are in radians."""

import numpy as np

from mpidyn.numerics.arrays import Array

KMS_PER_MASYR_KPC = 4.740470463533349
"""The speed, in km/s, of 1 mas/yr at 1 kpc: one astronomical unit per Julian year."""

# Rows are the Galactic axes in the ICRS, as in astropy (the tests compare them). Importing
# astropy.coordinates takes longer than a small fit.
_TO_GALACTIC = np.array(
    [
        [-0.05487565771259168, -0.8734370519556163, -0.4838350736167155],
        [0.4941094371927275, -0.44482972122329517, 0.7469821839866676],
        [-0.8676661375596587, -0.19807633727300075, 0.4559838136873016],
    ]
)


def compute_unit_vector(longitude: Array, latitude: Array) -> Array:
    """Cartesian directions, with the three components on a new first axis."""
    cos = np.cos(latitude)
    x, y, z = cos * np.cos(longitude), cos * np.sin(longitude), np.sin(latitude)
    return np.stack(np.broadcast_arrays(x, y, z))


def _rotate_directions(matrix: Array, longitude: Array, latitude: Array) -> tuple[Array, Array]:
    # Expanded, since a matrix product's last bits depend on the length of the arrays.
    u, v, w = compute_unit_vector(longitude, latitude)
    x, y, z = (row[0] * u + row[1] * v + row[2] * w for row in matrix)
    return np.arctan2(-y, -x) + np.pi, np.arctan2(z, np.sqrt(x * x + y * y))


def convert_to_galactic(ra: Array, dec: Array) -> tuple[Array, Array]:
    """Galactic longitude, from 0 to 2π, and latitude."""
    return _rotate_directions(_TO_GALACTIC, ra, dec)


def convert_to_equatorial(l: Array, b: Array) -> tuple[Array, Array]:
    """Right ascension, from 0 to 2π, and declination."""
    return _rotate_directions(_TO_GALACTIC.T, l, b)


def compute_proper_motion_rotation(l: Array, b: Array) -> Array:
    """The (n, 2, 2) matrices that transform (μ_α*, μ_δ) to (μ_l*, μ_b)."""
    x, y, z = _TO_GALACTIC[:, 2]
    cos_l, sin_l = np.cos(l), np.sin(l)
    # The direction of the celestial pole on the sky, along increasing l and increasing b.
    along_l = y * cos_l - x * sin_l
    along_b = z * np.cos(b) - (x * cos_l + y * sin_l) * np.sin(b)
    length = np.sqrt(along_l**2 + along_b**2)
    sin, cos = along_l / length, along_b / length
    return np.stack([cos, sin, -sin, cos], axis=-1).reshape(*np.shape(cos), 2, 2)


def compute_galactocentric_radius(l: Array, b: Array, distance: Array, sun_radius: float) -> Array:
    """Distance from the Galaxy's axis, in the unit of the two distances."""
    in_plane = distance * np.cos(b)
    return np.hypot(sun_radius - in_plane * np.cos(l), in_plane * np.sin(l))
