"""The kinds of distance measurement. Each has a Gaussian error in the quantity that it measures.

A catalogue stores every kind as the equivalent parallax and its first-order error (mas). The
*error scale* is the form of the error that is independent of distance at a given magnitude.
"""

import math

import numpy as np

from mpidyn.astro.distance_modulus import modulus_to_parallax, parallax_to_modulus
from mpidyn.astro.distance_residual import DISTANCE_POWER, MODULUS_POWER, PARALLAX_POWER
from mpidyn.numerics.arrays import Array

_MIN_PARALLAX, _MAX_PARALLAX = 1e-6, 1e6  # mas; these replace the limits of an unbounded interval
_MAX_PARALLAX_RATIO = 4.0  # true over observed; the volume element makes nearer stars negligible


class DistanceMeasurement:
    """A parallax. Subclasses define the other kinds."""

    name, unit = "parallax", "mas"  # of the column
    scale_name, scale_unit = "parallax_error", "mas"
    power = PARALLAX_POWER
    # The equivalent parallax error is error_factor × error scale × ϖ^error_power.
    error_factor, error_power = 1.0, 0

    @property
    def is_parallax(self) -> bool:
        return self.power == PARALLAX_POWER

    @property
    def has_relative_errors(self) -> bool:
        """Whether ϖ/σ depends on the error scale alone."""
        return self.error_power == 1

    def compute_parallax_error(self, parallax: Array, scale: Array) -> Array:
        return self.error_factor * scale * parallax**self.error_power

    def compute_error_scale(self, parallax: Array, parallax_error: Array) -> Array:
        return parallax_error / (self.error_factor * parallax**self.error_power)

    def convert_to_columns(self, parallax: Array, scale: Array) -> tuple[Array, Array]:
        """Return the measured quantity and its error."""
        return self.transform_parallax(parallax), scale

    def invert_residual(self, observed: Array, residual: Array) -> Array:
        """Return the true parallax at which `compute_parallax_residual` is `residual`."""
        return observed + residual

    def transform_parallax(self, parallax: Array) -> Array:
        """Return the variable in which a star's observed values have a Gaussian distribution."""
        return parallax

    def invert_transform(self, value: Array) -> Array:
        """Return the parallax, or NaN for a value that no catalogue holds."""
        return value

    def transform_interval(self, low: Array, high: Array) -> tuple[Array, Array]:
        return self.transform_parallax(low), self.transform_parallax(high)

    def locate_distribution(self, true: Array) -> tuple[Array, Array]:
        """Return (factor, centre): factor × the transformed observation is centre plus noise."""
        return np.ones_like(true), self.transform_parallax(true)

    def compute_noise_moments(self, scale: Array) -> tuple[Array, Array]:
        """Return the mean and the standard deviation of that noise."""
        return np.zeros_like(scale), scale

    def compute_deviate(self, value: Array, true: Array, scale: Array) -> Array:
        """Return the standard normal deviate of a transformed observation."""
        factor, centre = self.locate_distribution(true)
        mean, deviation = self.compute_noise_moments(scale)
        return (factor * value - centre - mean) / deviation

    def observe_parallax(self, true: Array, scale: Array, deviate: Array | float) -> Array:
        """Return the equivalent observed parallax: the inverse of `compute_deviate`."""
        factor, centre = self.locate_distribution(true)
        mean, deviation = self.compute_noise_moments(scale)
        return self.invert_transform((centre + mean + deviation * deviate) / factor)


class ModulusMeasurement(DistanceMeasurement):
    name, unit = "distance_modulus", "mag"
    scale_name, scale_unit = "distance_modulus_error", "mag"
    power, error_factor, error_power = MODULUS_POWER, math.log(10) / 5, 1

    def invert_residual(self, observed: Array, residual: Array) -> Array:
        return observed * np.exp(np.minimum(residual / observed, math.log(_MAX_PARALLAX_RATIO)))

    def transform_parallax(self, parallax: Array) -> Array:
        return parallax_to_modulus(np.clip(parallax, _MIN_PARALLAX, _MAX_PARALLAX))

    def invert_transform(self, value: Array) -> Array:
        return modulus_to_parallax(value)

    def transform_interval(self, low: Array, high: Array) -> tuple[Array, Array]:
        return super().transform_interval(high, low)


class LinearDistanceMeasurement(DistanceMeasurement):
    """A distance whose error is independent of it."""

    name, unit = "distance", "kpc"
    scale_name, scale_unit = "distance_error", "kpc"
    power, error_power = DISTANCE_POWER, 2

    def invert_residual(self, observed: Array, residual: Array) -> Array:
        return observed / np.maximum(1 - residual / observed, 1 / _MAX_PARALLAX_RATIO)

    def transform_parallax(self, parallax: Array) -> Array:
        return 1 / np.clip(parallax, _MIN_PARALLAX, _MAX_PARALLAX)

    def invert_transform(self, value: Array) -> Array:
        return 1 / np.where(value > 0, value, np.nan)

    def transform_interval(self, low: Array, high: Array) -> tuple[Array, Array]:
        return super().transform_interval(high, low)


class ProportionalDistanceMeasurement(DistanceMeasurement):
    """A distance whose error is a fraction f of it, as that of a photometric distance is.

    The likelihood N(observed | true, f × observed) gives u = true / observed the density
    N(u | 1, f) / u, which equals N(u | 1 − f², f + f³/2) to second order in f.
    """

    name, unit = "distance", "kpc"
    scale_name, scale_unit = "relative_distance_error", ""
    power, error_power = DISTANCE_POWER, 1

    def convert_to_columns(self, parallax: Array, scale: Array) -> tuple[Array, Array]:
        return 1 / parallax, scale / parallax

    def invert_residual(self, observed: Array, residual: Array) -> Array:
        return DISTANCE.invert_residual(observed, residual)

    def transform_parallax(self, parallax: Array) -> Array:
        return np.clip(parallax, _MIN_PARALLAX, _MAX_PARALLAX)

    def invert_transform(self, value: Array) -> Array:
        return np.where(value > 0, value, np.nan)

    def locate_distribution(self, true: Array) -> tuple[Array, Array]:
        return 1 / true, np.ones_like(true)

    def compute_noise_moments(self, scale: Array) -> tuple[Array, Array]:
        return -(scale**2), scale + scale**3 / 2


PARALLAX, MODULUS = DistanceMeasurement(), ModulusMeasurement()
DISTANCE, PROPORTIONAL_DISTANCE = LinearDistanceMeasurement(), ProportionalDistanceMeasurement()
