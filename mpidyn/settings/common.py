"""The tables that every model has: sampler, checkpoints, priors, mocks and variants."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, Tag, model_validator

from mpidyn.numerics.priors import Prior
from mpidyn.settings.catalogue import MAX_STARS
from mpidyn.settings.fields import LEFT_TO_RIGHT, File, Positive, SettingsTable
from mpidyn.settings.sample import SampleSettings

FirstSamplerKind = Literal["gibbs", "collapsed"]
SamplerKind = Literal["auto", "gibbs", "collapsed", "ensemble", "nuts"]
MAX_CHAINS = 1024
ParameterValue = Annotated[float, Tag("a number")] | Annotated[tuple[float, ...], Tag("a list")]


class SamplerSettings(SettingsTable):
    kind: SamplerKind = "auto"
    """The sampling algorithm. `auto` uses `first`, or `nuts` where that would be slow."""
    first: FirstSamplerKind = "collapsed"
    """The sampler that `auto` starts with."""
    chains: Annotated[int, Field(ge=2, le=MAX_CHAINS)] = 4
    """The number of independent chains; for `ensemble`, of independent ensembles of walkers."""
    ess: Annotated[int, Field(ge=1)] = 1000
    """The bulk and tail effective sample size that every parameter must reach."""
    max_draws: Annotated[int, Field(ge=8)] = 500_000
    """The number of draws per chain at which an unconverged run stops."""

    @property
    def preferred_kind(self) -> str:
        """The sampler that draws the samples, unless `auto` changes to `nuts`."""
        return self.first if self.kind == "auto" else self.kind


class CheckpointSettings(SettingsTable):
    every: Positive = 300.0
    """Seconds between checkpoints."""


class PriorSettings(SettingsTable):
    kind: Literal["uniform", "log-uniform", "normal"] = "uniform"
    """The distribution. `name = [low, high]` is short for a uniform prior."""
    low: float | None = None
    """The lower bound. By default, that of the parameter's default prior."""
    high: float | None = None
    """The upper bound. By default, that of the parameter's default prior."""
    mean: float | None = None
    """The mean of a `normal` prior."""
    sigma: Positive | None = None
    """The standard deviation of a `normal` prior."""

    @model_validator(mode="before")
    @classmethod
    def _expand_interval(cls, value: Any) -> Any:
        if isinstance(value, list | tuple) and len(value) == 2:
            return {"low": value[0], "high": value[1]}
        return value

    @model_validator(mode="after")
    def _validate_kind(self) -> Self:
        if [self.mean is not None, self.sigma is not None] != [self.kind == "normal"] * 2:
            raise ValueError('give both mean and sigma with kind = "normal", and neither otherwise')
        if self.kind == "log-uniform" and (self.low is None or self.low <= 0):
            raise ValueError("a log-uniform prior needs low above zero")
        return self

    @property
    def prior(self) -> Prior:
        low = -math.inf if self.low is None else self.low
        high = math.inf if self.high is None else self.high
        return Prior(low, high, self.kind, self.mean or 0.0, self.sigma or 1.0)


class MockSettings(SettingsTable):
    stars: Annotated[int, Field(ge=1, le=MAX_STARS)] = 20_000
    """The number of stars in each mock, after the cuts."""
    errors: Annotated[Literal["tgas", "gaia"] | File | None, LEFT_TO_RIGHT] = None
    """A catalogue to resample errors and correlations from, or a built-in error model."""
    truth: Literal["table", "prior"] = "table"
    """Whether each mock is drawn at `[truth]`, or at its own draw from the prior."""
    fit: dict[str, Any] = Field(default_factory=dict)
    """Keys to override when the mocks are fitted."""


class RunSettings(SettingsTable):
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 1
    """The seed of all random numbers."""
    report: bool = True
    """Whether a fit ends by writing `report.html`, `parameters.tex` and `parameters.ecsv`."""
    checks: bool = True
    """Whether a fit ends by checking the model against the stars. Failure: exit status 4."""
    checkpoint: CheckpointSettings = CheckpointSettings()
    fixed: dict[str, ParameterValue] = Field(default_factory=dict)
    """Parameters to hold fixed, and their values; for an array, one number or a list."""
    priors: dict[str, PriorSettings] = Field(default_factory=dict)
    """Priors that replace the defaults, by parameter."""
    truth: dict[str, ParameterValue] = Field(default_factory=dict)
    """The parameter values at which mocks are drawn."""
    mock: MockSettings = MockSettings()
    variant: tuple[dict[str, Any], ...] = ()
    """Auxiliary fits with other settings: each has a `name` and the keys to override."""


class ModelSettings(SampleSettings, RunSettings):
    """The keys that every model has. A model's own settings class adds to them."""

    model: str
    """`"local"`, `"disc"`, or [your own model](models.md) as `"package.module:attribute"`."""
    sampler: SamplerSettings = SamplerSettings()

    @property
    def samples(self) -> tuple[SampleSettings, ...]:
        return (self,)

    def get_mock_error_source(self, sample: SampleSettings) -> Path | str:
        """Return the catalogue or the built-in model from which mocks of `sample` draw errors."""
        return self.mock.errors or ("tgas" if sample.catalogue.magnitude_band == "V" else "gaia")
