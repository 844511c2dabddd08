import time

import pytest

from mpidyn.errors import InputError
from mpidyn.parallel import task_pool
from mpidyn.parallel.task_pool import run_with_pool
from tests.parallel.ranks import assert_passes_on_ranks, run_on_ranks


def compute_square(rank, number):
    if number == "input":
        raise InputError("no such star")
    if number == "unpicklable":
        return (value for value in ())
    time.sleep(0.05)
    return number**2, rank


def check_repeated_maps(communicator, max_size_with_working_root):
    task_pool._MAX_SIZE_WITH_WORKING_ROOT = int(max_size_with_working_root)
    first_rank = int(communicator.size > int(max_size_with_working_root))

    def submit_tasks(pool):
        assert pool.size == communicator.size - first_rank
        for task_count in (1, 0, 12):
            results = {}
            assert pool.map(compute_square, range(task_count), results.__setitem__)
            assert {k: v[0] for k, v in results.items()} == {k: k**2 for k in range(task_count)}
        assert {rank for _, rank in results.values()} == set(range(first_rank, communicator.size))

        results = {}
        assert not pool.map(
            compute_square, range(100), results.__setitem__, lambda: len(results) >= 5
        )
        assert sorted(results) == list(range(len(results)))
        assert 5 <= len(results) <= 4 + pool.size
        return "result"

    for _ in range(2):
        assert run_with_pool(communicator, submit_tasks, communicator.rank) == "result"
    assert communicator.allreduce_max([communicator.rank]) == [communicator.size - 1]


@pytest.mark.parametrize(("rank_count", "max_size_with_working_root"), [(1, 16), (3, 16), (3, 2)])
def test_ranks_run_tasks_stop_early_and_return(rank_count, max_size_with_working_root):
    assert_passes_on_ranks(rank_count, check_repeated_maps, max_size_with_working_root)


def sleep_for(_, seconds):
    time.sleep(seconds)


def check_idle_cpu_time(communicator):
    def submit_tasks(pool):
        time.sleep(0.5)
        pool.map(sleep_for, [0.4] * 4, lambda *_: None)

    start_time = time.process_time()
    run_with_pool(communicator, submit_tasks)
    assert time.process_time() - start_time < 0.3  # of at least 1.3 s elapsed


def test_waiting_ranks_use_little_cpu_time():
    assert_passes_on_ranks(2, check_idle_cpu_time)


def run_failing_task(communicator, task, index):
    tasks = [1] * int(index) + [task, 2, 3]
    run_with_pool(communicator, lambda pool: pool.map(compute_square, tasks, lambda *_: None))


@pytest.mark.parametrize(
    ("rank_count", "task", "index", "expected_status", "message"),
    [
        (1, "bug", 0, 1, "task 0 failed"),
        (2, "bug", 1, 1, "TypeError"),
        (2, "input", 0, 2, "no such star"),
        (2, "input", 1, 2, "no such star"),
        (2, "unpicklable", 1, 1, "cannot pickle"),
    ],
)
def test_failed_task_ends_the_job_with_one_message(
    rank_count, task, index, expected_status, message
):
    status, output = run_on_ranks(rank_count, run_failing_task, task, index, timeout=60)
    assert status == expected_status
    assert output.count(message) == 1
