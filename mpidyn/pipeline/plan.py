"""FitPlan: the part of the settings that every rank needs to build its sampler."""

import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Self

from mpidyn.errors import InputError
from mpidyn.inference.posterior import Posterior
from mpidyn.inference.registry import check_sampler_support, choose_first_sampler, create_sampler
from mpidyn.inference.sampling_loop import SamplingLoop
from mpidyn.interfaces.communicator import Communicator, SerialCommunicator
from mpidyn.interfaces.likelihood import (
    PreparedData,
    QuadratureSpec,
    QuadratureTables,
    Shard,
    ShardLikelihood,
    SupportsRefinement,
)
from mpidyn.interfaces.parameter_space import ParameterSpace
from mpidyn.interfaces.sampler import Sampler

if TYPE_CHECKING:
    from mpidyn.settings.common import ModelSettings


class FitPlan(NamedTuple):
    """Plain values, so that worker ranks import neither pydantic nor the model's preprocessing."""

    build_likelihood: Callable[..., ShardLikelihood]
    space: ParameterSpace
    seed: int
    sampler_kind: str  # under `auto`, the sampler that it starts with
    chain_count: int
    target_ess: int
    max_draws: int
    checkpoint_interval: float  # seconds
    may_change_to_nuts: bool = False

    @classmethod
    def from_settings(cls, settings: ModelSettings) -> Self:
        """Raise InputError if the model cannot be sampled as `settings` request."""
        from mpidyn.pipeline.model_registry import build_parameter_space, load_model_spec

        sampler, likelihood = settings.sampler, load_model_spec(settings.model).build_likelihood
        space, kind, may_change = build_parameter_space(settings), sampler.preferred_kind, False
        if sampler.kind == "auto":
            kind, may_change = choose_first_sampler(kind, likelihood, space)
        check_sampler_support(kind, likelihood, settings.model)
        try:
            pickle.dumps(likelihood)
        except pickle.PicklingError as error:
            raise InputError(
                f"model {settings.model}: build_likelihood must be a module-level class or "
                f"function, so that other ranks can import it ({error})"
            ) from None
        return cls(
            likelihood,
            space,
            settings.seed,
            kind,
            sampler.chains,
            sampler.ess,
            sampler.max_draws,
            settings.checkpoint.every,
            may_change,
        )

    def build_posterior(
        self,
        shard: Shard,
        communicator: Communicator,
        table_cache: dict[QuadratureSpec, QuadratureTables] | None = None,
    ) -> Posterior:
        """Return the posterior of which this rank holds `shard`. It fills `table_cache`."""
        build, shard = self.build_likelihood, shard._replace(layout=self.space.layout)
        if not isinstance(build, SupportsRefinement):
            return Posterior(self.space, communicator, lambda _: build(shard, communicator))

        def build_likelihood(quadrature: QuadratureSpec) -> ShardLikelihood:
            cache = {} if table_cache is None else table_cache
            if quadrature not in cache:
                cache[quadrature] = build.build_tables(shard, quadrature, communicator)
            return build(shard, communicator, cache[quadrature])

        return Posterior(
            self.space, communicator, build_likelihood, build.level_count, build.uses_pivot
        )

    def build_serial_posterior(self, prepared: PreparedData) -> Posterior:
        """Return the posterior with every star in this process."""
        shard = prepared.get_shard(range(len(prepared.row_index)))
        return self.build_posterior(shard, SerialCommunicator())

    def build_sampler(self, posterior: Posterior) -> Sampler:
        return create_sampler(
            self.sampler_kind, posterior, self.seed, self.chain_count, self.may_change_to_nuts
        )

    def build_loop(self, posterior: Posterior) -> SamplingLoop:
        sampler = self.build_sampler(posterior)
        return SamplingLoop(
            self.space, self.target_ess, self.max_draws, sampler, posterior.communicator
        )
