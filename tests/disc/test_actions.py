import numpy as np
import pytest
from astropy.table import Table
from scipy.integrate import solve_ivp

from mpidyn.disc import potentials
from mpidyn.disc.actions import action_finder, actions
from mpidyn.disc.potential import epicycle, forces
from tests.disc.known_potentials import (
    CORE,
    FOCUS,
    GM,
    THICKNESS,
    build_finder,
    evaluate_isochrone,
    load_potential,
)


def draw_disc_points(name, count, dispersion_scale=1.0):
    """R, z, vR, vz and vφ; with `dispersion_scale` 1, of a young disc."""
    rng = np.random.default_rng(3)
    R = rng.uniform(4, 15, count)
    z, vR, vz, relative = dispersion_scale * rng.normal(0, [0.1, 18, 9, 12], (count, 4)).T
    return R, z, vR, vz, epicycle(load_potential(name)[0], R).speed + relative


def assert_close(actual, expected, median, tail):
    error = np.abs(np.divide(actual, expected) - 1)
    assert np.all(np.median(error, axis=-1) < median)
    assert np.all(np.percentile(error, 99, axis=-1) < tail)


@pytest.mark.parametrize("dispersion_scale", [0.1, 1, 2])
def test_isochrone_actions_match_analytic_values(dispersion_scale):
    R, z, vR, vz, vphi = points = draw_disc_points("isochrone", 1000, dispersion_scale)
    E = evaluate_isochrone(R, z) + (vR**2 + vz**2 + vphi**2) / 2
    L = np.sqrt((R**2 + z**2) * vphi**2 + (R * vz - z * vR) ** 2)
    Jr = GM / np.sqrt(-2 * E) - (L + np.sqrt(L**2 + 4 * GM * CORE)) / 2
    actual = actions(build_finder("isochrone"), *points)[:2]
    assert_close(actual, (Jr, L - np.abs(R * vphi)), 1e-3, 1e-2)


@pytest.mark.parametrize("dispersion_scale", [0.3, 1, 2])
def test_separable_disc_gives_its_exact_actions(dispersion_scale):
    galpy = pytest.importorskip("galpy.potential")
    from galpy.actionAngle import actionAngleStaeckel

    model = galpy.KuzminKutuzovStaeckelPotential(
        amp=GM / (8 * 220**2), ac=np.hypot(FOCUS, THICKNESS) / THICKNESS, Delta=FOCUS / 8
    )
    R, z, vR, vz, vphi = points = draw_disc_points("kuzmin_kutuzov", 300, dispersion_scale)
    exact = actionAngleStaeckel(pot=model, delta=FOCUS / 8, order=40)
    Jr, _, Jz = 8 * 220 * np.array(exact(R / 8, vR / 220, vphi / 220, z / 8, vz / 220))
    assert_close(actions(build_finder("kuzmin_kutuzov"), *points)[:2], (Jr, Jz), 1e-3, 1e-2)


def test_actions_match_galpy_in_mwpotential2014():
    galpy = pytest.importorskip("galpy.potential")
    from galpy.actionAngle import actionAngleStaeckel, estimateDeltaStaeckel

    R, z, vR, vz, vphi = points = draw_disc_points("galpy", 300)
    delta = estimateDeltaStaeckel(galpy.MWPotential2014, R / 8, 0 * R + 0.02, no_median=True)
    peer = actionAngleStaeckel(pot=galpy.MWPotential2014, delta=0.4, order=20)
    Jr, _, Jz = 8 * 220 * np.array(peer(R / 8, vR / 220, vphi / 220, z / 8, vz / 220, delta=delta))
    assert_close(actions(build_finder("galpy"), *points)[:2], (Jr, Jz), 3e-3, 5e-2)


def test_actions_are_conserved_along_orbits():
    potential, _ = load_potential("milky-way")
    R, z, vR, vz, vphi = draw_disc_points("milky-way", 60)
    Lz = R * vphi

    def compute_derivatives(_, state):
        R, z, vR, vz = state.reshape(4, -1)
        radial, vertical = forces(potential, R, z)
        return np.concatenate([vR, vz, radial + Lz**2 / R**3, vertical])

    start, times = np.concatenate([R, z, vR, vz]), np.linspace(0, 1, 200)
    path = solve_ivp(compute_derivatives, (0, 1), start, "DOP853", times, rtol=1e-8, atol=1e-8).y
    R, z, vR, vz = path.reshape(4, len(Lz), -1)

    def compute_scatter(name):
        J = np.array(actions(build_finder(name), R, z, vR, vz, Lz[:, None] / R)[:2])
        return J.std(axis=-1) / J.mean(axis=-1)

    assert np.all(np.median(compute_scatter("milky-way"), axis=1) < 3e-3)
    assert np.all(np.percentile(compute_scatter("milky-way"), 90, axis=1) < 2e-2)
    assert np.all(np.median(compute_scatter("logarithmic"), axis=1) > 5e-2)


def test_actions_are_bitwise_independent_of_array_index():
    finder, points = build_finder("milky-way"), np.array(draw_disc_points("milky-way", 1000, 3))
    whole = np.array(actions(finder, *points))
    for part in (np.s_[:1], np.s_[5:134], np.s_[::-3], np.s_[777:]):
        np.testing.assert_array_equal(actions(finder, *points[:, part]), whole[:, part])


def test_arguments_broadcast():
    finder = build_finder("milky-way")
    grid = actions(finder, [[7], [9]], 0, np.float32([5, 10, 20]), 3, 230)
    assert grid.Jr.shape == (2, 3)
    assert grid.Jr[1, 2] == actions(finder, 9.0, 0.0, 20.0, 3.0, 230.0).Jr
    assert actions(finder, [], [], [], [], []).Jr.shape == (0,)


@pytest.fixture(scope="module")
def reference_actions(shared_data):
    """The kind of each reference point, AGAMA's direct Jr and Jz, ours, and Jφ."""
    table = Table.read(shared_data / "young-disc/expected_actions.fits", mask_invalid=False)
    finder = action_finder(potentials.read(shared_data / "young-disc/potential.h5"))
    actual = actions(finder, *(table[name] for name in ("R", "z", "vR", "vz", "vphi")))
    np.testing.assert_allclose(actual.Jphi, table["Jphi"])
    kind = np.char.strip(np.array(table["kind"], str))
    return kind, np.array([table["Jr"], table["Jz"]]), np.array(actual[:2]), actual.Jphi


def test_disc_actions_match_agama_reference(reference_actions):
    kind, expected, actual, Jphi = reference_actions
    young, hot = kind == "young", kind == "hot"
    cold = young & (expected[1] < 0.2)
    assert_close(actual[:, young], expected[:, young], 3e-3, 5e-2)
    assert_close(actual[:, cold], expected[:, cold], 3e-3, 5e-2)
    assert_close(actual[:, hot], expected[:, hot], 3e-3, 5e-2)
    # At the input values of Li & Binney's Table 2, ln f is linear in Jr and Jz with these slopes.
    slopes = ((Jphi[young] + 10) / np.exp(6.91)) ** 0.35 / np.array([[20], [5]])
    ln_f_error = np.sum(slopes * (actual[:, young] - expected[:, young]), axis=0)
    assert np.sqrt(np.mean(ln_f_error**2)) < 0.005


def test_edge_case_actions_match_agama_reference(reference_actions):
    kind, expected, actual, _ = reference_actions
    edge = ~np.isin(kind, ["young", "hot", "unbound"])
    np.testing.assert_allclose(actual[:, edge], expected[:, edge], rtol=0.05, atol=1e-4)
    assert np.all(actual[:, kind == "unbound"] == np.inf)
