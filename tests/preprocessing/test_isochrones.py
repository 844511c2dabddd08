"""Each isochrone layout gives the population of the plain PARSEC file."""

import numpy as np
import pytest
from astropy.table import Table
from scipy.integrate import quad

from mpidyn.errors import InputError
from mpidyn.preprocessing.luminosity.isochrones import get_band_name, read_isochrones
from mpidyn.preprocessing.luminosity.population import StarFormationHistory, synthesize_population

PARSEC = "Zini MH logAge int_IMF logTe label Gmag G_BPmag G_RPmag"
MIST = (
    "EEP log10_isochrone_age_yr initial_mass log_Teff [Fe/H]_init [Fe/H] Bessell_V Tycho_V "
    "Gaia_G_DR2Rev Gaia_G_EDR3 Gaia_BP_EDR3 Gaia_RP_EDR3 phase"
)
LOG_AGES = np.linspace(6, 9, 7)


def compute_kroupa_imf(mass):
    return (mass / 0.5) ** (-1.3 if mass < 0.5 else -2.3)


def format_isochrones(header, log_ages=LOG_AGES, prefix="# "):
    """Each isochrone ends in a Wolf-Rayet row, which counts, and a post-AGB row, which does not."""
    lines = ["# Generated isochrones, in steps of 0.5 in logAge"]
    for log_age in log_ages:
        lines += ["", "# number of EEPs, cols = 12 13", "#  1  2  3", prefix + header]
        for index, mass in enumerate(np.geomspace(0.1, 10 ** (5 - log_age / 2), 12)):
            g, log_t = 4.7 - 7 * np.log10(mass), 3.76 + np.log10(mass) / 2
            if header.startswith("EEP"):
                age = log_age if "log10" in header else 10**log_age
                row = index, age, mass, log_t, 0, index / 99, g + 1, 0, g + 2, g, g + 0.3, g - 0.5
                row += ({10: 9, 11: 6}.get(index, 0),)
            else:
                imf = quad(compute_kroupa_imf, 0.05, mass, points=[min(mass, 0.5)])[0]
                row = 0.015, 0, log_age, imf, log_t, 9 if index == 11 else 1, g, g + 0.3, g - 0.5
            lines.append(" ".join(map(str, row)))
    return "\n".join(lines) + "\n"


def compute_histograms(*paths):
    isochrones = read_isochrones(paths, None)
    history = StarFormationHistory(np.array([0.0, 1.0]), np.ones(2))
    population = synthesize_population(isochrones, history)
    weight, bins = population.weight / population.weight.sum(), np.arange(-12.0, 20.0, 0.25)
    names = [*map(isochrones.find_band_column, ("G", "BP", "RP")), "logTe"]
    values = (population.interpolate_column(isochrones.read_values(name)) for name in names)
    return [np.histogram(value, bins + 0.0123, weights=weight)[0] for value in values]


def write_files(directory, *texts):
    paths = [directory / f"{index}.dat" for index in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    return paths


CONTROL = format_isochrones(PARSEC)
LAYOUTS = {
    "repeated ages": [format_isochrones(PARSEC, [*LOG_AGES[:5], *LOG_AGES[2:]])],
    "adjacent repeat": [format_isochrones(PARSEC, [*LOG_AGES[:4], *LOG_AGES[3:]])],
    "overlapping files": [format_isochrones(PARSEC, ages) for ages in (LOG_AGES[3:], LOG_AGES[:5])],
    "truncated first copy": ["".join(CONTROL.splitlines(True)[:-5]), CONTROL],
    "rotating": [format_isochrones(PARSEC.replace("mag", "_fSBmag"))],
    "uncommented headers": [format_isochrones(PARSEC, prefix="")],
    "first header uncommented": [CONTROL.replace("# Zini", "Zini", 1)],
    "lower case": [CONTROL.lower()],
    "tabs, CRLF and BOM": ["\ufeff" + CONTROL.replace(" ", "\t").replace("\n", "\r\n")],
    "MIST": [format_isochrones(MIST)],
    "MIST with linear ages": [format_isochrones(MIST.replace("log10_", ""))],
    "overlapping MIST files": [format_isochrones(MIST), format_isochrones(MIST, LOG_AGES[2:4])],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_matches_the_control(tmp_path, layout):
    expected = compute_histograms(*write_files(tmp_path, CONTROL))
    actual = compute_histograms(*write_files(tmp_path, *LAYOUTS[layout]))
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize("name", ["rotating", "uncommented_header", "overlapping"])
def test_user_files_match_their_control(shared_data, name):
    directory = shared_data / "user-files/isochrones"
    expected = compute_histograms(directory / "control.dat")
    np.testing.assert_array_equal(compute_histograms(directory / f"{name}.dat"), expected)


@pytest.mark.parametrize(
    ("band", "columns"),
    [
        ("G", "Gmag G_fSBmag GAIAEDR3_GMAG Gaia_G_EDR3 Gaia_G_DR2Rev Gaia_G_MAW"),
        ("BP", "G_BPmag G_BP_fSBmag GAIAEDR3_GBPMAG Gaia_BP_MAWb"),
        ("V", "Vmag V_fSBmag Bessell_V"),
        ("Ks", "Ksmag Ks_fSBmag 2MASS_Ks"),
    ],
)
def test_band_names(band, columns):
    assert {get_band_name(column) for column in columns.split()} == {band}


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([format_isochrones(PARSEC.replace("Gmag", "gmag"))], '0 columns match band "G"'),
        ([CONTROL, format_isochrones(MIST)], "different columns"),
        ([CONTROL + CONTROL.replace("Gmag", "Vmag")], "header lines differ"),
        ([CONTROL[:-40]], "cannot read the isochrones"),
    ],
)
def test_inconsistent_files_are_rejected(tmp_path, texts, message):
    with pytest.raises(InputError, match=message):
        compute_histograms(*write_files(tmp_path, *texts))


def test_row_order_does_not_change_the_result(tmp_path):
    [path] = write_files(tmp_path, CONTROL)
    table, expected = Table(np.loadtxt(path), names=PARSEC.split()), compute_histograms(path)
    generator = np.random.default_rng(1)
    for index, order in enumerate([np.argsort(table["int_IMF"]), np.argsort(table["Gmag"])]):
        table[order].write(tmp_path / f"{index}.csv")
    table[generator.permutation(len(table))].write(tmp_path / "2.csv")
    for index in range(3):
        np.testing.assert_allclose(compute_histograms(tmp_path / f"{index}.csv"), expected)
