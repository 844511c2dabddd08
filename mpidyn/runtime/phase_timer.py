"""Measure the wall-clock time of each phase of a fit."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Self

from numba.core import event

PHASES = ("setup", "compilation", "warmup", "sampling", "checkpoints", "results", "report")
_COMPILER_EVENT = "numba:compiler_lock"


class PhaseTimer:
    """Wall-clock seconds by phase. Compiling, or loading kernels, counts in no other phase."""

    def __init__(self) -> None:
        self._seconds = dict.fromkeys(PHASES, 0.0)
        self._last_time = time.perf_counter()
        self._listener = event.TimingListener()
        self._last_compile_seconds = 0.0

    def __enter__(self) -> Self:
        event.register(_COMPILER_EVENT, self._listener)
        return self

    def __exit__(self, *_: object) -> None:
        event.unregister(_COMPILER_EVENT, self._listener)

    def record_phase(self, phase: str) -> None:
        """Add the time since the previous call to `phase`."""
        now, compile_seconds = time.perf_counter(), self._get_compile_seconds()
        new_compile_seconds = compile_seconds - self._last_compile_seconds
        self._seconds["compilation"] += new_compile_seconds
        self._seconds[phase] += now - self._last_time - new_compile_seconds
        self._last_time, self._last_compile_seconds = now, compile_seconds

    @contextmanager
    def pause_timing(self) -> Iterator[None]:
        """Exclude this context's time from every phase."""
        start, compile_seconds = time.perf_counter(), self._get_compile_seconds()
        yield
        self._last_time += time.perf_counter() - start
        self._last_compile_seconds += self._get_compile_seconds() - compile_seconds

    def _get_compile_seconds(self) -> float:
        return self._listener.duration if self._listener.done else 0.0

    def add_previous_timings(self, previous_seconds: Mapping[str, float]) -> None:
        """Add the timings from before a restart."""
        for phase in PHASES:
            self._seconds[phase] += previous_seconds.get(phase, 0.0)

    @property
    def seconds(self) -> dict[str, float]:
        return self._seconds | {"total": sum(self._seconds.values())}
