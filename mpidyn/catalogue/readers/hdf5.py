"""HDF5 tables in the layouts of astropy, vaex and pandas, or with one dataset per column."""

from collections import Counter
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
from astropy.table import Column, MaskedColumn, Table

from mpidyn.catalogue.readers.formats import build_unsupported_format_error
from mpidyn.catalogue.readers.hdf5_file import open_hdf5
from mpidyn.catalogue.readers.limits import check_row_count
from mpidyn.catalogue.readers.query_status import check_query_status
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array


def read_hdf5(stream: IO[bytes], path: Path) -> Table:
    """Read the file's only table."""
    import h5py

    with open_hdf5(stream) as file:
        nodes = [file]
        file.visititems(lambda _, node: nodes.append(node))
        datasets = [node for node in nodes if isinstance(node, h5py.Dataset)]
        groups = [node for node in nodes if isinstance(node, h5py.Group)]
        check_query_status([_read_metadata(node) for node in nodes], path)
        if any(dataset.is_virtual for dataset in datasets):
            raise build_unsupported_format_error("HDF5 with virtual datasets", path)
        # The length of a byte array of vaex is not a row count.
        lengths = [len(dataset) for dataset in datasets if dataset.shape and dataset.dtype != "S1"]
        check_row_count(max(lengths, default=0), path)

        if frames := [group for group in groups if "pandas_type" in group.attrs]:
            return _read_pandas_frame(_get_only_table(frames, path), path)
        if vaex_groups := [group for group in groups if _is_vaex_columns_group(group)]:
            group = _get_only_table(vaex_groups, path)
            return _build_table([_read_vaex_column(node) for node in group.values()], path)
        if compound_datasets := [dataset for dataset in datasets if dataset.dtype.names]:
            dataset = _get_only_table(compound_datasets, path)
            return Table.read(file, path=dataset.name, format="hdf5")
        return _build_table([_read_dataset(node) for node in datasets if node.ndim == 1], path)


def _read_metadata(node: Any) -> dict[str, Any]:
    """Return the text and boolean attributes. h5py cannot read all of PyTables' other ones."""
    return {
        key: node.attrs[key] for key in node.attrs if node.attrs.get_id(key).dtype.kind in "SOb"
    }


def _get_text_attribute(node: Any, *keys: str) -> str | None:
    """Return the first attribute of `keys` that `node` has."""
    value = next((node.attrs[key] for key in keys if key in node.attrs), None)
    return value.decode() if isinstance(value, bytes) else value


def _get_only_table(nodes: list[Any], path: Path) -> Any:
    if len(nodes) > 1:
        names = ", ".join(node.name for node in nodes)
        raise InputError(f"{path}: several tables ({names}); save one of them to its own file")
    return nodes[0]


def _build_table(columns: list[Column], path: Path) -> Table:
    if not columns:
        raise InputError(f"{path}: the HDF5 file has no compound or one-dimensional dataset")
    name, count = Counter(column.name for column in columns).most_common(1)[0]
    if count > 1:
        raise InputError(f'{path}: {count} groups have a dataset "{name}"; save one table per file')
    shortest, longest = min(columns, key=len), max(columns, key=len)
    if len(shortest) != len(longest):
        raise InputError(
            f'{path}: dataset "{shortest.name}" has {len(shortest)} rows and "{longest.name}" has '
            f"{len(longest)}; save one table per file"
        )
    return Table(columns, copy=False)


def _build_column(node: Any, values: Array, mask: Array) -> Column:
    name = _get_text_attribute(node, "alias") or PurePosixPath(node.name).name
    unit = _get_text_attribute(node, "unit", "units")
    if mask.any():
        return MaskedColumn(values, name, mask=mask, unit=unit, copy=False)
    return Column(values, name, unit=unit, copy=False)


def _read_dataset(dataset: Any) -> Column:
    values = dataset[()]
    mask = np.zeros(len(values), bool)
    for key in ("_FillValue", "missing_value"):  # NetCDF's conventions
        if key in dataset.attrs:
            mask |= np.isin(values, dataset.attrs[key])
    if "scale_factor" in dataset.attrs or "add_offset" in dataset.attrs:
        values = values * dataset.attrs.get("scale_factor", 1) + dataset.attrs.get("add_offset", 0)
    return _build_column(dataset, values, mask)


def _is_vaex_columns_group(group: Any) -> bool:
    import h5py

    return (
        group.name.endswith("/columns")
        and len(group) > 0
        and all(isinstance(node, h5py.Group) for node in group.values())
    )


def _read_vaex_column(group: Any) -> Column:
    if "dictionary" in group:
        indices = _read_vaex_column(group["indices"])
        values = np.asarray(_read_vaex_column(group["dictionary"]))[np.ma.filled(indices, 0)]
        return _build_column(group, values, np.ma.getmaskarray(indices))
    values = group["data"][()]
    if "indices" in group:  # Arrow's string layout: concatenated UTF-8, and offsets into it
        content, offsets = values.tobytes(), group["indices"][()].tolist()
        values = np.array([content[start:stop] for start, stop in pairwise(offsets)])
    mask = np.zeros(values.shape, bool)
    if "mask" in group:
        mask |= group["mask"][()].astype(bool)
    if "null_bitmap" in group:  # Arrow's validity bitmap
        mask |= np.unpackbits(group["null_bitmap"][()], count=len(values), bitorder="little") == 0
    return _build_column(group, values, mask)


def _read_pandas_frame(group: Any, path: Path) -> Table:
    """Read what pandas stores without pickle, because loading a pickle executes code."""
    pandas_type = _get_text_attribute(group, "pandas_type")
    if pandas_type == "frame_table" and "meta" not in group:  # "meta" holds categories.
        table = Table(group["table"][()])
        if not any(name.startswith("values_block_") for name in table.colnames):
            return table
    elif pandas_type == "frame" and "axis0" in group:
        blocks = [
            (group[f"block{index}_items"], group[f"block{index}_values"])
            for index in range(group.attrs["nblocks"])
        ]
        if all(values.ndim == 2 and values.dtype.kind in "biuf" for _, values in blocks):
            columns = {
                name.decode(): column
                for names, values in blocks
                for name, column in zip(names[()], values[()].T, strict=True)
            }
            return Table({name.decode(): columns[name.decode()] for name in group["axis0"][()]})
    raise build_unsupported_format_error("pandas HDF5 with pickled values or column names", path)
