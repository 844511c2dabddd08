"""Proposal variates for later steps, drawn in advance on ranks that would otherwise be idle."""

from mpidyn.inference.independence.proposal import Proposal, ProposalVariates
from mpidyn.inference.posterior import Posterior
from mpidyn.interfaces import state_keys as keys
from mpidyn.interfaces.sampler import SamplerState
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.random import create_generator

_MAX_STEP_COUNT = 16


class ProposalPrefetcher:
    """Serves one tuning and one set of chains. Variates depend only on seed, chain and step."""

    def __init__(self, posterior: Posterior, seed: int, state: SamplerState) -> None:
        self.proposal = Proposal.from_tuning(posterior.space, state.tuning)
        self._communicator, self._seed = posterior.communicator, seed
        self._tuning, self._indices = state.tuning, state.chains[keys.CHAIN_INDEX]
        self._cache: dict[tuple[int, int], Array] = {}

    def matches_state(self, state: SamplerState) -> bool:
        return state.tuning is self._tuning and state.chains[keys.CHAIN_INDEX] is self._indices

    def take_variates(self, step: int, move_count: int, prefetch: bool) -> ProposalVariates:
        """Collective. Set `prefetch` if later steps will have the same `move_count`."""
        chain_count, space = len(self._indices), self.proposal.space

        def draw_rows(task_index: int) -> Array:
            offset, i = divmod(task_index, chain_count)
            generator = create_generator(self._seed, "variates", self._indices[i], step + offset)
            return self.proposal.draw_variate_rows(generator, move_count)

        if (step, move_count) not in self._cache:
            step_count = min(self._communicator.size // chain_count, _MAX_STEP_COUNT)
            task_count = chain_count * (max(step_count, 1) if prefetch else 1)
            shape = move_count, 2 * (len(space.free) + space.group_count)
            rows = self._communicator.map_and_allgather(draw_rows, task_count, shape)
            by_step = rows.reshape(-1, chain_count, *shape)
            self._cache = {(step + i, move_count): array for i, array in enumerate(by_step)}
        return ProposalVariates.from_rows(self._cache.pop((step, move_count)), len(space.free))
