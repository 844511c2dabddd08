"""Matter density, vertical force and surface density against height above the mid-plane (pc)."""

import numpy as np

from mpidyn.astro.constants import DENSITY_UNIT, FOUR_PI_G
from mpidyn.interfaces.profile import Profile, ProfileAxis
from mpidyn.local.population import EDGE, LAYERS, QUADRATIC, QUARTIC, build_populations
from mpidyn.local.settings import LocalSettings
from mpidyn.numerics.arrays import Array

HEIGHTS = np.linspace(0.0, 250.0, 51)
SLABS = {"surface_density_60": 60.0, "surface_density_150": 150.0}
LABELS = {name: rf"\Sigma_{{{z:g}\,\mathrm{{pc}}}}" for name, z in SLABS.items()}
FORCE_UNIT, SURFACE_UNIT = "km2 / (pc s2)", "solMass / pc2"


def convert_to_populations(settings: LocalSettings, points: Array) -> Array:
    """Return the populations (point, sample, column) of one point or several."""
    layers = np.array(settings.potential.layers, float)
    return build_populations(np.array(points, float, order="C", ndmin=2), layers)


def compute_matter_density(rows: Array, z: Array) -> Array:
    """Return ρ = Φ″/4πG (population, z) in M☉/pc³ (Widmark & Monari eq. 12)."""
    column = rows.T[..., None]
    curvature = np.maximum(2 * column[QUADRATIC] + 12 * column[QUARTIC] * z**2, 0)
    for amplitude, inverse_height in zip(column[LAYERS::2], column[LAYERS + 1 :: 2], strict=True):
        curvature += amplitude * inverse_height**2 * (1 - np.tanh(z * inverse_height) ** 2)
    return curvature / FOUR_PI_G


def compute_vertical_force(rows: Array, z: Array) -> Array:
    """Return |K_z| (population, z) in (km/s)²/pc."""
    column = rows.T[..., None]
    inner = np.minimum(abs(z), column[EDGE])
    force = 2 * column[QUADRATIC] * inner + 4 * column[QUARTIC] * inner**3
    for amplitude, inverse_height in zip(column[LAYERS::2], column[LAYERS + 1 :: 2], strict=True):
        force += amplitude * inverse_height * np.tanh(abs(z) * inverse_height)
    return force


def compute_surface_density(rows: Array, z: Array) -> Array:
    """Return Σ (population, z) between −z and z, in M☉/pc²."""
    return 2 * compute_vertical_force(rows, z) / FOUR_PI_G


def compute_derived_quantities(settings: LocalSettings, points: Array) -> dict[str, Profile]:
    rows = convert_to_populations(settings, points)[:, 0]
    axis = ProfileAxis("z", "pc", HEIGHTS)
    slabs = zip(SLABS, compute_surface_density(rows, np.array([*SLABS.values()])).T, strict=True)
    return {
        "density": Profile(DENSITY_UNIT, compute_matter_density(rows, HEIGHTS), axis),
        "vertical_force": Profile(FORCE_UNIT, compute_vertical_force(rows, HEIGHTS), axis),
        "surface_density": Profile(SURFACE_UNIT, compute_surface_density(rows, HEIGHTS), axis),
        **{name: Profile(SURFACE_UNIT, values) for name, values in slabs},
    }
