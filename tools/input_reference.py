"""Generate docs/input.md from the docstrings of the settings classes: `make docs`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

import tomli_w
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from mpidyn.pipeline.model_registry import BUILT_IN_MODELS, load_model_spec
from mpidyn.settings.messages import find_tables

PAGE_PATH = Path(__file__).parents[1] / "docs" / "input.md"
INTRODUCTION = """\
# The input file

One TOML file describes a fit. Paths in it are relative to the file. `--set KEY=VALUE` overrides a
key: its paths are relative to the working directory, text needs no quotes, and an empty value
unsets the key. An unknown key is an error, and a choice may be in any letter case.
`inputs/` has commented examples.

Any parameter can be fixed at a value, or given another prior. An omitted limit keeps the value of
the default prior.

```toml
[fixed]
w_sun = 7.25

[priors]
rho0 = [0.05, 0.3]
z_sun = {kind = "normal", mean = 20.8, sigma = 0.3}
```

`make docs` generates this page from the settings classes.
"""


class Row(NamedTuple):
    heading: str  # of the key's table
    key: str
    default: str
    meaning: str


def iterate_rows(
    schema: type[BaseModel], path: str = "", heading: str = "Top level"
) -> Iterator[Row]:
    schema.model_rebuild()
    for name, field in schema.model_fields.items():
        tables = list(find_tables(field.annotation))
        if field.description or not tables:
            # Each schema has a default for `model`, but that key selects the schema.
            default = "required" if name == "model" else _format_default(field)
            meaning = _find_description(schema, name) + _format_choices(field.annotation)
            yield Row(heading, name, default, meaning)
        if name != "sample":  # its tables are those of the top level
            dotted = f"{path}.{name}".lstrip(".")
            formats: dict[Any, str] = {tuple: f"`[[{dotted}]]`", dict: f"`[{dotted}.NAME]`"}
            table_heading = formats.get(get_origin(field.annotation), f"`[{dotted}]`")
            for table in tables:
                yield from iterate_rows(table, dotted, table_heading)


def _find_description(schema: type[BaseModel], name: str) -> str:
    """Return a field's description. One that overrides only the default inherits it."""
    fields = (vars(base).get("__pydantic_fields__", {}).get(name) for base in schema.__mro__)
    text = next((field.description for field in fields if field and field.description), "")
    return " ".join(text.split()).replace("|", r"\|")


def _format_default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if value in (None, (), {}, "") or isinstance(value, BaseModel):
        return ""
    text = " ".join(tomli_w.dumps({"x": value}).removeprefix("x = ").split())
    return f"`{text.replace('[ ', '[').replace(', ]', ']')}`"


def _format_choices(annotation: Any) -> str:
    if get_origin(annotation) is Literal and len(get_args(annotation)) > 1:
        return " One of " + ", ".join(f"`{choice}`" for choice in get_args(annotation)) + "."
    return ""


def format_page() -> str:
    tables: dict[str, dict[Row, list[str]]] = {}  # the models that have each row, by heading
    for model in BUILT_IN_MODELS:
        for row in iterate_rows(load_model_spec(model).settings_type):
            tables.setdefault(row.heading, {}).setdefault(row, []).append(model)
    lines = [INTRODUCTION]
    for heading, models in tables.items():
        keys = ["model", *(row.key for row in models)]
        lines += [f"## {heading}", "", "| key | model | default | meaning |", "|---|---|---|---|"]
        for row in sorted(models, key=lambda row: keys.index(row.key)):
            scope = models[row][0] if len(models[row]) == 1 else "both"
            lines.append(f"| `{row.key}` | {scope} | {row.default} | {row.meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE_PATH.write_text(format_page(), encoding="utf-8")
