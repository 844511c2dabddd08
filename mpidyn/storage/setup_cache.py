"""prepared.h5: a cache of the prepared arrays and quadrature tables, for restarts."""

import hashlib
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, cast

import mpidyn
from mpidyn.interfaces.likelihood import (
    PreparedData,
    QuadratureSpec,
    QuadratureTables,
    RaggedArray,
    Shard,
)
from mpidyn.parallel import hdf5
from mpidyn.parallel.hdf5 import CorruptFileError, FileIndex, prefix_with_group
from mpidyn.storage import headers
from mpidyn.storage.collective_write import replace_collectively
from mpidyn.storage.fingerprint import Fingerprint, describe_first_difference

if TYPE_CHECKING:
    from mpidyn.parallel.mpi_communicator import MpiCommunicator

CACHE_NAME = "prepared.h5"
_FORMAT_VERSION = 1


class SetupData(NamedTuple):
    """One rank's part of the prepared data."""

    summary: PreparedData | None  # on the root rank only; its `stars` are in the shards instead
    shard: Shard
    quadrature: QuadratureSpec | None = None  # of `tables`
    tables: QuadratureTables | None = None


def scatter_setup(communicator: MpiCommunicator, prepared: PreparedData | None) -> SetupData:
    """Collective. Drop `prepared` afterwards, to free the root rank's copy of all the stars."""
    shard = communicator.scatter_prepared_data(prepared)
    return SetupData(prepared and replace(prepared, stars={}, shared=shard.shared), shard)


def save_setup(
    communicator: MpiCommunicator, directory: Path, fingerprint: Fingerprint, setup: SetupData
) -> None:
    """Collective. Only the root rank uses `fingerprint`."""
    summary, shard, quadrature, tables = setup
    header: headers.SetupHeader | None = None
    arrays = prefix_with_group("shared", shard.shared)
    sharded = prefix_with_group("stars", shard.stars)
    if summary is not None:
        header = {
            "source": _compute_source_digest(),
            "fingerprint": fingerprint,
            "rule": headers.encode_quadrature(quadrature) if quadrature else None,
            **headers.encode_sample(summary.cuts, summary.notes),
        }
        arrays |= {"row": summary.row_index, "identifier": summary.identifier}
    if tables is not None:
        arrays |= prefix_with_group("tables/shared", tables.shared)
        for name, ragged in tables.stars.items():
            sharded[f"tables/counts/{name}"], sharded[f"tables/rows/{name}"] = ragged
    entries = dict(header or {})
    with replace_collectively(communicator, directory / CACHE_NAME) as target:
        hdf5.write_collectively(communicator, target, _FORMAT_VERSION, entries, arrays, sharded)


def load_setup(
    communicator: MpiCommunicator, directory: Path, fingerprint: Fingerprint
) -> SetupData | None:
    """Return this rank's part, or None if the cache is missing, corrupt or stale. Collective."""

    def read_current_index() -> FileIndex:
        if hdf5.read_version(file) == _FORMAT_VERSION:
            index = hdf5.read_index(file)
            header = cast(headers.SetupHeader, index.header)
            difference = describe_first_difference(header["fingerprint"], fingerprint)
            if header["source"] == _compute_source_digest() and not difference:
                return index
        raise CorruptFileError("the cache is stale")

    if not communicator.run_on_root((directory / CACHE_NAME).is_file):
        return None
    with (directory / CACHE_NAME).open("rb") as file:
        try:
            index = hdf5.read_verified_index(communicator, file, read_current_index)
        except CorruptFileError:
            return None
        header, summary = cast(headers.SetupHeader, index.header), None
        blocks = communicator.get_local_range(index.locations["row"].shape[0])
        shared = index.read_group(file, "shared")
        shard = Shard(blocks, index.read_group(file, "stars", blocks), shared)
        if communicator.is_root:
            rows, identifier = (
                index.locations[key].read_array(file) for key in ("row", "identifier")
            )
            summary = PreparedData({}, shared, rows, identifier, *headers.decode_sample(header))
        if header["rule"] is None:
            return SetupData(summary, shard)
        quadrature = headers.decode_quadrature(header["rule"])
        return SetupData(summary, shard, quadrature, _read_tables(file, index, blocks))


def _read_tables(file: BinaryIO, index: FileIndex, blocks: range) -> QuadratureTables:
    stars = {}
    for name, counts in index.read_group(file, "tables/counts").items():
        rows = range(int(counts[: blocks.start].sum()), int(counts[: blocks.stop].sum()))
        values = index.locations[f"tables/rows/{name}"].read_array(file, rows)
        stars[name] = RaggedArray(counts[blocks.start : blocks.stop].copy(), values)
    return QuadratureTables(stars, index.read_group(file, "tables/shared"))


@cache
def _compute_source_digest() -> str:
    """Any change to the package's code may change the layout of the prepared arrays."""
    paths = sorted(Path(mpidyn.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
