"""Signals and exit statuses of the job templates, with stubs for mpirun and scontrol."""

import os
import signal
import subprocess

import pytest

from mpidyn import JOBS

TEMPLATES = sorted(path.name for path in JOBS.glob("*.sbatch"))
WAIT = "echo started; while :; do sleep 0.05; done"
LAUNCHERS = {
    "running": f"trap 'echo checkpointed; exit 75' USR1; {WAIT}",
    "killed_before_python_starts": WAIT,
    "loses_first_signal": f"trap \"trap 'echo checkpointed; exit 75' USR1\" USR1; {WAIT}",
}


def run_template(directory, template, launcher, signal_number=None):
    """Return the exit status and the output. The signal is sent to the batch shell only."""
    stub_directory = directory / ".venv/bin"
    stub_directory.mkdir(parents=True)
    for name, script in {"mpirun": launcher, "scontrol": 'echo scontrol "$@"'}.items():
        (stub_directory / name).write_text(f"#!/bin/bash\n{script}\n")
        (stub_directory / name).chmod(0o755)
    variables = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "2", "SLURM_ARRAY_TASK_ID": "1"}
    job = subprocess.Popen(
        ["bash", JOBS / template, "input.toml"],
        cwd=directory,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        if signal_number:
            assert job.stdout.readline() == "started\n"
            job.send_signal(signal_number)
        output, _ = job.communicate(timeout=60)
    except BaseException:
        os.killpg(job.pid, signal.SIGKILL)
        raise
    return job.returncode, output


@pytest.mark.parametrize("template", TEMPLATES)
def test_usr1_before_python_starts_gives_status_75(tmp_path, template):
    launcher = LAUNCHERS["killed_before_python_starts"]
    assert run_template(tmp_path, template, launcher, signal.SIGUSR1)[0] == 75


@pytest.mark.parametrize("template", TEMPLATES)
def test_term_is_forwarded_as_usr1_and_never_requeues(tmp_path, template):
    result = run_template(tmp_path, template, LAUNCHERS["running"], signal.SIGTERM)
    assert result == (75, "checkpointed\n")


def test_usr1_is_repeated_until_the_checkpoint_and_then_requeues(tmp_path):
    launcher = LAUNCHERS["loses_first_signal"]
    result = run_template(tmp_path, "requeue.sbatch", launcher, signal.SIGUSR1)
    assert result == (75, "checkpointed\nscontrol requeue 7\n")


@pytest.mark.parametrize("status", [0, 1, 2, 3, 4, 75, 137])
def test_status_is_preserved_and_only_75_requeues(tmp_path, status):
    expected_output = "scontrol requeue 7\n" if status == 75 else ""
    assert run_template(tmp_path, "requeue.sbatch", f"exit {status}") == (status, expected_output)
