import numpy as np
import pytest
from astropy.table import vstack
from scipy.spatial import KDTree

from mpidyn.astro.frames import compute_unit_vector
from mpidyn.astro.sky_pairs import find_close_pairs
from mpidyn.catalogue.duplicates import check_disjoint
from mpidyn.errors import InputError
from tests.catalogue.star_tables import build_archive_table, select_stars


def make_anonymous_table(count=200, seed=0):
    table = build_archive_table(count, seed)
    del table["source_id"]
    return table


def make_cluster(count, radius_arcsec, seed=0):
    """Members with one true parallax and motion, and independent noise."""
    table, generator = make_anonymous_table(count, seed), np.random.default_rng(seed + 100)
    for name, centre in (("ra", 100.0), ("dec", 20.0)):
        table[name] = centre + generator.uniform(-1, 1, count) * radius_arcsec / 3600
    for name, mean in (("parallax", 8.0), ("pmra", 20.0), ("pmdec", -45.0)):
        table[name] = generator.normal(mean, table[f"{name}_error"])
    table["radial_velocity"] = np.nan
    return table


@pytest.mark.parametrize(("l0", "b0"), [(0, 0), (np.pi, 0), (1, 0.7), (2, np.pi / 2)])
def test_close_pairs_match_a_kd_tree(l0, b0):
    generator, radius = np.random.default_rng(1), 1e-5
    offsets = generator.uniform(-40 * radius, 40 * radius, (3, 2000))
    x, y, z = compute_unit_vector(np.array([l0]), np.array([b0])) + offsets
    l, b = np.arctan2(y, x) % (2 * np.pi), np.arctan2(z, np.hypot(x, y))
    pairs, _ = find_close_pairs(l, b, radius, generator.normal(size=2000))
    expected = KDTree(compute_unit_vector(l, b).T).query_pairs(radius)
    assert len(expected) > 500
    assert set(map(tuple, pairs.tolist())) == expected


def test_coincident_positions_give_a_linear_number_of_pairs():
    tie_breaker = np.linspace(-3, 3, 3000)
    tie_breaker[-1] = tie_breaker[0]
    pairs, _ = find_close_pairs(np.ones(3000), np.zeros(3000), 1e-5, tie_breaker)
    assert len(pairs) <= 64 * 3000
    assert [0, 2999] in pairs.tolist()


@pytest.mark.parametrize(("position_decimals", "value_decimals"), [(6, 15), (5, 1), (3, 3)])
def test_rounded_copies_are_rejected(position_decimals, value_decimals):
    table = make_anonymous_table()
    copies = table[:60].copy()
    for name in table.colnames:
        if not name.endswith("_error"):
            decimals = position_decimals if name in ("ra", "dec") else value_decimals
            copies[name] = np.round(copies[name], decimals)
    with pytest.raises(InputError, match=r"rows 1 and 201 .*as do 59 more pairs"):
        select_stars(vstack([table, copies]))
    with pytest.raises(InputError, match="share 60 stars, such as row 1;"):
        check_disjoint({"a": select_stars(table).catalogue, "b": select_stars(copies).catalogue})


def test_binaries_and_cluster_members_are_accepted():
    primaries, generator = make_anonymous_table(2000), np.random.default_rng(5)
    secondaries = primaries.copy()
    secondaries["dec"] += generator.uniform(0.2, 2, 2000) / 3600
    secondaries["phot_g_mean_mag"] += generator.uniform(0.01, 1, 2000)  # astrometry is shared
    assert len(select_stars(vstack([primaries, secondaries])).catalogue) == 4000

    members = make_cluster(1000, 200)
    assert len(select_stars(members).catalogue) == 1000
    members["ra"], members["dec"] = np.round(members["ra"], 2), np.round(members["dec"], 2)
    assert len(select_stars(members).catalogue) == 1000


def test_named_masers_in_one_cloud_are_accepted():
    masers = make_cluster(12, 0.03)
    masers["name"] = [f"spot {index}" for index in range(12)]
    del masers["phot_g_mean_mag"]
    assert len(select_stars(masers, {"kind": "velocities"}).catalogue) == 12
    masers.add_row(masers[0])
    masers["name"][-1] = "copy"
    with pytest.raises(InputError, match="rows 1 and 13"):
        select_stars(masers, {"kind": "velocities"})
    masers["dec"][-1] += 1 / 3600
    assert len(select_stars(masers, {"kind": "velocities"}).catalogue) == 13


@pytest.mark.parametrize(
    "identifiers",
    [None, np.arange(20), np.ma.masked_all(20, np.int64), np.full(20, "")],
    ids=["absent", "counter", "missing", "blank"],
)
def test_row_numbers_are_not_identifiers_across_samples(identifiers):
    tables = {"a": make_cluster(20, 20, seed=0), "b": make_cluster(20, 20, seed=1)}
    if identifiers is not None:
        for table in tables.values():
            table["source_id"] = identifiers
    check_disjoint({name: select_stars(table).catalogue for name, table in tables.items()})


def test_identifiers_match_across_epochs():
    table = build_archive_table()
    first = select_stars(table).catalogue
    table["dec"] += 10 / 3600
    with pytest.raises(InputError, match="share 40 stars"):
        check_disjoint({"a": first, "b": select_stars(table).catalogue})
