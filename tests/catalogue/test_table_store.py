import pickle

import numpy as np
import pytest
from astropy.table import MaskedColumn, QTable

from mpidyn.catalogue.table_store import is_stored_table, store_tables
from mpidyn.pipeline.model_settings import parse_settings
from mpidyn.storage.fingerprint import compute_fingerprint, describe_first_difference
from tests.catalogue.star_tables import assert_same_catalogue, build_archive_table, select_stars


@pytest.fixture(autouse=True)
def cache_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def store_table(table):
    return store_tables({"catalogue.path": table})["catalogue.path"]


def make_table():
    table = build_archive_table()
    table["radial_velocity"] = MaskedColumn(table["radial_velocity"], mask=np.arange(40) < 5)
    table["periods"] = MaskedColumn(np.arange(40), mask=np.arange(40) == 9)
    table["type"] = np.array(["δ Sct", "A"] * 20, object)
    return table


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table,
        QTable,
        lambda table: table.to_pandas(),
        lambda table: table.to_pandas().set_index("source_id"),
        lambda table: table.to_pandas().convert_dtypes(),
    ],
    ids=["Table", "QTable", "DataFrame", "indexed", "nullable"],
)
def test_stored_table_gives_the_same_catalogue(convert):
    condition = "periods < 30 and type == 'A'"
    expected = select_stars(make_table(), filter=condition).catalogue
    path = store_table(convert(make_table()))
    assert is_stored_table(path)
    assert len(expected) == 14
    assert_same_catalogue(select_stars(path, filter=condition).catalogue, expected, rtol=0)


def test_units_are_preserved():
    table = build_archive_table()
    table["parallax"] /= 1000
    table["ra"] /= 15
    table["parallax"].unit, table["ra"].unit = "arcsec", "hourangle"
    expected = select_stars(build_archive_table()).catalogue
    assert_same_catalogue(select_stars(store_table(QTable(table))).catalogue, expected, rtol=1e-10)


def test_fingerprint_depends_on_the_values_only():
    def load_settings(table):
        sample = {"name": "a", "catalogue": {"path": table}}
        return parse_settings(store_tables({"model": "local", "sample": [sample]}))

    settings = pickle.loads(pickle.dumps(load_settings(make_table())))
    original = compute_fingerprint(settings)
    settings.samples[0].catalogue.path.unlink()
    table = make_table()
    table.meta["DATE"] = "2027-01-01"
    assert compute_fingerprint(load_settings(table)) == original
    table["parallax"][3] += 1e-9
    assert "have changed" in describe_first_difference(
        original, compute_fingerprint(load_settings(table))
    )
