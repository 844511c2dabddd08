import math
import os

import numpy as np
import pytest

from mpidyn.interfaces.communicator import SerialCommunicator
from mpidyn.interfaces.likelihood import PreparedData
from tests.parallel.ranks import assert_passes_on_ranks


def check_collectives(communicator):
    generator = np.random.default_rng(1)
    terms = generator.normal(size=(4, 50)) * 10.0 ** generator.integers(-8, 8, (4, 50))
    local_range = communicator.get_local_range(4)
    total = communicator.allreduce_exact_sum(terms[local_range.start : local_range.stop])
    assert total.tobytes() == SerialCommunicator().allreduce_exact_sum(terms).tobytes()
    assert np.allclose(total, [math.fsum(column) for column in terms.T], rtol=1e-15, atol=0)
    assert total.tobytes() != terms.sum(0).tobytes()

    called_indices = []
    mapped = communicator.map_and_allgather(
        lambda i: called_indices.append(i) or terms[i].reshape(5, 10), 4, (5, 10)
    )
    assert mapped.tobytes() == terms.tobytes() and called_indices == list(local_range)

    stars = {"x": np.asfortranarray(terms), "flag": terms > 0, "none": np.zeros((4, 0))}
    stars["large"] = generator.random((4, 50_000))  # sent out of band
    stars["large"].flags.writeable = False
    shared = {"scalar": np.array(2.5), "grid": terms.T, "name": np.array(["α", "beta"])}
    prepared = PreparedData(stars, shared, np.zeros((4, 1)), np.arange(4), ())
    shard = communicator.scatter_prepared_data(prepared if communicator.is_root else None)
    assert shard.blocks == local_range
    for actual, expected in zip(shard[1:3], prepared.get_shard(local_range)[1:3], strict=True):
        for name, array in expected.items():
            np.testing.assert_array_equal(actual[name], array, strict=True)
            assert actual[name].flags.carray

    gathered = communicator.gather_rows(shard.stars["x"])
    assert np.array_equal(gathered, terms) if communicator.is_root else gathered is None
    assert communicator.run_on_root(lambda: [communicator.rank] * 100_000) == [0] * 100_000
    assert communicator.allreduce_max([communicator.rank, -communicator.rank]) == [
        communicator.size - 1,
        0,
    ]
    assert f": {communicator.size})" in communicator.describe_ranks()
    assert os.environ["OPENBLAS_NUM_THREADS"] == "1"


@pytest.mark.parametrize("rank_count", [3, 5])
def test_collectives_with_uneven_and_empty_shards(rank_count, monkeypatch):
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    assert_passes_on_ranks(rank_count, check_collectives)
