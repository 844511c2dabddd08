"""The disc model's parameters and their priors."""

from typing import TYPE_CHECKING

import numpy as np

from mpidyn.interfaces.parameter_space import Parameter, ParameterSpace
from mpidyn.numerics.priors import Prior

if TYPE_CHECKING:
    from mpidyn.disc.settings import DiscSettings

_ACTION = "kpc km / s"
_DF = (
    Parameter("jr0", _ACTION, r"J_{r0}", Prior(0, 500), (0, np.inf)),
    Parameter("jz0", _ACTION, r"J_{z0}", Prior(0, 200), (0, np.inf)),
    Parameter("ln_jphi0", "", r"\ln J_{\phi 0}", Prior(5, 9), (3, 12)),
    Parameter("p_r", "", r"p_r", Prior(-4, 4), (-8, 8)),
    Parameter("p_z", "", r"p_z", Prior(-4, 4), (-8, 8)),
    Parameter("ln_jtaper", "", r"\ln J_\mathrm{taper}", Prior(4, 8.5), (-10, 10)),
    Parameter("ln_jtrans", "", r"\ln J_\mathrm{trans}", Prior(2, 8.5), (0, 12)),
)
_RADIAL = (
    Parameter("rv_offset", "km / s", r"\Delta v_\parallel", Prior(-50, 50)),
    Parameter("rv_scatter", "km / s", r"\sigma_\mathrm{bin}", Prior(0, 100), (0, np.inf)),
)
_FRACTION = Parameter(
    "outlier_fraction",
    "",
    r"\epsilon",
    Prior(0, 0.5),
    (0, 1),
    peaks_at_lower_bound=True,
    default_truth=0.0,
)

LN_JTRANS = len(_DF) - 1
RV_OFFSET, RV_SCATTER, OUTLIER_FRACTION = len(_DF), len(_DF) + 1, -1
"""Column indices in a point, for fits that have these parameters."""


def build_parameter_space(settings: DiscSettings) -> ParameterSpace:
    radial, outliers = settings.velocities.radial, settings.outliers.allow
    return ParameterSpace(_DF + _RADIAL * radial + (_FRACTION,) * outliers)
