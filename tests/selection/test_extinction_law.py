import numpy as np
import pytest

from mpidyn.errors import InputError
from mpidyn.selection.dust.compact_map import DustMap, quantise_reddening
from mpidyn.selection.dust.extinction_law import compute_default_coefficient
from mpidyn.selection.sample import select_sample
from mpidyn.selection.survey_simulator import Survey
from mpidyn.settings.sample import SampleSettings
from tests.catalogue.star_tables import build_archive_table

# An independent fit of A/A_0 for Gaia DR2: Gaia Collaboration, Babusiaux et al. (2018), table 1.
DR2_LAW = {
    "G": (0.9761, -0.1704, 0.0086, 0.0011, -0.0438, 0.0013, 0.0099),
    "BP": (1.1517, -0.0871, -0.0333, 0.0173, -0.0230, 0.0006, 0.0043),
}


def evaluate_dr2_law(band, colour, a0):
    return np.dot(DR2_LAW[band], [1, colour, colour**2, colour**3, a0, a0**2, colour * a0])


def build_sample(directory, reddening, selection=None, **dust):
    """Return settings with a map of constant E(B−V) beyond 10 pc."""
    path, quanta = directory / "dust.h5", quantise_reddening(np.full((12, 2), reddening))
    cells = np.ones(12, int), np.arange(12)
    DustMap(*cells, np.array([0.0, 15.0]), quanta, np.full(12, 9.0), unit="ebv").write(path)
    return SampleSettings(dust={"kind": "map", "path": path, **dust}, selection=selection or {})


@pytest.mark.parametrize(
    ("unit", "band", "expected"),
    [
        ("ebv", "V", 3.1),
        ("ebv", "B", 4.1),
        ("bayestar", "V", 2.742),
        ("bayestar", "G", 2.4),
        ("bayestar", "J", 0.7927),
        ("bayestar", "Ks", 0.3026),
    ],
)
def test_default_coefficient_matches_published_values(unit, band, expected):
    assert compute_default_coefficient(unit, band, 0.82) == pytest.approx(expected, rel=0.003)


@pytest.mark.parametrize("band", DR2_LAW)
@pytest.mark.parametrize("colour", [0.0, 0.8, 2.0])
def test_gaia_law_agrees_with_the_dr2_law(band, colour):
    ratio = compute_default_coefficient("ebv", band, colour) / 3.1
    assert ratio == pytest.approx(
        evaluate_dr2_law(band, colour, 0), abs=0.06 if colour > 1 else 0.04
    )


@pytest.mark.parametrize(
    ("unit", "band"), [("ebv", "W1"), ("ebv", "g"), ("ebv", None), (None, "J")]
)
def test_unknown_band_requires_a_coefficient(unit, band):
    with pytest.raises(InputError, match=r"dust\.coefficient has no default"):
        compute_default_coefficient(unit, band, 0.82)


@pytest.mark.parametrize("name", ["bp_rp", "BP-RP", "phot_bp_mean_mag"])
@pytest.mark.parametrize(("colour", "a0"), [(0.0, 2.0), (1.4, 0.1)])
def test_coefficient_follows_the_dereddened_colours(tmp_path, name, colour, a0):
    table = build_archive_table(200)
    table[name] = colour + 0.45 * a0  # E(BP − RP)/A_0 for hot stars
    table[name][:5], table["phot_rp_mean_mag"] = np.nan, 0.0
    sample = build_sample(tmp_path, a0 / 3.1, {"absolute_magnitude": (0, 5)})
    selected = select_sample(sample, table=table)
    coefficient = selected.dust.coefficient
    assert coefficient / 3.1 == pytest.approx(evaluate_dr2_law("G", colour, a0), abs=0.045)
    assert any(f"is {coefficient:.4g} per" in note and "colours" in note for note in selected.notes)
    absolute = table["phot_g_mean_mag"].data + 5 * np.log10(table["parallax"].data / 100)
    absolute -= coefficient * a0 / 3.1
    assert len(selected.catalogue) == np.count_nonzero((absolute >= 0) & (absolute < 5))
    assert selected.sky.dust is selected.dust


def test_explicit_coefficient_ignores_the_colours(tmp_path):
    table = build_archive_table()
    table["bp_rp"] = 2.0
    dust = select_sample(build_sample(tmp_path, 0.1, coefficient=2.7), table=table).dust
    assert dust.compute_extinction(0, 0, 1) == pytest.approx(0.27)


@pytest.mark.parametrize(("sun_radius", "expected"), [(None, 2.71), (8.2, 3.09)])
def test_mocks_and_fits_without_colours_share_the_default(tmp_path, sun_radius, expected):
    sample = build_sample(tmp_path, 0.1)
    coefficient = select_sample(sample, sun_radius, build_archive_table()).dust.coefficient
    assert coefficient == Survey.from_settings(sample, "gaia", sun_radius).dust.coefficient
    assert coefficient == pytest.approx(expected, abs=0.01)
