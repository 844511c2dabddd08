"""The inputs that determine a run's draws: its settings, and the contents of its data files."""

import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mpidyn.errors import InputError

if TYPE_CHECKING:
    from mpidyn.settings.common import ModelSettings

Fingerprint = dict[str, Any]  # by dotted key; a file is {"file": its name, "sha256": its digest}

MODEL_SOURCE_KEY = "model.source"  # the SHA-256 of the module of a user's own model
# These set the length of a run, or concern later stages, and leave the draws unchanged.
_EXCLUDED_KEYS = ("sampler.ess", "sampler.max_draws", "checkpoint", "report", "checks", "variant")
_MOCK_KEYS = ("truth", "mock")
_DEFAULT_COEFFICIENT_KEY = "dust.coefficient_is_default"  # absent in version 0.2.0


def compute_fingerprint(settings: ModelSettings, mocks: bool = False) -> Fingerprint:
    """Hash every data file, so call it once, on one rank. `mocks` adds `[truth]` and `[mock]`."""
    from mpidyn.settings.save import flatten_settings  # workers must not import pydantic

    digests: dict[Path, str] = {}

    def encode_value(key: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [encode_value(key, item) for item in value]
        if isinstance(value, dict):
            return {name: encode_value(key, item) for name, item in value.items()}
        if isinstance(value, Path):
            if value not in digests:
                digests[value] = compute_digest(key, value)
            return {"file": value.name, "sha256": digests[value]}
        return value

    excluded = tuple(f"{key}." for key in _EXCLUDED_KEYS + (() if mocks else _MOCK_KEYS))
    values = flatten_settings(settings)
    for key in [k for k in values if k.endswith("dust.kind") and not k.startswith("mock.")]:
        # Version 0.2.0 stored an unset coefficient as 2.7. A map may now imply another default.
        prefix = key.removesuffix("dust.kind")
        if values[key] == "map":
            values[prefix + _DEFAULT_COEFFICIENT_KEY] = f"{prefix}dust.coefficient" not in values
        values.setdefault(f"{prefix}dust.coefficient", 2.7)
    if len(settings.samples) > 1:  # their order fixes the stars' order, and so their random numbers
        values["sample"] = [sample.name for sample in settings.samples]
    return {k: encode_value(k, v) for k, v in values.items() if not f"{k}.".startswith(excluded)}


def get_checksums(fingerprint: Fingerprint) -> dict[str, str]:
    """Return the SHA-256 of each data file, by settings key."""
    return {key: value["sha256"] for key, value in fingerprint.items() if _is_file(value)}


def describe_first_difference(stored: Fingerprint, current: Fingerprint) -> str | None:
    """Describe the first key or file that differs. A file's name and location are ignored."""
    for key in stored | current:
        old, new = stored.get(key), current.get(key)
        if key == "sampler.first" and (old is None or current.get("sampler.kind") != "auto"):
            continue  # only `auto` uses it, and version 0.2.0 had neither
        if key == "sampler.kind" and new == "auto" and old == current.get("sampler.first"):
            continue  # `auto` continues a run of its first sampler, the default of version 0.2.0
        is_legacy = old is None and key.endswith(_DEFAULT_COEFFICIENT_KEY)
        if is_legacy or _drop_file_names(old) == _drop_file_names(new):
            continue
        if _is_file(old) and _is_file(new):
            return f"the contents of {current[key]['file']} ({key}) have changed"
        if key == MODEL_SOURCE_KEY and old and new:
            return f"the source file of model {current['model']} has changed"
        difference = f"{key} was {_format_value(old)} and is now {_format_value(new)}"
        if key == "outliers.allow" and old is False:
            difference += " (its default changed after version 0.2.0: set it to false to resume)"
        if key == "sun.velocity":
            difference += " (its default follows the potential; a V that does not biases the fit)"
        return difference
    return None


def compute_digest(key: str, path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check {key} in the input file") from None


def _is_file(value: Any) -> bool:
    return isinstance(value, dict) and "sha256" in value


def _drop_file_names(value: Any) -> Any:
    if isinstance(value, list):
        return [_drop_file_names(item) for item in value]
    if isinstance(value, dict):
        return {name: _drop_file_names(item) for name, item in value.items() if name != "file"}
    return value


def _format_value(value: Any) -> str:
    if value is None:
        return "unset"
    return str(value["file"]) if _is_file(value) else json.dumps(value, ensure_ascii=False)
