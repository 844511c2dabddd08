"""The local baryon budget of Schutz et al. 2018, as tabulated by Widmark 2019 (1811.07911)."""

import numpy as np

from mpidyn.local.population import Z_SUN, compute_potential
from mpidyn.numerics.arrays import Array

# The mid-plane density (M☉/pc³) and the vertical dispersion (km/s), each with its error.
BUDGET = {
    "molecular gas": (0.0104, 0.00312, 3.7, 0.2),
    "cold atomic gas": (0.0277, 0.00554, 7.1, 0.5),
    "warm atomic gas": (0.0073, 0.0007, 22.1, 2.4),
    "hot ionised gas": (0.0005, 0.00003, 39.0, 4.0),
    "giants": (0.0006, 0.00006, 15.5, 1.6),
    "stars, M_V < 3": (0.0018, 0.00018, 7.5, 2.0),
    "stars, 3 < M_V < 4": (0.0018, 0.00018, 12.0, 2.4),
    "stars, 4 < M_V < 5": (0.0029, 0.00029, 18.0, 1.8),
    "stars, 5 < M_V < 8": (0.0072, 0.00072, 18.5, 1.9),
    "stars, M_V > 8": (0.0216, 0.0028, 18.5, 4.0),
    "white dwarfs": (0.0056, 0.0010, 20.0, 5.0),
    "brown dwarfs": (0.0015, 0.0005, 20.0, 5.0),
}


def draw_baryon_profiles(
    rows: Array, z: Array, generator: np.random.Generator
) -> tuple[Array, Array]:
    """Return ρ (M☉/pc³) and Σ within ±z (M☉/pc²), each (population, z); `z` (pc) starts at zero.

    Each population gets one draw of the budget, with components isothermal in its potential.
    """
    centred = rows.copy()
    centred[:, Z_SUN] = 0.0
    phi = compute_potential(centred, z)
    density = np.zeros(phi.shape)
    for rho, rho_error, sigma, sigma_error in BUDGET.values():
        rhos, sigmas = generator.normal([rho, sigma], [rho_error, sigma_error], (len(rows), 2)).T
        density += rhos[:, None] * np.exp(-phi / sigmas[:, None] ** 2)
    slabs = (density[:, 1:] + density[:, :-1]) * np.diff(z)
    return density, np.pad(slabs.cumsum(axis=1), ((0, 0), (1, 0)))
