"""Decide when to stop or checkpoint, from signals, --max-time and SLURM's time limit."""

import atexit
import math
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from mpidyn.runtime.time_limit import get_slurm_time_left
from mpidyn.runtime.watchdog import Watchdog

STOP_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
_MARGIN_FACTOR = 2  # multiplies the longest recent step plus the longest checkpoint
_STEP_HISTORY_LENGTH = 64  # bounded, so that slow set-up steps leave the margin
_SLURM_RESERVE_SECONDS = 10.0  # for the ranks to exit and the job script to requeue itself


class StopCollectives(Protocol):
    """The collective operations with which the ranks agree on a stop."""

    def allreduce_max(self, values: Sequence[float]) -> list[float]: ...
    def run_on_root[T](self, function: Callable[[], T], /) -> T: ...


class StopDecision(NamedTuple):
    """Identical on every rank."""

    stop_reason: str | None  # the reason, or None to continue
    is_checkpoint_due: bool  # always true on a stop


class StopMonitor:
    """Monitors signals and time limits. A run stops at the first of three opportunities:

    - between two steps, by `decide_stop`;
    - at the next likelihood sum within a step, by `is_stop_requested`;
    - in a command, when the `Watchdog` ends the process.
    """

    def __init__(self, max_time: float | None = None) -> None:
        self._save_time = self._step_start_time = time.monotonic()
        self._deadline = self._save_time + (max_time or math.inf)
        self._limit_name = "--max-time"
        self._signal = 0
        self._has_started = False
        self._step_seconds = deque([0.0], maxlen=_STEP_HISTORY_LENGTH)
        self._max_save_seconds = 0.0
        # False until a step completes in time: a run always advances, however short its limit.
        self._deadline_enforced = False
        self._write_lock = threading.Lock()
        self._pending_checkpoint: Callable[[], None] | None = None

    @contextmanager
    def handle_signals(self) -> Iterator[None]:
        """In this context, USR1, TERM and INT only request a stop, even when repeated."""
        is_main_thread = threading.current_thread() is threading.main_thread()
        signals = STOP_SIGNALS if is_main_thread else ()
        previous = {number: signal.signal(number, self._record_signal) for number in signals}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def install_handlers(self) -> None:
        """For commands only: handle the signals until the process exits, and start a watchdog."""
        callbacks = self._record_signal, self._get_stop_reason, self._write_pending_checkpoint
        Watchdog(*callbacks, self._write_lock).start_monitoring()
        for number in STOP_SIGNALS:
            signal.signal(number, self._record_signal)
            # Python drops its handlers as it exits, and a late signal would change the status.
            atexit.register(signal.signal, number, signal.SIG_IGN)
        unblock_signals()

    def is_stop_requested(self) -> bool:
        """Whether this rank requests that the current step be abandoned. Not collective."""
        return self._get_stop_reason() is not None

    def set_pending_checkpoint(self, write_checkpoint: Callable[[], None] | None) -> None:
        """Register the function, not collective, that the watchdog calls to save the last state."""
        self._pending_checkpoint = write_checkpoint

    def query_time_limit(self, communicator: StopCollectives) -> float | None:
        """Apply SLURM's time limit. Return the seconds left, or None if unlimited. Collective."""
        left = communicator.run_on_root(get_slurm_time_left)
        deadline = time.monotonic() + left - min(_SLURM_RESERVE_SECONDS, left / 4)
        if math.isfinite(left) and deadline < self._deadline:
            self._deadline, self._limit_name = deadline, "the job's time limit"
        return left if math.isfinite(left) else None

    def decide_stop(
        self, communicator: StopCollectives, interval: float = math.inf
    ) -> StopDecision:
        """Call between steps. Checkpoints are due every `interval` seconds. Collective."""
        now = time.monotonic()
        if self._has_started:
            self._step_seconds.append(now - self._step_start_time)
        self._step_start_time, self._has_started = now, True
        margin = _MARGIN_FACTOR * (max(self._step_seconds) + self._max_save_seconds)
        flags = self._signal, now + margin >= self._deadline, now - self._save_time >= interval
        signal_number, is_late, is_checkpoint_due = communicator.allreduce_max(flags)
        if signal_number:
            return StopDecision(_describe_signal(int(signal_number)), True)
        if is_late:
            return StopDecision(self._limit_name, True)
        self._deadline_enforced = True
        return StopDecision(None, bool(is_checkpoint_due))

    @contextmanager
    def time_checkpoint(self) -> Iterator[None]:
        """Measure a checkpoint's duration for the margin, and restart the checkpoint interval."""
        start = time.monotonic()
        with self._write_lock:
            self._pending_checkpoint = None
            yield
        self._save_time = time.monotonic()
        self._max_save_seconds = max(self._max_save_seconds, self._save_time - start)
        self._step_start_time += self._save_time - start

    def _record_signal(self, number: int, _: object = None) -> None:
        if number in STOP_SIGNALS:  # the watchdog also receives the signals that libraries handle
            self._signal = number

    def _get_stop_reason(self) -> str | None:
        if self._signal:
            return _describe_signal(self._signal)
        cancel_time = self._deadline - _MARGIN_FACTOR * self._max_save_seconds
        is_late = self._deadline_enforced and time.monotonic() >= cancel_time
        return self._limit_name if is_late else None

    def _write_pending_checkpoint(self) -> None:
        with self._write_lock:
            if write_checkpoint := self._pending_checkpoint:
                write_checkpoint()


def unblock_signals() -> None:
    """Deliver the signals that `mpidyn/__init__.py` blocked at the start of a command."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def _describe_signal(number: int) -> str:
    return f"signal {signal.Signals(number).name.removeprefix('SIG')}"
