"""The file names of an output directory, and writes that never destroy a user's file."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from mpidyn.errors import InputError
from mpidyn.runtime.atomic_write import replace_atomically
from mpidyn.storage import checkpoint, manifest, setup_cache
from mpidyn.storage.draw_files import DRAW_FILE_NAMES
from mpidyn.storage.manifest import is_own_file, refuse_foreign_files
from mpidyn.storage.manifest_migration import adopt_legacy_files

POSTERIOR_NAME, SUMMARY_NAME, STARS_NAME = "posterior.h5", "summary.json", "stars.fits"
REPORT_NAME = "report.html"
INPUT_NAME, LOG_NAME, MOCK_NAME = "input.toml", "run.log", "mock.fits"
LATEX_NAME, ECSV_NAME, FIGURES_NAME = "parameters.tex", "parameters.ecsv", "report-figures"
SAMPLE_FITS_NAME, VARIANT_FITS_NAME, VARIANTS_NAME = "sample-fits", "variant-fits", "variants.ecsv"

_FIT_NAMES = (POSTERIOR_NAME, SUMMARY_NAME, STARS_NAME)
_RESULT_NAMES = (*_FIT_NAMES, REPORT_NAME, LATEX_NAME, ECSV_NAME, VARIANTS_NAME)
_SUBDIRECTORY_NAMES = (FIGURES_NAME, SAMPLE_FITS_NAME, VARIANT_FITS_NAME)
_CHECKPOINT_NAMES = (checkpoint.CURRENT_NAME, checkpoint.PREVIOUS_NAME, *DRAW_FILE_NAMES)
_STATE_NAMES = (setup_cache.CACHE_NAME, *_CHECKPOINT_NAMES)
_RESERVED_NAMES = (manifest.MANIFEST_NAME, f"{manifest.LOCK_NAME}.held")
_TEMPORARY_SUFFIXES = (manifest.TEMPORARY_SUFFIX, ".h5.partial")  # the second is version 0.2.0's


def has_checkpoint(directory: Path) -> bool:
    return bool(checkpoint.list_checkpoints(directory))


def prepare_output_directory(
    directory: Path, input_paths: Iterable[Path], extra_outputs: Iterable[Path], fresh: bool
) -> Path | None:
    """Raise InputError if a run in `directory` would destroy a file.

    `extra_outputs` are the files that this run writes besides those that every run does. With
    `fresh`, move the earlier outputs into a new subdirectory and return it.
    """
    adopt_legacy_files(directory)
    writes = [*extra_outputs, *(directory / name for name in (*_FIT_NAMES, *_STATE_NAMES))]
    subdirectories = [directory / name for name in _SUBDIRECTORY_NAMES]
    other_names = (*_RESULT_NAMES, INPUT_NAME, checkpoint.CORRUPT_NAME)
    outputs = {*writes, *(directory / name for name in other_names)}
    resolved = {path.resolve() for path in (*outputs, *subdirectories) if path.exists()}
    for path in input_paths:
        for clash in resolved & {path, *path.parents}:
            raise InputError(f"{clash} is an input and an output; give another --output")
    refuse_foreign_files(writes)
    if fresh:
        logs = (*directory.glob(LOG_NAME), *directory.glob("run.[0-9]*.log"))
        own_files = sorted(filter(is_own_file, {*outputs, *logs}))
        return _back_up_outputs(directory, own_files, list(filter(os.path.lexists, subdirectories)))
    if not has_checkpoint(directory):
        for path in filter(is_own_file, (directory / name for name in _RESULT_NAMES)):
            raise InputError(
                f"{path} exists, with no checkpoint to resume from; add --fresh to move it "
                "aside, or give another --output"
            )
    return None


def _back_up_outputs(
    directory: Path, own_files: list[Path], subdirectories: list[Path]
) -> Path | None:
    for subdirectory in subdirectories:
        _refuse_foreign_tree(subdirectory)
    if not (own_files or subdirectories):
        return None
    backup = next(p for n in count(1) if not os.path.lexists(p := directory / f"previous-{n}"))
    backup.mkdir()
    if (manifest_path := directory / manifest.MANIFEST_NAME).exists():
        shutil.copy(manifest_path, backup)
    for path in (*own_files, *subdirectories):
        path.rename(backup / path.name)
    return backup


def _refuse_foreign_tree(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        adopt_legacy_files(path)
        for child in sorted(path.iterdir()):
            _refuse_foreign_tree(child)
    elif path.name not in _RESERVED_NAMES and not path.name.endswith(_TEMPORARY_SUFFIXES):
        refuse_foreign_files([path])


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for one process to write, then rename it to `path` atomically.

    Raise ForeignFileError if `path` holds a file that mpidyn did not write.
    """
    try:
        with replace_atomically(path, manifest.get_temporary_path(path)) as temporary_path:
            yield temporary_path
            refuse_foreign_files([path])
            manifest.record_file(path, temporary_path)
    except OSError as error:
        raise OSError(error.errno, f"not written ({error.strerror or error})", str(path)) from error


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
