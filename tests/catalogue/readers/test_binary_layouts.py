from decimal import Decimal

import h5py
import numpy as np
import pyarrow as pa
import pytest
from astropy.io import fits
from astropy.table import MaskedColumn, Table
from pyarrow import parquet

from mpidyn.catalogue.readers import read_table
from mpidyn.errors import InputError

SOURCE_ID = 6_000_000_000_000_000_001


def read_columns(path):
    return {
        name: [None if cell is np.ma.masked else cell for cell in column]
        for name, column in read_table(path).columns.items()
    }


@pytest.mark.parametrize(
    ("null", "cell"), [(None, b"     "), ("NULL", b"NULL "), ("-99", b"  -99")]
)
def test_undefined_integer_in_a_fits_ascii_table_is_masked(tmp_path, null, cell):
    columns = [
        fits.Column("rv", "I5", null=null, array=[0, 77777, 5]),
        fits.Column("x", "F5.1", array=[1.5, 2.5, 777.5]),
    ]
    fits.TableHDU.from_columns(columns).writeto(path := tmp_path / "a.fits")
    path.write_bytes(path.read_bytes().replace(b"77777", cell).replace(b"777.5", b"     "))
    assert read_columns(path) == {"rv": [0, None, 5], "x": [1.5, 2.5, None]}


def test_undefined_scaled_integer_and_logical_in_a_fits_table_are_masked(tmp_path):
    columns = [
        fits.Column("rv", "I", null=-8, array=[-8, -16, 3]),
        fits.Column("flag", "L", array=[True, False, True]),
    ]
    fits.BinTableHDU.from_columns(columns).writeto(path := tmp_path / "a.fits")
    fits.setval(path, "TSCAL1", value=0.5, ext=1)
    path.write_bytes(path.read_bytes().replace(b"\0\3T", b"\0\3\0"))
    assert read_columns(path) == {"rv": [None, -8, 1.5], "flag": [True, False, None]}


def test_column_oriented_fits(tmp_path):
    columns = [
        fits.Column("rv", "3J", null=-1, unit="m/s", array=[[4, -1, 0]]),
        fits.Column("name", "6A", dim="(2,3)", array=[["ab", "cd", "ef"]]),
        fits.Column("epoch", "D", array=[2016.0]),
    ]
    fits.BinTableHDU.from_columns(columns).writeto(path := tmp_path / "a.fits")
    expected = {"rv": [4, None, 0], "name": ["ab", "cd", "ef"], "epoch": [2016] * 3}
    assert read_columns(path) == expected
    assert read_table(path)["rv"].unit == "m/s"


@pytest.mark.parametrize("version", ["1.1", "1.2", "1.4"])
def test_first_votable_with_rows_is_read_and_empty_integers_are_masked(tmp_path, version):
    tables = "".join(
        '<TABLE><FIELD name="rv" datatype="int"/><DATA><TABLEDATA>'
        + "".join(f"<TR><TD>{cell}</TD></TR>" for cell in cells)
        + "</TABLEDATA></DATA></TABLE>"
        for cells in ([], [0, "", 5], [9])
    )
    path = tmp_path / "a.vot"
    path.write_text(f'<VOTABLE version="{version}"><RESOURCE>{tables}</RESOURCE></VOTABLE>')
    assert read_columns(path) == {"rv": [0, None, 5]}


def test_parquet_nulls_strings_and_decimals(tmp_path):
    columns = {
        "source_id": [SOURCE_ID, None, 0],
        "rv": [None, 0.0, 2.5],
        "flag": [True, None, False],
        "name": ["α Cen", None, "b"],
        "kind": pa.array(["o", "m", None]).dictionary_encode(),
        "parallax": [Decimal("1.25"), None, Decimal("2.50")],
        "empty": [None] * 3,
    }
    arrow_table = pa.table(columns)
    schema = arrow_table.schema.set(1, pa.field("rv", pa.float64(), metadata={"unit": "m/s"}))
    parquet.write_table(arrow_table.cast(schema), path := tmp_path / "a", row_group_size=2)
    assert read_columns(path) == arrow_table.to_pydict()
    assert read_table(path)["rv"].unit == "m/s"


