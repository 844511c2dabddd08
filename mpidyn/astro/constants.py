"""Physical constants and unit names that both models use."""

import math

FOUR_PI_G = 4 * math.pi * 4.30091727e-3  # (km/s)² pc / M☉
DENSITY_UNIT = "solMass / pc3"
LSR_VELOCITY = (-11.1, -12.24, -7.25)
"""Heliocentric (U, V, W) of the local standard of rest in km/s (Schönrich et al. 2010)."""
