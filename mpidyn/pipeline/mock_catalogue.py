"""One mock catalogue: its true parameters, its files, and the settings that fit it."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from mpidyn.errors import InputError
from mpidyn.interfaces.model import Simulator
from mpidyn.interfaces.parameter_array import remove_index
from mpidyn.numerics.random import create_generator
from mpidyn.pipeline.model_registry import build_parameter_space, build_simulator
from mpidyn.settings.common import ModelSettings
from mpidyn.settings.load import override_settings
from mpidyn.settings.sample import SampleSettings
from mpidyn.storage.data_files import DataFiles
from mpidyn.storage.output_directory import MOCK_NAME, write_atomically

if TYPE_CHECKING:
    from astropy.table import Table


def needs_mock(settings: ModelSettings) -> bool:
    """Whether `settings` name no catalogue, so that a run draws a mock and fits it."""
    missing = [sample.name for sample in settings.samples if sample.catalogue.path is None]
    if missing and len(missing) < len(settings.samples):
        raise InputError(f"sample {missing[0]} has no catalogue.path; give every sample one")
    if missing and not settings.truth and settings.mock.truth != "prior":
        raise InputError("no stars to fit: give catalogue.path, or a [truth] table to fit a mock")
    return bool(missing)


def get_fitted_settings(settings: ModelSettings, output_directory: Path) -> ModelSettings:
    """Return `settings`, or those that fit the mock in `output_directory` if they need one."""
    if needs_mock(settings):
        return build_mock_fit_settings(settings, output_directory / MOCK_NAME)
    return settings


def write_first_mock(
    settings: ModelSettings, path: Path, data_files: DataFiles | None = None
) -> None:
    """Write mock 1. Raise InputError if one of `data_files` changes while it is drawn."""
    with data_files.guard_reads() if data_files else nullcontext():
        stars = draw_mock(settings, build_simulator(settings), 1)
    write_catalogues(settings, stars, path)


@contextmanager
def provide_catalogue(settings: ModelSettings) -> Iterator[ModelSettings]:
    """Yield settings that name a catalogue: if necessary, a mock in a temporary directory."""
    if not needs_mock(settings):
        yield settings
        return
    with TemporaryDirectory() as directory:
        write_first_mock(settings, Path(directory, MOCK_NAME))
        yield get_fitted_settings(settings, Path(directory))


def draw_mock(settings: ModelSettings, simulate: Simulator, number: int) -> Table:
    """Return mock `number`, which depends only on `settings` and that number."""
    point = build_parameter_space(settings).build_point(get_truth(settings, number))
    return simulate(point, create_generator(settings.seed, "mock", number))


def get_truth(settings: ModelSettings, number: int) -> dict[str, float]:
    space = build_parameter_space(settings)
    if settings.mock.truth == "prior":
        generator = create_generator(settings.seed, "truth", number)
        point = space.expand_free_values(space.draw_prior(generator, 1))[0]
    elif settings.truth:
        point = space.build_point(settings.truth)
    else:
        raise InputError('no [truth] to draw a mock at; give that table, or mock.truth = "prior"')
    return dict(zip(space.names, point.tolist(), strict=True))


def get_comparable_truth(
    settings: ModelSettings, fitted: ModelSettings, number: int
) -> dict[str, float]:
    """Return a mock's true and derived values, except those that `fitted` define differently."""
    truth, space = get_truth(settings, number), build_parameter_space(settings)
    if settings.mock.truth != "prior":  # a default truth is a prior bound, which no interval covers
        given = {*settings.truth, *settings.fixed}
        truth = {k: v for k, v in truth.items() if k in given or remove_index(k) in given}
    truth |= {derived.name: sum(truth[term] for term in derived.terms) for derived in space.sums}
    redefined = space.find_redefined(build_parameter_space(fitted))
    return {name: value for name, value in truth.items() if name not in redefined}


def get_run_truth(given: ModelSettings, fitted: ModelSettings) -> dict[str, float]:
    """Return the truth of the mock that a run draws itself; empty if it has a catalogue."""
    return get_comparable_truth(given, fitted, 1) if needs_mock(given) else {}


def list_mock_paths(settings: ModelSettings, path: Path) -> list[Path]:
    """Return every file that `write_catalogues` writes."""
    paths = [file for _, *files in _list_sample_files(settings, path) for file in files]
    return list(filter(None, paths))


def write_catalogues(settings: ModelSettings, stars: Table, path: Path) -> None:
    sample_files = _list_sample_files(settings, path)
    for index, (sample, stars_path, errors_path) in enumerate(sample_files):
        if errors_path:
            from mpidyn.selection.error_model import load_error_model

            model = load_error_model(settings.get_mock_error_source(sample), sample.catalogue)
            with write_atomically(errors_path) as temporary_path:
                model.compute_distribution().write(temporary_path, sample.catalogue.magnitude_band)
        rows = stars if len(sample_files) == 1 else stars[stars["sample"] == index]
        with write_atomically(stars_path) as temporary_path:
            rows.write(temporary_path, format="fits", overwrite=True)


def build_mock_fit_settings(settings: ModelSettings, path: Path) -> ModelSettings:
    """Return the settings that fit a mock written to `path`, with `[mock.fit]` applied."""
    changes: dict[str, Any] = {"mock.fit": ""}
    for sample, stars_path, errors_path in _list_sample_files(settings, path):
        # A mock has the archive's columns, and no systematic except a constant parallax offset.
        catalogue = {"path": stars_path.resolve(), "columns": "", "units": "", "filter": ""}
        if isinstance(sample.catalogue.parallax_offset, str):
            catalogue["parallax_offset"] = ""
        prefix = "" if sample is settings else f"sample.{sample.name}."
        changes[f"{prefix}catalogue"] = catalogue
        if errors_path:
            changes[f"{prefix}selection.parallax_errors"] = errors_path.resolve()
    return override_settings(override_settings(settings, changes), settings.mock.fit, "[mock.fit]")


def _list_sample_files(
    settings: ModelSettings, path: Path
) -> list[tuple[SampleSettings, Path, Path | None]]:
    """Return each sample with the paths of its stars and, if it needs one, its error table."""
    files = []
    for sample in settings.samples:
        stem = path.stem if len(settings.samples) == 1 else f"{path.stem}-{sample.name}"
        errors_path = path.with_name(f"{stem}-errors.ecsv")
        files.append(
            (sample, path.with_stem(stem), errors_path if sample.needs_mock_error_table else None)
        )
    return files
