"""The local model: the matter density near the Sun (Widmark & Monari 2019)."""

from mpidyn.interfaces.model import LazyFunction, ModelSpec
from mpidyn.local.likelihood import LocalLikelihood
from mpidyn.local.parameters import build_parameter_space
from mpidyn.local.profiles import LABELS, compute_derived_quantities
from mpidyn.local.settings import LocalSettings

SPEC = ModelSpec(
    settings_type=LocalSettings,
    build_parameter_space=build_parameter_space,
    prepare_data=LazyFunction("mpidyn.local.prepare:prepare_data"),
    build_likelihood=LocalLikelihood,
    build_simulator=LazyFunction("mpidyn.local.simulation.simulator:build_simulator"),
    compute_derived_quantities=compute_derived_quantities,
    labels=LABELS,
    run_checks=LazyFunction("mpidyn.local.checks.evaluation:compute_checks"),
    build_report_sections=LazyFunction("mpidyn.local.report:build_report_sections"),
    build_highlights=LazyFunction("mpidyn.local.report:build_highlights"),
    estimate_rank_memory=LazyFunction("mpidyn.local.prepare:estimate_rank_memory"),
)
