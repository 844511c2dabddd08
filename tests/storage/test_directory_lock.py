import errno
import fcntl
import os

import pytest

from mpidyn.errors import InputError
from mpidyn.interfaces.communicator import SerialCommunicator
from mpidyn.runtime import file_lock
from mpidyn.storage import directory_lock
from tests.parallel.ranks import kill_job, start_job

LEASE_SECONDS = 0.6
# The holder poses as a process of another host, so its process ID cannot reveal its death.
HOLDER = f"""
import fcntl, pathlib, socket, sys, time
from mpidyn.runtime import file_lock

def fail_flock(*_):
    raise OSError(int(sys.argv[2]), "flock is unsupported")

if int(sys.argv[2]):
    fcntl.flock = fail_flock
socket.gethostname = lambda: "another-host"
file_lock._LEASE_SECONDS = {LEASE_SECONDS}
with file_lock.acquire_file_lock(pathlib.Path(sys.argv[1]), 0) as held:
    print(held, flush=True)
    time.sleep(100)
"""


@pytest.mark.parametrize("flock_errno", [0, errno.ENOSYS, errno.ENOLCK, 524])
def test_lock_is_held_until_its_holder_is_killed(tmp_path, monkeypatch, flock_errno):
    def fail_flock(*_):
        raise OSError(flock_errno, "flock is unsupported")

    monkeypatch.setattr(directory_lock, "_TIMEOUT_SECONDS", 0.0)
    monkeypatch.setattr(file_lock, "_LEASE_SECONDS", LEASE_SECONDS)
    if flock_errno:
        monkeypatch.setattr(fcntl, "flock", fail_flock)
    holder = start_job(0, "-c", HOLDER, tmp_path / ".lock", flock_errno)
    try:
        assert holder.stdout.readline() == "True\n"
        with (
            pytest.raises(InputError, match="in use by another"),
            directory_lock.lock_directory(SerialCommunicator(), tmp_path),
        ):
            pass
    finally:
        kill_job(holder)
    for _ in range(2):
        with directory_lock.lock_directory(SerialCommunicator(), tmp_path):
            pass


@pytest.mark.parametrize("contents", [b"my notes", b"\xff\x00", b"process 1 on host\nmy notes"])
@pytest.mark.parametrize("is_link", [False, True])
def test_foreign_lock_file_is_not_overwritten(tmp_path, contents, is_link):
    path = tmp_path / ("target" if is_link else ".lock")
    path.write_bytes(contents)
    if is_link:
        (tmp_path / ".lock").symlink_to(path)
    with (
        pytest.raises(InputError, match=r"\.lock was not written by mpidyn"),
        directory_lock.lock_directory(SerialCommunicator(), tmp_path),
    ):
        pass
    assert path.read_bytes() == contents


@pytest.mark.parametrize("contents", ["", "process 4242 on node-17.example.org"])
def test_stale_lock_file_is_reused(tmp_path, contents):
    (tmp_path / ".lock").write_text(contents)
    with directory_lock.lock_directory(SerialCommunicator(), tmp_path):
        assert (tmp_path / ".lock").read_text().startswith(f"process {os.getpid()} on ")


def test_uncreatable_directory_raises_input_error(tmp_path):
    (tmp_path / "file").touch()
    with (
        pytest.raises(InputError, match="cannot write"),
        directory_lock.lock_directory(SerialCommunicator(), tmp_path / "file/x"),
    ):
        pass
