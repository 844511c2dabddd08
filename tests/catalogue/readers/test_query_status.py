import h5py
import numpy as np
import pyarrow as pa
import pytest
from astropy.io import fits
from astropy.table import Table
from pyarrow import parquet

from mpidyn.catalogue.readers import normalize_table, read_table
from mpidyn.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore")
STATUSES = {"OVERFLOW": "truncated", "ERROR": "failed", "OK": None}


def assert_status(path, expected):
    if expected is None:
        assert len(read_table(path)) == 2
    else:
        with pytest.raises(InputError, match=f"marked this result as {expected}"):
            read_table(path)


def build_table(**meta):
    return Table({"a": [1.0, 2.0], "b": [3.0, 4.0]}, meta=meta)


@pytest.mark.parametrize("status", STATUSES)
@pytest.mark.parametrize(
    ("format_name", "options"),
    [
        ("fits", {}),
        ("ascii.ecsv", {}),
        ("parquet", {}),
        ("hdf5", {"path": "stars"}),
        ("hdf5", {"path": "stars", "serialize_meta": True}),
    ],
)
def test_status_in_table_metadata(tmp_path, format_name, options, status):
    build_table(QUERY_STATUS=status).write(tmp_path / "a", format=format_name, **options)
    assert_status(tmp_path / "a", STATUSES[status])


@pytest.mark.parametrize("status", STATUSES)
def test_status_in_file_metadata(tmp_path, status):
    table = build_table()
    table.write(tmp_path / "a.h5", path="stars")
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        file.attrs["query_status"] = status
    arrow_table = pa.table({"a": [1, 2]}, metadata={"QUERY_STATUS": status})
    parquet.write_table(arrow_table, tmp_path / "a.parquet")
    primary = fits.PrimaryHDU()
    primary.header["COMMENT"] = f"QUERY_STATUS = {status}"
    fits.HDUList([primary, fits.table_to_hdu(table)]).writeto(tmp_path / "comment.fits")
    xml = f'<PARAM name="QUERY_STATUS" value="{status}"/>'.encode()
    primary = fits.PrimaryHDU(np.frombuffer(xml, np.uint8), fits.Header({"VOTMETA": True}))
    fits.HDUList([primary, fits.table_to_hdu(table)]).writeto(tmp_path / "topcat.fits")
    build_table(keywords={"QUERY_STATUS": {"value": status}}).write(
        tmp_path / "a.tbl", format="ascii.ipac"
    )
    for path in tmp_path.iterdir():
        assert_status(path, STATUSES[status])


@pytest.mark.parametrize("closing_tag", ["</TABLE>", "</RESOURCE>", "</VOTABLE>"])
@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        *[("QUERY_STATUS", status, expected) for status, expected in STATUSES.items()],
        ("query_status", "overflow", "truncated"),
        ("Warning", "truncated result (maxtup=2)", "truncated"),
        ("Error", "Request has been interrupted", "failed"),
        ("Warning", "No center provided", None),
    ],
)
def test_status_in_a_votable(tmp_path, closing_tag, name, value, expected):
    build_table().write(path := tmp_path / "a.vot", format="votable")
    info = f'<INFO name="{name}" value="{value}"/>'
    path.write_text(path.read_text().replace(closing_tag, info + closing_tag))
    assert_status(path, expected)


@pytest.mark.parametrize(
    ("comment", "expected"),
    [
        ("#INFO\tQUERY_STATUS=OVERFLOW\t", "truncated"),
        ('"#info;query_status=overflow"', "truncated"),
        ("#INFO\tWarning=truncated result (maxtup=2)", "truncated"),
        ("#INFO\tError=Request has been interrupted", "failed"),
        ("# QUERY_STATUS: ERROR", "failed"),
        ("#INFO\tQUERY_STATUS=OK", None),
        ("# b is the error, truncated to one digit", None),
    ],
)
def test_status_in_a_comment(tmp_path, comment, expected):
    for text in (f"{comment}\na\tb\n1\t2\n3\t4\n", f"a\tb\r\n1\t2\r\n3\t4\r\n\r\n{comment}"):
        (tmp_path / "a.tsv").write_bytes(text.encode())
        assert_status(tmp_path / "a.tsv", expected)


@pytest.mark.parametrize(
    "meta", [{"infos": [{"name": "QUERY_STATUS", "value": "OVERFLOW"}]}, {"truncated": True}]
)
def test_status_in_an_in_memory_table(meta):
    with pytest.raises(InputError, match="stars: the archive marked this result as truncated"):
        normalize_table(build_table(**meta), "stars")
