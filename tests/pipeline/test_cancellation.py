"""A stop request ends a computation that would never end, and changes no draw."""

import os
import signal
from types import SimpleNamespace

import numpy as np
import pytest

import mpidyn
from mpidyn.inference.ensemble import EnsembleSampler
from mpidyn.interfaces.communicator import StepCancelled
from mpidyn.interfaces.result import Outcome
from mpidyn.pipeline.model_settings import read_settings
from mpidyn.runtime import stop_monitor
from mpidyn.storage import checkpoint
from tests.parallel import ranks
from tests.pipeline.interrupted_run import STOPPED, build_arguments, read_state_bytes, read_until
from tests.pipeline.stalled_run import STALLED

SAMPLER = "mpidyn.inference.independence.sampler.IndependenceSampler"
DRAW_COUNT = 512
WATCHDOG_MESSAGE = "during a computation"


def fit_in_process(output_directory, sampler="gibbs", **keywords):
    """The same fit as the command line of `build_arguments`."""
    input_path, _, _, *arguments = build_arguments(output_directory, DRAW_COUNT, sampler=sampler)
    overrides = [text.removeprefix("--set=") for text in arguments if text != "--set"]
    return mpidyn.fit(
        read_settings(input_path, overrides), output_directory, quiet=True, **keywords
    )


@pytest.fixture(scope="module")
def expected_bits(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("uninterrupted")
    fit_in_process(output_directory)
    return read_state_bytes(output_directory)


def stop_stalled_run(rank_count, stall, signal_number, *arguments):
    job = ranks.start_job(rank_count, "-m", "tests.pipeline.stalled_run", *stall, *arguments)
    try:
        assert read_until(job, STALLED)
    finally:
        job.send_signal(signal_number)
        status, output = ranks.wait_for_job(job, 60)
    assert status == STOPPED, output
    assert output.count(f"Stopped by signal {signal_number.name[3:]}") == 1, output
    assert "Traceback" not in output
    return output


def cancel_on_last_rank(communicator):
    with communicator.cancel_when(lambda: False):
        assert (
            communicator.allreduce_exact_sum(np.ones((1, 2, 3))).tolist()
            == [[communicator.size] * 3] * 2
        )
    with (
        communicator.cancel_when(lambda: communicator.rank == communicator.size - 1),
        pytest.raises(StepCancelled),
    ):
        communicator.allreduce_exact_sum(
            np.ones((int(communicator.is_root), 2))
        )  # the last rank has no block
    assert communicator.allreduce_exact_sum(np.ones((1, 1))) == communicator.size


def test_one_rank_cancels_the_sum_on_all_ranks():
    ranks.assert_passes_on_ranks(3, cancel_on_last_rank)


@pytest.mark.parametrize("flags", [[], ["--pool"]])
def test_endless_sampling_step_is_rolled_back(expected_bits, tmp_path, flags):
    stall = f"{SAMPLER}.run_sampling_step", 2, "sums"
    stop_stalled_run(2, stall, signal.SIGUSR1, *build_arguments(tmp_path, 10**6), *flags)
    assert checkpoint.read_latest_checkpoint(tmp_path).state.is_sampling
    fit_in_process(tmp_path)
    assert read_state_bytes(tmp_path) == expected_bits


def test_watchdog_checkpoints_the_state_before_a_blocked_step(expected_bits, tmp_path):
    stall = f"{SAMPLER}.run_warmup_step", 3, "native"
    output = stop_stalled_run(2, stall, signal.SIGTERM, *build_arguments(tmp_path, DRAW_COUNT))
    assert WATCHDOG_MESSAGE in output
    assert checkpoint.read_latest_checkpoint(tmp_path).state.step == 3
    fit_in_process(tmp_path)
    assert read_state_bytes(tmp_path) == expected_bits


@pytest.mark.parametrize(
    ("rank_count", "method"), [(0, "fit_input.prepare_stars"), (2, "evaluation.check_and_report")]
)
def test_watchdog_ends_blocked_setup_and_report(expected_bits, tmp_path, rank_count, method):
    stall = f"mpidyn.pipeline.{method}", 0, "native"
    stop_stalled_run(rank_count, stall, signal.SIGINT, *build_arguments(tmp_path, DRAW_COUNT))
    fit_in_process(tmp_path)
    assert read_state_bytes(tmp_path) == expected_bits


@pytest.mark.parametrize(
    ("command", "signal_number"), [("run", signal.SIGUSR1), ("mock", signal.SIGTERM)]
)
def test_signal_during_the_first_imports_is_deferred(tmp_path, command, signal_number):
    # The import of argparse precedes the installation of the handlers; that of mpi4py never ends.
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys, time\n"
        "def send_signal(event, arguments):\n"
        "    if event == 'import' and arguments[0] == 'argparse':\n"
        f"        os.kill(os.getpid(), {int(signal_number)})\n"
        "    if event == 'import' and arguments[0] == 'mpi4py':\n"
        "        time.sleep(600)\n"
        "sys.addaudithook(send_signal)\n"
    )
    environment = {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ranks.ROOT}"}
    status, output = ranks.run_job(0, "-m", f"mpidyn.{command}", "input.toml", env=environment)
    assert status == STOPPED, output


@pytest.mark.parametrize("trigger", ["signal", "max_time"])
def test_python_fit_cancels_a_step_without_a_watchdog(tmp_path, monkeypatch, capsys, trigger):
    original, clock = EnsembleSampler.run_warmup_step, SimpleNamespace(monotonic=lambda: 0.0)
    monkeypatch.setattr(stop_monitor, "time", clock)

    def stall_second_burn_in_step(self, state):
        if not len(state.tuning.get("history", ())):
            return original(self, state)
        if trigger == "signal":
            signal.raise_signal(signal.SIGTERM)
        else:
            clock.monotonic = lambda: 100.0
        while True:
            original(self, state)

    monkeypatch.setattr(EnsembleSampler, "run_warmup_step", stall_second_burn_in_step)
    monkeypatch.setattr(
        stop_monitor.Watchdog, "start_monitoring", lambda _: pytest.fail("watchdog started")
    )
    assert fit_in_process(tmp_path, "ensemble", max_time=50).outcome is Outcome.UNFINISHED
    assert len(checkpoint.read_latest_checkpoint(tmp_path).state.tuning["history"]) == 1
    assert capsys.readouterr() == ("", "")
