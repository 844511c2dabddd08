"""The checks of the proper motions' convention and of the velocity tails, on generated stars."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from astropy import units
from astropy.coordinates import CartesianDifferential, CartesianRepresentation, SkyCoord
from astropy.table import Table

import mpidyn
from mpidyn.predictive.proper_motion_convention import check_proper_motion_convention
from mpidyn.predictive.velocity_tails import check_velocity_tails
from mpidyn.selection.sample import select_sample
from tests.catalogue.star_tables import select_stars

FAILURE_P = 1e-4  # below the threshold of any fit with up to 100 checks
OORT_A, OORT_B = 0.0153, -0.0119  # km/s/pc
# Weight, mean (U, V, W) and dispersions (km/s): thin and thick discs, and three moving groups.
POPULATIONS = [
    (0.55, (-11, -18, -7), (30, 19, 14)),
    (0.15, (-11, -45, -7), (60, 40, 38)),
    (0.12, (-42, -19, -1), (3, 3, 3)),
    (0.10, (-7, -27, -13), (2, 2, 2)),
    (0.08, (12, 3, -8), (5, 4, 4)),
]


def draw_columns(seed, star_count=12_000, max_distance=200, populations=POPULATIONS):
    """Return a table of stars with Galactic shear; astropy projects their motions."""
    rng = np.random.default_rng(seed)
    direction = rng.normal(size=(3, star_count))
    distance = max_distance * np.cbrt(rng.uniform(1 / 64, 1, star_count))
    position = direction / np.linalg.norm(direction, axis=0) * distance
    weights, means, dispersions = (np.array(column) for column in zip(*populations, strict=True))
    index = rng.choice(len(weights), star_count, p=weights)
    velocity = rng.normal(means[index], dispersions[index]).T
    velocity[:2] += (OORT_A - OORT_B) * position[1], (OORT_A + OORT_B) * position[0]
    differential = CartesianDifferential(velocity * units.km / units.s)
    cartesian = CartesianRepresentation(position * units.pc, differentials=differential)
    galactic = SkyCoord(cartesian, frame="galactic")
    icrs = galactic.icrs
    table = Table({"ra": icrs.ra.deg, "dec": icrs.dec.deg})
    table["phot_g_mean_mag"] = 10.0
    for name, true, error in (
        ("parallax", 1000 / distance, 0.03),
        ("pmra", icrs.pm_ra_cosdec.to_value("mas/yr"), 0.05),
        ("pmdec", icrs.pm_dec.to_value("mas/yr"), 0.05),
        ("radial_velocity", icrs.radial_velocity.to_value("km/s"), 1.0),
    ):
        table[name], table[f"{name}_error"] = rng.normal(true, error), error
    return table


@pytest.fixture(scope="module")
def columns():
    return draw_columns(1)


@pytest.fixture(scope="module")
def stars(columns):
    return select_stars(columns).catalogue


def run_both_checks(stars):
    return check_proper_motion_convention(stars) + check_velocity_tails(stars)


DEFECTS = {
    "{0} without the factor cos {2}": lambda x, y, cos: (x / cos, y),
    "{0} with the factor cos {2} applied twice": lambda x, y, cos: (x * cos, y),
    "swapped {0} and {1}": lambda x, y, cos: (y, x),
    "a reversed sign of {0}": lambda x, y, cos: (-x, y),
    "a reversed sign of {1}": lambda x, y, cos: (x, -y),
    "reversed signs of both proper motions": lambda x, y, cos: (-x, -y),
}


def assert_failure(checks, cause):
    (check,) = checks
    assert check.causes == (cause,)
    assert check.p < FAILURE_P


@pytest.mark.parametrize("cause", DEFECTS)
def test_equatorial_convention_error_is_named(columns, cause):
    table = columns.copy()
    motion = np.array(table["pmra"]), np.array(table["pmdec"])
    table["pmra"], table["pmdec"] = DEFECTS[cause](*motion, np.cos(np.radians(table["dec"])))
    checks = check_proper_motion_convention(select_stars(table).catalogue)
    assert_failure(checks, cause.format("pmra", "pmdec", "δ"))


@pytest.mark.parametrize("cause", DEFECTS)
def test_galactic_convention_error_is_named(stars, cause):
    motion = np.column_stack(DEFECTS[cause](*stars.proper_motion.T, np.cos(stars.b)))
    checks = check_proper_motion_convention(replace(stars, proper_motion=motion))
    assert_failure(checks, cause.format("pml", "pmb", "b"))


def test_proper_motions_in_the_wrong_frame_are_named(columns, stars):
    equatorial = np.column_stack([columns["pmra"], columns["pmdec"]])
    checks = check_proper_motion_convention(replace(stars, proper_motion=equatorial))
    assert_failure(checks, "equatorial proper motions given as pml and pmb")
    table = columns.copy()
    table["pmra"], table["pmdec"] = stars.proper_motion.T
    checks = check_proper_motion_convention(select_stars(table).catalogue)
    assert_failure(checks, "Galactic proper motions given as pmra and pmdec")


@pytest.mark.parametrize(
    "cut",
    [
        "v_tan < 50 km/s",
        "v_tan < 80 km/s",
        "v_tan > 20 km/s",
        "total proper motion < 100 mas/yr",
        "total proper motion > 40 mas/yr",
        "|radial velocity| < 50 km/s",
        "|pmdec| < 60 mas/yr",
        "speed < 70 km/s",
    ],
)
def test_earlier_cut_is_named_with_its_limit(columns, stars, cut):
    motion = np.hypot(columns["pmra"], columns["pmdec"])
    tangential = 4.74047 * motion / columns["parallax"]
    quantities = {
        "v_tan": tangential,
        "total proper motion": motion,
        "|radial velocity|": abs(columns["radial_velocity"]),
        "|pmdec|": abs(columns["pmdec"]),
        "speed": np.hypot(tangential, columns["radial_velocity"]),
    }
    name, operator, limit, _ = cut.rsplit(maxsplit=3)
    kept = np.asarray(quantities[name] < float(limit)) == (operator == "<")
    (check,) = check_velocity_tails(stars.take_rows(kept))
    found_name, found_operator, found_limit, _ = check.causes[0].rsplit(maxsplit=3)
    assert (found_name, found_operator) == (f"an earlier cut at {name}", operator)
    assert float(found_limit) == pytest.approx(float(limit), rel=0.01)
    assert check.p < FAILURE_P


def test_edge_that_the_model_predicts_passes(stars):
    truncated = stars.take_rows(abs(stars.radial_velocity) < 40)
    observed, *replicates = (truncated.take_rows(slice(start, None, 3)) for start in range(3))
    assert check_velocity_tails(observed)[0].p < FAILURE_P
    assert check_velocity_tails(observed, replicates)[0].p > 0.05


@pytest.mark.parametrize(
    "populations",
    [POPULATIONS, [(1.0, (-11, -12, -7), (40, 40, 40))], [(1.0, (-11, -15, -7), (6, 5, 3))]],
    ids=["moving groups", "one Gaussian", "cold"],
)
@pytest.mark.parametrize("max_distance", [200, 1000])
def test_clean_stars_pass_in_any_field(populations, max_distance):
    stars = select_stars(draw_columns(2, 6000, max_distance, populations)).catalogue
    fields = [abs(stars.b) < 0.2, stars.b > 1.0, stars.l < 0.7, (stars.l > 5) & (stars.b < 0)]
    subsets = [*fields, slice(None, 150), slice(None, 1000), slice(None)]
    assert (
        min(check.p for subset in subsets for check in run_both_checks(stars.take_rows(subset)))
        > 0.05
    )


def test_too_few_stars_give_no_check(stars):
    assert not run_both_checks(stars.take_rows(slice(50)))


@pytest.mark.parametrize("name", ["gaia-dr2-s1", "tgas-like", "hipparcos"])
def test_outside_catalogues_pass(shared_data, name):
    for sample in mpidyn.load_settings(shared_data.parent / f"inputs/{name}.toml").samples:
        convention, tails = run_both_checks(select_sample(sample).catalogue)
        assert min(convention.p, tails.p) > 0.05


def test_checks_do_not_import_matplotlib():
    code = (
        "import sys, mpidyn.local.checks.evaluation, mpidyn.disc.checks.prediction;"
        "sys.exit('matplotlib' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
