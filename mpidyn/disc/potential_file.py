"""The potential's table file: HDF5 with the datasets `R`, `z` and `phi`."""

from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from astropy import units
from scipy.interpolate import CubicSpline

from mpidyn.catalogue.readers.hdf5_file import open_hdf5
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array
from mpidyn.runtime.atomic_write import replace_atomically

_UNITS = {"R": "kpc", "z": "kpc", "phi": "km2/s2"}
_MAX_VALUE_COUNT = 4_000_000


class Grid(NamedTuple):
    """Φ (len(R), len(z)) in (km/s)², on rising axes in kpc with no negative values."""

    R: Array
    z: Array
    phi: Array


class _AxisLimits(NamedTuple):
    """The maximum first node, maximum first step and minimum last node of an axis (kpc)."""

    start: float
    step: float
    end: float


_AXIS_LIMITS = {"R": _AxisLimits(0.5, 1.0, 15.0), "z": _AxisLimits(0.05, 0.1, 2.0)}


def write_grid(grid: Grid, path: Path) -> None:
    if path.exists():
        raise InputError(f"{path}: the file exists; remove it, or choose another name")
    with replace_atomically(path) as temporary_path, open_hdf5(temporary_path, "x") as file:
        for name, values in grid._asdict().items():
            file.create_dataset(name, data=values).attrs["unit"] = _UNITS[name]


def read_grid(path: Path) -> Grid:
    try:
        with open_hdf5(path) as file:
            R, z, phi = (_read_dataset(file, name, path) for name in _UNITS)
    except OSError as error:
        problem = "not a readable HDF5 file" if path.exists() else "no such file"
        raise InputError(
            f"{path}: {problem}; potential.path needs HDF5 with the datasets R, z and phi, as "
            "mpidyn.disc.potentials.write makes"
        ) from error
    if R.ndim != 1 or z.ndim != 1 or sorted(phi.shape) != sorted((R.size, z.size)):
        raise InputError(
            f"{path}: R, z and phi have the shapes {R.shape}, {z.shape} and {phi.shape}; give 1-D "
            "axes, and phi as (len(R), len(z))"
        )
    if phi.shape != (len(R), len(z)):
        phi = phi.T
    phi = phi[np.ix_(np.argsort(R), np.argsort(z))]
    R, z = np.sort(R), np.sort(z)
    z = np.where(np.abs(z) < 1e-9, 0, z)  # the plane, as np.arange or np.linspace rounds it
    _check_axis("R", R, path)
    _check_axis("z", z[z >= 0], path)
    if z[0] < 0:
        _check_symmetry(Grid(R, z, phi), path)
    grid = Grid(R, z[z >= 0], phi[:, z >= 0])
    _check_orientation(grid, path)
    return grid


def _read_dataset(file: h5py.File, name: str, path: Path) -> Array:
    keys = [name] if name in file else [key for key in file if key.lower() == name.lower()]
    dataset = file[keys[0]] if len(keys) == 1 else None
    if not isinstance(dataset, h5py.Dataset) or dataset.dtype.kind not in "fiu":
        raise InputError(
            f'{path}: no numeric dataset "{name}" (found {", ".join(file) or "nothing"}); a '
            "potential's table holds R, z and phi"
        )
    if dataset.size > _MAX_VALUE_COUNT:
        raise InputError(
            f'{path}: "{name}" has {dataset.size:,} values, over the limit of '
            f"{_MAX_VALUE_COUNT:,}; a few hundred nodes per axis, denser near zero, are enough"
        )
    unit = dataset.attrs.get("unit", dataset.attrs.get("units", _UNITS[name]))
    try:
        values = units.Unit(unit).to(_UNITS[name]) * np.asarray(dataset, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f'{path}: "{name}" has the unit {unit!r}; give one that converts to {_UNITS[name]}'
        ) from error
    for index in np.argwhere(~np.isfinite(values))[:1]:
        raise InputError(f"{path}: {name}{index.tolist()} is not finite; fill in every value")
    return values


def _check_axis(name: str, x: Array, path: Path) -> None:
    limits = _AXIS_LIMITS[name]
    if len(x) < 8:
        raise InputError(f"{path}: {name} has {len(x)} nodes at or above zero; give 8 or more")
    for repeated in x[1:][np.diff(x) == 0][:1]:
        raise InputError(f"{path}: {name} = {repeated:g} kpc appears twice; give each node once")
    if not 0 <= x[0] <= limits.start or x[-1] < limits.end:
        raise InputError(
            f"{path}: {name} runs from {x[0]:g} to {x[-1]:g} kpc; it must run from 0 to at least "
            f"{limits.end:g} kpc"
        )
    if x[1] - x[0] > 1.001 * limits.step:
        raise InputError(
            f"{path}: the first step in {name} is {x[1] - x[0]:g} kpc, too coarse for a disc; make "
            f'it {limits.step:g} kpc or less, or set the "unit" attribute if it is not in kpc'
        )


def _check_symmetry(grid: Grid, path: Path) -> None:
    paired = np.abs(grid.z) <= min(-grid.z[0], grid.z[-1])
    if len(np.unique(grid.z)) < len(grid.z) or not np.allclose(
        CubicSpline(grid.z, grid.phi, axis=1)(-grid.z[paired]),
        grid.phi[:, paired],
        rtol=0,
        atol=1e-4 * np.ptp(grid.phi),
    ):
        raise InputError(
            f"{path}: phi differs between z and −z; give z ≥ 0 only, with phi as (len(R), len(z))"
        )


def _check_orientation(grid: Grid, path: Path) -> None:
    """Reject a square table that is transposed, which only its physics can reveal."""
    if len(grid.R) != len(grid.z):
        return
    r = min(5.0, grid.z[-1])
    in_plane, on_axis = np.interp(r, grid.R, grid.phi[:, 0]), np.interp(r, grid.z, grid.phi[0])
    prolate = grid.phi[0, 0] < on_axis < in_plane - 0.01 * (in_plane - grid.phi[0, 0])
    if (
        prolate
        or _compute_negative_fraction(grid)
        > _compute_negative_fraction(grid._replace(phi=grid.phi.T)) + 0.1
    ):
        raise InputError(
            f"{path}: phi appears transposed (it is prolate or has negative densities); "
            "give it as (len(R), len(z))"
        )


def _compute_negative_fraction(grid: Grid) -> float:
    """The fraction of nodes at which ∇²Φ < 0."""
    R = grid.R[:, None]
    radial = np.gradient(R * np.gradient(grid.phi, grid.R, axis=0), grid.R, axis=0)
    vertical = np.gradient(np.gradient(grid.phi, grid.z, axis=1), grid.z, axis=1)
    return float(np.mean(radial + R * vertical < 0))
