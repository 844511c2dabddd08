import gzip

import numpy as np
import pytest
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st

from mpidyn.catalogue.readers import read_table
from mpidyn.catalogue.tables import read_column
from mpidyn.errors import InputError


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1.5,-2\n3,\n",
        "\ufeffA,B\r\n1.5,-2\r\n3,null\r\n",
        "a;b\n1,5;-2\n3;NA\n",
        "a|b\n1.5|−2\n3|--\n",
        "My stars\n\na, b\n 1.5, -2\n,\n3, NaN\n",
        "My stars,\n,\na,b\n1.5,-2\n3,\n",
        "# from a script\n# a b\n1.5  -2\n3    nan\n",
        '"a","b",\n"1.5","-2",\n"3","",\n',
        ",a,b\n0,1.5,-2\n1,3,\n",
        "a [arcsec],b (mas)\n0.0015,-2\n0.003,\n",
        "a,b\narcsec,mas\n0.0015,-2\n0.003,\n",
        "#RESOURCE=yCat\n#Title: x\n\na\tb\narcsec\tmas\n---\t---\n0.0015\t-2\n0.003\t  \n\n#END#",
        'name,a,b\nα Cen,1.5,-2\n"x, y",3,\n',
        "a,b\n1.5,\n3,-2\n",
        "# %ECSV 1.0\n# ---\n# delimiter: ','\n# datatype:\n# - {name: a, datatype: float64}\n"
        "# - {name: b, datatype: int16}\na,b\n1.5,-2\n3,null\n",
        'a,b,note\n1.5,-2,"two\nlines"\n3,,x\n',
        "a(arcsec),b[mas]\r0.0015,-2\r0.003,<NA>\r",
        "sep=;\na;b\n1.5;-2\n3;none\n",
        "| a | b |\n| 1.5 | -2 |\n| 3 | |\n",
        "a,b,b.mask\n1.5,-2,False\n3,0,True\n",
        "b,a\n,1.5\n-2,3\n",
        "b,a\n#N/A,1.5\n-2,3\n",
        "a\tb\n1.5\t-2\n3\t...\n",
        "a,b\n1.5,…\n3,-2\n",
        "a\tb\nN\t10N\n1.5\t-2\n3\t\n",
    ],
)
def test_delimited_text_variants_give_the_same_values(tmp_path, text):
    path = tmp_path / "a.csv"
    path.write_bytes(text.encode())
    table = read_table(path)
    np.testing.assert_allclose(read_column(table, "a", "mas", path), [1.5, 3])
    np.testing.assert_array_equal(np.sort(read_column(table, "b", "mas", path)), [-2, np.nan])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no rows"),
        (b"a,b\n", "header but no rows"),
        (b"1,2\n3,4\n", "add a header line"),
        (b"a,b,c\n1,2,3\n4,5,6\n7,8", "row 3 .* has 2 values where the header has 3"),
        (b"a,b\n1,2\n3,4,5\n6,7\n", "row 2 .* has 3 values"),
        (b"n,a\nx,1\ny,2\nTotal,3\n", "last row .* is a summary"),
        (b"a,a\n1,2\n", 'two columns are named "a"'),
        (b"a;b\n1,234;2\n5,678;3\n", "decimals or thousands"),
        (b"a,b\n1,2\nabout 3,4\n", 'row 2: "about 3" is not a number'),
        (b"a,b\n1,2\n#DIV/0!,4\n", 'row 2: "#DIV/0!" is not a number'),
        (b'a,b\n0,w\n1,"x\n2,y\n3,z\n', "unclosed quotation mark"),
        (b"a [km/s],b\n1,2\n", 'does not convert to "mas"'),
        (b"a_error,b\n1,2\n", 'no column "a"'),
        ("a,b\n1,2\n".encode("utf-16"), "UTF-16 .* UTF-8 CSV"),
        (b"SIMPLE  = and then nothing", "cannot be read as FITS"),
        (gzip.compress(b"a,b\n1,2\n" * 99)[:30], "cannot be read as gzip"),
    ],
)
def test_invalid_text_is_rejected_with_its_cause(tmp_path, content, message):
    path = tmp_path / "a.csv"
    path.write_bytes(content)
    with pytest.raises(InputError, match=f"a.csv: .*{message}"):
        read_column(read_table(path), "a", "mas", path)


@pytest.mark.parametrize("unit_row", ["", " \tmag\n---\t---\n"])
@pytest.mark.parametrize(
    "name",
    ["E(BP-RP)", "E(BP/RP)", "A(V)", "A(Ks)", "log(g)", "[Fe/H]", "e_[M/H]", "(B-V)", "(B-V)0"],
)
def test_parentheses_in_a_name_are_not_a_unit(tmp_path, name, unit_row):
    (path := tmp_path / "a.tsv").write_text(f"x\t{name}\n{unit_row}1\t0.5\n2\t0.25\n")
    table = read_table(path)
    assert table.colnames == ["x", name]
    assert table[name].tolist() == [0.5, 0.25]


