import os
import signal
from importlib.metadata import distributions

import pytest

from mpidyn.errors import InputError
from tests.parallel.ranks import run_job, run_on_ranks


def raise_on_ranks(communicator, failure_kind, ranks):
    def raise_failure():
        if failure_kind == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        raise (InputError if failure_kind == "input" else ZeroDivisionError)("the star is missing")

    if ranks == "run_on_root":
        communicator.run_on_root(raise_failure)
    if str(communicator.rank) in ranks:
        raise_failure()
    communicator.allreduce_max([0.0])


@pytest.mark.parametrize("ranks", ["run_on_root", "012", "12", "0"])
def test_input_error_on_any_ranks_prints_one_message(ranks):
    status, output = run_on_ranks(3, raise_on_ranks, "input", ranks, timeout=60)
    assert status == 2
    assert output.count("error: the star is missing") == 1
    assert "Traceback" not in output


@pytest.mark.parametrize(("ranks", "prefix"), [("1", "on rank 1 of 2"), ("run_on_root", "")])
def test_exception_ends_the_job_with_its_traceback(ranks, prefix):
    status, output = run_on_ranks(2, raise_on_ranks, "bug", ranks, timeout=60)
    assert status == 1
    assert output.count("ZeroDivisionError: the star is missing") == 1
    assert prefix in output


def test_killed_rank_ends_the_job():
    status, _ = run_on_ranks(2, raise_on_ranks, "kill", "1", timeout=60)
    assert status not in (0, 2, 3, 75)


def return_stopped_status(communicator):
    return 75 if communicator.is_root else 0


def test_job_exits_with_the_root_rank_status():
    assert run_on_ranks(2, return_stopped_status)[0] == 75


def test_mismatched_launcher_is_reported_once():
    def run_as_slurm_task(rank):
        return run_on_ranks(
            0, return_stopped_status, env={"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": rank}
        )

    status, output = run_as_slurm_task("0")
    assert status == 2
    assert "started 2 processes" in output and "--mpi" in output
    assert run_as_slurm_task("1") == (2, "")


@pytest.mark.skipif(not any(distributions(name="mpich")), reason="needs the MPICH wheel")
def test_pmix_launcher_with_the_mpich_wheel_is_explained_before_mpi_init():
    environment = {"PMIX_RANK": "0", "PMIX_NAMESPACE": "job", "OMPI_COMM_WORLD_SIZE": "2"}
    status, output = run_on_ranks(0, return_stopped_status, env=environment)
    assert status == 2
    assert ".venv/bin/mpirun" in output and "unsupported PMI" not in output


def test_interactive_slurm_step_is_not_a_mismatched_launcher():
    env = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PTY_PORT": "1"}
    assert run_on_ranks(0, return_stopped_status, env=env)[0] == 75


def test_without_an_mpi_library_both_remedies_are_named():
    # What mpi4py's loader raises is an ImportError or a RuntimeError, by failure_kind it was built.
    program = "import sys; sys.modules['mpi4py.MPI'] = None\n" * is_built_for_one_mpi()
    program += "from mpidyn.parallel.failure import run_command; run_command(print)"
    status, output = run_job(0, "-c", program, env={"MPI4PY_LIBMPI": "/no/such/libmpi.so"})
    assert status == 2
    assert "pip install mpich" in output and "MPI=site" in output
    assert "Traceback" not in output


def is_built_for_one_mpi():
    from importlib.util import find_spec

    return find_spec("mpi4py._mpiabi") is None
