"""The array, geometry and unit of a Cartesian dust cube, from its file and the command line."""

import re
import warnings
from typing import Any, NamedTuple

import numpy as np
from astropy import units
from astropy.wcs import WCS

from mpidyn.numerics.arrays import Array
from mpidyn.preprocessing.settings import DustStep, format_flag

# A_V in one unit of each quantity. A_G = 0.789 A_V: Wang & Chen 2019, table 3. A_V = 2.8 times the
# E of Zhang, Green & Rix 2023: Edenhofer et al. 2024. tauG is the optical depth in G.
_R_V = 3.1
_A_V = {"a0": 1, "av": 1, "ebv": _R_V, "zgr23": 2.8, "ag": 1 / 0.789, "taug": 1.0857 / 0.789}
_EDENHOFER_UNIT = "E of Zhang, Green, and Rix (2023)"  # the header omits "per pc"
_UNIT_DECORATION = r"550 ?nm|\bmag\b|[^\w/]|_"


class DustCube(NamedTuple):
    """A density in heliocentric Galactic coordinates. Vectors are in the array's index order."""

    array: Any  # read on demand, by slices of the first index
    axes: list[int]  # 0 for x (l = 0°), 1 for y (l = 90°), 2 for z
    voxel_size: Array  # pc; negative where the coordinate decreases with the index
    sun_index: Array  # fractional; integers are voxel centres
    factor: float  # from the array's values to E(B−V) per pc


def read_fits_cube(hdus: Any, step: DustStep) -> DustCube:
    """Read a linear WCS (Edenhofer et al. 2024), or STEP and SUN_POS* (Vergely et al. 2022)."""
    images = {hdu.name or str(index): hdu for index, hdu in enumerate(hdus) if hdu.is_image}
    hdu = _select_array(images, step.dataset)
    header = hdu.header
    stated = {"unit": header.get("BUNIT") or header.get("UNIT") or header.get("CUNIT")}
    if "STEP" in header and "SUN_POSX" in header:
        sun = [header[f"SUN_POS{axis}"] for axis in "XYZ"]
        stated |= {"axes": "xyz", "voxel_size": header["STEP"], "sun_position": sun}
    with warnings.catch_warnings(action="ignore"):  # on non-standard keywords
        wcs = WCS(header)
    matrix, axes = wcs.pixel_scale_matrix, "".join(name[:1] for name in wcs.wcs.ctype).lower()
    if wcs.has_celestial or np.any(matrix != np.diag(matrix.diagonal())):
        raise ValueError("its WCS is spherical or rotated; expected axes along Galactic x, y and z")
    if sorted(axes) == list("xyz"):
        stated["axes"] = axes
    if all(any(key in header for key in (f"CDELT{n}", f"CD{n}_{n}", f"PC{n}_{n}")) for n in "123"):
        if all(f"CUNIT{n}" in header for n in "123"):
            stated["voxel_size"] = matrix.diagonal() * [unit.to("pc") for unit in wcs.wcs.cunit]
        if all(f"CRVAL{n}" in header and f"CRPIX{n}" in header for n in "123"):
            stated["sun_position"] = wcs.wcs_world2pix([[0, 0, 0]], 0)[0] + 0.5
    return _build_cube(hdu.section, stated, step, index_order=-1)


def read_hdf5_cube(file: Any, step: DustStep) -> DustCube:
    """Read the attributes of the STILISM and EXPLORE cubes (Lallement et al. 2019), if present."""
    items: dict[str, Any] = {}
    file.visititems(items.__setitem__)
    dataset = _select_array(items, step.dataset)
    attributes = {k: v.decode() if isinstance(v, bytes) else v for k, v in dataset.attrs.items()}
    stated = {"unit": attributes.get("values_unit") or attributes.get("unit")}
    if "gridstep_values" in attributes and "sun_position" in attributes:
        size = attributes["gridstep_values"] * units.Unit(attributes.get("gridstep_unit", "pc"))
        sun, centre = attributes["sun_position"], np.divide(dataset.shape, 2)
        if np.array_equal(np.roll(sun, -1), centre):  # EXPLORE lists it as (z, x, y)
            sun = centre
        stated |= {"axes": "xyz", "voxel_size": size.to_value("pc"), "sun_position": sun}
    return _build_cube(dataset, stated, step, index_order=1)


def _select_array(items: dict[str, Any], name: str | None) -> Any:
    """Return the 3-D array called `name`, or else the only one, or else the published mean."""
    cubes = {key: item for key, item in items.items() if len(getattr(item, "shape", ())) == 3}
    if not cubes:
        raise ValueError("found neither a three-dimensional array nor Bayestar's /pixel_info")
    pattern = re.escape(name.lstrip("/")) if name else "(.*/)?(mean|cube_datas)"
    matches = [key for key in cubes if re.fullmatch(pattern, key, re.IGNORECASE)]
    if len(matches := matches or ([] if name else list(cubes))) != 1:
        raise ValueError(f"choose the density with --dataset, from {', '.join(cubes)}")
    return cubes[matches[0]]


def _build_cube(array: Any, stated: dict[str, Any], step: DustStep, index_order: int) -> DustCube:
    """Options override `stated`. `index_order` is −1 if both list the last array index first."""
    keys = ("axes", "voxel_size", "sun_position", "unit")
    values: list[Any] = [getattr(step, key) or stated.get(key) for key in keys]
    if missing := [format_flag(k) for k, value in zip(keys, values, strict=True) if value is None]:
        raise ValueError(f"the cube's metadata are incomplete; give {', '.join(missing)}")
    axes, size, sun, unit = values
    if np.size(size) not in (1, 3) or not np.all(np.abs(size) > 0):
        raise ValueError(f"--voxel-size: expected 1 or 3 non-zero values, found {size}")
    index = np.subtract(sun, 0.5)[::index_order]
    if not np.all((index >= 0) & (index <= np.subtract(array.shape, 1))):
        raise ValueError(f"the Sun, at {sun}, is outside the voxel centres; give --sun-position")
    order = ["xyz".index(axis) for axis in axes[::index_order]]
    size = np.broadcast_to(size, 3)[::index_order]
    return DustCube(array, order, size, index, _parse_unit(unit, step.to_reddening))


def _parse_unit(unit: str, to_reddening: float | None) -> float:
    """Return the E(B−V) per pc in one `unit`, such as "A0(550nm)/parsec"."""
    text = "zgr23/pc" if unit == _EDENHOFER_UNIT else re.sub(_UNIT_DECORATION, "", unit.lower())
    match = re.fullmatch(r"(.*?)(?:/|per)?(k|kilo)?(?:pc|parsec)1?", text)
    if not match or not (to_reddening or match[1] in _A_V):
        raise ValueError(
            f'the unit "{unit}" does not state both the quantity and the length; give --unit: A0, '
            "AV, AG, tauG, E(B-V) or ZGR23, then /pc or /kpc (for other quantities, --to-reddening)"
        )
    return (to_reddening or _A_V[match[1]] / _R_V) / (1000 if match[2] else 1)
