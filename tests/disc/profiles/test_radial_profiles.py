"""Profiles and drawn velocities, against plain sums over a grid of velocities."""

import numpy as np
import pytest

from mpidyn.disc.df import log_df
from mpidyn.disc.draws import velocities_at
from mpidyn.disc.galaxy import Galaxy
from mpidyn.disc.normalisation.density import build_density_integrals
from mpidyn.disc.potential import epicycle
from mpidyn.disc.profiles.radial_profiles import RADII, compute_derived_quantities
from mpidyn.pipeline.model_registry import build_parameter_space
from tests.disc import mock_inputs
from tests.disc.test_df import compute_paper_df

AXES = np.linspace(-220, 220, 45), np.linspace(5, 380, 76), np.linspace(-110, 110, 89)
VELOCITY = np.array(np.meshgrid(*AXES)).reshape(3, -1)


def compute_grid_moments(galaxy, point, R, z):
    f = compute_paper_df(point, *galaxy.actions(R, z, VELOCITY))
    mean = VELOCITY @ f / f.sum()
    return f.sum(), mean, np.sqrt((VELOCITY - mean[:, None]) ** 2 @ f / f.sum())


@pytest.mark.parametrize("point", [mock_inputs.TABLE_2, mock_inputs.TABLE_3])
def test_profiles_match_grid_moments(point):
    settings = mock_inputs.build_settings()
    galaxy, profiles = (
        Galaxy.from_settings(settings),
        compute_derived_quantities(settings, np.array([point])),
    )
    heights, surface = np.arange(0.02, 1.6, 0.04), []
    for R in (7.0, 11.0):
        actual = [profiles[f"sigma_{axis}"].values[0, R == RADII][0] for axis in ("r", "phi", "z")]
        assert actual == pytest.approx(compute_grid_moments(galaxy, point, R, 0.0)[2], rel=0.02)
        surface.append(sum(compute_grid_moments(galaxy, point, R, z)[0] for z in heights))
    inner, outer = profiles["surface_density"].values[0, np.isin(RADII, (7, 11))]
    assert inner / outer == pytest.approx(surface[0] / surface[1], rel=0.01)


WIDE_POSTERIOR = np.array(
    [
        mock_inputs.TABLE_2,
        (*mock_inputs.TABLE_2[:6], 2.0),
        (47.0, 5.9, 6.77, -2.0, -2.0, 7.05, 6.74),
        (54.7, 6.4, 6.1, -1.9, -1.4, 6.4, 6.0),  # the outer disc is mostly on eccentric orbits
        (15.2, 1.1, 7.5, 2.0, 1.5, 5.7, 6.3),
    ]
)


@pytest.fixture(scope="module")
def wide_profiles():
    return compute_derived_quantities(mock_inputs.build_settings(), WIDE_POSTERIOR)


def build_sinh_rule(core, limit, count):
    """Return the midpoint rule in asinh(x / core) from 0 to `limit`."""
    step = np.arcsinh(limit / core) / count
    t = step * (np.arange(count) + 0.5)
    return core * np.sinh(t), core * step * np.cosh(t)


def integrate_on_grid(galaxy, points, R):
    """Return Σ, σ_R, σ_φ and σ_z of each point, from a product grid in z and velocity."""
    (z, z_weight), (vR, vR_weight), (vz, vz_weight) = (
        build_sinh_rule(*rule) for rule in ((0.05, 20, 13), (20, 550, 12), (8, 500, 13))
    )
    z, z_weight = np.append(0, z), np.append(0, z_weight)
    vR, vR_weight = np.append(-vR, vR), np.tile(vR_weight, 2)
    vphi = np.arange(2.0, 480, 4.0)
    velocity = np.array(np.meshgrid(vR, vphi, vz, indexing="ij")).reshape(3, -1)
    weight = np.einsum("i,j,k->ijk", vR_weight, np.ones(len(vphi)), vz_weight).ravel()
    jr, jz, jphi = galaxy.actions(R, z[:, None], velocity)
    rows = []
    for shape in map(galaxy.shape, points):
        f, mirrored = (weight * np.exp(log_df(shape, jr, jz, j)) for j in (jphi, -jphi))
        variance = velocity**2 @ f[0] / f[0].sum()
        variance[1] -= np.average(velocity[1], weights=f[0]) ** 2
        rows.append([z_weight @ (f + mirrored).sum(axis=1), *np.sqrt(variance)])
    return np.transpose(rows)


