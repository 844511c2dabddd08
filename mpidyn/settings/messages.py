"""Reword pydantic's validation errors in terms of the input file."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

_INLINE_TABLE_HINTS = {
    "exclude": "write each cone as a table, as in [{l = 166.6, b = -23.5, radius = 3}]",
    "priors": 'write [low, high] or {kind = "normal", mean = 0, sigma = 1}, or use [fixed]',
}


def describe_validation_error(error: ValidationError, schema: type[BaseModel]) -> str:
    """Describe one error. An unknown key takes priority, since a misspelling causes the others."""
    problem = min(error.errors(), key=lambda entry: entry["type"] != "extra_forbidden")
    names = [part for part in problem["loc"] if isinstance(part, str)]
    if problem["type"] == "extra_forbidden":
        return f"unknown key {'.'.join(names)}; {_suggest_key(names, list(_iterate_keys(schema)))}"
    key = ".".join(name for name in names if name.isidentifier())  # drops pydantic's union labels
    if problem["type"] == "missing":
        if isinstance(problem["loc"][-1], int):
            return f"{key} needs two numbers, [low, high]"
        return f"{key} is missing; it has no default"
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    reason = reason.replace("a valid tuple", "a list in square brackets").replace("Tuple", "it")
    if problem["type"] in ("model_type", "dict_type"):
        hints = (_INLINE_TABLE_HINTS[name] for name in names if name in _INLINE_TABLE_HINTS)
        reason = next(hints, f"it should be a table, [{key}]")
    if isinstance(problem["input"], dict):
        return f"{key}: {reason}" if key else reason
    return f"{key} cannot be {problem['input']!r}: {reason}"


def _iterate_keys(schema: type[BaseModel]) -> Iterator[str]:
    """Yield every dotted key of `schema`, tables included."""
    for name, field in schema.model_fields.items():
        yield name
        for table in find_tables(field.annotation):
            yield from (f"{name}.{key}" for key in _iterate_keys(table))


def find_tables(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from find_tables(argument)


def _suggest_key(names: list[str], known: list[str]) -> str:
    """Name the table in which the key exists, or else the closest key of its own table."""
    table, name = ".".join(names[:-1]), names[-1].lower()
    if names[0] == "priors":
        table = "priors"
    siblings = [key.rpartition(".")[2] for key in known if key.rpartition(".")[0] == table]
    matching_keys = [key for key in known if key.rpartition(".")[2] == name]
    if matching_keys and name not in siblings:
        parent = matching_keys[0].rpartition(".")[0]
        return f"it belongs {f'under [{parent}]' if parent else 'above the first table'}"
    if matches := get_close_matches(name, siblings, n=1, cutoff=0.5):
        return f"did you mean {matches[0]}?"
    return f"the keys here are {', '.join(siblings)}"
