"""No interruption changes a draw. `make test-kills` and `make test-ranks` go much further."""

import os
import re
import signal
import time
from collections import Counter
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest

from mpidyn.storage import checkpoint
from tests.parallel.ranks import kill_job, list_descendants, wait_for_job
from tests.pipeline.interrupted_run import (
    STOPPED,
    UNCONVERGED,
    UNREACHABLE_DRAW_COUNT,
    build_arguments,
    read_state_bytes,
    read_until,
    run_fit,
    start_fit,
    wait_until,
)

KILL_COUNT = int(os.environ.get("MPIDYN_KILLS", 3))
RANK_COUNTS = [int(count) for count in os.environ.get("MPIDYN_RANKS", "").split()]
DRAW_COUNTS = {"gibbs": 2000, "collapsed": 8000, "ensemble": 4000, "nuts": 640}
CHECKPOINT_MESSAGE = "Checkpoint written"
MIN_CHECKPOINT_INTERVAL = 1e-9  # seconds between checkpoints: one after every step


@pytest.fixture(scope="module")
def get_reference_run(tmp_path_factory):
    directories = {}

    def get_directory(sampler):
        if sampler not in directories:
            directories[sampler] = tmp_path_factory.mktemp(sampler)
            run_fit(
                1, *build_arguments(directories[sampler], DRAW_COUNTS[sampler], sampler=sampler)
            )
        return directories[sampler]

    return get_directory


def kill_after(job, directory, steps, delay):
    """Kill `job` `delay` seconds after `steps` checkpoints, or during a write if it is None."""
    read_until(job, " rank")
    processes = list_descendants(job.pid)
    if read_until(job, CHECKPOINT_MESSAGE, steps):
        if delay is None:
            wait_until(lambda: any(directory.glob("checkpoint*.partial")) or job.poll() is not None)
        time.sleep(delay or 0)
    if job.poll() is None:
        kill_job(job, processes)
    return job.wait()


