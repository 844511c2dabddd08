import os
from pathlib import Path

import h5py
import pytest

from mpidyn.errors import InputError
from mpidyn.storage.manifest import MANIFEST_NAME, ForeignFileError, is_own_file
from mpidyn.storage.output_directory import prepare_output_directory, write_atomically, write_text


def list_names(directory):
    return {path.name for path in directory.iterdir()}


def test_results_without_a_checkpoint_are_not_overwritten(tmp_path):
    write_text(tmp_path / "posterior.h5", "draws")
    with pytest.raises(InputError, match=r"posterior\.h5 exists.*--fresh"):
        prepare_output_directory(tmp_path, [], [], fresh=False)


def test_run_killed_before_its_first_checkpoint_restarts(tmp_path):
    write_text(tmp_path / "input.toml", "model")
    (tmp_path / "checkpoint.h5.mpidyn.partial").write_text("truncated")
    assert prepare_output_directory(tmp_path, [], [tmp_path / "input.toml"], fresh=False) is None


def test_fresh_keeps_every_generation_and_leaves_foreign_files(tmp_path):
    foreign_names = {"notes.txt", "report.html", "run.log", "posterior.h5.partial"}
    for name in foreign_names:
        (tmp_path / name).write_text("user's")
    for generation in (1, 2):
        write_text(tmp_path / "posterior.h5", str(generation))
        backup = prepare_output_directory(tmp_path, [], [], fresh=True)
        assert backup == tmp_path / f"previous-{generation}"
        assert list_names(backup) == {"posterior.h5", MANIFEST_NAME}
        assert is_own_file(backup / "posterior.h5")
    assert list_names(tmp_path) == foreign_names | {MANIFEST_NAME, "previous-1", "previous-2"}


def test_fresh_does_not_move_a_foreign_file_in_a_subdirectory(tmp_path):
    (tmp_path / "variant-fits/north").mkdir(parents=True)
    (tmp_path / "variant-fits/north/notes.txt").write_text("user's")
    with pytest.raises(ForeignFileError, match=r"north/notes\.txt"):
        prepare_output_directory(tmp_path, [], [], fresh=True)


def test_catalogue_with_the_name_of_an_output_is_safe_from_fresh(tmp_path):
    write_text(tmp_path / "stars.fits", "stars")
    with pytest.raises(InputError, match="is an input"):
        prepare_output_directory(tmp_path, [(tmp_path / "stars.fits").resolve()], [], fresh=True)


def test_foreign_hdf5_file_is_not_taken_for_a_corrupt_one(tmp_path):
    write_text(tmp_path / "prepared.h5", "records the name")
    with h5py.File(tmp_path / "prepared.h5", "w") as file:
        file["values"] = [1, 2]
    with pytest.raises(ForeignFileError, match=r"prepared\.h5"):
        prepare_output_directory(tmp_path, [], [], fresh=False)


def test_edited_file_and_symbolic_link_are_not_replaced(tmp_path):
    write_text(tmp_path / "edited", "original")
    (tmp_path / "edited").write_text("user's")
    (tmp_path / "link").symlink_to("absent")
    for name, reason in (("edited", "has changed"), ("link", "was not written")):
        with pytest.raises(ForeignFileError, match=f"{name} {reason}"):
            write_text(tmp_path / name, "new")
    assert (tmp_path / "edited").read_text() == "user's" and (tmp_path / "link").is_symlink()


def test_kill_before_any_sync_or_rename_leaves_an_own_file(tmp_path, monkeypatch):
    path, observed = tmp_path / "summary.json", []
    write_text(path, "first")
    with (tmp_path / MANIFEST_NAME).open("a") as file:
        file.write("\n12ab")  # an entry truncated by an earlier kill

    def wrap_with_observer(function):
        def call_and_observe(*arguments):
            observed.append(is_own_file(path))
            function(*arguments)
            observed.append(is_own_file(path))

        return call_and_observe

    monkeypatch.setattr(os, "fsync", wrap_with_observer(os.fsync))
    monkeypatch.setattr(Path, "replace", wrap_with_observer(Path.replace))
    write_text(path, "second")
    assert len(observed) == 8 and all(observed)


def test_failed_write_leaves_the_old_file_intact(tmp_path):
    path = tmp_path / "summary.json"
    write_text(path, "old")
    with pytest.raises(OSError, match=r"summary\.json"), write_atomically(path) as temporary_path:
        temporary_path.write_text("half")
        raise OSError(28, "No space left on device")
    assert path.read_text() == "old"
    assert list_names(tmp_path) == {"summary.json", MANIFEST_NAME}
