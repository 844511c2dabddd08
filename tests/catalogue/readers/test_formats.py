import bz2
import gzip
import io
import lzma
import pickle
import subprocess
import sys
import tarfile
import zipfile
from compression import zstd

import numpy as np
import pyarrow as pa
import pytest
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.table import MaskedColumn, QTable, Table
from pyarrow import feather

from mpidyn.catalogue.readers import limits, normalize_table, read_table
from mpidyn.errors import InputError

FORMATS = {
    "fits": {},
    "votable": {},
    "parquet": {},
    "hdf5": {"path": "stars", "serialize_meta": True},
    "ascii.ecsv": {},
    "ascii.ipac": {},
    "ascii.mrt": {},
    "ascii.csv": {},
    "ascii.tab": {},
    "ascii.commented_header": {},
    "ascii.fixed_width": {},
}
FORMATS_WITH_UNITS = list(FORMATS)[:7]
FORMATS_WITH_MIXINS = ["fits", "parquet", "hdf5", "ascii.ecsv"]


def build_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


COMPRESSORS = {
    "none": bytes,
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": zstd.compress,
    "zip": lambda content: build_zip({"d/": "", "d/stars": content, "__MACOSX/d/._stars": "x"}),
}


def build_stars():
    return Table(
        {
            "source_id": 6_000_000_000_000_000_001 + np.array([0, 7, 2]),
            "parallax": MaskedColumn([1.5, 2.5, 3.25], mask=[0, 1, 0], unit="arcsec"),
            "count": MaskedColumn([4, 0, 6], mask=[1, 0, 0]),
        }
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format_name", FORMATS)
def test_every_format_and_compression_gives_the_same_table(tmp_path, format_name):
    expected, path = build_stars(), tmp_path / "stars.dat"
    expected.write(path, format=format_name, **FORMATS[format_name])
    content = path.read_bytes()
    for compression, compress in COMPRESSORS.items():
        (path := tmp_path / compression).write_bytes(compress(content))
        table = read_table(path)
        assert table.colnames == expected.colnames
        assert table["source_id"].tolist() == expected["source_id"].tolist()
        assert table["count"].tolist() == [None, 0, 6]
        np.testing.assert_array_equal(np.ma.filled(table["parallax"], np.nan), [1.5, np.nan, 3.25])
        if format_name in FORMATS_WITH_UNITS:
            assert table["parallax"].unit == "arcsec"


@pytest.mark.parametrize("format_name", FORMATS_WITH_MIXINS)
def test_skycoord_column_becomes_plain_columns(tmp_path, format_name):
    speed = units.mas / units.yr
    coordinates = SkyCoord(
        [10, 20] * units.deg,
        [-5, 5] * units.deg,
        pm_ra_cosdec=[1, 2] * speed,
        pm_dec=[3, 4] * speed,
    )
    stars = QTable(
        {"position": coordinates, "parallax": [1, 2] * units.mas, "pmra": [7, 8] * speed}
    )
    stars.write(path := tmp_path / "a", format=format_name, **FORMATS[format_name])
    table = read_table(path)
    expected = {"ra": [10, 20], "dec": [-5, 5], "pmra": [7, 8], "pmdec": [3, 4], "parallax": [1, 2]}
    for name, values in expected.items():
        np.testing.assert_allclose(table[name], values)
    assert (table["ra"].unit, table["pmdec"].unit, table["parallax"].unit) == ("deg", speed, "mas")


@pytest.mark.parametrize(
    ("frame", "expected"),
    [("fk4", {"ra": 266.4050, "dec": -28.9362}), ("galactic", {"l": 0, "b": 0})],
)
def test_skycoord_frame_is_respected_and_the_input_is_unchanged(frame, expected):
    stars = Table({"centre": SkyCoord([0], [0], unit="deg", frame="galactic").transform_to(frame)})
    table = normalize_table(stars, "stars")
    assert {name: table[name][0] for name in table.colnames} == pytest.approx(expected, abs=1e-3)
    assert stars["centre"].frame.name == frame


def capture_bytes(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


UNSUPPORTED_FILES = {
    "xlsx": build_zip({"[Content_Types].xml": "", "xl/workbook.xml": ""}),
    "ods": build_zip({"mimetype": "", "content.xml": ""}),
    "npz": capture_bytes(lambda file: np.savez(file, ra=[1.0])),
    "npy": capture_bytes(lambda file: np.save(file, [1.0])),
    "Feather": capture_bytes(lambda file: feather.write_feather(pa.table({"a": [1]}), file)),
    "pickle": gzip.compress(pickle.dumps({"a": [1]})),
    "tar": gzip.compress(tarfile.TarInfo("stars.csv").tobuf()),
    "SQLite": b"SQLite format 3\0",
    "HTML": b"<!DOCTYPE html>\n<html><body>503</body></html>",
    "JSON": b'[{"ra": 1, "dec": 2}]',
    "LaTeX": b"\\begin{table}\n\\begin{tabular}{cc}\na & b \\\\\n",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "binary": bytes(range(1, 99)) + b"\0",
}


@pytest.mark.parametrize("format_name", UNSUPPORTED_FILES)
def test_error_names_an_unsupported_format(tmp_path, format_name):
    (path := tmp_path / "a.csv").write_bytes(UNSUPPORTED_FILES[format_name])
    with pytest.raises(InputError, match=f"a.csv: unsupported format: [^;]*{format_name}"):
        read_table(path)


def test_zip_with_several_files_is_rejected(tmp_path):
    (path := tmp_path / "a.zip").write_bytes(build_zip({"a.csv": "a\n1", "b.csv": "a\n2"}))
    with pytest.raises(InputError, match=r"found 2 \(a.csv, b.csv\)"):
        read_table(path)


@pytest.mark.parametrize("format_name", ["FITS", "VOTable", "Parquet", "HDF5"])
def test_truncated_file_is_rejected(tmp_path, format_name):
    key, path = format_name.lower(), tmp_path / "a"
    Table({"a": np.arange(2000.0)}).write(path, format=key, **FORMATS[key])
    path.write_bytes(path.read_bytes()[:-9000])
    with pytest.raises(InputError, match=f"cannot be read as {format_name}"):
        read_table(path)


@pytest.mark.parametrize(
    ("limit", "name"),
    [
        *[("MAX_ROWS", name) for name in ("a.fits", "a.parquet", "a.csv")],
        *[("MAX_PARSED_BYTES", name) for name in ("a.csv", "a.vot", "a.fits.gz")],
    ],
)
def test_size_limits_are_enforced(tmp_path, monkeypatch, limit, name):
    build_stars().write(tmp_path / name, format="votable" if name == "a.vot" else None)
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(InputError, match="over the limit"):
        read_table(tmp_path / name)


def test_text_is_read_under_an_address_space_limit_without_pyarrow(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n1,2\n")
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"a,b\n1,2\n"))
    script = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (4 * 2**30, 4 * 2**30))
from mpidyn.catalogue.readers import read_table
assert [len(read_table(path)) for path in sys.argv[1:]] == [1, 1]
assert "pyarrow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, *tmp_path.iterdir()], check=True, timeout=120)
