import numpy as np
import pytest
from scipy.special import erf

from mpidyn.astro.constants import FOUR_PI_G
from mpidyn.local import baryons
from mpidyn.local.population import build_populations

Z = np.linspace(0.0, 250.0, 51)


def build_uniform_populations(count):
    point = [0.1, 0.0, 0.5, 0.9, 7.0, 18.0, 40.0, 25.0, 7.0]
    return build_populations(np.tile(point, (count, 1)), np.empty(0))[:, 0]


def test_budget_matches_published_total():
    density, _ = baryons.draw_baryon_profiles(
        build_uniform_populations(20_000), Z, np.random.default_rng(1)
    )
    assert density[:, 0].mean() == pytest.approx(0.0889, abs=2e-4)
    assert density[:, 0].std() == pytest.approx(0.0071, abs=2e-4)


def test_component_is_gaussian_in_harmonic_potential(monkeypatch):
    monkeypatch.setattr(baryons, "BUDGET", {"gas": (0.03, 0.0, 7.0, 0.0)})
    density, surface = baryons.draw_baryon_profiles(
        build_uniform_populations(1), Z, np.random.default_rng(1)
    )
    h = 7.0 / np.sqrt(FOUR_PI_G * 0.1)
    assert density[0] == pytest.approx(0.03 * np.exp(-0.5 * (Z / h) ** 2))
    assert surface[0] == pytest.approx(
        0.03 * h * np.sqrt(2 * np.pi) * erf(Z / h / 2**0.5), rel=1e-3
    )
