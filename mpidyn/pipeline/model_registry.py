"""Find a model by name, and call the parts of its ModelSpec that need the engine's defaults."""

import hashlib
import sys
from pathlib import Path
from pkgutil import resolve_name

from mpidyn.errors import InputError
from mpidyn.interfaces.likelihood import PreparedData
from mpidyn.interfaces.model import ModelSpec, Simulator
from mpidyn.interfaces.parameter_space import ParameterSpace
from mpidyn.settings.common import ModelSettings
from mpidyn.storage.fingerprint import MODEL_SOURCE_KEY, Fingerprint, compute_fingerprint

BUILT_IN_MODELS = {"local": "mpidyn.local.spec:SPEC", "disc": "mpidyn.disc.spec:SPEC"}


def load_model_spec(model: object) -> ModelSpec:
    """Import the model that the key `model` names."""
    if isinstance(model, str) and model.lower() in BUILT_IN_MODELS:
        return resolve_name(BUILT_IN_MODELS[model.lower()])
    if not isinstance(model, str) or ":" not in model:
        problem = "is missing" if model is None else f"cannot be {model!r}"
        choices = " or ".join(f'"{name}"' for name in BUILT_IN_MODELS)
        raise InputError(
            f"model {problem}; write model = {choices} above the first table, or "
            '"package.module:attribute" for your own ModelSpec'
        )
    try:
        spec = resolve_name(model)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f'model "{model}" cannot be imported ({error}); its module must be in the working '
            "directory, on PYTHONPATH or installed"
        ) from None
    if not isinstance(spec, ModelSpec):
        raise InputError(f'model "{model}" is a {type(spec).__name__}, expected a ModelSpec')
    return spec


def build_parameter_space(settings: ModelSettings) -> ParameterSpace:
    """Return the model's parameters, with `[fixed]` and `[priors]` applied."""
    priors = {name: table.prior for name, table in settings.priors.items()}
    space = load_model_spec(settings.model).build_parameter_space(settings)
    return space.apply_overrides(settings.fixed, priors)


def prepare_data(settings: ModelSettings) -> PreparedData:
    return load_model_spec(settings.model).prepare_data(settings)


def build_simulator(settings: ModelSettings) -> Simulator:
    if build := load_model_spec(settings.model).build_simulator:
        return build(settings)
    raise InputError(
        f"model {settings.model} cannot draw mocks, since its ModelSpec has no build_simulator; "
        "give catalogue.path"
    )


def compute_model_fingerprint(settings: ModelSettings, mocks: bool = False) -> Fingerprint:
    """Fingerprint the settings with their resolved defaults, and the source of a user's model."""
    resolve_defaults = load_model_spec(settings.model).resolve_defaults
    fingerprint = compute_fingerprint(
        resolve_defaults(settings) if resolve_defaults else settings, mocks
    )
    if settings.model not in BUILT_IN_MODELS:
        module = sys.modules[settings.model.partition(":")[0]]
        if path := getattr(module, "__file__", None):  # an interactive session has none
            fingerprint[MODEL_SOURCE_KEY] = hashlib.sha256(Path(path).read_bytes()).hexdigest()
    return fingerprint
