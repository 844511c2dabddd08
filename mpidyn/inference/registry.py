"""The samplers by name."""

from collections.abc import Callable
from typing import get_protocol_members

from mpidyn.errors import InputError
from mpidyn.inference.auto import AutoSampler, is_too_large_for_independence
from mpidyn.inference.collapsed import CollapsedSampler
from mpidyn.inference.ensemble import EnsembleSampler
from mpidyn.inference.gibbs import GibbsSampler
from mpidyn.inference.independence.sampler import IndependenceSampler
from mpidyn.inference.nuts.sampler import NutsSampler
from mpidyn.inference.posterior import Posterior
from mpidyn.interfaces.likelihood import ShardLikelihood
from mpidyn.interfaces.parameter_space import ParameterSpace
from mpidyn.interfaces.sampler import Sampler

SAMPLERS: dict[str, type[GibbsSampler | CollapsedSampler | EnsembleSampler | NutsSampler]] = {
    "gibbs": GibbsSampler,
    "collapsed": CollapsedSampler,
    "ensemble": EnsembleSampler,
    "nuts": NutsSampler,
}


def create_sampler(
    kind: str, posterior: Posterior, seed: int, chain_count: int, may_change_to_nuts: bool = False
) -> Sampler:
    sampler = SAMPLERS[kind](posterior, seed, chain_count)
    if may_change_to_nuts and isinstance(sampler, IndependenceSampler):
        return AutoSampler(sampler, NutsSampler(posterior, seed, chain_count))
    return sampler


def choose_first_sampler(
    preferred: str, build_likelihood: Callable[..., object], space: ParameterSpace
) -> tuple[str, bool]:
    """Return the sampler that `auto` starts with, and whether it may change to `nuts`."""
    if _list_missing_members("nuts", build_likelihood):
        return preferred, False
    return ("nuts", False) if is_too_large_for_independence(space) else (preferred, True)


def check_sampler_support(kind: str, build_likelihood: Callable[..., object], model: str) -> None:
    """Raise InputError unless the likelihood's class has the protocol that the sampler needs."""
    if missing := _list_missing_members(kind, build_likelihood):
        supported = " or ".join(
            f'"{k}"' for k in SAMPLERS if not _list_missing_members(k, build_likelihood)
        )
        hint = f"; set sampler.kind to {supported}" if supported else ""
        raise InputError(
            f'sampler.kind = "{kind}" needs {SAMPLERS[kind].required_protocol.__name__}, but the '
            f"likelihood of model {model} lacks {', '.join(missing)}{hint}"
        )


def _list_missing_members(kind: str, build_likelihood: Callable[..., object]) -> list[str]:
    members = get_protocol_members(SAMPLERS[kind].required_protocol)
    if not isinstance(build_likelihood, type):  # a function declares no optional protocol
        members -= get_protocol_members(ShardLikelihood)
    return sorted(name for name in members if not hasattr(build_likelihood, name))
