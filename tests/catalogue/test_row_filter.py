import gzip

import numpy as np
import pytest
from astropy.table import MaskedColumn

from mpidyn.errors import InputError
from tests.catalogue.star_tables import build_archive_table, select_stars


@pytest.fixture
def table():
    table = build_archive_table(4)
    table["ruwe"] = [1.0, 1.2, 2.0, np.nan]
    table["phot_g_mean_mag"] = [10.0, 10.0, 10.0, 10.0]
    table["phot_rp_mean_mag"] = [9.9, 9.0, 9.9, 9.0]
    table["Type"] = MaskedColumn([b"o", b"g ", b"o", b"o"], mask=[0, 0, 0, 1])
    table["duplicated_source"] = ["False", "True", "False", "False"]
    table["BP-RP"] = [0.1, 0.5, 0.9, 1.3]
    table["periods"] = MaskedColumn([5, 10, 0, 20], mask=[0, 0, 1, 0], dtype=np.int8)
    table["dist50"] = table["mine"] = 1.0
    return table


@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ("RUWE < 1.4", [0, 1]),
        ("not ruwe < 1.4", [2]),
        ("ruwe != 1", [1, 2]),
        ("ruwe < 1.1 or ruwe is None", [0, 3]),
        ("ruwe < 1.1 or periods > 15", [0, 3]),
        ("1 < ruwe <= 2 and periods is not None", [1]),
        ("(ruwe < 1.4) & ~(periods == 5)", [1]),
        ("periods * periods > 300", [3]),
        ("periods < 8", [0]),
        ("Type == 'o'", [0, 2]),
        ("Type not in ('o', 'm')", [1]),
        ("Type is None", [3]),
        ("not duplicated_source", [0, 2, 3]),
        ("duplicated_source == True", [1]),
        ("abs(`BP-RP` - 1) < 0.35\n and -ruwe < 0", [2]),
        ("phot_g_mean_mag - phot_rp_mean_mag > 0.5", [1, 3]),
        ("source_id != 6000000000000000004", [0, 2, 3]),
        ("not log10(ruwe - 1.1) > -0.5", [1]),
    ],
)
def test_condition_selects_the_expected_rows(table, condition, rows):
    stars = select_stars(table, filter=condition).catalogue
    assert stars.identifier.tolist() == table["source_id"][rows].tolist()


@pytest.mark.parametrize(
    "condition",
    [
        "b > 0",
        "DEC > -30",
        "parallax / parallax_error > 5",
        "dist50 < 2",
        "phot_g_mean_mag < 12",
        "phot_rp_mean_mag - ruwe < 12",
        "abs(pmra) < 50",
        "radial_velocity < 40",
        "mine > 1",
    ],
)
def test_filter_on_a_modelled_quantity_is_rejected(table, condition):
    table["b"] = 1.0
    with pytest.raises(InputError, match="would bias the model"):
        select_stars(table, filter=condition, columns={"pmdec": "mine"})


@pytest.mark.parametrize(
    "condition",
    [
        "open('{marker}', 'w')",
        "open('{marker}', 'w') == 1",
        "ruwe.real > 1",
        "[x for x in ruwe] == 1",
        "ruwe[0] > 1",
        "ruwe < 1.4 & periods > 5",
        "ruwe = 1",
        "ruwe",
        "ruwe == 'o'",
        "rwue < 1",
        "Type > 3",
        "ruwe < " + "9" * 30,
        "-" * 1900 + "ruwe < 1",
        "ruwe < 1 and " * 200 + "ruwe < 1",
    ],
)
def test_invalid_filter_raises_input_error_and_executes_nothing(table, tmp_path, condition):
    with pytest.raises(InputError):
        select_stars(table, filter=condition.format(marker=tmp_path / "ran"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_undefined_logical_in_fits_is_neither_true_nor_false(tmp_path, compress):
    table, path = build_archive_table(4), tmp_path / "stars.fits"
    table["flag"] = [True, False, True, False]
    table["mark"] = ["one!", "two!", "null", "four"]
    table.write(path)
    path.write_bytes(compress(path.read_bytes().replace(b"Tnull", b"\0null")))
    for condition, rows in (("flag", [0]), ("not flag", [1, 3]), ("flag is None", [2])):
        kept = select_stars(path, filter=condition).catalogue.identifier
        assert kept.tolist() == table["source_id"][rows].tolist()


def get_filter_notes(table, condition):
    notes = select_stars(table, filter=condition).notes
    return [note for note in notes if note.startswith(("The filter", "The cut"))]


def test_report_shows_an_uneven_quality_cut():
    table = build_archive_table(5000)
    assert [note.split(":")[0] for note in get_filter_notes(table, "ruwe < 1.4")] == [
        "The filter removes, by |b| (deg)",
        "The filter removes, by magnitude",
    ]
    b = select_stars(table).catalogue.b
    table["ruwe"] = np.where(abs(b) < np.quantile(abs(b), 0.2), 2.0, 1.0)
    notes = get_filter_notes(table, "ruwe < 1.4")
    assert ": 100.0% at 0.0–" in notes[0]
    assert notes[0].count(" 0.0% at") == 4
    assert "ruwe is uneven in |b|, which biases the fit unless the completeness map" in notes[2]


@pytest.fixture(scope="module")
def layered_table():
    """Blue stars at low latitude, with a quality indicator that is even on the sky."""
    table = build_archive_table(3000)
    colour = (
        np.where(abs(select_stars(table).catalogue.b) < 0.3, 0.2, 0.5) + table["ruwe"] % 0.01 * 50
    )
    table["V"] = table["phot_g_mean_mag"]
    table["B"], table["teff_gspphot"] = table["V"] + colour, 9000 - 5000 * colour
    table["b_v"] = table["BP-RP"] = table["custom"] = table["ipd_frac_odd_win"] = colour
    return table


@pytest.mark.parametrize(
    "condition",
    [
        "-0.2 < b_v < 0.6",
        "abs(`BP-RP`) < 0.6",
        "B - V < 0.6",
        "teff_gspphot > 6000",
        "ruwe < 1.4 and b_v < 0.6",
    ],
)
def test_population_cut_is_not_reported_as_incompleteness(layered_table, condition):
    (advice,) = get_filter_notes(layered_table, condition)[2:]
    assert "selects a population" in advice
    assert "completeness" not in advice


def test_quality_and_unknown_cuts_get_distinct_advice(layered_table):
    notes = get_filter_notes(layered_table, "(b_v < 0.8) & (ipd_frac_odd_win < 0.6)")
    assert "b_v selects a population" in notes[2]
    assert "ipd_frac_odd_win is uneven in |b|, which biases" in notes[3]
    assert "If it selects a population" in get_filter_notes(layered_table, "custom < 0.6")[2]


@pytest.mark.parametrize("name", ["Plx_1", "RV_2", "v_lsr", "B", "gmag"])
def test_reserved_columns_are_refused_under_other_names(table, name):
    table[name] = 1.0
    with pytest.raises(InputError, match="would bias the model"):
        select_stars(table, filter=f"{name} > 0")
