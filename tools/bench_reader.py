"""Measure the CPU time of reading, checking and cutting a large catalogue.

Reading FITS or Parquet to float columns is allowed twice the library's bare read of the same
columns. Reading, checking and cutting FITS is allowed three times astropy's bare read, plus the
rotation of the selected rows. The rotation is timed with astropy (positions and proper motions,
no covariance) and with mpidyn (with the covariance); the smaller time is used.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.table import Table
from pyarrow import parquet

from mpidyn.astro.frames import compute_proper_motion_rotation, convert_to_galactic
from mpidyn.catalogue.readers import read_table
from mpidyn.catalogue.tables import read_column
from mpidyn.selection.sample import select_sample
from mpidyn.settings.sample import SampleSettings

CASES = {
    "S1's cuts": ({"parallax": (6.25, 12.5), "absolute_magnitude": (3, 5)}, None),
    "and sky, filter": (
        {"parallax": (6.25, 12.5), "absolute_magnitude": (3, 5), "min_declination": -30},
        "ruwe < 1.4",
    ),
    "no cuts": ({}, None),
}


def generate_table(row_count: int) -> Table:
    """Stars within 400 pc, in the Gaia archive's columns and types."""
    random = np.random.default_rng(1)
    table = Table({"source_id": random.permutation(row_count) * 2**40})
    table["ra"] = random.uniform(0, 360, row_count)
    table["dec"] = np.degrees(np.arcsin(random.uniform(-1, 1, row_count)))
    table["parallax"] = 2.5 / random.uniform(1e-6, 1, row_count) ** (1 / 3)
    table["pmra"], table["pmdec"] = random.normal(0, 40, (2, row_count))
    ranges = {
        **dict.fromkeys(("parallax_error", "pmra_error", "pmdec_error"), (0.02, 0.3)),
        **dict.fromkeys(("parallax_pmra_corr", "parallax_pmdec_corr"), (-0.4, 0.4)),
        "pmra_pmdec_corr": (-0.4, 0.4),
        "radial_velocity": (-60, 60),
        "radial_velocity_error": (0.2, 3),
        "phot_g_mean_mag": (7, 14),
        "ruwe": (0.8, 1.5),
    }
    for name, limits in ranges.items():
        table[name] = random.uniform(*limits, row_count).astype(np.float32)
    return table


def measure_cpu_time(function: Callable[..., object], *arguments: object) -> float:
    times = []
    for _ in range(3):
        start = time.process_time()
        function(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def read_with_astropy(path: Path) -> list[np.ndarray]:
    return [np.array(values, float) for values in Table.read(path).itercols()]


def rotate_with_astropy(stars: Table) -> object:
    ra, dec = (np.array(stars[name]) * units.deg for name in ("ra", "dec"))
    x, y = (np.array(stars[name]) * units.mas / units.yr for name in ("pmra", "pmdec"))
    return SkyCoord(ra, dec, pm_ra_cosdec=x, pm_dec=y).galactic.pm_b


def rotate_with_mpidyn(stars: Table) -> object:
    ra, dec = (np.radians(np.array(stars[name])) for name in ("ra", "dec"))
    rotation = compute_proper_motion_rotation(*convert_to_galactic(ra, dec))
    return rotation @ np.ones_like(rotation) @ rotation.mT


def read_with_pyarrow(path: Path) -> list[np.ndarray]:
    table = parquet.read_table(path)
    return [np.array(values.to_numpy(), float) for values in table if values.type != pa.string()]


def read_with_mpidyn(path: Path) -> list[np.ndarray]:
    table = read_table(path)
    names = [name for name in table.colnames if table[name].dtype.kind in "if"]
    return [read_column(table, name, None, path) for name in names]


def write_parquet(table: Table, path: Path) -> None:
    """Write `table` with what archive files add: null radial velocities and a string column."""
    columns = {name: pa.array(np.asarray(values)) for name, values in table.columns.items()}
    for name in ("radial_velocity", "radial_velocity_error"):
        columns[name] = pa.array(np.asarray(table[name]), mask=np.asarray(table["ruwe"] > 1.2))
    columns["designation"] = columns["source_id"].cast(pa.string())
    parquet.write_table(pa.table(columns), path)


def report_read_time(path: Path, read_with_library: Callable[[Path], object]) -> None:
    bare_time = measure_cpu_time(read_with_library, path)
    mpidyn_time = measure_cpu_time(read_with_mpidyn, path)
    ratio = mpidyn_time / bare_time
    verdict = "met" if ratio <= 2 else "MISSED"
    print(f"{path.name:16} {bare_time:7.2f}s {mpidyn_time:7.2f}s {ratio:6.2f}  {verdict}")


def report_selection_times(table: Table, path: Path) -> None:
    bare_time = measure_cpu_time(read_with_astropy, path)
    print(f"{'case':16} {'selected':>10} {'mpidyn':>8} {'rotation':>9} {'allowed':>8}")
    for name, (selection, condition) in CASES.items():
        catalogue = {"path": path, "filter": condition}
        tree = {"catalogue": catalogue, "selection": selection, "dust": {"kind": "none"}}
        sample = SampleSettings.model_validate(tree)
        star_count = len(select_sample(sample).catalogue)
        mpidyn_time = measure_cpu_time(select_sample, sample)
        rotation_time = min(
            measure_cpu_time(rotate, table[:star_count])
            for rotate in (rotate_with_astropy, rotate_with_mpidyn)
        )
        allowed_time = 3 * bare_time + rotation_time
        verdict = "met" if mpidyn_time <= allowed_time else "MISSED"
        print(
            f"{name:16} {star_count:10,} {mpidyn_time:7.2f}s {rotation_time:8.2f}s "
            f"{allowed_time:7.2f}s  {verdict}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--read-only", action="store_true", help="skip the checks and cuts")
    arguments = parser.parse_args()
    table = generate_table(arguments.rows)
    with tempfile.TemporaryDirectory() as directory:
        fits_path, parquet_path = Path(directory, "stars.fits"), Path(directory, "stars.parquet")
        table.write(fits_path)
        write_parquet(table, parquet_path)
        print(f"{len(table):,} rows\n{'file':16} {'library':>8} {'mpidyn':>8} {'ratio':>6}")
        report_read_time(fits_path, read_with_astropy)
        report_read_time(parquet_path, read_with_pyarrow)
        if not arguments.read_only:
            report_selection_times(table, fits_path)


if __name__ == "__main__":
    main()
