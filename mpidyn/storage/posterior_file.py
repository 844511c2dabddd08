"""`posterior.h5`: the draws and the derived profiles, as the netCDF groups that ArviZ reads.

HDF5 receives file objects, so that it takes no locks: some cluster file systems have none.
"""

import json
import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import h5netcdf
import numpy as np

from mpidyn import __version__
from mpidyn.errors import InputError
from mpidyn.interfaces.profile import ProfileAxis
from mpidyn.interfaces.result import PERCENTILES, CredibleBand, FitResult
from mpidyn.interfaces.verdict import get_verdict_fields
from mpidyn.numerics.arrays import Array, Arrays
from mpidyn.settings.save import format_toml
from mpidyn.storage.output_directory import write_atomically

_FORMAT_VERSION = 1
_LIBRARIES = ("numpy", "scipy", "numba", "astropy", "mpi4py", "h5py", "emcee")


class PosteriorArrays(NamedTuple):
    posterior: Arrays
    stats: Arrays
    profiles: dict[str, CredibleBand]


def write_posterior(path: Path, result: FitResult) -> None:
    versions = {"mpidyn": __version__, "python": platform.python_version()}
    provenance = {
        "format_version": _FORMAT_VERSION,
        "created_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "inference_library": "mpidyn",
        "inference_library_version": __version__,
        "versions": json.dumps(versions | {name: version(name) for name in _LIBRARIES}),
        "settings": format_toml(result.settings, path.parent),
        "checksums": json.dumps(result.checksums),
        "walkers": result.walkers,
        **get_verdict_fields(result),
    }
    with (
        write_atomically(path) as target,
        target.open("w+b") as raw,
        h5netcdf.File(raw, "w") as file,
    ):
        file.attrs.update(provenance)
        posterior = _write_draws(file, "posterior", result.posterior)
        posterior.attrs.update(provenance)
        units = {p.name: p.unit for p in result.space.arrays}
        for name in result.posterior:
            unit = units[name] if name in units else result.estimates[name].unit
            posterior[name].attrs["units"] = unit
        _write_draws(file, "sample_stats", result.stats)
        _write_bands(file.create_group("profiles"), result.profiles)


def update_verdict(path: Path, result: FitResult) -> None:
    """Atomically replace the verdict attributes of the file that `write_posterior` wrote."""
    with write_atomically(path) as temporary_path:
        shutil.copyfile(path, temporary_path)
        with temporary_path.open("r+b") as raw, _open_netcdf(raw, "r+", path) as file:
            for group in (file, file["posterior"]):
                group.attrs.update(get_verdict_fields(result))


def read_posterior(path: Path) -> PosteriorArrays:
    with path.open("rb") as raw, _open_netcdf(raw, "r", path) as file:
        if (stored := file.attrs["format_version"]) > _FORMAT_VERSION:
            raise InputError(f"{path}: format {stored} is newer than supported; upgrade mpidyn")
        profiles = file["profiles"]
        return PosteriorArrays(
            _read_draws(file["posterior"]),
            _read_draws(file["sample_stats"]),
            {name: _read_band(profiles, name) for name in _list_data_variables(profiles)},
        )


def read_versions(path: Path) -> dict[str, str]:
    """Return the versions of Python and the libraries that wrote `path`."""
    with path.open("rb") as raw, _open_netcdf(raw, "r", path) as file:
        return json.loads(file.attrs["versions"])


@contextmanager
def _open_netcdf(raw: BinaryIO, mode: str, path: Path) -> Iterator[Any]:
    try:
        with h5netcdf.File(raw, mode) as file:
            yield file
    except (OSError, KeyError, RuntimeError, ValueError) as error:
        if (
            isinstance(error, OSError) and error.errno
        ):  # from the file system, not from the contents
            raise
        raise InputError(
            f"{path} is corrupt ({error}); delete it, and run the same command again to rewrite it "
            "from the checkpoint"
        ) from None


def _write_draws(file: Any, name: str, arrays: Arrays) -> Any:
    group = file.create_group(name)
    for dimension, size in zip(("chain", "draw"), next(iter(arrays.values())).shape, strict=False):
        _write_axis(group, dimension, np.arange(size))
    for key, array in arrays.items():
        dimensions = ["chain", "draw"]
        if array.ndim == 3:
            dimensions.append(f"{key}_dim_0")
            _write_axis(group, dimensions[2], np.arange(array.shape[2]))
        if array.dtype == bool:  # netCDF has no boolean type; this is xarray's encoding
            group.create_variable(key, dimensions, data=array.astype(np.int8)).attrs["dtype"] = (
                "bool"
            )
        else:
            group.create_variable(key, dimensions, data=array)
    return group


def _write_bands(group: Any, bands: dict[str, CredibleBand]) -> None:
    _write_axis(group, "percentile", np.array(PERCENTILES))
    for name, band in bands.items():
        dimensions = ["percentile"]
        if band.axis is not None:  # profiles may share an axis's name without sharing its values
            dimensions.append(f"{name}_{band.axis.name}")
            axis = _write_axis(group, dimensions[1], band.axis.values)
            axis.attrs.update(long_name=band.axis.name, units=band.axis.unit)
        group.create_variable(name, dimensions, data=band.percentiles).attrs["units"] = band.unit


def _write_axis(group: Any, name: str, values: Any) -> Any:
    group.dimensions[name] = len(values)
    return group.create_variable(name, (name,), data=values)


def _list_data_variables(group: Any) -> list[str]:
    return [name for name in group.variables if name not in group.dimensions]


def _read_draws(group: Any) -> Arrays:
    return {name: _read_variable(group[name]) for name in _list_data_variables(group)}


def _read_variable(variable: Any) -> Array:
    return variable[...].astype(bool) if variable.attrs.get("dtype") == "bool" else variable[...]


def _read_band(group: Any, name: str) -> CredibleBand:
    variable = group[name]
    axes = (group[dimension] for dimension in variable.dimensions[1:])
    axis = next((ProfileAxis(a.attrs["long_name"], a.attrs["units"], a[...]) for a in axes), None)
    return CredibleBand(variable.attrs["units"], variable[...], axis)
