"""Validate an input against the settings class of the model that it names."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mpidyn.errors import prefix_input_errors
from mpidyn.pipeline.model_registry import load_model_spec
from mpidyn.settings.common import ModelSettings
from mpidyn.settings.load import apply_changes, parse_override, read_toml, validate_settings


def read_settings(path: str | Path, overrides: Iterable[str] = ()) -> ModelSettings:
    """Read an input file, and apply `KEY=VALUE` overrides.

    The file's paths are relative to the file; those in `overrides` to the working directory.
    """
    path = Path(path)
    tree, changes = read_toml(path), dict(map(parse_override, overrides))
    settings = parse_settings(tree, path.parent, str(path))
    if not changes:
        return settings
    return parse_settings(apply_changes(settings, changes, "--set"), source="--set")


def parse_settings(
    tree: Mapping[str, Any], base_directory: Path | None = None, source: str = "settings"
) -> ModelSettings:
    """Validate nested dictionaries, whose paths are relative to `base_directory`."""
    with prefix_input_errors(source):
        schema = load_model_spec(tree.get("model")).settings_type
    return validate_settings(schema, tree, base_directory, source)
