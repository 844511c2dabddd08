"""The extinction in a photometric band per unit of a dust map, for R_V = 3.1."""

import numpy as np
from numpy.polynomial.polynomial import polyval2d

from mpidyn.catalogue.columns import Columns
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array
from mpidyn.selection.dust.compact_map import ReddeningUnit

SOLAR_COLOUR, OB_COLOUR = 0.82, 0.0  # intrinsic BP − RP
_COLOUR_RANGE, _MAX_EXTINCTION = (-0.06, 2.5), 20.0  # the Gaia law's domain in BP − RP and A_0
_UNKNOWN_UNIT_COEFFICIENT = 2.7  # G and V, in maps of format version 1

# A_V per unit. Bayestar follows the scale of SFD: Schlafly & Finkbeiner (2011), table 6.
_V_COEFFICIENTS = {"bayestar": 2.742, "ebv": 3.1}
# A/A_V. J, H and Ks are from Green et al. (2019), table 1.
_RATIOS = {"B": 4.1 / 3.1, "V": 1.0, "J": 0.7927 / 2.742, "H": 0.469 / 2.742, "KS": 0.3026 / 2.742}
# ESA's Gaia EDR3 extinction law for the main sequence, on the curve of Fitzpatrick et al. (2019).
# Entry [i][j] multiplies A_0^i (BP − RP)_0^j in A/A_0. A_0, at 550 nm, is taken to be A_V.
_GAIA_POLYNOMIALS = {
    "G": [
        [0.995970, -0.159726, 0.0122381, 0.000907266],
        [-0.0377160, 0.0114523, -0.000936915, 0],
        [0.00151347, -0.000260297, 0, 0],
        [-2.52365e-5, 0, 0, 0],
    ],
    "BP": [
        [1.153632, -0.0814013, -0.0360130, 0.0192144],
        [-0.0223975, 0.00660124, -0.000882248, 0],
        [0.000840563, -0.000111216, 0, 0],
        [-1.31018e-5, 0, 0, 0],
    ],
    "RP": [
        [0.663208, -0.0179847, 0.000493769, -0.00267994],
        [-0.00651422, -7.98009e-5, 0.000255680, 0],
        [3.30180e-5, 1.10477e-5, 0, 0],
        [1.57894e-6, 0, 0, 0],
    ],
}
_COLOUR_COLUMNS = ("bp_rp", "BP-RP"), ("phot_bp_mean_mag", "BPmag"), ("phot_rp_mean_mag", "RPmag")


def compute_default_coefficient(
    unit: ReddeningUnit | None, band: str | None, intrinsic_colour: float
) -> float:
    """Return the extinction (mag) per map unit in the limit of low extinction."""
    name = (band or "").upper()
    if unit is None:
        if name in ("", "G", "V"):
            return _UNKNOWN_UNIT_COEFFICIENT
    elif name in _RATIOS:
        return _V_COEFFICIENTS[unit] * _RATIOS[name]
    elif name in _GAIA_POLYNOMIALS and band != "g":  # Sloan's or Pan-STARRS's g
        return _V_COEFFICIENTS[unit] * float(_evaluate_gaia_law(name, intrinsic_colour, 0.0))
    subject = f'band "{band}"' if band else "an unknown band (catalogue.band)"
    raise InputError(
        f"dust.coefficient has no default for {subject}"
        f"{'' if unit else ' and a map that does not record its unit'}; "
        "set it to the extinction in that band per unit of the map"
    )


def estimate_sample_coefficient(
    unit: ReddeningUnit, band: str, colour: Array, reddening: Array
) -> tuple[float, float] | None:
    """Return the coefficient in a Gaia `band`, and the intrinsic BP − RP, as means over stars.

    `colour` is the observed BP − RP. Weighting by `reddening` (map units) preserves the mean
    extinction. Returns None if no reddened star has a colour.
    """
    is_used = (np.abs(colour) < 10) & (reddening > 0)  # excludes NaN and placeholders such as 99
    if not is_used.any():
        return None
    observed, weights = colour[is_used], reddening[is_used]
    intrinsic, extinction = observed, np.minimum(_V_COEFFICIENTS[unit] * weights, _MAX_EXTINCTION)
    for _ in range(10):
        blue, red = (_evaluate_gaia_law(name, intrinsic, extinction) for name in ("BP", "RP"))
        intrinsic = np.clip(observed - extinction * (blue - red), *_COLOUR_RANGE)
    ratio = np.average(_evaluate_gaia_law(band.upper(), intrinsic, extinction), weights=weights)
    return _V_COEFFICIENTS[unit] * float(ratio), float(np.average(intrinsic, weights=weights))


def is_colour_dependent(band: str | None) -> bool:
    return (band or "").upper() in _GAIA_POLYNOMIALS


def read_colours(columns: Columns) -> Array | None:
    """Return the observed BP − RP of every row, or None if the table lacks it."""
    colour, blue, red = (
        next((own for name in names for own in columns.list_matches(name)), None)
        for names in _COLOUR_COLUMNS
    )
    if colour:
        return columns.read_numbers(colour)
    return columns.read_numbers(blue) - columns.read_numbers(red) if blue and red else None


def _evaluate_gaia_law(band: str, colour: Array | float, extinction: Array | float) -> Array:
    """Return A/A_0 at an intrinsic BP − RP and an extinction A_0 (mag)."""
    polynomial = np.array(_GAIA_POLYNOMIALS[band])
    return np.asarray(polyval2d(extinction, np.clip(colour, *_COLOUR_RANGE), polynomial))
