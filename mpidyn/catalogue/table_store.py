"""In-memory tables as files, so that settings only ever hold paths.

A file is named by the digest of its contents. The fingerprint, resuming, the stored input file and
pickling therefore treat an astropy table or a DataFrame as they treat any other catalogue.
"""

import hashlib
import io
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from mpidyn.errors import InputError
from mpidyn.runtime.atomic_write import replace_atomically

_TABLE_TYPES = {"astropy.table": "Table", "pandas": "DataFrame"}
_SOURCE_NAME = "the table given as catalogue.path"


def store_tables(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return nested or dotted `settings` with each table replaced by the path of its file."""

    def replace_tables(value: Any) -> Any:
        if isinstance(value, Mapping):
            return store_tables(value)
        if isinstance(value, list | tuple):
            return [replace_tables(item) for item in value]
        return _store_table(value) if _is_table(value) else value

    return {key: replace_tables(value) for key, value in settings.items()}


def is_stored_table(path: Path | None) -> bool:
    """Whether `path` is a file that `store_tables` wrote to the cache."""
    return path is not None and path.parent == _get_cache_directory()


def _get_cache_directory() -> Path:
    return (user_cache_path("mpidyn") / "tables").resolve()


def _is_table(value: Any) -> bool:
    """A module that is not imported has no instances, so this imports nothing on worker ranks."""
    return any(
        isinstance(value, getattr(sys.modules.get(module), name, ()))
        for module, name in _TABLE_TYPES.items()
    )


def _store_table(table: Any) -> Path:
    content = _serialize_table(table)
    path = _get_cache_directory() / f"table-{hashlib.sha256(content).hexdigest()[:16]}.h5"
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with replace_atomically(path) as temporary_path:  # several ranks may store it at once
                temporary_path.write_bytes(content)
    except OSError as error:
        raise InputError(
            f"{path}: cannot store {_SOURCE_NAME} ({error.strerror}); set XDG_CACHE_HOME to a "
            "writable directory, or save the table and give its path"
        ) from error
    return path


def _serialize_table(source: Any) -> bytes:
    """Return HDF5 bytes that depend only on the column names, units, values and masks."""
    import h5py
    import numpy as np
    from astropy.table import Column, MaskedColumn, Table

    from mpidyn.catalogue.readers import normalize_table
    from mpidyn.catalogue.tables import convert_to_text

    if not isinstance(source, Table):
        has_named_index = all(name and name not in source for name in source.index.names)
        source = Table.from_pandas(source.rename(columns=str), index=has_named_index)
    source = normalize_table(Table(source, copy=False), _SOURCE_NAME)
    if not len(source):
        raise InputError(f"{_SOURCE_NAME} has no rows")
    table = Table()
    for name, column in source.columns.items():
        if column.ndim != 1:
            continue
        values, mask = np.asarray(column), np.ma.getmaskarray(column)
        if values.dtype.kind not in "biuf":
            values = np.strings.encode(convert_to_text(values), "utf-8")
        if mask.any():
            values = np.where(mask, np.zeros_like(values), values)
            table[name] = MaskedColumn(values, mask=mask, unit=column.unit)
        else:
            table[name] = Column(values, unit=column.unit)
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file, warnings.catch_warnings(action="ignore"):
        table.write(file, path="table", serialize_meta=True, format="hdf5")
    return buffer.getvalue()
