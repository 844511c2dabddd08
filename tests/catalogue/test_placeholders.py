import numpy as np
import pytest
from astropy.coordinates import Angle

from tests.catalogue.star_tables import assert_same_catalogue, build_archive_table, select_stars


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("velocity", "error"), [(99.99, 99.99), (-99.9, 9.9), (999.9, 999.9), (-999, 2.0)]
)
def test_placeholder_radial_velocities_are_missing(velocity, error, dtype):
    table = build_archive_table()
    table["radial_velocity"] = np.array([velocity] * 3 + [99.9] + [12.5] * 36, dtype)
    table["radial_velocity_error"] = np.array([error] * 3 + [1.5] * 37, dtype)
    sample = select_stars(table)
    expected = [np.nan] * 3 + [99.9] + [12.5] * 36
    np.testing.assert_allclose(sample.catalogue.radial_velocity, expected, rtol=1e-6)
    assert any("3 radial velocities are placeholders" in note for note in sample.notes)


@pytest.mark.parametrize("name", ["RVel", "Vr", "Vhel"])
def test_unrecognised_radial_velocity_column_is_suggested(name):
    table = build_archive_table()
    table.rename_columns(["radial_velocity", "radial_velocity_error"], [name, f"e_{name}"])
    assert any(f"To use one of {name}" in note for note in select_stars(table).notes)


def test_sexagesimal_positions_with_superscript_markers():
    table = build_archive_table()
    expected = select_stars(table).catalogue
    for name, unit in (("ra", "hourangle"), ("dec", "deg")):
        table[name] = Angle(table[name], "deg").to_string(unit, format="unicode", precision=9)
    assert "ʰ" in table["ra"][0]
    assert_same_catalogue(select_stars(table).catalogue, expected, rtol=1e-7)
