"""The input of the disc model."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mpidyn.settings.common import ModelSettings
from mpidyn.settings.fields import File, Positive, SettingsTable
from mpidyn.settings.sample import UsedVelocities


class DiscPotential(SettingsTable):
    kind: Literal["milky-way", "table"] = "milky-way"
    """The built-in model, or a table file."""
    path: File | None = None
    """The file, for `table`."""

    @model_validator(mode="after")
    def _validate_path(self) -> Self:
        if (self.kind == "table") != (self.path is not None):
            raise ValueError('path and kind = "table" must be given together, or both omitted')
        return self


class SunSettings(SettingsTable):
    radius: Annotated[float, Field(ge=4, le=12)] = 8.2
    """Distance from the Galaxy's axis (kpc)."""
    height: Annotated[float, Field(ge=-0.2, le=0.2)] = 0.0
    """Height above the plane (kpc)."""
    velocity: tuple[float, float, float] | None = None
    """Galactocentric U, V and W (km/s). By default `[11.1, 250.24, 7.25]` in the built-in
    potential; V follows the potential's circular speed at `radius`."""

    @model_validator(mode="after")
    def _validate_rotation(self) -> Self:
        if self.velocity and self.velocity[1] < 100:
            raise ValueError("velocity is Galactocentric; add the circular speed to its V")
        return self


class DistributionSettings(SettingsTable):
    jv0: Positive = 10.0
    """J_v0, which bounds the dispersions at the centre (kpc km/s)."""
    jd0: Positive = 20.0
    """J_d0, which sets the density at the centre (kpc km/s)."""


class DiscVelocities(SettingsTable):
    radial: bool = False
    """Use each measured radial velocity. Adds the parameters `rv_offset` and `rv_scatter`."""


class OutlierSettings(SettingsTable):
    allow: bool = True
    """Let some stars belong to a hot, thick disc. Adds the parameter `outlier_fraction`."""
    dispersion: Annotated[float, Field(ge=10, le=1000)] = 100.0
    """The outliers' isotropic velocity dispersion (km/s)."""


class DiscSettings(ModelSettings):
    model: Literal["disc"] = "disc"
    """`"disc"` fits the distribution function of the young disc (Li & Binney)."""
    potential: DiscPotential = DiscPotential()
    sun: SunSettings = SunSettings()
    df: DistributionSettings = DistributionSettings()
    velocities: DiscVelocities = DiscVelocities()
    outliers: OutlierSettings = OutlierSettings()

    @model_validator(mode="after")
    def _reject_effective_area(self) -> Self:
        if self.selection.effective_area is not None:
            raise ValueError("selection.effective_area is for the local model only; remove it")
        return self

    @property
    def used_velocities(self) -> UsedVelocities:
        return super().used_velocities._replace(radial=self.velocities.radial)
