"""Build settings from a TOML file and `--set` overrides."""

import copy
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mpidyn.errors import InputError
from mpidyn.settings.common import ModelSettings
from mpidyn.settings.messages import describe_validation_error
from mpidyn.settings.tree import EMPTY_VALUES, Tree, iterate_leaves, remove_empty_values, set_leaf

SAMPLE_TABLES = ("catalogue", "selection", "dust", "velocities")


def read_toml(path: Path) -> Tree:
    try:
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"{path}: cannot read the input file ({error.strerror})") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save the input file as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        line = text.split("\n")[error.lineno - 1][:80]  # escaped below, to reveal curly quotes
        quoted = f": {line!a}" if line else ""
        raise InputError(f"{path}: not valid TOML: {error}{quoted}") from None


def validate_settings[S: ModelSettings](
    schema: type[S], tree: Mapping[str, Any], directory: Path | None, source: str
) -> S:
    """Return `tree` as `schema`, with paths relative to `directory`. `source` labels errors."""
    directory, merged = directory or Path.cwd(), _merge_sample_defaults(dict(tree))
    try:
        settings = schema.model_validate(merged, context={"directory": directory})
    except ValidationError as error:
        raise InputError(f"{source}: {describe_validation_error(error, schema)}") from None
    return _resolve_override_tables(settings, directory, source)


def override_settings[S: ModelSettings](
    settings: S, changes: Mapping[str, Any], source: str = "settings"
) -> S:
    """Return `settings` with `changes`, by dotted or nested keys. An empty value unsets a key.

    In a joint fit `dust.kind` applies to every sample, and `sample.s1.dust.kind` to one.
    """
    return validate_settings(type(settings), apply_changes(settings, changes, source), None, source)


def apply_changes(settings: ModelSettings, changes: Mapping[str, Any], source: str) -> Tree:
    """Return the keys that `settings` set, with `changes` applied but not validated."""
    tree = settings.model_dump(exclude_none=True, exclude_unset=True)
    tree["sample"] = list(tree.get("sample", ()))
    for key, value in iterate_leaves(changes):
        if key[0] == "sample" and len(key) > 2:
            targets = [sample for sample in tree["sample"] if sample.get("name") == key[1]]
            if not targets:
                raise InputError(f"{source}: {'.'.join(key)}: no sample is named {key[1]}")
            key = key[2:]
        else:
            targets = [tree, *tree["sample"]] if key[0] in SAMPLE_TABLES else [tree]
        for target in targets:
            set_leaf(target, key, value)
    return remove_empty_values(tree)


def _merge_sample_defaults(tree: Tree) -> Tree:
    samples = tree.get("sample")
    if not isinstance(samples, list | tuple) or not all(isinstance(s, dict) for s in samples):
        return tree
    defaults = {name: tree.pop(name) for name in SAMPLE_TABLES if name in tree}
    tree["sample"] = [copy.deepcopy(defaults) for _ in samples]
    for merged, sample in zip(tree["sample"], samples, strict=True):
        for key, value in iterate_leaves(sample, split_dots=False):
            set_leaf(merged, key, value)
    return remove_empty_values(tree)


def _resolve_override_tables[S: ModelSettings](settings: S, directory: Path, source: str) -> S:
    """Validate the overrides in `[mock.fit]` and each `[[variant]]`, and resolve their paths."""
    if not settings.variant and not settings.mock.fit:
        return settings
    mock = settings.mock.model_copy(update={"fit": {}})
    base = settings.model_copy(update={"variant": (), "mock": mock})

    def resolve_changes(changes: Mapping[str, Any], label: str) -> Tree:
        tree = apply_changes(base, changes, label)
        changed = validate_settings(type(base), tree, directory, label).model_dump()
        samples = {sample["name"]: sample for sample in changed.get("sample", ())}
        result: Tree = {}
        for key, value in iterate_leaves(changes):
            validated: Any = changed | {"sample": samples}
            if samples and key[0] in SAMPLE_TABLES:
                validated = next(iter(samples.values()))
            for part in key:
                validated = validated.get(part) if isinstance(validated, dict) else None
            given = "" if value in EMPTY_VALUES else value  # the only empty value that is saved
            result[".".join(key)] = validated if isinstance(validated, Path) else given
        return result

    variants: list[Tree] = []
    for variant in settings.variant:
        name = variant.get("name")
        if not isinstance(name, str) or not name or name in (v["name"] for v in variants):
            raise InputError(f"{source}: give each [[variant]] a unique name")
        changes = {key: value for key, value in variant.items() if key != "name"}
        variants.append({"name": name, **resolve_changes(changes, f"{source}, variant {name}")})
    fit = resolve_changes(settings.mock.fit, f"{source}, [mock.fit]")
    mock = settings.mock.model_copy(update={"fit": fit})
    return settings.model_copy(update={"variant": tuple(variants), "mock": mock})


def parse_override(text: str) -> tuple[str, Any]:
    key, separator, value = (part.strip() for part in text.partition("="))
    if not separator or not key:
        raise InputError(f"--set {text}: write KEY=VALUE, such as sampler.kind=collapsed")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:  # a string needs no quotes
        return key, value
