"""Serialise settings, with every default filled in."""

from pathlib import Path
from typing import Any

import tomli_w

from mpidyn.settings.common import ModelSettings
from mpidyn.settings.load import SAMPLE_TABLES
from mpidyn.settings.tree import Tree, iterate_leaves


def format_toml(settings: ModelSettings, directory: Path) -> str:
    """Return an input file for `directory`. Paths inside it are relative, so that it can move."""
    root = directory.resolve()

    def encode_value(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: encode_value(item) for key, item in value.items() if item not in ({}, ())}
        if isinstance(value, list | tuple):
            return [encode_value(item) for item in value]
        if isinstance(value, Path):
            return str(value.relative_to(root) if value.is_relative_to(root) else value)
        return value

    return tomli_w.dumps(encode_value(_dump_settings(settings)))


def flatten_settings(settings: ModelSettings) -> dict[str, Any]:
    """Return every value by its dotted key, such as `sample.s1.catalogue.path`. Files are Paths."""
    tree = _dump_settings(settings)
    tree["sample"] = {sample["name"]: sample for sample in tree.get("sample", ())}
    return {".".join(key): value for key, value in iterate_leaves(tree, split_dots=False)}


def _dump_settings(settings: ModelSettings) -> Tree:
    tree = settings.model_dump(exclude_none=True)
    if not tree["name"]:
        del tree["name"]
    inherited = SAMPLE_TABLES if tree.get("sample") else ()  # each sample holds their values
    return {name: value for name, value in tree.items() if name not in inherited}
