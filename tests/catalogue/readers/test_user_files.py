import numpy as np
import pytest
from astropy.table import Table

from mpidyn.catalogue.readers import read_table
from mpidyn.errors import InputError

VIZIER_NAMES = {"RA_ICRS": "ra", "Plx": "parallax", "pmDE": "pmdec", "RV": "radial_velocity"}


def convert_to_floats(column):
    return np.where(np.ma.getmaskarray(column), np.nan, np.asarray(column, float))


@pytest.mark.parametrize(
    ("name", "control_name"),
    [
        ("masked_astropy.h5", "control_masked.csv"),
        ("vizier_parentheses.tsv", "control.fits"),
        ("vizier_two_tables.tsv", "control.fits"),
        ("skycoord_column.fits", "control.fits"),
        ("stars.parquet", "control.fits"),
        ("machine_readable.mrt", "control.fits"),
        ("column_oriented.fits", "control.fits"),
        ("pandas.csv.zip", "control.fits"),
        ("vaex_layout.hdf5", "control.fits"),
        ("pandas_fixed.h5", "control.fits"),
    ],
)
def test_user_file_equals_its_control(shared_data, name, control_name):
    table = read_table(shared_data / "user-files" / name)
    control = Table.read(shared_data / "user-files" / control_name)
    columns = {VIZIER_NAMES.get(key, key): column for key, column in table.columns.items()}
    common_names = columns.keys() & control.colnames
    assert common_names >= {"ra", "parallax", "pmdec"}
    for key in common_names:
        actual, expected = convert_to_floats(columns[key]), convert_to_floats(control[key])
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6, err_msg=key)


@pytest.mark.parametrize(
    ("name", "status"), [("truncated.tsv", "truncated"), ("truncated_error.vot", "failed")]
)
def test_incomplete_user_file_is_rejected(shared_data, name, status):
    with pytest.raises(InputError, match=f"marked this result as {status}"):
        read_table(shared_data / "user-files" / name)
