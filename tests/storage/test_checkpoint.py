import json
import resource
import shutil
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest

from mpidyn.errors import InputError
from mpidyn.interfaces.likelihood import (
    CutCount,
    PreparedData,
    QuadratureSpec,
    QuadratureTables,
    RaggedArray,
)
from mpidyn.interfaces.sampler import Draws, SamplerState, Stage
from mpidyn.runtime.log import open_run_log
from mpidyn.storage import checkpoint, setup_cache
from mpidyn.storage.checkpoint import CURRENT_NAME, PREVIOUS_NAME, Checkpoint
from mpidyn.storage.draw_files import DRAW_FILE_NAMES, DrawWriter
from tests.parallel.ranks import assert_passes_on_ranks, run_on_ranks

FINGERPRINT = {"seed": 1}
QUADRATURE = QuadratureSpec(2, (0.1, 1 / 3))
LATENT = np.random.default_rng(0).normal(size=(4, 2, 256)).astype(np.float32)
COUNTS = np.array([3, 0, 5, 1])


def build_checkpoint(step, blocks=range(4)):
    tuning = {"shift": np.array(0.5), "s1/done": np.array([True]), "none": np.zeros((0, 3))}
    stars = {"latent": LATENT[blocks.start : blocks.stop] + step}
    state = SamplerState(Stage.SAMPLING, step, QUADRATURE, tuning, {"index": np.arange(2)}, stars)
    count = 4 + step
    stats = {"lp": np.ones((2, count)), "diverging": np.eye(2, count, dtype=bool)}
    draws = Draws(np.arange(60.0).reshape(2, 10, 3)[:, :count], stats)
    sample = (CutCount("read", 8),), ("Note.",)
    return Checkpoint(
        state, draws, FINGERPRINT, 9, {"total": 1.5}, 7, *sample, DRAW_FILE_NAMES[1 - step % 2]
    )


def build_prepared_data(blocks):
    prepared = PreparedData(
        {"x": LATENT},
        {"grid": np.eye(3)},
        np.arange(8).reshape(4, 2),
        np.array(["α Cen", "HD 1"] * 4),
        (CutCount("read", 8),),
        ("A note.",),
    )
    owner = np.repeat(np.arange(4), COUNTS)
    rows = np.arange(18.0).reshape(9, 2)[np.isin(owner, blocks)]
    nodes = {"nodes": RaggedArray(COUNTS[blocks.start : blocks.stop], rows)}
    return prepared, QuadratureTables(nodes, {"weights": np.ones(2)})


def assert_same(actual, expected):
    if hasattr(expected, "__dataclass_fields__"):
        actual, expected = vars(actual), vars(expected)
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        actual, expected = tuple(actual.values()), tuple(expected.values())
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def write_files(communicator, directory):
    directory, blocks = Path(directory), communicator.get_local_range(4)
    assert checkpoint.load_checkpoint(communicator, directory, FINGERPRINT) is None
    assert setup_cache.load_setup(communicator, directory, FINGERPRINT) is None
    writer = DrawWriter(directory, None)
    for step in (1, 2):
        checkpoint.save_checkpoint(communicator, directory, build_checkpoint(step, blocks), writer)
    prepared, tables = build_prepared_data(blocks)
    setup = setup_cache.scatter_setup(communicator, prepared if communicator.is_root else None)
    setup_cache.save_setup(
        communicator, directory, FINGERPRINT, setup._replace(quadrature=QUADRATURE, tables=tables)
    )


