"""Make the files that a fit reads: python -m mpidyn.prepare STEP ... --output FILE."""

import argparse
import shlex
import sys
from typing import Any, get_args, get_origin

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from mpidyn.errors import InputError
from mpidyn.parallel.failure import run_command
from mpidyn.preprocessing.settings import (
    CompletenessStep,
    DustStep,
    LuminosityStep,
    OBStarsStep,
    PreprocessingStep,
    format_flag,
)

# Each step's settings class, and the fields that are positional arguments.
STEPS: dict[str, tuple[type[PreprocessingStep], tuple[str, ...]]] = {
    "completeness": (CompletenessStep, ("catalogue", "reference")),
    "luminosity": (LuminosityStep, ()),
    "dust": (DustStep, ("source",)),
    "ob-stars": (OBStarsStep, ("catalogue",)),
}


def run_prepare_command(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    options = vars(_build_parser().parse_args(argv))
    try:
        step = STEPS[options.pop("name")][0](**options)
    except ValidationError as error:
        first_error = error.errors()[0]
        message = first_error["msg"].removeprefix("Value error, ")
        raise InputError(f"{format_flag(str(first_error['loc'][0]))}: {message}") from error
    provenance = {"command": f"python -m mpidyn.prepare {shlex.join(argv)}"}
    _run_step(step, provenance | ({"credit": step.credit} if step.credit else {}))
    return 0


def _run_step(step: PreprocessingStep, provenance: dict[str, str]) -> None:
    """Each step is imported on demand, so that --help loads neither astropy nor matplotlib."""
    match step:
        case CompletenessStep():
            from mpidyn.preprocessing.completeness.step import prepare_completeness

            prepare_completeness(step, provenance)
        case LuminosityStep():
            from mpidyn.preprocessing.luminosity.step import prepare_luminosity_function

            prepare_luminosity_function(step, provenance)
        case DustStep():
            from mpidyn.preprocessing.dust.step import prepare_dust_map

            prepare_dust_map(step, provenance)
        case OBStarsStep():
            from mpidyn.preprocessing.ob_stars.step import prepare_ob_stars

            prepare_ob_stars(step, provenance)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m mpidyn.prepare", description=__doc__)
    subparsers = parser.add_subparsers(dest="name", required=True, metavar="STEP")
    for name, (step_type, positional_keys) in STEPS.items():
        subparser = subparsers.add_parser(
            name, help=step_type.__doc__, description=step_type.__doc__
        )
        for key, field in step_type.model_fields.items():
            options: dict[str, Any] = {"help": _format_help(field), "default": argparse.SUPPRESS}
            if key in positional_keys:
                subparser.add_argument(key, nargs=None if field.is_required() else "?", **options)
            else:
                options |= _get_arity_options(field.annotation)
                subparser.add_argument(format_flag(key), required=field.is_required(), **options)
    return parser


def _format_help(field: FieldInfo) -> str:
    if field.is_required() or field.default in (None, ()) or field.default is False:
        return str(field.description)
    values = field.default if isinstance(field.default, tuple) else (field.default,)
    return f"{field.description} Default: {' '.join(map(str, values))}."


def _get_arity_options(annotation: Any) -> dict[str, Any]:
    """Return argparse's options for a field's type. Values stay strings: pydantic converts them."""
    if annotation is bool:
        return {"action": "store_true"}
    while get_args(annotation) and get_origin(annotation) is not tuple:
        annotation = get_args(annotation)[0]
    if get_origin(annotation) is not tuple:
        return {"metavar": "X"}
    if ... in get_args(annotation):
        return {"nargs": "+", "action": "extend", "metavar": "X"}
    value_count = len(get_args(annotation))
    return {"nargs": value_count, "metavar": tuple("ABC"[:value_count])}


def main() -> None:
    run_command(lambda communicator: communicator.run_on_root(run_prepare_command))
