"""The compact dust map: cumulative reddening on HEALPix cells of mixed size × distance."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from mpidyn.astro import healpix
from mpidyn.astro.distance_modulus import distance_to_modulus, modulus_to_distance
from mpidyn.catalogue.readers.hdf5_file import open_hdf5
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array

type ReddeningUnit = Literal["bayestar", "ebv"]

QUANTUM = 5e-4  # reddening is stored as 16-bit multiples of this, so it saturates at 32.8
_MAX_VALUE_COUNT = 2**30  # cells × distances: 2 GiB, or twice Bayestar2019
_FORMAT, _VERSION = "mpidyn dust map", 2
_VECTOR_NAMES = ("nside", "pixel", "distance_modulus", "reliable_distance", "min_reliable_distance")


@dataclass(frozen=True, eq=False)
class DustMap:
    """Non-overlapping nested Galactic cells, sorted along the nested curve."""

    nside: Array
    pixel: Array
    distance_modulus: Array
    quanta: Array  # (cell, distance): cumulative reddening in units of QUANTUM
    reliable_distance: Array  # the maximum for each cell, in kpc
    lost_scatter: float = 0.0  # fractional scatter of the source map about this one
    unit: ReddeningUnit | None = None  # version 1 files do not record it
    min_reliable_distance: Array | None = None  # for each cell, in kpc

    @cached_property
    def max_nside(self) -> int:
        return int(self.nside.max())

    @cached_property
    def spans(self) -> tuple[Array, Array]:
        """The start and stop index of each cell, in pixels of `max_nside`."""
        size = (self.max_nside // self.nside.astype(np.int64)) ** 2
        return self.pixel * size, (self.pixel + 1) * size

    def find_cells(self, l: ArrayLike, b: ArrayLike) -> Array:
        """Return the cell index in each direction (rad), or −1 outside the map."""
        start, stop = self.spans
        pixel = healpix.find_pixels(self.max_nside, l, b, nested=True)
        cell = np.searchsorted(start, pixel, side="right") - 1
        return np.where(pixel < stop[cell], cell, -1)

    def compute_reddening(self, l: ArrayLike, b: ArrayLike, distance_kpc: ArrayLike) -> Array:
        """Return the reddening in the map's unit, or NaN outside the map.

        As in Bayestar, it is proportional to distance up to the first knot, linear in distance
        modulus between knots, and constant beyond. Stars constrain the total reddening at
        `min_reliable_distance` but not its location, so the proportional part extends to there.
        """
        cell, knots = self.find_cells(l, b), self.distance_modulus
        anchor = distance = np.asarray(distance_kpc, float)
        ramp_end = modulus_to_distance(knots[0])
        if self.min_reliable_distance is not None:
            ramp_end = np.fmax(self.min_reliable_distance[cell].astype(float), ramp_end)
            anchor = np.maximum(distance, ramp_end)
        with np.errstate(divide="ignore", invalid="ignore"):
            position = np.interp(distance_to_modulus(anchor), knots, np.arange(len(knots)))
        low = np.fmin(position, len(knots) - 2).astype(np.intp)
        quanta, index = self.quanta.reshape(-1), cell * len(knots) + low
        value = (low + 1 - position) * quanta[index] + (position - low) * quanta[index + 1]
        value *= QUANTUM * np.minimum(distance / ramp_end, 1)
        return np.where(cell >= 0, value, np.nan)

    def write(self, path: Path, **provenance: str) -> None:
        with open_hdf5(path, "x") as file:
            file.attrs.update(provenance, format=_FORMAT, version=_VERSION)
            file.attrs["lost_scatter"] = self.lost_scatter
            if self.unit:
                file.attrs["unit"] = self.unit
            for name in (*_VECTOR_NAMES, "quanta"):
                if (values := getattr(self, name)) is not None:
                    file[name] = values


def quantise_reddening(reddening: Array) -> Array:
    return np.clip(np.rint(reddening / QUANTUM), 0, 2**16 - 1).astype(np.uint16)


def check_dust_map_size(cell_count: int, distance_count: int, source: object) -> None:
    if cell_count * distance_count > _MAX_VALUE_COUNT:
        raise InputError(
            f"{source}: {cell_count:,} cells × {distance_count} distances exceeds the limit of "
            f"{_MAX_VALUE_COUNT:,} values in a dust map; prepare it with a lower --nside"
        )


def read_dust_map(path: Path) -> DustMap:
    remedy = "make one with python -m mpidyn.prepare dust"
    try:
        with open_hdf5(path) as file:
            if file.attrs.get("format") != _FORMAT:
                raise InputError(f"{path}: not a compact dust map; {remedy}")
            if (version := file.attrs["version"]) not in (1, _VERSION):
                raise InputError(f"{path}: format version {version}, not 1 or {_VERSION}; {remedy}")
            cell_count, distance_count = file["quanta"].shape
            check_dust_map_size(cell_count, distance_count, path)
            vectors = {name: file[name][:] for name in _VECTOR_NAMES if name in file}
            dust_map = DustMap(
                **vectors,
                quanta=_map_dataset(file["quanta"], path),
                lost_scatter=float(file.attrs["lost_scatter"]),
                unit=file.attrs.get("unit"),
            )
        for name, values in vectors.items():
            expected = distance_count if name == "distance_modulus" else cell_count
            if len(values) != expected:
                raise ValueError(f"{name} has length {len(values)}, expected {expected}")
        if dust_map.unit not in (None, *get_args(ReddeningUnit.__value__)):
            raise ValueError(f'unit is "{dust_map.unit}", expected "bayestar" or "ebv"')
        start, stop = dust_map.spans
        if np.any(start[1:] < stop[:-1]):
            raise ValueError("its cells overlap or are out of order")
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: cannot read the dust map ({error}); {remedy}") from error
    return dust_map


def _map_dataset(dataset: Any, path: Path) -> Array:
    """Memory-map `dataset`, so that the ranks of a node share one copy."""
    offset = dataset.id.get_offset()
    if offset is None:  # repacked with compression
        return dataset[:]
    return np.asarray(np.memmap(path, dataset.dtype, "r", offset, dataset.shape))