@pytest.fixture(scope="module", name="source_directory")
def write_on_five_ranks(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run 12:30")
    assert_passes_on_ranks(5, write_files, directory)
    return directory


@pytest.fixture(name="directory")
def copy_directory(source_directory, tmp_path):
    return shutil.copytree(source_directory, tmp_path / "moved")


def assert_checkpoint_loads(communicator, directory, step):
    with open_run_log(console=communicator.is_root):
        actual = checkpoint.load_checkpoint(communicator, Path(directory), FINGERPRINT)
    expected = build_checkpoint(int(step), communicator.get_local_range(4))
    if not communicator.is_root:
        expected = expected._replace(draws=Draws(expected.draws.points[..., :0], {}))
    assert_same(actual, expected)


def assert_files_load(communicator, directory):
    assert_checkpoint_loads(communicator, directory, 2)
    directory, blocks = Path(directory), communicator.get_local_range(4)
    prepared, tables = build_prepared_data(blocks)
    actual = setup_cache.load_setup(communicator, directory, FINGERPRINT)
    assert_same(actual[1:], (prepared.get_shard(blocks), QUADRATURE, tables))
    if communicator.is_root:
        assert_same(vars(actual.summary), vars(prepared) | {"stars": {}})
    assert setup_cache.load_setup(communicator, directory, {"seed": 2}) is None
    communicator.allreduce_max([0])  # every rank must have read its rows before the bit flip_bit
    communicator.run_on_root(lambda: flip_bit(directory / setup_cache.CACHE_NAME, "stars/x"))
    assert setup_cache.load_setup(communicator, directory, FINGERPRINT) is None
    with pytest.raises(InputError, match=r"seed was 1 and is now 2.*--fresh"):
        checkpoint.load_checkpoint(communicator, directory, {"seed": 2})


def flip_bit(path, name):
    """Change one bit in the last row of an array."""
    with h5py.File(path) as file:
        offset = file[name].id.get_offset() + file[name].nbytes - 1
    contents = bytearray(path.read_bytes())
    contents[offset] ^= 1
    path.write_bytes(contents)


def test_three_ranks_read_files_written_by_five(directory):
    assert_passes_on_ranks(3, assert_files_load, directory)


def test_checkpoint_is_readable_without_mpi(source_directory):
    with h5py.File(source_directory / CURRENT_NAME) as file:
        assert np.array_equal(file["stars/latent"], LATENT + 2)
    assert_same(
        checkpoint.read_latest_checkpoint(source_directory, stars=True), build_checkpoint(2)
    )
    assert checkpoint.read_latest_checkpoint(source_directory).state.stars == {}


def test_checkpoint_header_has_the_version_2_keys(source_directory):
    with h5py.File(source_directory / CURRENT_NAME) as file:
        header = json.loads(file["header"][...].tobytes())
    assert " ".join(header) == "mpidyn stage step rule record fingerprint draws arrays"
    assert header["rule"] == [2, [0.1, 1 / 3]]
    assert header["record"] == {
        "next_check": 9,
        "timings": {"total": 1.5},
        "finished_with": 7,
        "census": {"cuts": [["read", 8]], "notes": ["Note."]},
    }


def test_corrupt_checkpoint_falls_back_to_the_previous_one(directory):
    flip_bit(directory / CURRENT_NAME, "stars/latent")
    assert assert_passes_on_ranks(2, assert_checkpoint_loads, directory, 1).count("is corrupt") == 1
    assert not (directory / CURRENT_NAME).exists()  # so the next save keeps the intact file


def test_corrupt_draws_fall_back_to_the_previous_checkpoint(directory):
    path = directory / DRAW_FILE_NAMES[1]
    contents = path.read_bytes()
    # The previous checkpoint has the first draw too, in its own file.
    for corrupt in (b"", contents[:-1], contents[:20] + b"\1" + contents[21:]):
        path.write_bytes(corrupt)
        assert_same(checkpoint.read_latest_checkpoint(directory, stars=True), build_checkpoint(1))
    path.unlink()
    assert assert_passes_on_ranks(2, assert_checkpoint_loads, directory, 1).count("is corrupt") == 1


def test_interrupted_write_of_draws_leaves_both_checkpoints_intact(directory):
    DrawWriter(directory, DRAW_FILE_NAMES[1]).write_draws(build_checkpoint(3).draws)
    assert_same(checkpoint.read_latest_checkpoint(directory, stars=True), build_checkpoint(2))
    (directory / CURRENT_NAME).unlink()
    assert_same(checkpoint.read_latest_checkpoint(directory, stars=True), build_checkpoint(1))


def test_random_corruption_is_detected_or_harmless(directory):
    contents = (directory / CURRENT_NAME).read_bytes()
    generator = np.random.default_rng(3)
    steps = set()
    for offset in generator.integers(len(contents) - 64, size=60):
        flipped = contents[:offset] + bytes([contents[offset] ^ 4]) + contents[offset + 1 :]
        for corrupt in (
            contents[:offset],
            flipped,
            contents[:offset] + bytes(64) + contents[offset + 64 :],
        ):
            (directory / CURRENT_NAME).write_bytes(corrupt)
            actual = checkpoint.read_latest_checkpoint(directory, stars=True)
            assert_same(actual, build_checkpoint(actual.state.step))
            steps.add(actual.state.step)
    assert steps == {1, 2}  # some corruption falls in padding


def test_two_corrupt_checkpoints_are_rejected(directory):
    for name in (CURRENT_NAME, PREVIOUS_NAME):
        (directory / name).write_bytes(b"")
    status, output = run_on_ranks(2, assert_checkpoint_loads, directory, 1)
    assert status == 2
    assert output.count("--fresh") == 1


def test_newer_format_is_rejected(directory):
    with h5py.File(directory / CURRENT_NAME, "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(InputError, match=r"checkpoint\.h5 has format 99"):
        checkpoint.read_latest_checkpoint(directory)


def save_with_size_limit(communicator, directory):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    if communicator.is_root:
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
    try:
        checkpoint.save_checkpoint(
            communicator,
            Path(directory),
            build_checkpoint(3, communicator.get_local_range(4)),
            DrawWriter(Path(directory), DRAW_FILE_NAMES[1]),
        )
    finally:
        assert checkpoint.read_latest_checkpoint(Path(directory)).state.step == 2


@pytest.mark.parametrize("rank_count", [1, 2])
def test_full_disk_is_reported_once_and_leaves_checkpoints_intact(directory, rank_count):
    before = {path: path.read_bytes() for path in directory.iterdir()}
    status, output = run_on_ranks(rank_count, save_with_size_limit, directory, timeout=60)
    assert status == 1
    assert output.count("checkpoint.h5: not written") == 1
    assert "Traceback" not in output
    after = {path: path.read_bytes() for path in directory.iterdir()}
    appended = directory / DRAW_FILE_NAMES[0]
    assert after.pop(appended).startswith(before.pop(appended))
    assert after == before
