"""An inter-process lock that is released when its holder dies, on any file system."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

_POLL_SECONDS = 0.1
_LEASE_SECONDS = 5.0
_ENOTSUPP = 524  # a Linux kernel code that Cray DVS returns; the errno module has no name for it
_FLOCK_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL, _ENOTSUPP)


@contextmanager
def acquire_file_lock(path: Path, timeout_seconds: float) -> Iterator[bool]:
    """Acquire an exclusive lock on `path`. Yield True on success, or False after the timeout.

    Where flock is unsupported, the lock is a lease on PATH.held, which its holder renews.
    filelock's own fallback covers only ENOSYS, and never expires if the holder's host is another.
    """
    import filelock  # worker ranks take no lock on a warm start

    with ExitStack() as stack:
        try:
            try:
                lock = filelock.FileLock(path, fallback_to_soft=False, preserve_lock_file=True)
                stack.enter_context(lock.acquire(timeout_seconds, _POLL_SECONDS))
            except OSError as error:
                if error.errno not in _FLOCK_UNSUPPORTED:
                    raise
                lease = filelock.SoftFileLease(f"{path}.held", lease_duration=_LEASE_SECONDS)
                # A dead holder's lease must be observed for its whole duration before it expires.
                lease_timeout = max(timeout_seconds, 1.5 * _LEASE_SECONDS)
                stack.enter_context(lease.acquire(lease_timeout, _POLL_SECONDS))
        except filelock.Timeout:
            acquired = False
        else:
            acquired = True
        yield acquired
