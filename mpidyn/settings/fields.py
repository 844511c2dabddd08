"""The base class of the input file's tables, and the types of their values."""

from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, field_validator


class SettingsTable(BaseModel):
    """One table of the input file. The string below each key is its entry in the manual."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _normalise_value(cls, value: Any, info: ValidationInfo) -> Any:
        """Match choices case-insensitively. Reject `true` as a number, which pydantic makes 1."""
        types = _list_types(cls.model_fields[str(info.field_name)].annotation)
        if isinstance(value, str):
            choices = [c for t in types if get_origin(t) is Literal for c in get_args(t)]
            return value.lower() if value.lower() in choices else value
        if (int in types or float in types) and _contains_boolean(value):
            raise ValueError("give a number, not true or false")
        return value


def _list_types(annotation: Any) -> list[Any]:
    return [annotation, *(part for inner in get_args(annotation) for part in _list_types(inner))]


def _contains_boolean(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_contains_boolean, value.values() if isinstance(value, dict) else value))
    return isinstance(value, bool)


def _resolve_path(path: Path, info: ValidationInfo) -> Path:
    directory = (info.context or {}).get("directory", Path.cwd())
    return (directory / path.expanduser()).resolve()


def _validate_interval(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] >= pair[1]:
        raise ValueError("give [low, high], with low below high")
    return pair


LEFT_TO_RIGHT = Field(union_mode="left_to_right")  # a string is a path only as a last resort
File = Annotated[Path, AfterValidator(_resolve_path)]
Interval = Annotated[tuple[float, float], AfterValidator(_validate_interval)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Latitude = Annotated[float, Field(ge=-90, le=90)]