@pytest.mark.timeout(300 + 60 * KILL_COUNT)
def test_kills_at_random_times_change_no_draw(get_reference_run, tmp_path):
    generator = np.random.default_rng(1)
    counts, rank_count, fit_count = Counter(), 1, 0
    while counts["kills"] < KILL_COUNT:
        sampler = list(DRAW_COUNTS)[fit_count % len(DRAW_COUNTS)]
        directory, fit_count = tmp_path / str(fit_count), fit_count + 1
        final_step = checkpoint.read_latest_checkpoint(get_reference_run(sampler)).state.step
        for attempt in range(min(KILL_COUNT - counts["kills"], 6)):
            rank_count = (rank_count + generator.integers(2)) % 3 + 1  # never the same twice
            job = start_fit(
                rank_count,
                *build_arguments(
                    directory, DRAW_COUNTS[sampler], MIN_CHECKPOINT_INTERVAL, sampler=sampler
                ),
            )
            steps = generator.integers(1, max(final_step // 3, 2)) if attempt else 1
            delay = None if attempt % 3 == 1 else generator.exponential(0.02)
            status = kill_after(job, directory, steps, delay)
            if status == UNCONVERGED:
                break
            assert status not in (0, 1, 2, STOPPED)
            counts["kills"] += 1
            counts["in mid-write"] += any(directory.glob("*.partial"))
            counts["in warm-up"] += not checkpoint.read_latest_checkpoint(
                directory
            ).state.is_sampling
        output = run_fit(
            rank_count % 3 + 1, *build_arguments(directory, DRAW_COUNTS[sampler], sampler=sampler)
        )
        assert "Resuming" in output and "corrupt" not in output
        assert read_state_bytes(directory) == read_state_bytes(get_reference_run(sampler))
    print(f"\n{fit_count} fits, each with the uninterrupted draws: {dict(counts)}")
    assert counts["in warm-up"]
    assert counts["in mid-write"] or KILL_COUNT < 10  # a write can outrun one kill


def test_nuts_resumes_after_kills_in_warmup_and_in_sampling(get_reference_run, tmp_path):
    arguments = tmp_path, DRAW_COUNTS["nuts"]
    for rank_count, step_count, is_sampling in (2, 6, False), (1, 30, True):
        job = start_fit(
            rank_count, *build_arguments(*arguments, MIN_CHECKPOINT_INTERVAL, sampler="nuts")
        )
        assert kill_after(job, tmp_path, step_count, 0) not in (0, 1, 2, STOPPED, UNCONVERGED)
        assert checkpoint.read_latest_checkpoint(tmp_path).state.is_sampling == is_sampling
    assert "Resuming" in run_fit(2, *build_arguments(*arguments, sampler="nuts"))
    assert read_state_bytes(tmp_path) == read_state_bytes(get_reference_run("nuts"))


def test_signal_time_limit_and_concurrent_run_change_no_draw(get_reference_run, tmp_path):
    job = start_fit(0, *build_arguments(tmp_path, UNREACHABLE_DRAW_COUNT, MIN_CHECKPOINT_INTERVAL))
    try:
        assert read_until(job, CHECKPOINT_MESSAGE)
        job.send_signal(signal.SIGSTOP)
        assert "in use by another run" in run_fit(
            0, *build_arguments(tmp_path, UNREACHABLE_DRAW_COUNT), status=2
        )
    finally:
        job.send_signal(signal.SIGCONT)
        signals = cycle([signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
        wait_until(lambda: job.send_signal(next(signals)) or job.poll() is not None, interval=0.005)
        status, output = wait_for_job(job)
    assert status == STOPPED and "Stopped by signal" in output

    previous_step = checkpoint.read_latest_checkpoint(tmp_path).state.step
    output = run_fit(
        2, *build_arguments(tmp_path, UNREACHABLE_DRAW_COUNT), "--max-time", "0.01", status=STOPPED
    )
    assert "Preparing" not in output
    assert checkpoint.read_latest_checkpoint(tmp_path).state.step > previous_step

    (tmp_path / "prepared.h5").unlink()
    (tmp_path / checkpoint.CURRENT_NAME).write_bytes(b"truncated")
    assert "is corrupt" in run_fit(2, *build_arguments(tmp_path, DRAW_COUNTS["gibbs"]))
    assert read_state_bytes(tmp_path) == read_state_bytes(get_reference_run("gibbs"))


def measure_rank_memory(job):
    """For each rank, largest first: its private MiB, and the packages whose libraries it maps."""
    footprints = []
    for process in (Path("/proc", str(pid)) for pid in list_descendants(job.pid)):
        packages = set(re.findall(r"site-packages/([\w.]+)/", (process / "maps").read_text()))
        sizes = re.findall(r"Private_\w+: +(\d+)", (process / "smaps_rollup").read_text())
        if "numba" in packages:
            footprints.append((sum(map(int, sizes)) / 1024, packages))
    return sorted(footprints, key=lambda footprint: -footprint[0])


def stop_by_signal(rank_count, *arguments):
    """Run two steps, send USR1 to the launcher, and return the ranks' memory footprints."""
    job = start_fit(rank_count, *arguments)
    try:
        assert read_until(job, CHECKPOINT_MESSAGE, 2)
        footprints = measure_rank_memory(job)
    finally:
        job.send_signal(signal.SIGUSR1)
        status, output = wait_for_job(job, 1200)
    assert status == STOPPED, output
    return footprints


@pytest.mark.skipif(not Path("/proc/self/smaps_rollup").exists(), reason="needs Linux")
def test_worker_ranks_import_little_and_stop_on_usr1(get_reference_run, tmp_path):
    get_reference_run("gibbs")  # the compiler would import scipy
    (_, root_packages), (_, worker_packages) = stop_by_signal(
        2, *build_arguments(tmp_path, UNREACHABLE_DRAW_COUNT, MIN_CHECKPOINT_INTERVAL)
    )
    root_only_packages = {"astropy", "h5py", "healpy", "matplotlib", "pydantic_core", "scipy.libs"}
    assert root_packages & root_only_packages
    assert not worker_packages & root_only_packages


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("rank_count", RANK_COUNTS)
def test_many_ranks_give_identical_draws(rank_count, tmp_path):
    """Warm up and sample on `rank_count` ranks, resuming on two ranks after each stop."""
    available_mib = (
        int(re.search(r"MemAvailable: +(\d+)", Path("/proc/meminfo").read_text())[1]) / 1024
    )
    assert available_mib > 1000 + 72 * rank_count, (
        f"{available_mib:.0f} MiB is too little for {rank_count} ranks"
    )
    parallel_directory, serial_directory = tmp_path / "parallel", tmp_path / "serial"
    star_count = 240 * rank_count  # some ranks have no stars
    run_fit(
        1, *build_arguments(serial_directory, 8, star_count=star_count), timeout=1200
    )  # and so the kernels are compiled

    stop_by_signal(
        rank_count,
        *build_arguments(
            parallel_directory, UNREACHABLE_DRAW_COUNT, MIN_CHECKPOINT_INTERVAL, star_count
        ),
    )
    run_fit(2, *build_arguments(parallel_directory, 8, star_count=star_count), timeout=1200)
    root_footprint, *worker_footprints = stop_by_signal(
        rank_count,
        *build_arguments(
            parallel_directory, UNREACHABLE_DRAW_COUNT, MIN_CHECKPOINT_INTERVAL, star_count
        ),
    )
    draws = checkpoint.read_latest_checkpoint(parallel_directory).draws.points.shape[1] + 20
    for count, directory in ((2, parallel_directory), (1, serial_directory)):
        run_fit(count, *build_arguments(directory, draws, star_count=star_count), timeout=1200)
    assert read_state_bytes(parallel_directory) == read_state_bytes(serial_directory)

    sizes = [size for size, _ in worker_footprints]
    print(
        f"\n{rank_count} ranks, {star_count} stars, {draws} draws as on one rank. Private memory: "
        f"{root_footprint[0]:.0f} MiB at most, {np.median(sizes):.0f} MiB typically, "
        f"{(root_footprint[0] + sum(sizes)) / 1024:.1f} GiB in all. "
        f"Libraries of {sorted(worker_footprints[-1][1])}"
    )
