"""The settings of the local model."""

import re
from typing import Annotated, Literal

from pydantic import Field, field_validator

from mpidyn.settings.common import FirstSamplerKind, ModelSettings, SamplerSettings
from mpidyn.settings.fields import File, Positive, SettingsTable
from mpidyn.settings.sample import SampleSettings, UsedVelocities

Height = Annotated[float, Field(ge=1, le=2000)]


class LocalSampler(SamplerSettings):
    first: FirstSamplerKind = "gibbs"


class LocalPotential(SettingsTable):
    kind: Literal["parabolic", "layers"] = "parabolic"
    """The form of the density against height."""
    heights: Annotated[tuple[Height, ...], Field(min_length=1, max_length=16)] = (30.0, 60.0, 120.0)
    """Scale heights of the `layers` (pc)."""

    @property
    def layers(self) -> tuple[float, ...]:
        """The scale heights in use: none for the parabolic potential."""
        return self.heights if self.kind == "layers" else ()


class LocalVelocities(SettingsTable):
    use: Literal["all", "latitude"] = "all"
    """Both proper motions and any radial velocity, or μ_b alone at low latitude."""
    max_latitude: Annotated[float, Field(gt=0, le=90)] = 20.0
    """With `latitude`, stars beyond this |b| give positions only (deg)."""
    horizontal: Positive | File | None = None
    """Velocities in the plane: a dispersion (km/s) or a table. By default, fitted to the stars."""


class LocalSample(SampleSettings):
    velocities: LocalVelocities = LocalVelocities()

    @property
    def used_velocities(self) -> UsedVelocities:
        if self.velocities.use == "latitude":
            return UsedVelocities(False, False, self.velocities.max_latitude)
        return super().used_velocities

    @property
    def needs_mock_error_table(self) -> bool:
        return self.selection.kind == "full" and bool(self.selection.min_parallax_over_error)


class LocalSettings(ModelSettings, LocalSample):
    model: Literal["local"] = "local"
    """`"local"` fits the matter density near the Sun (Widmark & Monari)."""
    sampler: LocalSampler = LocalSampler()
    potential: LocalPotential = LocalPotential()
    sample: tuple[LocalSample, ...] = ()
    """The samples of a joint fit. The tables above give their defaults."""

    @field_validator("sample")
    @classmethod
    def _validate_sample_names(cls, samples: tuple[LocalSample, ...]) -> tuple[LocalSample, ...]:
        """Names become parts of file names, parameter names and dotted keys."""
        names = [sample.name.lower() for sample in samples]
        for sample, name in zip(samples, names, strict=True):
            if not re.fullmatch(r"[A-Za-z0-9_-]+", sample.name) or names.count(name) > 1:
                raise ValueError(
                    f"sample names must be unique and use letters, digits, _ and -: {sample.name!r}"
                )
        return samples

    @property
    def samples(self) -> tuple[LocalSample, ...]:
        return self.sample or (self,)
