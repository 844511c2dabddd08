"""The disc model: the distribution function of the young disc (Li & Binney 2022)."""

from mpidyn.disc.likelihood import DiscLikelihood
from mpidyn.disc.parameters import build_parameter_space
from mpidyn.disc.settings import DiscSettings
from mpidyn.interfaces.model import LazyFunction, ModelSpec

SPEC = ModelSpec(
    settings_type=DiscSettings,
    build_parameter_space=build_parameter_space,
    prepare_data=LazyFunction("mpidyn.disc.preparation.prepare:prepare_data"),
    build_likelihood=DiscLikelihood,
    build_simulator=LazyFunction("mpidyn.disc.mock:build_simulator"),
    compute_derived_quantities=LazyFunction(
        "mpidyn.disc.profiles.radial_profiles:compute_derived_quantities"
    ),
    labels={"peak_radius": r"R_\mathrm{peak}"},
    run_checks=LazyFunction("mpidyn.disc.checks.prediction:compute_checks"),
    build_report_sections=LazyFunction("mpidyn.disc.plots.report_sections:build_report_sections"),
    estimate_rank_memory=LazyFunction("mpidyn.disc.preparation.prepare:estimate_rank_memory"),
    resolve_defaults=LazyFunction("mpidyn.disc.sun:resolve_defaults"),
)
