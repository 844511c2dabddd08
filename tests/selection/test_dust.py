import h5py
import numpy as np
import pytest
from scipy import integrate

from mpidyn.errors import InputError
from mpidyn.selection.dust.compact_map import DustMap, quantise_reddening
from mpidyn.selection.dust.extinction import load_dust
from mpidyn.settings.selection import DustSettings


def compute_paper_density(s, l, b):
    """Return Li & Binney's eqs 13–16, with the arms written as a complex power."""
    position = -8.2 + s * np.cos(b) * np.exp(1j * l)
    arm = (position / abs(position) * abs(position) ** 4j * np.exp(-0.75j * np.pi)) ** 2
    disc = 5 * np.exp(-abs(position) / 3 - 10 * abs(s * np.sin(b)))
    return disc * (1 + 6 * arm.real**2) * -np.expm1(-(s**2) / 0.08)


def test_toy_extinction_matches_integral_of_published_density():
    generator = np.random.default_rng(1)
    l, s = generator.uniform(0.3, 6.0, 200), 10 ** generator.uniform(-1.5, 1.3, 200)
    b = generator.choice([-1, 1], 200) * 10 ** generator.uniform(-3, 0.19, 200)
    distances = np.linspace(0, s, 4001)
    expected = integrate.simpson(compute_paper_density(distances, l, b), x=distances, axis=0)
    dust = load_dust(DustSettings(kind="toy", scale=2.0))
    np.testing.assert_allclose(
        dust.compute_extinction(l, b, s) / 2, expected, rtol=0.01, atol=0.001
    )
    np.testing.assert_allclose(
        dust.compute_extinction(l - 2 * np.pi, b, s), dust.compute_extinction(l, b, s)
    )
    assert np.isfinite(
        dust.compute_extinction(0.0, [0.0, np.pi / 2], [[0.0], [8.2], [np.inf]])
    ).all()
    assert (dust.scatter, dust.is_none) == (0, False)


def test_absent_dust_has_zero_extinction():
    dust = load_dust(None)
    assert dust.is_none
    assert dust.compute_extinction(np.ones((3, 1)), 0.0, np.ones(2)).tolist() == [[0, 0]] * 3


@pytest.fixture(name="map_path")
def write_map(tmp_path):
    """Write one base pixel, around (l, b) = (0, 0)."""
    profile = quantise_reddening(np.array([[0.1, 0.5]]))
    moduli, reliable = np.array([5.0, 10.0]), np.array([2.0])
    DustMap(np.array([1]), np.array([4]), moduli, profile, reliable, 0.075).write(tmp_path / "d.h5")
    return tmp_path / "d.h5"


def test_map_is_interpolated_and_extrapolated_in_distance(map_path):
    dust = load_dust(DustSettings(kind="map", path=map_path, coefficient=3.0, scale=2.0))
    actual = dust.compute_extinction(0.1, 0.1, [0, 0.05, 0.1, 0.1**0.5, 1, 50])
    np.testing.assert_allclose(actual / 6, [0, 0.05, 0.1, 0.3, 0.5, 0.5])
    assert dust.covers_directions([0.1, 1.0, 3.0], [0.1, 1.0, 0.1]).tolist() == [True, False, False]
    assert np.isnan(dust.compute_extinction(3.0, 0.1, 1.0))
    assert dust.is_reliable([0.1, 0.1, 3.0], 0.1, [1.0, 3.0, 1.0]).tolist() == [True, False, False]
    assert dust.scatter == pytest.approx(0.125)
    assert load_dust(DustSettings(kind="map", path=map_path, scatter=0.0)).scatter == 0


def test_invalid_maps_are_rejected(map_path):
    settings = DustSettings(kind="map", path=map_path)
    with pytest.raises(InputError, match=r"dust\.coefficient"):
        load_dust(settings, "Ks")
    with pytest.raises(InputError, match=r"dust\.path"):
        load_dust(DustSettings(kind="map"))
    for key, value, message in [
        ("unit", "av", "unit is"),
        ("version", 3, "version 3"),
        ("format", "", "not a compact"),
    ]:
        with h5py.File(map_path, "r+") as file:
            file.attrs[key] = value
        with pytest.raises(InputError, match=message):
            load_dust(settings)
    map_path.write_bytes(map_path.read_bytes()[:900])
    with pytest.raises(InputError, match="cannot read"):
        load_dust(settings)


def test_version_1_map_keeps_its_coefficient_and_profile(map_path):
    with h5py.File(map_path, "r+") as file:
        file.attrs["version"] = 1
        assert "unit" not in file.attrs
        assert "min_reliable_distance" not in file
    for band in ("G", "V"):
        dust = load_dust(DustSettings(kind="map", path=map_path), band)
        np.testing.assert_allclose(dust.compute_extinction(0.1, 0.1, [0.1, 1]), [0.27, 1.35])


def test_reddening_is_proportional_to_distance_inside_the_minimum_reliable_distance(tmp_path):
    moduli = 5 * np.log10([10, 20, 30, 40, 100])  # 0.1 to 1 kpc
    quanta = quantise_reddening(np.array([[0, 0, 0, 0.2, 0.3]] * 2))
    cells, limits = (np.array([1, 1]), np.array([4, 6])), np.array([0.4, 0.0])
    DustMap(*cells, moduli, quanta, np.full(2, 0.9), 0.0, "ebv", limits).write(tmp_path / "d.h5")
    dust = load_dust(DustSettings(kind="map", path=tmp_path / "d.h5"), "V")
    l, distance = np.array([[0.0], [np.pi]]), np.array([0.0, 0.1, 0.3, 0.4, 1.0])
    expected = [[0, 0.05, 0.15, 0.2, 0.3], [0, 0, 0, 0.2, 0.3]]
    np.testing.assert_allclose(dust.compute_extinction(l, 0, distance) / 3.1, expected, atol=1e-9)
    assert dust.is_reliable(l, 0, distance).tolist() == [[0, 0, 0, 1, 0], [1, 1, 1, 1, 0]]
    _, near, far = dust.describe_use(np.zeros(5), np.zeros(5), distance)
    assert near.startswith("3 of 5 stars are nearer")
    assert far.startswith("1 of 5 stars lie beyond")
