"""Nested dictionaries, as TOML gives them, addressed by key paths."""

from collections.abc import Iterator, Mapping
from typing import Any

Tree = dict[str, Any]
KeyPath = tuple[str, ...]

EMPTY_VALUES: tuple[Any, ...] = (None, "", {}, [], ())
_OVERRIDE_TABLES = {("variant",), ("mock", "fit")}  # in these, an empty value unsets a key


def iterate_leaves(
    tree: Mapping[str, Any], split_dots: bool = True, parent: KeyPath = ()
) -> Iterator[tuple[KeyPath, Any]]:
    """Yield every value with its path. With `split_dots`, the name `a.b` is the path (a, b)."""
    for name, value in tree.items():
        key = parent + (tuple(name.split(".")) if split_dots else (name,))
        is_prior = len(key) == 2 and key[0] == "priors"  # a prior is replaced, never merged
        if isinstance(value, Mapping) and not is_prior:
            yield from iterate_leaves(value, split_dots, key)
        else:
            yield key, value


def set_leaf(tree: Tree, key: KeyPath, value: Any) -> None:
    for name in key[:-1]:
        if not isinstance(tree.get(name), dict):
            tree[name] = {}
        tree = tree[name]
    tree[key[-1]] = value


def remove_empty_values(value: Any, key: KeyPath = ()) -> Any:
    """Return a copy without the keys whose values are empty, or become so."""
    if key in _OVERRIDE_TABLES:
        return value
    if isinstance(value, dict):
        pruned = {name: remove_empty_values(item, (*key, name)) for name, item in value.items()}
        return {name: item for name, item in pruned.items() if item not in EMPTY_VALUES}
    if isinstance(value, list | tuple):
        return [remove_empty_values(item, key) for item in value]
    return value
