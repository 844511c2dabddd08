"""What every potential, and the actions in it, must satisfy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.optimize import brentq

from mpidyn.disc import potentials
from mpidyn.disc.actions import actions
from mpidyn.disc.potential import MAX_RADIUS, epicycle, forces, value
from tests.disc.known_potentials import NAMES, build_finder, load_potential

pytestmark = pytest.mark.parametrize("name", NAMES)

RADII = np.array([3.0, 5.0, 8.2, 12.0, 16.0])
R, Z = np.random.default_rng(1).uniform([2, -2], [20, 2], (300, 2)).T


def differentiate_numerically(function, x, step=1e-4):
    return (function(x + step) - function(x - step)) / (2 * step)


def test_values_match_the_source_up_to_a_constant(name):
    potential, source = load_potential(name)
    assert np.ptp(value(potential, R, Z) - source(R, Z)) < 0.5


def test_forces_match_the_source(name):
    potential, source = load_potential(name)
    radial, vertical = forces(potential, R, Z)
    np.testing.assert_allclose(
        radial, -differentiate_numerically(lambda x: source(x, Z), R), rtol=2e-4
    )
    np.testing.assert_allclose(
        vertical, -differentiate_numerically(lambda x: source(R, x), Z), rtol=5e-4
    )


def test_frequencies_match_the_source(name):
    potential, source = load_potential(name)

    def compute_speed2(x):
        return x * differentiate_numerically(lambda y: source(y, 0 * y), x, 1e-3)

    orbit = epicycle(potential, RADII)
    kappa2 = differentiate_numerically(lambda x: x**2 * compute_speed2(x), RADII, 1e-2) / RADII**3
    nu2 = 2 * (source(RADII, 0 * RADII + 1e-3) - source(RADII, 0 * RADII)) / 1e-6
    np.testing.assert_allclose(orbit, np.sqrt([compute_speed2(RADII), kappa2, nu2]), rtol=2e-3)


@pytest.mark.parametrize("angle", [0.0, 0.1, 0.8, np.pi / 2])
def test_potential_rises_to_zero_along_every_ray(name, angle):
    potential, _ = load_potential(name)
    r = np.geomspace(0.5, 1e9, 500)
    phi = value(potential, r * np.cos(angle), r * np.sin(angle))
    assert np.all(np.diff(phi) > 0)
    assert -1 < phi[-1] < 0


def test_forces_beyond_the_spline_are_its_gradient(name):
    potential, _ = load_potential(name)
    x, y = 2 * MAX_RADIUS, MAX_RADIUS
    radial = differentiate_numerically(lambda x: value(potential, x, y), x, 0.1)
    vertical = differentiate_numerically(lambda y: value(potential, x, y), y, 0.1)
    np.testing.assert_allclose(forces(potential, x, y), (-radial, -vertical), rtol=1e-5)


def test_written_table_reads_back(name, tmp_path):
    potential, _ = load_potential(name)
    potentials.write(potential, tmp_path / "potential.h5")
    reloaded = potentials.read(tmp_path / "potential.h5")
    assert np.ptp(value(reloaded, R, Z) - value(potential, R, Z)) < 0.5
    np.testing.assert_allclose(epicycle(reloaded, RADII), epicycle(potential, RADII), rtol=2e-3)


def test_circular_orbits_have_only_angular_momentum(name):
    radii = np.append(RADII, [100.0, 1e5])
    speed = epicycle(load_potential(name)[0], radii).speed
    Jr, Jz, Jphi = actions(build_finder(name), radii, 0, 0, 0, speed)
    assert np.all(Jr < 1e-7 * Jphi)
    assert np.all(Jz == 0)
    np.testing.assert_array_equal(Jphi, radii * speed)


@pytest.mark.parametrize("v", [0.03, 0.3])
def test_cold_orbits_are_epicycles(name, v):
    orbit = epicycle(load_potential(name)[0], RADII)
    Jr, Jz, _ = actions(build_finder(name), RADII, 0, v, v, orbit.speed)
    np.testing.assert_allclose(Jr, v * v / (2 * orbit.kappa), rtol=5e-3)
    np.testing.assert_allclose(Jz, v * v / (2 * orbit.nu), rtol=5e-3)


@pytest.mark.parametrize(
    ("vR", "rotation", "tolerance"),
    [(0.1, 0.95, 3e-3), (0.4, -0.6, 3e-3), (0.3, 0.1, 1e-2), (0.2, 0.0, 1e-2)],
)
def test_planar_orbits_match_a_direct_integral(name, vR, rotation, tolerance):
    potential, _ = load_potential(name)
    for radius in (5.0, 12.0, 1e5):
        speed = float(epicycle(potential, radius).speed)
        E = value(potential, radius, 0) + (vR**2 + rotation**2) * speed**2 / 2
        Lz = rotation * speed * radius

        def compute_vr_squared(r, E=E, Lz=Lz):
            return 2 * (E - value(potential, r, 0)) - (Lz / r) ** 2

        ends = (
            brentq(compute_vr_squared, 1e-6, radius) if Lz else 0,
            brentq(compute_vr_squared, radius, 100 * radius),
        )
        integral = quad(
            lambda r, f=compute_vr_squared: np.sqrt(f(r)), *ends, epsrel=1e-4, full_output=True
        )[0]
        Jr, Jz, _ = actions(build_finder(name), radius, 0, vR * speed, 0, rotation * speed)
        assert Jr == pytest.approx(integral / np.pi, rel=tolerance)
        assert Jz == 0


def test_reflections_preserve_the_actions(name):
    finder = build_finder(name)
    Jr, Jz, Jphi = actions(finder, R, Z, 30, 20, 150)
    np.testing.assert_array_equal(actions(finder, R, -Z, 30, -20, 150), (Jr, Jz, Jphi))
    np.testing.assert_array_equal(actions(finder, R, Z, -30, -20, -150), (Jr, Jz, -Jphi))


def test_actions_are_infinite_exactly_when_the_orbit_is_unbound(name):
    rng = np.random.default_rng(2)
    x, y = 10 ** rng.uniform(-4, 6, (2, 50_000)) * (rng.random((2, 50_000)) > 0.1)
    direction = rng.normal(size=(3, 50_000)) * (rng.random((3, 50_000)) > 0.2) + 1e-300
    direction /= np.hypot.reduce(direction)
    fraction = rng.choice([0, 1e-6, 0.1, 0.5, 0.7, 0.9, 1 - 1e-6, 1 + 1e-6, 3], 50_000)
    velocity = direction * fraction * np.sqrt(-2 * value(load_potential(name)[0], x, y))
    for J in actions(build_finder(name), x, y, *velocity)[:2]:
        assert np.all(J >= 0)
        np.testing.assert_array_equal(np.isinf(J), fraction > 1)


@given(point=st.tuples(*[st.floats()] * 5))
def test_no_input_gives_nan(name, point):
    Jr, Jz, _ = actions(build_finder(name), *point)
    assert Jr >= 0
    assert Jz >= 0
    assert np.all(np.isfinite(point)) or Jr == Jz == np.inf