@pytest.mark.parametrize("R", [4.0, 15.75])
def test_each_draw_of_a_wide_posterior_matches_brute_force(wide_profiles, R):
    galaxy = Galaxy.from_settings(mock_inputs.build_settings())
    expected = integrate_on_grid(galaxy, WIDE_POSTERIOR, R)
    expected[0] /= integrate_on_grid(galaxy, WIDE_POSTERIOR, galaxy.sun.radius)[0]
    names = "surface_density", "sigma_r", "sigma_phi", "sigma_z"
    actual = np.array([wide_profiles[name].values[:, R == RADII].ravel() for name in names])
    np.testing.assert_allclose(actual, expected, rtol=0.01)


@pytest.mark.parametrize("index", [0, 2, 4])
def test_each_draw_matches_nodes_placed_for_it(wide_profiles, index):
    galaxy = Galaxy.from_settings(mock_inputs.build_settings())
    shape, radii = galaxy.shape(WIDE_POSTERIOR[index]), np.append(RADII[::4], galaxy.sun.radius)
    z, weight = build_sinh_rule(0.01, 10, 16)
    integrals = build_density_integrals(
        galaxy, shape, np.repeat(radii, len(z)), np.tile(z, len(radii)), level=2, sharp=True
    )
    log_density = integrals.compute_logs(np.array([shape])).ravel()[: len(radii) * len(z)]
    surface = np.exp(log_density).reshape(len(radii), -1) @ weight
    actual = wide_profiles["surface_density"].values[index, ::4]
    np.testing.assert_allclose(actual, surface[:-1] / surface[-1], rtol=0.01)


def test_profiles_are_finite_over_the_prior_and_independent_of_other_draws(wide_profiles):
    settings = mock_inputs.build_settings(mock_inputs.NO_OUTLIERS)
    points = np.vstack(
        [WIDE_POSTERIOR, build_parameter_space(settings).draw_prior(np.random.default_rng(0), 300)]
    )
    for name, profile in compute_derived_quantities(settings, points).items():
        assert np.all(np.isfinite(profile.values))
        assert np.array_equal(profile.values[: len(WIDE_POSTERIOR)], wide_profiles[name].values)


def test_very_cold_disc_has_epicyclic_dispersions():
    settings, jr0, jz0 = mock_inputs.build_settings(), 1e-3, 1e-4
    profiles = compute_derived_quantities(
        settings, np.array([(jr0, jz0, 6.77, 0.0, 0.0, 5.0, 4.0)])
    )
    speed, kappa, nu = epicycle(Galaxy.from_settings(settings).potential, RADII)
    sigma_r = np.sqrt(kappa * jr0)
    expected = {"r": sigma_r, "phi": sigma_r * kappa * RADII / (2 * speed), "z": np.sqrt(nu * jz0)}
    for axis, sigma in expected.items():
        np.testing.assert_allclose(profiles[f"sigma_{axis}"].values[0], sigma, rtol=0.02)


def test_cold_disc_peaks_where_its_circular_orbits_do():
    settings, point = mock_inputs.build_settings(), (0.5, 0.1, 6.77, 0.0, 0.0, 7.05, 6.74)
    R = np.linspace(2, 12, 2001)
    jphi = R * epicycle(Galaxy.from_settings(settings).potential, R).speed
    surface = (
        sum(compute_paper_df(point, 0, 0, j) for j in (jphi, -jphi)) * np.gradient(jphi, R) / R
    )
    peak = compute_derived_quantities(settings, np.array([point]))["peak_radius"].values[0]
    assert peak == pytest.approx(R[surface.argmax()], abs=0.05)
    assumed = mock_inputs.build_settings({"fixed": {"ln_jtaper": 7.05}})
    assert "peak_radius" not in compute_derived_quantities(assumed, np.array([point]))


@pytest.mark.parametrize(("R", "z"), [(8.2, 0.0), (4.0, 0.3)])
def test_drawn_velocities_match_grid_moments(R, z):
    galaxy, count = Galaxy.from_settings(mock_inputs.build_settings()), 20_000
    positions = np.full(count, R), np.full(count, z)
    drawn = velocities_at(
        galaxy, galaxy.shape(mock_inputs.TABLE_2), *positions, np.random.default_rng(0)
    )
    _, mean, spread = compute_grid_moments(galaxy, mock_inputs.TABLE_2, R, z)
    assert np.all(np.abs(drawn.mean(axis=1) - mean) < 4 * spread / np.sqrt(count))
    assert drawn.std(axis=1) == pytest.approx(spread, rel=0.025)
