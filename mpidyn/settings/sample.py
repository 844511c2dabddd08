"""The settings of one sample of stars."""

from typing import NamedTuple

from mpidyn.settings.catalogue import CatalogueSettings
from mpidyn.settings.fields import SettingsTable
from mpidyn.settings.selection import DustSettings, SelectionSettings


class UsedVelocities(NamedTuple):
    """The measurements that enter a sample's likelihood."""

    radial: bool
    longitude: bool
    max_latitude: float  # μ_b is used up to this |b| (deg)


class SampleSettings(SettingsTable):
    name: str = ""
    """The sample's name in a joint fit, and the suffix of its parameters' names."""
    catalogue: CatalogueSettings = CatalogueSettings()
    selection: SelectionSettings = SelectionSettings()
    dust: DustSettings | None = None

    @property
    def used_velocities(self) -> UsedVelocities:
        return UsedVelocities(radial=True, longitude=True, max_latitude=90.0)

    @property
    def needs_mock_error_table(self) -> bool:
        """Whether a mock needs a table of its parallax error distribution before the cuts."""
        return False
