"""Distance moduli, distances in kpc and parallaxes in mas."""

import numpy as np
from numpy.typing import ArrayLike

from mpidyn.numerics.arrays import Array


def distance_to_modulus(distance: ArrayLike) -> Array:
    return 5 * np.log10(distance) + 10


def modulus_to_distance(modulus: ArrayLike) -> Array:
    return 10 ** (np.asarray(modulus, float) / 5 - 2)


def parallax_to_modulus(parallax: ArrayLike) -> Array:
    return distance_to_modulus(1 / np.asarray(parallax, float))


def modulus_to_parallax(modulus: ArrayLike) -> Array:
    return 1 / modulus_to_distance(modulus)
