import numpy as np

from mpidyn.inference.registry import create_sampler
from mpidyn.interfaces.communicator import SerialCommunicator
from tests.inference.toy_model import build_posterior, draw_observations


class CountingCommunicator(SerialCommunicator):
    """Runs all tasks itself, whatever its `size`, and counts its allgather calls."""

    call_count = 0

    def map_and_allgather(self, task, count, shape):
        self.call_count += 1
        return super().map_and_allgather(task, count, shape)


def test_more_ranks_give_same_draws_with_fewer_allgathers():
    points, call_counts = {}, {}
    for size in (1, 13, 256):
        posterior = build_posterior(draw_observations(1))
        posterior.communicator = communicator = CountingCommunicator()
        communicator.size = size
        sampler = create_sampler("collapsed", posterior, 1, 4)
        state = sampler.create_initial_state()
        while not state.is_sampling:
            state = sampler.run_warmup_step(state)
        communicator.call_count, points[size] = 0, []
        for _ in range(7):
            state, draws = sampler.run_sampling_step(state)
            points[size].append(draws.points)
        call_counts[size] = communicator.call_count
        np.testing.assert_array_equal(points[size], points[1])
    assert call_counts == {1: 7, 13: 3, 256: 1}
