"""The copy of a run's input in its output directory: `input.toml`, and any in-memory catalogue."""

import shutil
from contextlib import suppress
from pathlib import Path

from mpidyn.catalogue.table_store import is_stored_table
from mpidyn.errors import InputError
from mpidyn.pipeline.model_settings import read_settings
from mpidyn.settings.common import ModelSettings
from mpidyn.settings.load import override_settings
from mpidyn.settings.save import flatten_settings, format_toml
from mpidyn.storage import output_directory as files
from mpidyn.storage.manifest import has_recorded_name, is_own_file
from mpidyn.storage.manifest_migration import adopt_legacy_files


def list_output_paths(settings: ModelSettings, directory: Path) -> list[Path]:
    """Return the paths that `write_input` would write."""
    adopt_legacy_files(directory)
    paths = [directory / path.name for path in _find_cached_tables(settings).values()]
    input_path = directory / files.INPUT_NAME
    return paths if _is_edited_copy(settings, input_path) else [*paths, input_path]


def write_input(settings: ModelSettings, directory: Path) -> None:
    """Write `input.toml`. Catalogues in the cache are copied, so that it can be cleared."""
    copies = {}
    for key, path in _find_cached_tables(settings).items():
        copies[key] = directory.resolve() / path.name
        if not is_own_file(copies[key]):
            with files.write_atomically(copies[key]) as temporary_path:
                shutil.copyfile(path, temporary_path)
    if not _is_edited_copy(settings, directory / files.INPUT_NAME):
        stored = override_settings(settings, copies) if copies else settings
        files.write_text(directory / files.INPUT_NAME, format_toml(stored, directory))


def _find_cached_tables(settings: ModelSettings) -> dict[str, Path]:
    values = flatten_settings(settings).items()
    return {key: path for key, path in values if isinstance(path, Path) and is_stored_table(path)}


def _is_edited_copy(settings: ModelSettings, path: Path) -> bool:
    """Whether the user has edited a run's `input.toml` to hold `settings`. It is then kept."""
    if has_recorded_name(path) and not is_own_file(path):
        with suppress(InputError):
            return flatten_settings(read_settings(path)) == flatten_settings(settings)
    return False
