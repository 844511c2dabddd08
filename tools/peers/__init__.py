"""Baseline samplers of the models, which the benchmarks compare mpidyn with.

Each has `draw_samples(settings, seed, budget_seconds) -> PeerDraws`. It warms up, and then samples
for `budget_seconds` of CPU time. Compilation, reading and node placement are not timed.
"""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from mpidyn.settings.common import ModelSettings


class PeerTiming(NamedTuple):
    warm_up_seconds: float
    sampling_seconds: float
    ess: float  # the minimum bulk or tail ESS of any parameter

    def extrapolate_seconds(self, ess: float) -> float:
        """Return the time to reach `ess` at the measured rate, with one warm-up."""
        return self.warm_up_seconds + self.sampling_seconds * ess / self.ess


def time_peer(module: str, settings: ModelSettings, budget_seconds: float) -> PeerTiming:
    from mpidyn.inference.diagnostics import compute_diagnostics

    draws = import_module(f"peers.{module}").draw_samples(settings, 1, budget_seconds)
    diagnostics = compute_diagnostics(draws.values, draws.walker_count).values()
    ess = min(min(entry.ess_bulk, entry.ess_tail) for entry in diagnostics)
    return PeerTiming(draws.warm_up_seconds, draws.sampling_seconds, ess)
