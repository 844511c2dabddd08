"""Exceptions that are reported in one message, without a traceback."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(Exception):
    """Bad input. The message names the file, the key or row, and the remedy (exit status 2)."""


class ServiceError(Exception):
    """An archive could not be reached, or failed to answer a query (exit status 1)."""


class TaskError(Exception):
    """A task failed on the pool. The message holds the worker's formatted error."""


def format_error(error: BaseException) -> str:
    """Return one message for an error that the user can correct, and otherwise a traceback."""
    if isinstance(error, OSError) and error.filename:
        return f"error: {error.filename}: {error.strerror}"
    if isinstance(error, InputError | TaskError):
        return f"error: {error}"
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    return "".join(traceback.format_exception(error)).rstrip()


@contextmanager
def prefix_input_errors(prefix: str) -> Iterator[None]:
    """Re-raise an InputError with `prefix`, which names the input that it concerns."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix}: {error}") from None
