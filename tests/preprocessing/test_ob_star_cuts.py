from functools import partial

import numpy as np
import pytest
from astropy.table import Table

from mpidyn.errors import InputError
from mpidyn.preprocessing.ob_stars.cuts import select_ob_stars
from mpidyn.preprocessing.settings import OBStarsStep

STAR = {
    "l": 180.0,
    "b": 0.0,
    "parallax": 1.0,
    "parallax_error": 0.02,
    "phot_g_mean_mag": 12.5,
    "ag50": 1.0,
    "bprp0": -0.1,
    "teff50": 12_000.0,
    "j_m": 11.7,
    "h_m": 11.55,
    "ks_m": 11.5,
    "ph_qual": "AAA",
}
# Each fails one cut, in the paper's order, by a small margin.
FAILURES = [
    {"parallax_error": 0.21},
    {"bprp0": np.nan},
    {"ag50": 0.4},
    {"ph_qual": "AAB"},
    {"h_m": 11.53},
    {"j_m": 11.74, "h_m": 11.6},
    {"teff50": 9900.0},
    {"l": 0.0, "parallax": 0.19, "ag50": 5.0},
]


def test_each_cut_rejects_exactly_one_star():
    table = Table(rows=[STAR | change for change in [{}, *FAILURES]])
    build_step = partial(OBStarsStep, catalogue="hot.fits", output="ob.fits")
    kept, counts = select_ob_stars(table, build_step())
    assert [cut.stars for cut in counts] == list(range(9, 0, -1))
    assert np.flatnonzero(kept).tolist() == [0]
    assert select_ob_stars(table, build_step(min_temperature=9000))[0].sum() == 2
    with pytest.raises(InputError, match='after "temperature > 20000 K"'):
        select_ob_stars(table, build_step(min_temperature=20_000))
