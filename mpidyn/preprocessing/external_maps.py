"""Instantiation of a dustmaps or gaiaunlimited class that the command line names."""

import json
from pkgutil import resolve_name
from typing import Any

from mpidyn.errors import InputError


def create_external_map(package: str, name: str, options: tuple[str, ...]) -> Any:
    """Instantiate the class `package.name` with the KEY=VALUE `options`."""
    module, _, attribute = f"{package}.{name}".rpartition(".")
    try:
        map_type = resolve_name(f"{module}:{attribute}")
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"cannot find {package}.{name} ({error}); check the name, and that "
            f"{package.partition('.')[0]} is installed"
        ) from error
    if not (isinstance(map_type, type) and hasattr(map_type, "query")):
        raise InputError(f"{package}.{name}: expected a class with a query method")
    arguments = dict(map(_parse_option, options))
    try:
        return map_type(**arguments)
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            f"cannot open {name} ({error}); check --option, and that its data have been fetched"
        ) from error


def _parse_option(option: str) -> tuple[str, Any]:
    key, separator, text = option.partition("=")
    if not separator:
        raise InputError(f"--option {option}: expected KEY=VALUE")
    try:
        return key, json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return key, text
