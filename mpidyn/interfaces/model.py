"""ModelSpec: everything that the engine knows about a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mpidyn.interfaces.checks import Check
from mpidyn.interfaces.likelihood import PreparedData, ShardLikelihood
from mpidyn.interfaces.parameter_space import ParameterSpace
from mpidyn.interfaces.profile import Profile
from mpidyn.interfaces.report import PlotBlock, Section
from mpidyn.interfaces.result import FitResult
from mpidyn.numerics.arrays import Array

if TYPE_CHECKING:
    from astropy.table import Table

    from mpidyn.settings.common import ModelSettings

type Simulator = Callable[[Array, np.random.Generator], Table]
"""Draws a catalogue with the Gaia archive's columns, at a point of the parameter space."""


class CheckResults(NamedTuple):
    checks: tuple[Check, ...]
    predictions: Any = None  # passed to `build_report_sections`, which plots what was checked


@dataclass(frozen=True)
class ModelSpec:
    """A model. Only `build_likelihood` is called on worker ranks, and it must be picklable.

    A parameter annotated `Any` receives an instance of `settings_type`, unless stated otherwise.
    """

    settings_type: type[ModelSettings]
    build_parameter_space: Callable[[Any], ParameterSpace]
    """The default priors. The engine applies `[fixed]` and `[priors]`."""
    prepare_data: Callable[[Any], PreparedData]
    build_likelihood: Callable[..., ShardLikelihood]
    """Called with (shard, communicator), and with the tables if it is `SupportsRefinement`.

    The optional protocols are looked up on this object, so it is usually the likelihood's class.
    """
    build_simulator: Callable[[Any], Simulator] | None = None
    compute_derived_quantities: Callable[[Any, Array], dict[str, Profile]] | None = None
    """From the settings and points (draw, parameter)."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """LaTeX for the derived quantities that are scalars."""
    run_checks: Callable[[FitResult], CheckResults] | None = None
    """Posterior predictive checks. The same result must always give the same checks."""
    build_report_sections: Callable[[FitResult, Any], Sequence[Section]] | None = None
    """From the result and the `predictions` of `run_checks`."""
    build_highlights: Callable[..., list[PlotBlock]] | None = None
    """Plots of the main parameters, from (parameters, draws by run name, truth)."""
    estimate_rank_memory: Callable[[PreparedData, int, int], int] | None = None
    """Bytes per rank, from (prepared data, rank count, count of chains with latent values)."""
    resolve_defaults: Callable[[Any], ModelSettings] | None = None
    """Fills in the defaults that depend on data files, so that the fingerprint includes them."""

    def get_label(self, name: str) -> str:
        return self.labels.get(name, r"\mathrm{{{}}}".format(name.replace("_", r"\_")))


@dataclass(frozen=True)
class LazyFunction:
    """A function, named as "module:attribute", whose module is imported at the first call.

    It defers astropy, scipy and matplotlib until a rank needs them.
    """

    reference: str

    def import_function(self) -> Callable[..., Any]:
        return resolve_name(self.reference)

    def __call__(self, *arguments: Any) -> Any:
        return self.import_function()(*arguments)
