"""The settings of a run's auxiliary fits: each sample of a joint fit alone, and each variant."""

import re
from itertools import chain
from typing import Any

from mpidyn.errors import InputError, prefix_input_errors
from mpidyn.interfaces.parameter_array import ParameterArray
from mpidyn.interfaces.parameter_space import Parameter
from mpidyn.pipeline.model_registry import build_parameter_space
from mpidyn.pipeline.plan import FitPlan
from mpidyn.settings.common import ModelSettings
from mpidyn.settings.load import override_settings
from mpidyn.settings.save import flatten_settings

# A variant may be a deliberately wrong model, so only an auxiliary fit's quadrature is checked.
_AUXILIARY_OVERRIDES = {"variant": "", "truth": "", "mock": "", "report": False, "checks": False}
_INVARIANT_KEYS = ("model", "variant", "truth", "mock", "checks")
_MAX_DIRECTORY_NAME_LENGTH = 60  # characters, of up to four bytes each


def build_sample_settings(settings: ModelSettings) -> dict[str, ModelSettings]:
    """Return settings by sample name; none unless several samples share a free parameter."""
    if len(settings.samples) < 2 or build_parameter_space(settings).groups.all():
        return {}
    base, by_name = override_settings(settings, _AUXILIARY_OVERRIDES), {}
    # These fits supply only the shared parameters, so they need no latent values.
    kind = "collapsed" if settings.sampler.kind == "gibbs" else settings.sampler.kind
    sampler = {"sampler.kind": kind, "sampler.first": "collapsed"}
    for index, sample in enumerate(settings.samples):
        names = map_sample_parameter_names(settings, index)
        update: dict[str, Any] = {
            table: {names[name]: x for name, x in getattr(base, table).items() if name in names}
            for table in ("fixed", "priors")
        }
        single = base.model_copy(update=update | {"sample": (sample,)})
        by_name[sample.name] = override_settings(single, sampler)
    return by_name


def map_sample_parameter_names(settings: ModelSettings, index: int) -> dict[str, str]:
    """Map the joint fit's names of the parameters of sample `index` to their names without it."""
    suffix = re.compile(rf"_{re.escape(settings.samples[index].name)}(?=(\[\d+\])?$)")
    space = build_parameter_space(settings)
    return {
        p.name: p.name if p.sample is None else suffix.sub("", p.name)
        for p in chain[Parameter | ParameterArray](space.elements, space.arrays)
        if p.sample in (None, index)
    }


def build_variant_settings(settings: ModelSettings) -> dict[str, ModelSettings]:
    """Return settings by variant name, validated as far as possible without reading the stars."""
    if not settings.variant:
        return {}
    base = override_settings(settings, _AUXILIARY_OVERRIDES)
    by_name: dict[str, ModelSettings] = {}
    for variant in settings.variant:
        name, changes = variant["name"], {k: v for k, v in variant.items() if k != "name"}
        with prefix_input_errors(f"variant {name}"):
            for other in by_name:
                if get_directory_name(other) == get_directory_name(name):
                    raise InputError(f"it would share a directory with variant {other}; rename it")
            by_name[name] = _apply_variant(base, changes)
    return by_name


def get_directory_name(name: str) -> str:
    """Reduce a user's `name` to characters that every file system accepts and distinguishes."""
    return re.sub(r"[^\w+=.-]+|^\.", "_", name.casefold())[:_MAX_DIRECTORY_NAME_LENGTH]


def _apply_variant(base: ModelSettings, changes: dict[str, Any]) -> ModelSettings:
    for key in changes:
        if key.partition(".")[0] in _INVARIANT_KEYS:
            raise InputError(f"{key} cannot vary, since a variant refits the same model and stars")
    settings = override_settings(base, changes)
    if flatten_settings(settings) == flatten_settings(base):
        raise InputError(
            "it is identical to the main fit; give it a key that differs, or remove it"
        )
    if any(sample.catalogue.path is None for sample in settings.samples):
        raise InputError("no stars to fit; give catalogue.path")
    FitPlan.from_settings(settings)
    return settings
