"""The stages and keys that checkpoints store. Changing one breaks restarts from existing files."""

import pytest

from mpidyn.inference.registry import create_sampler
from mpidyn.interfaces.sampler import Stage
from tests.inference.toy_model import build_posterior, draw_observations

INDEPENDENCE_STAGES = {"tempering", "checking the quadrature", "tuning the proposal", "burning in"}
INDEPENDENCE_TUNING = (
    "checks quadrature_shift power size stalls rounds retunings cloud weights centre cube_roots "
    "slopes typical sieved Mixture_0_weights Mixture_0_means Mixture_0_factors "
    "Sieve_0_centre Sieve_0_whitening Sieve_0_coefficients Sieve_0_reach"
)
MIXTURE_KEYS = ("Mixture_0_weights", "Mixture_0_means", "Mixture_0_factors")  # optional for nuts
ENSEMBLE_STAGES = {"finding the maximum", "burning in"}
NUTS_STAGES = {"finding the maximum", "metric adaptation", "step size adaptation"}
NUTS_TUNING = (
    "checks quadrature_shift peaks log_masses retunings metric_scale metric_directions "
    "metric_stretch max_acceptance window window_length jump_groups"
)


@pytest.mark.parametrize(
    ("kind", "stages", "tuning", "chains", "stars"),
    [
        ("collapsed", INDEPENDENCE_STAGES, INDEPENDENCE_TUNING, "terms", ""),
        ("gibbs", INDEPENDENCE_STAGES, INDEPENDENCE_TUNING, "", "latent"),
        ("ensemble", ENSEMBLE_STAGES, "checks quadrature_shift peaks history", "lp", ""),
        ("nuts", NUTS_STAGES, NUTS_TUNING, "step_states", ""),
    ],
)
def test_stored_stages_and_keys_are_stable(kind, stages, tuning, chains, stars):
    sampler = create_sampler(kind, build_posterior(draw_observations(1, star_count=200)), 1, 2)
    state, visited = sampler.create_initial_state(), set()
    while not state.is_sampling:
        visited.add(state.stage.value)
        state = sampler.run_warmup_step(state)
    assert visited == stages
    assert state.stage is Stage("sampling")
    assert {key for key in state.tuning if kind != "nuts" or key not in MIXTURE_KEYS} == set(
        tuning.split()
    )
    assert set(state.chains) == {"index", "points", *chains.split()}
    assert set(state.stars) == set(stars.split())
