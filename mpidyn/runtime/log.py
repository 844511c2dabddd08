"""The package's logger, and the handler that writes one run's messages to console and file."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TextIO

from mpidyn.errors import format_error
from mpidyn.runtime.progress_bar import ProgressBar, is_output_a_terminal

PROGRESS = logging.INFO - 1  # the level of a message that the next one supersedes
MIN_PROGRESS_INTERVAL, MAX_PROGRESS_INTERVAL = 5.0, 60.0  # seconds between logged progress lines

logger = logging.getLogger("mpidyn")
logger.setLevel(PROGRESS)
logger.propagate = False

# An auxiliary fit may run on a thread of the root rank, while the main log is in use.
_auxiliary_log: ContextVar[RunLog | None] = ContextVar("auxiliary_log", default=None)


def log_text(text: str) -> None:
    """Log `text`, such as a table, without the elapsed time."""
    logger.info(text, extra={"verbatim": True})


def log_progress(message: str, fraction: float | None = None) -> None:
    logger.log(PROGRESS, message, extra={"fraction": fraction})


class RunLog(logging.Handler):
    """Prefixes the elapsed time, rate-limits progress, and buffers lines until `open_file`."""

    def __init__(self, console: bool) -> None:
        super().__init__()
        self._console = console
        self._bar = ProgressBar() if console and is_output_a_terminal() else None
        self._file: TextIO | None = None
        self._buffer: list[str] = []
        self._start_time = self._last_line_time = time.monotonic()

    def open_file(self, path: Path) -> None:
        """Append all past and future lines to `path`."""
        self._file = path.open("a", encoding="utf-8", buffering=1)
        self._file.writelines([time.strftime("==== %Y-%m-%d %H:%M:%S %Z\n"), *self._buffer])

    def emit(self, record: logging.LogRecord) -> None:
        line, now = record.getMessage(), time.monotonic()
        elapsed, is_progress = now - self._start_time, record.levelno == PROGRESS
        if is_progress:
            if self._bar:
                self._bar.show_progress(line, getattr(record, "fraction", None))
            interval = max(MIN_PROGRESS_INTERVAL, min(elapsed / 20, MAX_PROGRESS_INTERVAL))
            if now - self._last_line_time < interval:
                return
        if not hasattr(record, "verbatim"):
            line, self._last_line_time = f"[{elapsed:7.1f} s] {line}", now
        if self._console and not (is_progress and self._bar):
            if self._bar:
                self._bar.clear_line()
            print(line, flush=True)
        (self._file.write if self._file else self._buffer.append)(line + "\n")

    def finish_run(self, error: BaseException | None) -> None:
        """Record the `error` that ended the run, if any, and close the file."""
        if self._bar:
            self._bar.clear_line()
        if self._file:
            with suppress(OSError), self._file:  # a full disk must not mask `error`
                if error:
                    self._file.write(format_error(error) + "\n")


@contextmanager
def open_run_log(console: bool, auxiliary: bool = False) -> Iterator[RunLog]:
    """Attach a RunLog to the logger. An `auxiliary` one captures this context's messages."""
    log, error = RunLog(console), None
    scope = log if auxiliary else None
    log.addFilter(lambda _: _auxiliary_log.get() is scope)
    logger.addHandler(log)
    try:
        with _auxiliary_log.set(scope):
            yield log
    except BaseException as raised:
        error = raised
        raise
    finally:
        logger.removeHandler(log)
        log.finish_run(error)


def format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
