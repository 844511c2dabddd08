"""`python -m tests.pipeline.stalled_run METHOD CALL_COUNT KIND ARGUMENTS...`

Run `mpidyn.run`, but never return from the call to METHOD that follows CALL_COUNT complete ones.
KIND is "sums" to evaluate the likelihood in an endless loop, or "native" to block in C code.
"""

import ctypes
import pkgutil
import sys
from itertools import count

from mpidyn.cli import run
from mpidyn.parallel.launch import limit_library_threads

STALLED = "The method is stalled"


def block_in_native_code():
    """Deadlock without the GIL. As in a kernel, Python's signal handlers cannot run."""
    mutex = ctypes.create_string_buffer(128)
    for _ in range(2):
        ctypes.CDLL(None).pthread_mutex_lock(mutex)


def stall_method(method_path, call_count, kind):
    owner_path, _, name = method_path.rpartition(".")
    owner, calls = pkgutil.resolve_name(owner_path), count()
    original = getattr(owner, name)

    def call_or_stall(*arguments):
        if next(calls) < call_count:
            return original(*arguments)
        print(STALLED, flush=True)
        if kind == "native":
            block_in_native_code()
        while True:
            original(*arguments)

    setattr(owner, name, call_or_stall)


if __name__ == "__main__":
    limit_library_threads()
    method_path, call_count, kind, *sys.argv[1:] = sys.argv[1:]
    stall_method(method_path, int(call_count), kind)
    run.main()
