import numpy as np
from astropy import units
from astropy.coordinates import SkyCoord
from hypothesis import given
from hypothesis import strategies as st

from mpidyn.astro.frames import (
    KMS_PER_MASYR_KPC,
    compute_unit_vector,
    convert_to_equatorial,
    convert_to_galactic,
)


@given(st.floats(0, 2 * np.pi), st.floats(-np.pi / 2, np.pi / 2))
def test_directions_match_astropy_and_round_trip(ra, dec):
    l, b = convert_to_galactic(np.array([ra]), np.array([dec]))
    expected = SkyCoord(ra, dec, unit="rad").galactic.cartesian.xyz.value
    np.testing.assert_allclose(compute_unit_vector(l, b)[:, 0], expected, atol=1e-13)
    round_trip = compute_unit_vector(*convert_to_equatorial(l, b))[:, 0]
    np.testing.assert_allclose(round_trip, compute_unit_vector(ra, dec), atol=1e-13)


def test_proper_motion_constant_matches_astropy():
    np.testing.assert_allclose(KMS_PER_MASYR_KPC, (units.au / units.yr).to("km/s"), rtol=1e-14)
