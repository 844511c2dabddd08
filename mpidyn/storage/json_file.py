"""Read a JSON output against its schema: a TypedDict whose fields are the stored keys."""

import json
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from mpidyn.errors import InputError

JSON_FORMAT_VERSION = 1


def read_json[T](path: Path, schema: type[T]) -> T:
    """Raise InputError if `path` is corrupt, foreign, or in a newer format."""
    try:
        contents = json.loads(path.read_bytes())
        version = contents.get("format_version") if isinstance(contents, dict) else None
        if isinstance(version, int) and version > JSON_FORMAT_VERSION:
            raise InputError(f"{path}: format {version} is newer than supported; upgrade mpidyn")
        return TypeAdapter(schema).validate_python(contents)
    except ValidationError as error:
        problem = error.errors()[0]
        reason = f"{'.'.join(map(str, problem['loc'])) or 'top level'}: {problem['msg']}"
    except ValueError as error:
        reason = f"invalid JSON: {error}"
    raise InputError(
        f"{path} is corrupt or was not written by mpidyn ({reason}); restore it, or remove it and "
        "repeat the command that wrote it"
    )
