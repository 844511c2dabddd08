"""A potential from each supported source, with the function that it must reproduce."""

import tempfile
from functools import cache
from pathlib import Path

import h5py
import numpy as np
import pytest

from mpidyn.disc import potentials
from mpidyn.disc.actions import action_finder

GM, CORE = 6e5, 3.0
FOCUS, THICKNESS = 3.0, 0.5


def evaluate_isochrone(R, z):
    return -GM / (CORE + np.sqrt(CORE**2 + R**2 + z**2))


def evaluate_kuzmin_kutuzov(R, z):
    """An exactly separable disc (Dejonghe & de Zeeuw 1988)."""
    c2, a2 = THICKNESS**2, THICKNESS**2 + FOCUS**2
    return -GM / np.sqrt(R**2 + z**2 + a2 + c2 + 2 * np.sqrt(a2 * c2 + c2 * R**2 + a2 * z**2))


def evaluate_point_mass(R, z):
    return -GM / np.hypot(R, z)


def evaluate_logarithmic(R, z):
    return 220**2 / 2 * np.log(0.25 + R**2 + (z / 0.8) ** 2)


def save_table(path, R, z, phi=None, units=None):
    phi = potentials.evaluate_milky_way(R[:, None] + 1e-9, z) if phi is None else phi
    with h5py.File(path, "w") as file:
        for name, values in {"R": R, "z": z, "phi": phi}.items():
            file[name] = values
        for name, unit in (units or {}).items():
            file[name].attrs["unit"] = unit
    return path


def _load_small_table():
    with tempfile.TemporaryDirectory() as directory:
        R, z = np.linspace(0, 25, 251), np.sinh(np.linspace(0, 5.3, 80)) / 20
        potential = potentials.read(save_table(Path(directory) / "small.h5", R, z))
    return potential, potentials.evaluate_milky_way


def _load_galpy():
    galpy = pytest.importorskip("galpy.potential")
    model = galpy.MWPotential2014

    def evaluate_source(R, z):
        return 220**2 * galpy.evaluatePotentials(model, R / 8, z / 8, use_physical=False)

    return potentials.from_galpy(model), evaluate_source


def _load_agama():
    agama = pytest.importorskip("agama")
    agama.setUnits(length=1, velocity=1, mass=1)
    model = agama.Potential(type="MiyamotoNagai", mass=1e11, scaleRadius=3, scaleHeight=0.3)
    return (
        potentials.from_agama(model),
        lambda R, z: -agama.G * 1e11 / np.hypot(R, 3 + np.hypot(z, 0.3)),
    )


_LOADERS = {
    "milky-way": lambda: (potentials.milky_way(), potentials.evaluate_milky_way),
    "small-table": _load_small_table,
    "galpy": _load_galpy,
    "agama": _load_agama,
    **{
        f.__name__.removeprefix("evaluate_"): lambda f=f: (potentials.from_callable(f), f)
        for f in (
            evaluate_isochrone,
            evaluate_kuzmin_kutuzov,
            evaluate_point_mass,
            evaluate_logarithmic,
        )
    },
}
NAMES = list(_LOADERS)


@cache
def load_potential(name):
    """The spline and its source."""
    return _LOADERS[name]()


@cache
def build_finder(name):
    return action_finder(load_potential(name)[0])
