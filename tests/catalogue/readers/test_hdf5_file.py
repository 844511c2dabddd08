"""HDF5 inputs on file systems without flock, and while the file is locked."""

import errno
import fcntl
import os
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest
from astropy.table import Table

from mpidyn.catalogue.readers import read_table
from mpidyn.catalogue.readers.hdf5_file import open_hdf5

FLOCK_SHIM = """
#include <errno.h>
#include <stdlib.h>
int flock(int descriptor, int operation) {
    errno = atoi(getenv("FLOCK_ERRNO"));
    return -1;
}
"""
READ_ALL_INPUTS = """
import os
from pathlib import Path

import h5py, numpy as np, pytest

from mpidyn.catalogue.readers import read_table
from mpidyn.disc.potential_file import Grid, read_grid, write_grid
from mpidyn.preprocessing.dust.bayestar import convert_bayestar
from mpidyn.catalogue.readers.hdf5_file import open_hdf5
from mpidyn.preprocessing.dust.grid import DustGrid
from mpidyn.selection.dust.compact_map import read_dust_map

for code in ("{enolck}", "524"):
    os.environ["FLOCK_ERRNO"] = code
    with pytest.raises(OSError, match=f"errno = {{code}}"):
        h5py.File("stars.h5", locking=True)
    assert len(read_table("stars.h5")) == 2
    dust_path, potential_path = Path(f"dust{{code}}.h5"), Path(f"potential{{code}}.h5")
    with open_hdf5(Path("bayestar.h5")) as file:
        dust_map = convert_bayestar(file, DustGrid(1, (), 0.125), Path("bayestar.h5"))
    dust_map.write(dust_path)
    np.testing.assert_array_equal(read_dust_map(dust_path).quanta, dust_map.quanta)
    R, z = np.linspace(0, 20, 41), np.linspace(0, 3, 61)
    phi = 220**2 / 2 * np.log(0.25 + R[:, None] ** 2 + (z / 0.8) ** 2)
    write_grid(Grid(R, z, phi), potential_path)
    np.testing.assert_array_equal(read_grid(potential_path).phi, phi)
"""


@pytest.fixture
def table_path(tmp_path):
    Table({"a": [1, 2]}).write(tmp_path / "stars.h5", path="stars")
    return tmp_path / "stars.h5"


def write_bayestar(path):
    fields = [("nside", "u4"), ("healpix_index", "u8"), ("converged", "u1")]
    pixels = np.zeros(12, [*fields, ("DM_reliable_min", "f4"), ("DM_reliable_max", "f4")])
    pixels["nside"], pixels["healpix_index"], pixels["converged"] = 1, np.arange(12), 1
    pixels["DM_reliable_max"] = 14
    with h5py.File(path, "w") as file:
        file["pixel_info"] = pixels
        file["pixel_info"].attrs["DM_bin_edges"] = 4 + np.arange(120) / 8
        file["best_fit"] = np.full((12, 120), 0.01, "f4").cumsum(axis=1)


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc")
def test_every_hdf5_input_is_read_where_flock_fails(tmp_path, table_path):
    write_bayestar(tmp_path / "bayestar.h5")
    library = tmp_path / "flock.so"
    compile_command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", library]
    subprocess.run(compile_command, input=FLOCK_SHIM, text=True, check=True, timeout=60)
    environment = os.environ | {"LD_PRELOAD": str(library), "HDF5_USE_FILE_LOCKING": "TRUE"}
    command = [sys.executable, "-c", READ_ALL_INPUTS.format(enolck=errno.ENOLCK)]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=120)


def test_table_is_read_while_exclusively_locked(table_path):
    with table_path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert read_table(table_path)["a"].tolist() == [1, 2]


def test_table_is_read_while_open_in_this_process(table_path):
    with h5py.File(table_path):
        assert read_table(table_path)["a"].tolist() == [1, 2]


def test_existing_file_is_not_overwritten(table_path):
    with pytest.raises(FileExistsError), open_hdf5(table_path, "x"):
        pass
    assert len(read_table(table_path)) == 2
