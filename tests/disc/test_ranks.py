"""A disc fit's draws depend on neither the number of ranks nor an interruption."""

import pytest

from mpidyn.settings.save import format_toml
from tests.disc import mock_inputs
from tests.parallel.ranks import kill_job
from tests.pipeline.interrupted_run import read_state_bytes, read_until, run_fit, start_fit

FIXED = dict(zip(mock_inputs.NAMES[2:], mock_inputs.TABLE_2[2:], strict=True))
NON_CONVERGING = {
    "sampler.ess": 10**9,
    "sampler.max_draws": 256,
    "sampler.chains": 2,
    "report": False,
}
CASES = {"collapsed": {"truth.outlier_fraction": 0.05}, "gibbs": mock_inputs.NO_OUTLIERS}


@pytest.mark.parametrize("sampler", CASES)
def test_three_ranks_and_a_restart_change_no_bit(sampler, tmp_path):
    changes = {"dust.kind": "none", "fixed": FIXED, "sampler.kind": sampler}
    settings = mock_inputs.build_settings(changes | NON_CONVERGING | CASES[sampler])
    settings = mock_inputs.write_catalogue(
        settings, mock_inputs.draw_catalogue(settings, 600), tmp_path
    )
    path, uninterrupted, resumed = (tmp_path / name for name in ("input.toml", "whole", "resumed"))
    path.write_text(format_toml(settings, tmp_path))
    run_fit(1, path, "--output", uninterrupted)

    # Kill the job during warm-up, then stop the resumed one during sampling.
    job = start_fit(1, path, "--output", resumed, "--set", "checkpoint.every=1e-9")
    try:
        assert read_until(job, "Checkpoint written", 4)
    finally:
        kill_job(job)
    run_fit(3, path, "--output", resumed, "--set", "sampler.max_draws=128")
    run_fit(1, path, "--output", resumed)
    assert read_state_bytes(resumed) == read_state_bytes(uninterrupted)