@pytest.mark.parametrize("delimiter", "\t;|")
@pytest.mark.parametrize("second_table", ["x|Flag\n |\n--|--\n7|8\n", "Ref\n\n---\nSmith\n" * 9])
def test_first_nonempty_table_of_a_vizier_file_is_read(tmp_path, delimiter, second_table):
    text = (
        "#RESOURCE=yCat_1\n#Table|empty:\n#Title: none\n\n#Table|stars:\n#Column|x|(F5.2)\n\n"
        f"x|y\nmas|deg\n--|--\n1|2\n3|4\n\n#RESOURCE=yCat_2\n#Table|notes:\n\n{second_table}"
    )
    (path := tmp_path / "a.tsv").write_text(text.replace("|", delimiter))
    table = read_table(path)
    assert table.as_array().tolist() == [(1, 2), (3, 4)]
    assert table["y"].unit == "deg"


@pytest.mark.parametrize("first_row", ["01:02:03.5,-04 05 06", "1h02m03s,+4d05m06s", "NaN,NaN"])
def test_first_row_without_decimal_numbers_is_not_a_unit_row(tmp_path, first_row):
    (path := tmp_path / "a.csv").write_text(f"ra,dec\n{first_row}\n07:08:09,10:11:12\n")
    table = read_table(path)
    assert (len(table), table["ra"].unit) == (2, None)


CDS_DESCRIPTION = """Title: Stars
================================================================================
Byte-by-byte Description of file: table1.dat
--------------------------------------------------------------------------------
   Bytes Format Units   Label     Explanations
--------------------------------------------------------------------------------
   1-  4  F4.1  mas     Plx       Parallax
   6-  8  I3    km/s    RV        ? Velocity
  10- 13  F4.1  mag     E(B-V)    *[0/9]?=99.9 Reddening
--------------------------------------------------------------------------------
"""
CDS_ROWS = " 1.5 -20 99.9\n12.0      0.3\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("has_readme", [False, True])
def test_cds_table_has_units_and_missing_values(tmp_path, has_readme, newline):
    path = tmp_path / "table1.dat"
    if has_readme:
        (tmp_path / "ReadMe").write_text(CDS_DESCRIPTION, newline=newline)
    path.write_text(CDS_ROWS if has_readme else CDS_DESCRIPTION + CDS_ROWS + "\n", newline=newline)
    table = read_table(path)
    assert {name: table[name].tolist() for name in table.colnames} == {
        "Plx": [1.5, 12.0],
        "RV": [-20, None],
        "E(B-V)": [None, 0.3],
    }
    assert table["RV"].unit == "km/s"


def test_misaligned_ipac_row_is_rejected(tmp_path):
    header = "\\fixlen = T\n|    a|    b|\n| real| real|\n"
    (path := tmp_path / "a.tbl").write_text(header + "   1.5   2.5\n 100.5-100.5\n")
    with pytest.raises(InputError, match="row 2 of the IPAC table is not aligned"):
        read_table(path)


@given(
    rows=st.lists(st.tuples(*[st.floats(-1e9, 1e9)] * 3), min_size=2, max_size=6),
    delimiter=st.sampled_from(",;\t| "),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from(["", "# Stars, 2026\n", "Stars\n\n"]),
)
def test_delimited_text_round_trips(tmp_path_factory, rows, delimiter, newline, title):
    lines = [delimiter.join(map(str, row)) for row in [("x", "y", "z"), *rows]]
    path = tmp_path_factory.getbasetemp() / "round_trip.txt"
    path.write_text(title + "\n".join(lines), newline=newline)
    assert read_table(path).as_array().tolist() == rows


@pytest.mark.parametrize("format_name", ["ascii.mrt", "ascii.ipac"])
def test_fixed_width_table_truncated_within_a_row_is_rejected(tmp_path, format_name):
    path, values = tmp_path / "a.txt", [1.125, 2.125, 3.125]
    Table({"a": values, "b": values}).write(path, format=format_name)
    text = path.read_text().rstrip()
    path.write_text(text)
    assert list(read_table(path)["b"]) == values
    path.write_text(text[:-2])
    with pytest.raises(InputError, match="appears truncated"):
        read_table(path)
    path.write_text(text.removesuffix("3.125").rstrip() + "\n")
    assert read_table(path)["b"].tolist() == [1.125, 2.125, None]
