import os
from functools import partial

import pytest

from mpidyn.parallel.report_worker import ReportWorker
from tests.parallel.ranks import assert_passes_on_ranks


def check_report_worker(communicator):
    worker = ReportWorker(communicator)
    pids = communicator.mpi_comm.allgather(os.getpid())

    def run_on_root(function):
        return worker.compute_on_root(function).broadcast_result(lambda value: value)

    def run_task(task):
        with worker.submit_task(task) as wait_for_result:
            return wait_for_result()

    def raise_during_task():
        with worker.submit_task(partial(bytes, 10**7)):
            raise OSError("error on the root rank")

    with pytest.raises(OSError, match="error on the root rank"):
        run_on_root(raise_during_task)
    with pytest.raises(Exception, match="invalid literal"):
        run_on_root(partial(run_task, partial(int, "x")))
    assert run_on_root(lambda: "no task") == "no task"
    assert run_on_root(partial(run_task, os.getpid)) == pids[min(1, communicator.size - 1)]

    communicator.hosts = ["a", "b", "a"][: communicator.size]
    worker = ReportWorker(communicator)
    assert run_on_root(partial(run_task, os.getpid)) == pids[2 if communicator.size > 2 else 0]


@pytest.mark.parametrize("rank_count", [1, 2, 3])
def test_worker_is_on_the_root_host_and_is_released_after_errors(rank_count):
    assert_passes_on_ranks(rank_count, check_report_worker)
