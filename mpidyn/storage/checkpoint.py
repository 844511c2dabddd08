"""checkpoint.h5: the state from which a run resumes, on any number of ranks."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, cast

import numpy as np

from mpidyn import __version__
from mpidyn.errors import InputError
from mpidyn.interfaces.likelihood import CutCount
from mpidyn.interfaces.sampler import Draws, SamplerState, Stage
from mpidyn.parallel import hdf5
from mpidyn.parallel.hdf5 import CorruptFileError, FileIndex, prefix_with_group
from mpidyn.runtime.log import logger
from mpidyn.storage import headers
from mpidyn.storage.collective_write import rename_state_file, replace_collectively
from mpidyn.storage.draw_files import DrawWriter, read_draws
from mpidyn.storage.fingerprint import Fingerprint, describe_first_difference

if TYPE_CHECKING:
    from mpidyn.parallel.mpi_communicator import MpiCommunicator

CURRENT_NAME, PREVIOUS_NAME = "checkpoint.h5", "checkpoint.previous.h5"
CORRUPT_NAME = "checkpoint.damaged.h5"
_FORMAT_VERSION = 2  # format 1 has the draws in the group /draws
_FRESH_ADVICE = "add --fresh to move the old results aside, or give another --output"


class Checkpoint(NamedTuple):
    state: SamplerState
    draws: Draws | None  # on a worker rank, their count only
    fingerprint: Fingerprint
    next_check: int  # the draw count of the next convergence test
    timings: dict[str, float]  # seconds by phase, over all restarts
    final_draw_count: int | None  # the reported draws per chain; None until the run has finished
    cuts: tuple[CutCount, ...]
    notes: tuple[str, ...]
    draw_file_name: str | None = None  # the file that `draws` were read from


def save_checkpoint(
    communicator: MpiCommunicator, directory: Path, checkpoint: Checkpoint, writer: DrawWriter
) -> None:
    """Collective. Each rank supplies its own `state.stars`, and the root rank everything else."""
    state, draws, path = checkpoint.state, checkpoint.draws, directory / CURRENT_NAME
    header = headers.CheckpointHeader(
        mpidyn=__version__,
        stage=state.stage.value,
        step=int(state.step),
        rule=headers.encode_quadrature(state.quadrature),
        record=headers.ProgressHeader(
            next_check=checkpoint.next_check,
            timings=checkpoint.timings,
            finished_with=checkpoint.final_draw_count,
            census=headers.encode_sample(checkpoint.cuts, checkpoint.notes),
        ),
        fingerprint=checkpoint.fingerprint,
    )
    arrays = prefix_with_group("tuning", state.tuning) | prefix_with_group("chains", state.chains)
    sharded = prefix_with_group("stars", state.stars)
    with replace_collectively(communicator, path, directory / PREVIOUS_NAME) as target:
        if draws is not None:
            header["draws"] = communicator.run_on_root(lambda: writer.write_draws(draws))
        hdf5.write_collectively(communicator, target, _FORMAT_VERSION, {**header}, arrays, sharded)


def list_checkpoints(directory: Path) -> list[Path]:
    """Return the existing checkpoint files, the newest first."""
    return [path for name in (CURRENT_NAME, PREVIOUS_NAME) if (path := directory / name).exists()]


def load_checkpoint(
    communicator: MpiCommunicator, directory: Path, fingerprint: Fingerprint
) -> Checkpoint | None:
    """Return the newest intact checkpoint, with this rank's stars, or None if none exists.

    Collective, and requires the directory lock. Only the root rank uses `fingerprint`.
    """
    paths = communicator.run_on_root(lambda: list_checkpoints(directory))
    for path in paths:
        try:
            checkpoint = _load_file(communicator, path, fingerprint)
        except CorruptFileError as error:
            if path == paths[-1]:
                problem = f"{path} is corrupt ({error}), and no checkpoint is intact"
                raise InputError(f"{problem}; {_FRESH_ADVICE}") from None
            logger.info(f"{path} is corrupt ({error}); resuming from {PREVIOUS_NAME}")
        else:
            if path != paths[0]:  # otherwise the next save would rotate it over the intact file
                corrupt_path = directory / CORRUPT_NAME
                communicator.run_on_root(partial(rename_state_file, paths[0], corrupt_path))
            return checkpoint
    return None


def read_latest_checkpoint(directory: Path, stars: bool = False) -> Checkpoint | None:
    """Return the newest intact checkpoint, without MPI or the lock. Latents only if `stars`."""
    # A running fit renames the current file to the previous one, so one of three reads succeeds.
    for path in (directory / name for name in (CURRENT_NAME, PREVIOUS_NAME, CURRENT_NAME)):
        try:
            with path.open("rb") as file:
                index = _read_index(path, file)
                if index.verify_checksums(file, range(len(index.checksums))):
                    draws = _read_draws(path, file, index)
                    saved = _read_checkpoint(file, index, None if stars else range(0), draws)
                    return saved if stars else saved._replace(state=replace(saved.state, stars={}))
        except FileNotFoundError, CorruptFileError:
            continue
    if path.exists():
        raise InputError(f"{path} is corrupt, and no checkpoint is intact")
    return None


def _load_file(communicator: MpiCommunicator, path: Path, fingerprint: Fingerprint) -> Checkpoint:
    draws: Draws | None = None

    def verify_fingerprint() -> None:
        if difference := describe_first_difference(header["fingerprint"], fingerprint):
            advice = f"Revert that change, or {_FRESH_ADVICE}"
            raise InputError(f"{path.parent} holds a different fit: {difference}. {advice}")

    def read_index_and_draws() -> FileIndex:
        nonlocal draws
        draws = _read_draws(path, file, index := _read_index(path, file))
        return index

    with path.open("rb") as file:
        index = hdf5.read_verified_index(communicator, file, read_index_and_draws)
        if shape := communicator.run_on_root(lambda: draws and draws.points.shape[:2]):
            draws = draws or Draws(np.empty((*shape, 0)), {})
        header = cast(headers.CheckpointHeader, index.header)
        communicator.run_on_root(verify_fingerprint)
        if header["mpidyn"] != __version__:
            logger.info(
                f"{path} was written by mpidyn {header['mpidyn']}, and this is {__version__}. The "
                "run resumes, but its draws may differ from those of a run by one version"
            )
        block_count = max((a.shape[0] for a in index.get_group("stars").values()), default=0)
        return _read_checkpoint(file, index, communicator.get_local_range(block_count), draws)


def _read_index(path: Path, file: BinaryIO) -> FileIndex:
    if (version := hdf5.read_version(file)) > _FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and mpidyn {__version__} reads up to format "
            f"{_FORMAT_VERSION}; upgrade mpidyn, or {_FRESH_ADVICE}"
        )
    return hdf5.read_index(file)


def _read_draws(path: Path, file: BinaryIO, index: FileIndex) -> Draws | None:
    if points := index.locations.get("draws/points"):
        return Draws(points.read_array(file), index.read_group(file, "draws/stats"))
    return read_draws(path.parent, index.header["draws"]) if "draws" in index.header else None


def _read_checkpoint(
    file: BinaryIO, index: FileIndex, blocks: range | None, draws: Draws | None
) -> Checkpoint:
    header = cast(headers.CheckpointHeader, index.header)
    state = SamplerState(
        stage=Stage(header["stage"]),
        step=header["step"],
        quadrature=headers.decode_quadrature(header["rule"]),
        tuning=index.read_group(file, "tuning"),
        chains=index.read_group(file, "chains"),
        stars=index.read_group(file, "stars", blocks),
    )
    record, draw_file_name = (
        header["record"],
        header["draws"]["file"] if "draws" in header else None,
    )
    progress = record["next_check"], record["timings"], record["finished_with"]
    sample = headers.decode_sample(record["census"])
    return Checkpoint(state, draws, header["fingerprint"], *progress, *sample, draw_file_name)
