"""`prepare dust`: the compact map, from Bayestar's file, a Cartesian cube or a dustmaps query."""

from dataclasses import replace
from pathlib import Path

import h5py
from astropy.io import fits

from mpidyn.catalogue.readers.hdf5_file import open_hdf5
from mpidyn.errors import InputError
from mpidyn.preprocessing.dust.bayestar import convert_bayestar
from mpidyn.preprocessing.dust.cube import integrate_cube
from mpidyn.preprocessing.dust.cube_file import read_fits_cube, read_hdf5_cube
from mpidyn.preprocessing.dust.grid import DustGrid
from mpidyn.preprocessing.dust.query import tabulate_dust_query
from mpidyn.preprocessing.external_maps import create_external_map
from mpidyn.preprocessing.output_files import create_outputs
from mpidyn.preprocessing.settings import DustStep
from mpidyn.reporting.plots.dust import plot_dust
from mpidyn.reporting.plots.style import save_figure
from mpidyn.selection.dust.compact_map import DustMap
from mpidyn.selection.dust.extinction import MappedDust


def prepare_dust_map(step: DustStep, provenance: dict[str, str]) -> None:
    with create_outputs(step, (".h5", ".hdf5")) as (map_path, figure_path):
        dust_map = _convert_file(step, step.source) if step.source else _convert_query(step)
        dust_map.write(map_path, **provenance)
        cell_count, distance_count = dust_map.quanta.shape
        print(
            f"{cell_count:,} cells × {distance_count} distances, in unit {dust_map.unit}, on "
            f"{(dust_map.nside**-2.0).sum() / 12:.1%} of the sky; the source scatters about them "
            f"by {dust_map.lost_scatter:.1%} ({map_path.stat().st_size / 2**20:.0f} MiB)"
        )
        save_figure(plot_dust(MappedDust(map=dust_map, coefficient=1.0), "Reddening"), figure_path)


def _convert_file(step: DustStep, path: Path) -> DustMap:
    step.reject_options("a file", "query", "option")
    try:
        is_hdf5 = h5py.is_hdf5(path)
        with open_hdf5(path) if is_hdf5 else fits.open(path, memmap=False) as file:
            if is_hdf5 and "pixel_info" in file:
                step.allow_only_options("Bayestar's file", "source", "nside", "latitudes", "step")
                grid = DustGrid(step.nside or 1024, step.latitudes, step.step or 0.25)
                return convert_bayestar(file, grid, path)
            cube = (read_hdf5_cube if is_hdf5 else read_fits_cube)(file, step)
            grid = DustGrid(step.nside or 256, step.latitudes, step.step or 0.1)
            return integrate_cube(cube, grid, step.distances)
    except (OSError, EOFError, KeyError, ValueError) as error:
        raise InputError(f"{path}: cannot convert the dust map: {error}") from error


def _convert_query(step: DustStep) -> DustMap:
    if step.query is None:
        raise InputError("give Bayestar's file, a Cartesian cube, or --query")
    step.reject_options("--query", "dataset", "axes", "voxel_size", "sun_position", "unit")
    if step.to_reddening is None:
        raise InputError("--query requires --to-reddening: 1 for a map of E(B−V), 0.323 for A_V")
    query = create_external_map("dustmaps", step.query, step.option).query
    grid = DustGrid(step.nside or 256, step.latitudes, step.step or 0.25)
    dust_map = tabulate_dust_query(query, grid, step.distances, step.to_reddening)
    is_unconverted = step.query.startswith("bayestar.") and step.to_reddening == 1
    return replace(dust_map, unit="bayestar") if is_unconverted else dust_map
