"""Detection of archive results that the service marked as truncated or failed."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from mpidyn.errors import InputError


def _compile_marker(statuses: str, other_markers: str) -> re.Pattern[str]:
    """Match the status key and one of `statuses` in the syntax of XML, YAML, JSON or a comment."""
    key = r"QUERY[_ -]?ST(?:ATUS)?"  # FITS writers may shorten the key to eight characters.
    return re.compile(
        rf"{key}\W+(?:value\W+)?(?:{statuses})\b"
        rf"|value\W+(?:{statuses})\W+name\W+{key}|{other_markers}",
        re.IGNORECASE | re.MULTILINE,
    )


# The statuses are those of IVOA DALI; the other markers include VizieR's INFO lines.
_TRUNCATED = _compile_marker(
    "OVERFLOW|TRUNCATED",
    r"Warning\W+(?:value\W+)?truncated|truncated result \(max"
    r"|\b(?:overflow|truncated)[\"']?\s*[=:]\s*[\"']?(?:true|T|yes|1)\b",
)
_FAILED = _compile_marker("ERROR|ABORTED|FAILED", r"\bINFO\W+Error=")


def check_query_status(metadata: object, source: Path | str) -> None:
    """Raise InputError if `metadata` (text, or nested mappings and sequences) has a marker."""
    text = "\n".join(_iterate_text(metadata))
    for pattern, status in ((_TRUNCATED, "truncated at its row limit"), (_FAILED, "failed")):
        if match := pattern.search(text):
            marker = " ".join(match.group().replace('"', "").split())
            raise InputError(
                f'{source}: the archive marked this result as {status} ("{marker}"), so rows '
                "are missing; download it again, with no row limit or in several parts"
            )


def _iterate_text(value: object) -> Iterator[str]:
    match value:
        case Mapping():
            for key, item in value.items():
                yield f"{key}="
                yield from _iterate_text(item)
        case list() | tuple():
            for item in value:
                yield from _iterate_text(item)
        case np.ndarray() if value.dtype.kind in "SUO":
            yield from _iterate_text(value.tolist())
        case bytes():
            yield value.decode(errors="replace")
        case str() | int() | np.generic():
            yield str(value)
        case _:
            yield type(value).__name__
