import pytest

from mpidyn.runtime.atomic_write import replace_atomically


def test_concurrent_writers_do_not_share_a_temporary_file(tmp_path):
    path = tmp_path / "table.fits.gz"
    with replace_atomically(path) as first_path:
        first_path.write_text("first")
        with replace_atomically(path) as second_path:
            second_path.write_text("second")
            assert second_path.name.endswith(path.name) and not path.exists()
        assert path.read_text() == "second"
    assert path.read_text() == "first"
    assert list(tmp_path.iterdir()) == [path]


def test_interrupted_write_leaves_only_the_old_file(tmp_path):
    (path := tmp_path / "table").write_text("old")
    with pytest.raises(KeyboardInterrupt), replace_atomically(path) as temporary_path:
        temporary_path.write_text("truncated")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]
