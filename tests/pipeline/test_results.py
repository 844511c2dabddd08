import numpy as np

from mpidyn import load_settings
from mpidyn.inference.sampling_loop import RunState
from mpidyn.interfaces.sampler import Draws, SamplerState, Stage
from mpidyn.pipeline.results import build_result


def test_each_walkers_trace_is_contiguous():
    walker_count, move_count = 3, 10
    label = np.array(
        [100 * w + m for m in range(move_count) for w in range(walker_count)], dtype=float
    )
    labels = np.stack([label, label + 1000])
    draws = Draws(np.repeat(labels[..., None], 9, axis=2), {"lp": -labels})
    settings = load_settings({"model": "local", "sampler": {"chains": 2}})
    state = SamplerState(Stage.SAMPLING, chains={"points": draws.points[:, -walker_count:]})
    result = build_result(settings, RunState(state, draws), draws)
    expected = [1000 + 100 * w + m for w in range(walker_count) for m in range(move_count)]
    assert result.posterior["rho0"][1].tolist() == expected
    assert (-result.stats["lp"][1]).tolist() == expected
