"""A small fit through the command line, for tests that interrupt it and compare its draws."""

import time

import numpy as np

from mpidyn.storage import checkpoint
from tests.parallel import ranks
from tests.pipeline.small_inputs import EXAMPLE, format_small_options

UNCONVERGED, STOPPED = 3, 75
UNREACHABLE_DRAW_COUNT = 10**7


def build_arguments(directory, draw_count, interval=300, star_count=700, sampler="gibbs"):
    """The fit cannot converge, so it ends at `draw_count`."""
    changes = {
        "mock.stars": star_count,
        "sampler.kind": sampler,
        "sampler.ess": 10**9,
        "sampler.max_draws": draw_count,
        "checkpoint.every": interval,
    }
    return [EXAMPLE, "--output", directory, *format_small_options(changes)]


def start_fit(rank_count, *arguments):
    return ranks.start_job(rank_count, "-m", "mpidyn.run", *arguments)


def run_fit(rank_count, *arguments, status=UNCONVERGED, timeout=280):
    actual_status, output = ranks.wait_for_job(start_fit(rank_count, *arguments), timeout)
    assert actual_status == status, output
    return output


def read_until(job, text, repeat_count=1):
    """Return whether the job printed `text` on `repeat_count` lines before it exited."""
    for line in job.stdout:
        repeat_count -= text in line
        if repeat_count <= 0:
            return True
    return False


def wait_until(condition, timeout=60, interval=0.0005):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(interval)


def read_state_bytes(directory):
    """Return the bytes of a finished fit's draws, latent values and per-star results."""
    saved = checkpoint.read_latest_checkpoint(directory, True)
    assert len(np.unique(saved.draws.points)) > saved.draws.points.shape[1]
    arrays = {"points": saved.draws.points} | saved.draws.stats | saved.state.stars
    stars = (directory / "stars.fits").read_bytes()
    return {name: array.tobytes() for name, array in arrays.items()} | {"stars.fits": stars}
