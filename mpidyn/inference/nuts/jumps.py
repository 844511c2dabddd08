"""Independence Metropolis moves between trajectories, which cannot cross from one mode to another.

Each small group of parameters whose draws are not Gaussian has a mixture as its proposal: each
sample's own parameters in a joint fit, otherwise all. The samples are independent given the shared
parameters, so one evaluation of ln L by sample serves a candidate of every group.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from mpidyn.inference.independence.metropolis import select_path
from mpidyn.inference.independence.mixture import Mixture
from mpidyn.inference.independence.mixture_fit import fit_mixture
from mpidyn.interfaces import state_keys as keys
from mpidyn.interfaces.unconstrained import UnconstrainedSpace
from mpidyn.numerics.arrays import Array, Arrays

_MAX_GROUP_SIZE = 12
_MAX_FIT_DRAW_COUNT = 4000
# The weight of a draw in the test for a Gaussian is its effective count. In the proposal's fit it
# is higher, since shrinkage towards the overall covariance would blur a narrow mode.
_TEST_WEIGHT, _FIT_WEIGHT = 0.5, 4.0
_CANDIDATE_COUNT = 40


class JumpProposal(NamedTuple):
    space: UnconstrainedSpace
    mixtures: dict[int, Mixture]  # by group, in unconstrained coordinates

    @classmethod
    def from_draws(cls, space: UnconstrainedSpace, u: Array, rng: Generator) -> Self:
        groups, mixtures = space.space.groups, {}
        u = u[:: -(-len(u) // _MAX_FIT_DRAW_COUNT)]
        for group in np.unique(groups[groups > 0] if groups.any() else groups).tolist():
            own, mass = u[:, groups == group], np.ones(len(u))
            if own.shape[1] > _MAX_GROUP_SIZE:
                continue
            if len(fit_mixture(own, _TEST_WEIGHT * mass, rng, None, None).weights) > 1:
                mixtures[group] = fit_mixture(own, _FIT_WEIGHT * mass, rng, None, None)
        return cls(space, mixtures)

    @classmethod
    def from_tuning(cls, space: UnconstrainedSpace, tuning: Arrays) -> Self:
        def read_mixture(group: int) -> Mixture:
            return Mixture(*(tuning[template.format(group)] for template in keys.MIXTURE))

        return cls(space, {g: read_mixture(g) for g in tuning[keys.JUMP_GROUPS].tolist()})

    def to_tuning(self) -> Arrays:
        tuning = {keys.JUMP_GROUPS: np.array(list(self.mixtures), dtype=int)}
        for group, mixture in self.mixtures.items():
            tuning |= {t.format(group): x for t, x in zip(keys.MIXTURE, mixture, strict=True)}
        return tuning

    def move_chains(
        self, compute_log_likelihood: Callable[[Array], Array], u: Array, rngs: list[Generator]
    ) -> Array:
        """Return the chains' points `u` after the moves. Each chain has its own generator."""
        groups, shape = self.space.space.groups, (len(u), 1 + _CANDIDATE_COUNT)
        current = np.repeat(u[:, None], shape[1], axis=1)
        candidates, moved = current.copy(), u.copy()
        for group, mixture in self.mixtures.items():
            drawn = [mixture.draw_points(rng, _CANDIDATE_COUNT) for rng in rngs]
            candidates[:, 1:, groups == group] = drawn
        values = self.space.constrain_values(np.concatenate(candidates))
        log_likelihood = compute_log_likelihood(values).reshape(*shape, -1)
        for group, mixture in self.mixtures.items():
            own = candidates[..., groups == group]
            image = self.space.compute_image(
                np.concatenate(np.where(groups == group, candidates, current))
            )
            terms = log_likelihood[..., group - 1] if group else log_likelihood.sum(axis=2)
            log_p, log_q = image.log_prior.reshape(shape) + terms, mixture.compute_log_density(own)
            thresholds = -np.array([rng.exponential(size=(_CANDIDATE_COUNT, 2)) for rng in rngs])
            indices = np.r_[0, : shape[1]]  # the start also stands for the random-walk candidate
            path = select_path(log_p.take(indices, axis=1), log_q.take(indices, axis=1), thresholds)
            moved[:, groups == group] = own[np.arange(len(u)), indices[path[:, -1]]]
        return moved
