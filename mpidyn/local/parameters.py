"""The local model's parameters and their priors (Widmark & Monari, Table 1, §2.4 and eq. 36)."""

from math import inf

from mpidyn.astro.constants import DENSITY_UNIT
from mpidyn.interfaces.parameter_space import DerivedSum, Parameter, ParameterSpace
from mpidyn.interfaces.prior_constraints import ExponentialPrior
from mpidyn.local.settings import LocalSettings
from mpidyn.numerics.priors import Prior

_DISPERSIONS = ("sigma1", "sigma2", "sigma3")


def build_parameter_space(settings: LocalSettings) -> ParameterSpace:
    """Order the parameters as: the potential's, five per sample, and the Sun's two."""
    is_joint = len(settings.samples) > 1
    suffixes = [f"_{sample.name}" if is_joint else "" for sample in settings.samples]
    tracers = [
        p for i, s in enumerate(suffixes) for p in _define_tracer(s, i if is_joint else None)
    ]
    sun = (
        Parameter("z_sun", "pc", r"z_\odot", Prior(-100.0, 100.0)),
        Parameter("w_sun", "km / s", r"W_\odot", Prior(-50.0, 50.0)),
    )
    ascending = tuple(tuple(name + suffix for name in _DISPERSIONS) for suffix in suffixes)
    if count := len(settings.potential.layers):
        densities = [_define_density(f"rho_{i + 1}", rf"\rho_{{{i + 1}}}") for i in range(count)]
        densities.append(_define_density("rho_const", r"\rho_\mathrm{const}"))
        densities = [p._replace(definition=str(settings.potential.layers)) for p in densities]
        rho0 = DerivedSum("rho0", DENSITY_UNIT, r"\rho_0", tuple(p.name for p in densities))
        return ParameterSpace((*densities, *tracers, *sun), ascending, sums=(rho0,))
    k = Parameter("k", "solMass / (pc3 kpc2)", "k", Prior(-1000.0, 0.0), (-inf, 0.0))
    parameters = (_define_density("rho0", r"\rho_0"), k, *tracers, *sun)
    return ParameterSpace(
        parameters, ascending, exponential_priors=(ExponentialPrior("k", "rho0", 50.0),)
    )


def _define_density(name: str, label: str) -> Parameter:
    return Parameter(name, DENSITY_UNIT, label, Prior(0.0, 1.0), (0.0, inf))


def _define_tracer(suffix: str, sample: int | None) -> list[Parameter]:
    # Labels use the sample's number, because its name may not be valid LaTeX.
    index = "" if sample is None else f"^{{({sample + 1})}}"
    fractions = [
        Parameter(name + suffix, "", f"\\{name}{index}", Prior(0.0, 1.0), (0.0, 1.0), sample)
        for name in ("alpha", "beta")
    ]
    prior = Prior(0.0, 200.0)
    dispersions = [
        Parameter(name + suffix, "km / s", rf"\sigma_{j}{index}", prior, (0.0, inf), sample)
        for j, name in enumerate(_DISPERSIONS, 1)
    ]
    return fractions + dispersions
