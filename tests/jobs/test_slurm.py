"""Every job template under a real SLURM, which `make test-slurm` starts."""

import os
import shutil
import subprocess
import sys

import pytest

from mpidyn import JOBS
from mpidyn.storage import checkpoint
from tests.parallel.ranks import ENVIRONMENT
from tests.pipeline.interrupted_run import (
    STOPPED,
    UNREACHABLE_DRAW_COUNT,
    build_arguments,
    read_state_bytes,
    run_fit,
    wait_until,
)
from tests.pipeline.small_inputs import EXAMPLE, format_small_options

pytestmark = [
    pytest.mark.skipif("MPIDYN_TEST_SLURM" not in os.environ, reason="run `make test-slurm`"),
    pytest.mark.timeout(900),
]
SMALL_OPTIONS = format_small_options()


@pytest.fixture(autouse=True)
def enter_project_directory(tmp_path, monkeypatch):
    (tmp_path / ".venv").symlink_to(sys.prefix)
    monkeypatch.chdir(tmp_path)
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    # Every node's ranks share this machine's cores, though none of them can tell.
    monkeypatch.setenv("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")


def run_slurm_command(*arguments):
    return subprocess.check_output(list(map(str, arguments)), text=True)


def submit_job(directory, template, flags, *arguments):
    """The job's record and the output of all jobs, once the queue is empty."""
    job = run_slurm_command(
        "sbatch", "--parsable", *flags, JOBS / f"{template}.sbatch", *arguments
    ).strip()
    wait_until(lambda: not run_slurm_command("squeue", "--noheader"), timeout=800, interval=0.5)
    output = "".join(path.read_text() for path in sorted(directory.glob("slurm-*.out")))
    print(output)
    return run_slurm_command("scontrol", "show", "job", job), output


def test_mpi_check_template_completes(tmp_path):
    record, output = submit_job(tmp_path, "mpi-check", [], EXAMPLE, *SMALL_OPTIONS)
    assert "ExitCode=0:0" in record
    assert "4 ranks on 2 hosts (node1: 2, node2: 2)" in output


def test_one_node_template_completes(tmp_path):
    record, output = submit_job(tmp_path, "one-node", [], EXAMPLE, *SMALL_OPTIONS)
    assert "ExitCode=0:0" in record
    assert "16 ranks on 1 host" in output and "Converged" in output


def test_many_nodes_template_completes(tmp_path):
    rank_count = os.environ.get("MPIDYN_RANKS", "4")  # the template's 256 need 20 GiB
    flags = ["--nodes=2", f"--ntasks={rank_count}"]
    record, output = submit_job(tmp_path, "many-nodes", flags, *build_arguments("many", 50))
    assert "ExitCode=3:0" in record
    assert f"{rank_count} ranks on 2 hosts" in output
    run_fit(1, *build_arguments("one", 50))
    assert read_state_bytes(tmp_path / "many") == read_state_bytes(tmp_path / "one")


def test_array_template_completes(tmp_path):
    for name in ("first", "second one"):
        shutil.copy(EXAMPLE, f"{name}.toml")
    _, output = submit_job(tmp_path, "array", [], "first.toml", "second one.toml")
    assert output.count("The job has") == output.count("Converged") == 2
    assert (tmp_path / "runs/second one/posterior.h5").exists()


def test_mocks_template_completes(tmp_path):
    record, _ = submit_job(tmp_path, "mocks", ["--ntasks=3"], EXAMPLE, "--count=4", *SMALL_OPTIONS)
    assert "ExitCode=0:0" in record
    assert len(list(tmp_path.glob("mocks/*/*/stars.fits"))) == 4


def test_requeue_at_the_time_limit_gives_the_uninterrupted_draws(tmp_path):
    run_fit(1, *build_arguments("compiled", 8))
    run_fit(
        1, *build_arguments("straight", UNREACHABLE_DRAW_COUNT), "--max-time=25", status=STOPPED
    )
    draws = checkpoint.read_latest_checkpoint(tmp_path / "straight").draws.points.shape[1]
    # A minute is SLURM's shortest limit, so the job's first start idles most of it away.
    (tmp_path / "idle").write_text("unset BASH_ENV; [[ $SLURM_RESTART_COUNT ]] || sleep 42")
    flags = ["--ntasks=2", "--time=1", f"--export=ALL,BASH_ENV={tmp_path / 'idle'}"]
    record, output = submit_job(
        tmp_path, "requeue", flags, *build_arguments("queued", draws), "--fresh"
    )
    assert "ExitCode=3:0" in record and "Restarts=0" not in record
    assert "Stopped by the job's time limit" in output and "Resuming" in output
    assert read_state_bytes(tmp_path / "queued") == read_state_bytes(tmp_path / "straight")


def test_usr1_to_the_batch_shell_checkpoints_and_requeues(tmp_path):
    template, log_path = JOBS / "requeue.sbatch", tmp_path / "queued/run.log"
    job = run_slurm_command(
        "sbatch",
        "--parsable",
        "--ntasks=2",
        template,
        *build_arguments("queued", UNREACHABLE_DRAW_COUNT),
    ).strip()

    def wait_for_log(text, count=1):
        wait_until(
            lambda: log_path.exists() and log_path.read_text().count(text) >= count, 300, 0.2
        )

    wait_for_log("Sampling")
    run_slurm_command("scancel", "--batch", "--signal=USR1", job)
    wait_for_log("Resuming")
    run_slurm_command("scancel", job)
    wait_until(lambda: not run_slurm_command("squeue", "--noheader"), interval=0.5)
    assert log_path.read_text().count("Stopped by signal") == 2
    record = run_slurm_command("scontrol", "show", "job", job)
    assert "JobState=CANCELLED" in record and "Restarts=1" in record


def test_requeue_does_not_loop_on_an_error(tmp_path):
    record, output = submit_job(tmp_path, "requeue", [], "missing.toml")
    assert "ExitCode=2:0" in record and "Restarts=0" in record
    assert output.count("missing.toml") == 1


def test_launcher_without_mpi_is_explained():
    command = ["srun", "--mpi=none", "--ntasks=3", sys.executable, "-m", "mpidyn.run"]
    job = subprocess.run(command, capture_output=True, text=True, check=False)
    assert job.returncode == 2
    assert job.stderr.count("started 3 processes") == 1
