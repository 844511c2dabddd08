import numpy as np
import pytest
from scipy.integrate import cumulative_simpson

from mpidyn.astro.constants import FOUR_PI_G
from mpidyn.local import profiles
from mpidyn.local.population import compute_potential
from tests.local import brute_force
from tests.local.cases import POINT, build_settings


@pytest.mark.parametrize(
    ("kind", "point"),
    [("parabolic", POINT), ("layers", np.array([0.05, 0.04, 0.02, 0.01, *POINT[2:]]))],
)
def test_density_force_and_potential_obey_poissons_equation(tmp_path, kind, point):
    settings = build_settings(tmp_path, {"potential.kind": kind})
    rows, z = profiles.convert_to_populations(settings, point)[:, 0], np.linspace(0, 400, 801)
    density, force = (
        profiles.compute_matter_density(rows, z)[0],
        profiles.compute_vertical_force(rows, z)[0],
    )
    phi, column = (
        compute_potential(rows, z - point[-2])[0],
        cumulative_simpson(density, x=z, initial=0),
    )
    assert density[0] == pytest.approx(0.12)
    assert force == pytest.approx(FOUR_PI_G * column, abs=1e-5)
    assert phi == pytest.approx(cumulative_simpson(force, x=z, initial=0), abs=1e-4)
    assert phi == pytest.approx(brute_force.integrate_potential(point, z), abs=1e-4)
    slab = profiles.compute_derived_quantities(settings, point[None])["surface_density_60"].values
    assert slab == pytest.approx(2 * column[120])
