import numpy as np
import pytest
from astropy.table import Table

from mpidyn.catalogue.tables import read_column


@pytest.mark.parametrize(
    ("unit", "factor"),
    [("mas.yr**-1", 1), ("mas.yr-1", 1), ("Angular Velocity[mas/year]", 1), ("arcsec/yr", 1000)],
)
def test_archive_unit_spellings_are_converted(tmp_path, unit, factor):
    table = Table({"pmra": [2.0]}, units={"pmra": unit})
    np.testing.assert_allclose(read_column(table, "pmra", "mas/yr", tmp_path), 2 * factor)
