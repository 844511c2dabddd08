"""A sampler, as the sampling loop sees it: a state, and pure steps from one state to the next."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple, Protocol, Self

import numpy as np

from mpidyn.interfaces import state_keys as keys
from mpidyn.interfaces.likelihood import QuadratureSpec
from mpidyn.numerics.arrays import Array, Arrays

MAX_DIVERGENCE_RATE = 0.01


class Stage(StrEnum):
    """A stage of warm-up, or sampling. Checkpoints store the values: never change one."""

    TEMPERING = "tempering"
    QUADRATURE_CHECK = "checking the quadrature"
    PROPOSAL_TUNING = "tuning the proposal"
    MAXIMISATION = "finding the maximum"
    METRIC_ADAPTATION = "metric adaptation"
    STEP_SIZE_ADAPTATION = "step size adaptation"
    BURN_IN = "burning in"
    SAMPLING = "sampling"

    @property
    def description(self) -> str:
        """The text for the log."""
        return self.name.lower().replace("_", " ")


@dataclass(frozen=True)
class SamplerState:
    """A sampler's complete state, under the keys in `state_keys`. No step mutates its arrays."""

    stage: Stage
    step: int = 0  # steps taken, warm-up included: the counter of the random numbers
    quadrature: QuadratureSpec = field(default_factory=QuadratureSpec)
    tuning: Arrays = field(default_factory=dict)  # the same on every rank; constant in sampling
    chains: Arrays = field(default_factory=dict)  # the same on every rank; (chain, ...)
    stars: Arrays = field(default_factory=dict)  # this rank's own; (block, chain, ...)

    @property
    def is_sampling(self) -> bool:
        return self.stage == Stage.SAMPLING

    @property
    def is_nuts(self) -> bool:
        """Whether this is a state of `nuts`, which `auto` may have changed to."""
        return keys.LOG_MASSES in self.tuning

    @property
    def walker_count(self) -> int:
        """Walkers per chain."""
        return math.prod(np.shape(self.chains.get(keys.POINTS, ()))[1:-1])

    def update_tuning(self, changes: Mapping[str, Array | float]) -> Self:
        """Return a copy with `changes` applied to `tuning`."""
        return replace(self, tuning=self.tuning | {k: np.asarray(v) for k, v in changes.items()})

    def split_chains(self) -> list[Self]:
        """Return one state per chain. Advanced separately, they give the same draws as together."""
        states = []
        for i in range(len(self.chains[keys.CHAIN_INDEX])):
            chains = {key: array[i : i + 1] for key, array in self.chains.items()}
            stars = {key: array[:, i : i + 1] for key, array in self.stars.items()}
            states.append(replace(self, chains=chains, stars=stars))
        return states

    @classmethod
    def join_chains(cls, parts: list[Self]) -> Self:
        """The inverse of `split_chains`."""
        chains = {k: np.concatenate([p.chains[k] for p in parts]) for k in parts[0].chains}
        stars = {k: np.concatenate([p.stars[k] for p in parts], axis=1) for k in parts[0].stars}
        return replace(parts[0], chains=chains, stars=stars)


class Draws(NamedTuple):
    """Retained draws. The walkers of one move are adjacent along the draw axis."""

    points: Array  # (chain, draw, free parameter)
    stats: Arrays  # (chain, draw) each; "lp" is the log posterior


def has_excess_divergences(stats: Arrays) -> bool:
    """Whether more than `MAX_DIVERGENCE_RATE` of the trajectories diverged, if there are any."""
    return "diverging" in stats and bool(stats["diverging"].mean() > MAX_DIVERGENCE_RATE)


class Sampler(Protocol):
    """Every method but `create_initial_state` is collective, and may raise `StepCancelled`."""

    stride: int  # draws per chain from one call of `run_sampling_step`, or a multiple of them

    def create_initial_state(self) -> SamplerState: ...

    def run_warmup_step(self, state: SamplerState) -> SamplerState: ...

    def run_sampling_step(self, state: SamplerState) -> tuple[SamplerState, Draws]:
        """Advance the chains in `state`, which may be a subset of the fit's."""

    def review_tuning(self, state: SamplerState, draws: Draws) -> SamplerState:
        """Assess the tuning from all `draws`. Return a state in warm-up to have them discarded."""
