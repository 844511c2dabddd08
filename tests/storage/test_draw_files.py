import numpy as np
import pytest

from mpidyn.interfaces.sampler import Draws
from mpidyn.storage.draw_files import DRAW_FILE_NAMES, DrawWriter, read_draws
from mpidyn.storage.manifest import DRAWS_SIGNATURE, MANIFEST_NAME, is_own_file
from mpidyn.storage.output_directory import prepare_output_directory


def build_draws(count, seed=0):
    """For one `seed`, a larger `count` extends a smaller one."""
    values = np.random.default_rng(seed).normal(size=(count, 3, 4)).swapaxes(0, 1)
    stats = {"lp": values[..., 0], "diverging": values[..., 1] > 0}
    return Draws(values[..., 2:], stats | {"n_steps": (9 * values[..., 1]).astype(int)})


@pytest.mark.parametrize("seed", range(3))
def test_newest_two_headers_stay_readable_through_restarts_and_retuning(tmp_path, seed):
    generator, writer = np.random.default_rng(seed), DrawWriter(tmp_path, None)
    history, count, series = [], 0, 0
    for _ in range(25):
        if generator.random() < 0.2:
            count, series = 0, series + 1
        if history and generator.random() < 0.2:
            writer = DrawWriter(tmp_path, history[-1][0]["file"])
        count = max(count + int(generator.integers(6)), 1)
        draws = build_draws(count, series)
        history.append((writer.write_draws(draws), draws))
        for header, expected in history[-2:]:
            actual = read_draws(tmp_path, header)
            np.testing.assert_equal(actual, expected)
            assert [a.dtype for a in actual.stats.values()] == [float, bool, int]


def test_stored_draws_are_not_rewritten(tmp_path):
    writer, path = DrawWriter(tmp_path, None), tmp_path / DRAW_FILE_NAMES[0]
    for count in (10, 20):
        writer.write_draws(build_draws(count))
    marked = DRAWS_SIGNATURE.ljust(path.stat().st_size, b"x")
    path.write_bytes(marked)
    writer.write_draws(build_draws(30))
    assert path.read_bytes().startswith(marked)
    assert path.stat().st_size - len(DRAWS_SIGNATURE) == 3 * (len(marked) - len(DRAWS_SIGNATURE))


def test_fresh_moves_draw_files_aside_even_if_corrupt(tmp_path):
    writer = DrawWriter(tmp_path, None)
    for count in (1, 2):
        writer.write_draws(build_draws(count))
    (tmp_path / DRAW_FILE_NAMES[0]).write_bytes(b"")
    backup = prepare_output_directory(tmp_path, [], [], fresh=True)
    assert sorted(path.name for path in backup.glob("checkpoint*")) == list(DRAW_FILE_NAMES)
    (backup / MANIFEST_NAME).unlink()
    assert is_own_file(backup / DRAW_FILE_NAMES[1])
