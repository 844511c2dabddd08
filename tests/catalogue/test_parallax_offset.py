import numpy as np
import pytest

from mpidyn.errors import InputError
from tests.catalogue.star_tables import build_archive_table, select_stars


@pytest.mark.parametrize(
    ("column_name", "settings"),
    [
        ("tentative_parallax_bias", {"parallax_offset": "tentative_parallax_bias"}),
        ("tentative_parallax_bias", {"parallax_offset": "-tentative_parallax_bias"}),
        ("TENTATIVE_PARALLAX_BIAS_1", {"parallax_offset": "TENTATIVE_PARALLAX_BIAS_1"}),
        ("bias", {"parallax_offset": "bias", "columns": {"tentative_parallax_bias": "bias"}}),
        ("zero_point", {"parallax_offset": "-zero_point"}),
    ],
)
def test_parallax_bias_is_subtracted(column_name, settings):
    table = build_archive_table()
    table[column_name] = -0.02
    np.testing.assert_allclose(
        select_stars(table, **settings).catalogue.parallax, table["parallax"] + 0.02
    )


def test_dr4_solution_types_are_kept_and_the_unused_bias_is_logged():
    table = build_archive_table(4)
    table["astrometric_params"], table["tentative_parallax_bias"] = [31, 95, 479, 2079], -0.02
    result = select_stars(table)
    np.testing.assert_array_equal(result.catalogue.parallax, table["parallax"])
    assert any('parallax_offset = "tentative_parallax_bias"' in note for note in result.notes)


@pytest.mark.parametrize(
    ("name", "value", "release"),
    [
        ("tentative_parallax_bias", -0.02, "DR4"),
        ("astrometric_params", 31, "DR4"),
        ("astrometric_params_solved", 2079, "DR4"),
        ("ref_epoch", 2017.5, "DR4"),
        ("ref_epoch", 2015.5, "DR2"),
        ("designation", "Gaia DR4 12", "DR4"),
        ("DESIGNATION", "Gaia DR2 12", "DR2"),
    ],
)
def test_dr3_zero_point_is_refused_for_other_releases(name, value, release):
    table = build_archive_table(4)
    table["nu_eff_used_in_astrometry"] = table["pseudocolour"] = table["ecl_lat"] = 1.5
    table["astrometric_params_solved"] = 31
    dr3 = table.copy()
    dr3["ref_epoch"], dr3["designation"] = 2016.0, "Gaia DR3 12"
    assert len(select_stars(dr3, parallax_offset="lindegren2021").catalogue) == 4
    table[name] = value
    with pytest.raises(InputError, match=f"DR3 only, but .* indicates Gaia {release}"):
        select_stars(table, parallax_offset="lindegren2021")
