"""Matrix products whose bits do not depend on the machine's number of cores."""

from contextlib import AbstractContextManager

from threadpoolctl import threadpool_limits


def limit_blas_threads() -> AbstractContextManager[object]:
    """For the Python API, where NumPy may have started its thread pool before mpidyn loaded."""
    return threadpool_limits(1, user_api="blas")
