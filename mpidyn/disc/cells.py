"""Cells in R and |z| (kpc) that cover everything within `MAX_DISTANCE` of the Sun."""

import numpy as np

R_EDGES = np.linspace(0, 42.0, 769)
Z_CORE, Z_STEP = 0.02, 0.042
Z_EDGES = Z_CORE * np.sinh(Z_STEP * np.arange(193))
R_CENTRES, Z_CENTRES = (R_EDGES[1:] + R_EDGES[:-1]) / 2, (Z_EDGES[1:] + Z_EDGES[:-1]) / 2
VOLUMES = np.outer(np.pi * np.diff(R_EDGES**2), 2 * np.diff(Z_EDGES))  # kpc³
