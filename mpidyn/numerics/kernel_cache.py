"""Compiled kernels on disk, shared safely by hundreds of ranks.

numba's `cache=True` keeps an index beside numbered files, which concurrent compilers can leave
pointing at the wrong code, and it imports the whole compiler and scipy to load an entry. A cache
locator changes neither. Here an entry is one checksummed file, named by the kernel's digest and
written by an atomic rename. One process compiles a missing entry while the others wait for it.
"""

import hashlib
import os
import pickle
import re
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core import serialize, sigutils
from numba.core.caching import CompileResultCacheImpl
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from platformdirs import user_cache_dir

from mpidyn.numerics.kernel_digest import compute_kernel_digest
from mpidyn.runtime.atomic_write import replace_atomically
from mpidyn.runtime.file_lock import acquire_file_lock
from mpidyn.runtime.log import logger

_LOCK_TIMEOUT_SECONDS = 300.0  # after this wait for another compiler, a process compiles too
_DAY_SECONDS = 86400.0
_MAX_UNUSED_SECONDS = 30 * _DAY_SECONDS
# Entries, their locks and their temporary files. NUMBA_CACHE_DIR may hold other programs' files.
_CACHE_FILE_PATTERN = re.compile(r".+-[0-9a-f]{24}\.(kernel|lock|lock\.held)")
_CHECKSUM_SIZE = hashlib.sha256().digest_size


class _KernelSerializer(CompileResultCacheImpl):
    """numba's `reduce` and `rebuild` of a compiled function, without a cache locator."""

    def __init__(self) -> None:
        pass

    def reduce(self, compiled: Any) -> tuple[Any, ...]:
        """Omit the empty environments of numba's array functions, which no kernel reads.

        Unpickling one imports scipy.linalg, which adds 12 MiB to every rank.
        """
        *fields, environments = super().reduce(compiled)
        required = (e for e in environments if e.consts or "numba.np." not in e.globals["__name__"])
        return (*fields, tuple(required))


@cache
def find_cache_directory() -> Path | None:
    """Return the first writable of NUMBA_CACHE_DIR, the user's cache and a temporary directory."""
    for directory in filter(None, (os.environ.get("NUMBA_CACHE_DIR"), user_cache_dir("mpidyn"))):
        with suppress(OSError):
            return _create_writable_directory(Path(directory))
    with suppress(OSError):
        path = _create_writable_directory(Path(tempfile.gettempdir(), f"mpidyn-{os.getuid()}"))
        if path.lstat().st_uid == os.getuid():  # entries are code, so never another user's
            return path
    return None


def enable_disk_cache(dispatcher: Any) -> None:
    """Make `dispatcher.compile` load each signature from the cache, or compile and store it."""
    compile_uncached = dispatcher.compile

    @global_compiler_lock
    def compile_cached(signature: Any) -> Any:
        argument_types, return_type = sigutils.normalize_signature(signature)
        argument_types = tuple(argument_types)
        if argument_types in dispatcher.overloads or (directory := find_cache_directory()) is None:
            return compile_uncached(signature)
        digest = compute_kernel_digest(dispatcher, (argument_types, return_type))
        entry_path = directory / f"{dispatcher.__name__}-{digest[:24]}.kernel"
        if (payload := _read_entry(entry_path)) is None:
            _log_first_compilation()
            with _wait_for_other_compiler(entry_path.with_suffix(".lock")):
                if (payload := _read_entry(entry_path)) is None:
                    entry_point = compile_uncached(signature)
                    _write_entry(entry_path, dispatcher.overloads[argument_types])
                    return entry_point
        return _load_overload(dispatcher, payload)

    dispatcher.compile = compile_cached


@contextmanager
def _wait_for_other_compiler(lock_path: Path) -> Iterator[None]:
    """Hold the lock if it is free. Otherwise wait until it is, and continue without it.

    So if the entry cannot be stored, the waiting processes compile concurrently and not serially.
    """
    with ExitStack() as stack:
        with suppress(OSError):
            if not stack.enter_context(acquire_file_lock(lock_path, 0)):
                with acquire_file_lock(lock_path, _LOCK_TIMEOUT_SECONDS):
                    pass
        yield


def _load_overload(dispatcher: Any, payload: bytes) -> Any:
    context = dispatcher.targetctx
    # Compiled code needs only numba's runtime, and not the compiler's registries, unless it hashes.
    rtsys.initialize(context)
    if b"hashsecret" in payload:
        context.refresh()
    compiled = _KernelSerializer().rebuild(context, pickle.loads(payload))
    context.insert_user_function(compiled.entry_point, compiled.fndesc, [compiled.library])
    dispatcher.add_overload(compiled)
    return compiled.entry_point


def _read_entry(entry_path: Path) -> bytes | None:
    """The entry's payload, or None if it is missing or corrupt."""
    try:
        contents = entry_path.read_bytes()
    except OSError:
        return None
    with suppress(OSError):  # once a day, since hundreds of ranks may start at once
        if _get_age_seconds(entry_path) > _DAY_SECONDS:
            os.utime(entry_path)
    checksum, payload = contents[:_CHECKSUM_SIZE], contents[_CHECKSUM_SIZE:]
    return payload if hashlib.sha256(payload).digest() == checksum else None


def _write_entry(entry_path: Path, compiled: Any) -> None:
    if compiled.library.has_dynamic_globals:
        message = f"{compiled.fndesc.qualname} embeds a memory address, and cannot be cached"
        warnings.warn(message, stacklevel=1)
        return
    payload = serialize.dumps(_KernelSerializer().reduce(compiled))
    _prune_entries(entry_path.parent)
    # A full quota only makes the next run compile again.
    with suppress(OSError), replace_atomically(entry_path) as temporary_path:
        temporary_path.write_bytes(hashlib.sha256(payload).digest() + payload)


def _create_writable_directory(path: Path) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=path).close()
    return path


@cache
def _prune_entries(directory: Path) -> None:
    """Runs once in each process that adds to the cache, so that a warm start pays nothing."""
    for path in directory.iterdir():
        with suppress(OSError):  # another process may be pruning too
            is_cache_file = _CACHE_FILE_PATTERN.fullmatch(path.name)
            if is_cache_file and _get_age_seconds(path) > _MAX_UNUSED_SECONDS:
                path.unlink()


def _get_age_seconds(path: Path) -> float:
    return time.time() - path.stat().st_mtime


@cache
def _log_first_compilation() -> None:
    logger.info("Compiling kernels; later runs reuse them")
