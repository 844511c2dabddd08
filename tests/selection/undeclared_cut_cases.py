"""Cuts on a mock catalogue, computed from its columns, and the advice of an error message."""

import re
import tomllib

import numpy as np

SKY_CUTS = {
    "north": (lambda t: t["b"] > 0, {"latitude": [0, 90]}),
    "low-latitude": (lambda t: abs(t["b"]) < 8, {"latitude": [-8, 8]}),
    "min-declination": (lambda t: t["dec"] > 10, {"min_declination": 10}),
    "max-declination": (lambda t: t["dec"] < 40, {"max_declination": 40}),
    "half-sky": (lambda t: (t["l"] > 30) & (t["l"] < 210), {"longitude": [30, 210]}),
    "wrapped-longitude": (lambda t: (t["l"] < 60) | (t["l"] > 160), {"longitude": [160, 60]}),
}


def compute_absolute_magnitude(table):
    return table["phot_g_mean_mag"].data + 5 * np.log10(table["parallax"].data) - 10


def parse_advice(error):
    """Return the `selection.key = value` pairs of an error message, parsed as TOML."""
    pairs = re.findall(r"selection\.(\w+) = (\[.*?\]|-?[\d.]+)", str(error))
    return tomllib.loads("\n".join(f"{key} = {value}" for key, value in pairs))
