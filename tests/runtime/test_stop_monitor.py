import math
import os
import signal
from types import SimpleNamespace

import pytest

from mpidyn.errors import InputError
from mpidyn.runtime import stop_monitor, time_limit
from mpidyn.runtime.stop_monitor import STOP_SIGNALS, StopMonitor
from mpidyn.runtime.time_limit import get_slurm_time_left, parse_duration

SINGLE_RANK = SimpleNamespace(allreduce_max=list, run_on_root=lambda function: function())


@pytest.fixture(name="clock")
def create_clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    clock.monotonic = clock.time = lambda: clock.now
    monkeypatch.setattr(stop_monitor, "time", clock)
    monkeypatch.setattr(time_limit, "time", clock)
    return clock


@pytest.fixture
def set_squeue_output(tmp_path, monkeypatch):
    def write_script(text):
        (tmp_path / "squeue").write_text(f"#!/bin/sh\necho {text}\n")
        (tmp_path / "squeue").chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.delenv("SLURM_JOB_END_TIME", raising=False)
    return write_script


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 90),
        ("1.5h", 5400),
        ("1h 30M", 5400),
        ("2:05", 125),
        ("1:30:00", 5400),
        ("1-2", 93600),
    ],
)
def test_durations_are_parsed_to_seconds(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "0", "-5", "soon", "1h30", "1:2:3:4", "nan"])
def test_invalid_durations_are_rejected(text):
    with pytest.raises(InputError, match="--max-time"):
        parse_duration(text)


@pytest.mark.parametrize("number", STOP_SIGNALS)
def test_repeated_signal_only_requests_a_stop(number):
    monitor, previous = StopMonitor(), signal.getsignal(number)
    with monitor.handle_signals():
        assert monitor.decide_stop(SINGLE_RANK) == (None, False)
        for _ in range(3):
            os.kill(os.getpid(), number)
        assert monitor.decide_stop(SINGLE_RANK) == (f"signal {number.name[3:]}", True)
    assert signal.getsignal(number) == previous


@pytest.mark.parametrize(("step", "save"), [(0.1, 0.1), (20, 1), (1, 40)])
def test_last_checkpoint_ends_before_the_time_limit(clock, set_squeue_output, step, save):
    set_squeue_output("10:00")
    monitor, saves = StopMonitor(), []
    assert monitor.query_time_limit(SINGLE_RANK) == 600
    decision = monitor.decide_stop(SINGLE_RANK)
    while not decision.stop_reason:
        clock.now += step
        decision = monitor.decide_stop(SINGLE_RANK, 100)
        if decision.is_checkpoint_due:
            saves.append(clock.now)
            with monitor.time_checkpoint():
                clock.now += save
    assert decision.stop_reason == "the job's time limit"
    assert 589 - 2 * (step + save) < clock.now <= 590
    assert saves[:2] == pytest.approx([100, 200 + save], abs=step * 2)


def test_time_left_falls_back_to_the_environment_without_squeue(
    clock, set_squeue_output, monkeypatch
):
    assert get_slurm_time_left() == math.inf
    set_squeue_output("UNLIMITED")
    assert get_slurm_time_left() == math.inf
    monkeypatch.setenv("SLURM_JOB_END_TIME", "50")
    assert get_slurm_time_left() == 50