def test_voparquet_units(tmp_path):
    Table({"parallax": [1.0]}, units=["arcsec"]).write(tmp_path / "a.vot", format="votable")
    metadata = {"IVOA.VOTable-Parquet.content": (tmp_path / "a.vot").read_bytes()}
    parquet.write_table(pa.table({"parallax": [1.0]}, metadata=metadata), tmp_path / "a")
    assert read_table(tmp_path / "a")["parallax"].unit == "arcsec"


def test_astropy_mask_columns_without_metadata(tmp_path):
    Table({"rv": MaskedColumn([0.0, 0.0], mask=[1, 0])}).write(path := tmp_path / "a.h5", path="t")
    assert read_columns(path) == {"rv": [None, 0]}


def write_hdf5(path, datasets, attributes=()):
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            file[name] = values
        for name, values in dict(attributes).items():
            file[name].attrs.update(values)
    return path


def test_hdf5_with_one_dataset_per_column(tmp_path):
    datasets = {"t/a": [1.0, 0.0], "t/a.mask": [False, True], "t/b": [-9, 4]}
    attributes = {"t/a": {"unit": np.bytes_("arcsec")}, "t/b": {"_FillValue": -9, "add_offset": 1}}
    path = write_hdf5(tmp_path / "a.h5", datasets, attributes)
    assert read_columns(path) == {"a": [1, None], "b": [None, 5]}
    assert read_table(path)["a"].unit == "arcsec"


@pytest.mark.parametrize(
    ("datasets", "message"),
    [
        ({"a": [1, 2], "b": [1]}, '"b" has 1 rows and "a" has 2'),
        ({"x/a": [1], "y/a": [2]}, '2 groups have a dataset "a"'),
        (dict.fromkeys("xy", np.zeros(2, "f8,f8")), r"several tables \(/x, /y\)"),
        ({"image": np.zeros((2, 2))}, "no compound or one-dimensional dataset"),
    ],
)
def test_hdf5_without_exactly_one_table_is_rejected(tmp_path, datasets, message):
    with pytest.raises(InputError, match=message):
        read_table(write_hdf5(tmp_path / "a.h5", datasets))


def test_vaex_hdf5(tmp_path):
    datasets = {
        "rv/data": [0.0, 0.0, 3.0],
        "rv/mask": [False, True, False],
        "count/data": [0, 0, 2],
        "count/null_bitmap": np.uint8([0b110]),
        "name/data": np.frombuffer(b"abcdef", "S1"),
        "name/indices": [0, 1, 3, 6],
        "kind/indices/data": [1, 0, 1],
        "kind/dictionary/data": [10, 20],
    }
    path = write_hdf5(
        tmp_path / "a.hdf5",
        {f"table/columns/{name}": values for name, values in datasets.items()},
        {"table/columns/rv": {"unit": "m/s"}},
    )
    assert read_columns(path) == {
        "rv": [0, None, 3],
        "count": [None, 0, 2],
        "name": ["a", "bc", "def"],
        "kind": [20, 10, 20],
    }
    assert read_table(path)["rv"].unit == "m/s"


PANDAS_FRAME = {
    "stars/axis0": np.array([b"ra", b"source_id", b"dec"]),
    "stars/block0_items": np.array([b"ra", b"dec"]),
    "stars/block0_values": [[1.0, 2.0], [3.0, 4.0]],
    "stars/block1_items": np.array([b"source_id"]),
    "stars/block1_values": [[SOURCE_ID], [7]],
}


def test_numeric_pandas_hdf5(tmp_path):
    attributes = {"stars": {"pandas_type": np.bytes_("frame"), "nblocks": 2}}
    path = write_hdf5(tmp_path / "a.h5", PANDAS_FRAME, attributes)
    assert read_columns(path) == {"ra": [1, 3], "source_id": [SOURCE_ID, 7], "dec": [2, 4]}


@pytest.mark.parametrize(
    ("pandas_type", "datasets"),
    [
        ("frame", PANDAS_FRAME | {"stars/block1_values": np.array(["x"], h5py.string_dtype())}),
        ("frame_table", {"stars/table": np.zeros(2, [("values_block_0", "f8", 2)])}),
    ],
)
def test_pandas_hdf5_that_needs_pickle_is_named(tmp_path, pandas_type, datasets):
    attributes = {"stars": {"pandas_type": np.bytes_(pandas_type), "nblocks": 2}}
    with pytest.raises(InputError, match="unsupported format: pandas HDF5"):
        read_table(write_hdf5(tmp_path / "a.h5", datasets, attributes))
