"""Tables of distances and moduli, and their likelihoods, without the package's conversions."""

import numpy as np

from tests.catalogue.star_tables import build_archive_table


def replace_parallaxes(table, name, relative_error):
    """Return `table` with the quantity `name` (kpc or mag) in place of its parallaxes."""
    table, distance = table.copy(), 1 / np.asarray(table["parallax"])
    table.remove_columns([column for column in table.colnames if column.startswith("parallax")])
    if name == "distance":
        table[name], table[f"{name}_error"] = distance, relative_error * distance
        table[name].unit = "kpc"
    else:
        table[name] = 5 * np.log10(100 * distance)
        table[f"{name}_error"] = 5 / np.log(10) * relative_error
    return table


def compute_log_measurement(row, name, distance):
    """Return ln of the likelihood of a row's measurement at each true `distance` (kpc)."""
    true = {
        "distance": distance,
        "distance_modulus": 5 * np.log10(100 * distance),
        "parallax": 1 / distance,
    }
    return -0.5 * ((row[name] - true[name]) / row[f"{name}_error"]) ** 2


def write_error_templates(path, kind, typical_distance):
    """Write a catalogue for `mock.errors`, with errors of 12-20% at `typical_distance` (kpc)."""
    table, rng = build_archive_table(2000), np.random.default_rng(1)
    table["parallax"] *= 0.1 / typical_distance
    for name in ("pmra", "pmdec"):
        table[name] *= 0.1 / typical_distance
        table[f"{name}_error"] /= 10
    relative_error = rng.uniform(0.12, 0.2, len(table))
    table = replace_parallaxes(table, kind.removeprefix("proportional_"), relative_error)
    if kind == "distance":
        table["distance_error"] = relative_error * typical_distance
    table.write(path)
    return str(path)


def convert_to_parallaxes(table):
    """Return `table` with first-order parallaxes and errors: the approximation that must fail."""
    table = table.copy()
    if "distance" in table.colnames:
        distance = np.asarray(table["distance"])
        relative_error = np.asarray(table["distance_error"]) / distance
    else:
        distance = 10 ** (np.asarray(table["distance_modulus"]) / 5) / 100
        relative_error = np.asarray(table["distance_modulus_error"]) * np.log(10) / 5
    table["parallax"], table["parallax_error"] = 1 / distance, relative_error / distance
    return table
