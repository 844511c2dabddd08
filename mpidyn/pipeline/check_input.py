"""`run --check`: validate the input and its files, and estimate the memory of a fit."""

import resource
import sys

from mpidyn.errors import prefix_input_errors
from mpidyn.interfaces.likelihood import PreparedData
from mpidyn.pipeline.auxiliary_settings import build_variant_settings
from mpidyn.pipeline.fit_input import log_idle_ranks, log_sample
from mpidyn.pipeline.mock_catalogue import provide_catalogue
from mpidyn.pipeline.model_registry import load_model_spec, prepare_data
from mpidyn.pipeline.plan import FitPlan
from mpidyn.reporting.plain_text import align_columns
from mpidyn.runtime.log import log_text, logger
from mpidyn.settings.common import ModelSettings

MIB = 2**20
REPORT_BYTES = 80 * MIB  # its libraries and figures
INTERPRETER_BYTES = 140 * MIB  # resident in a worker rank: Python, numpy, numba, MPI and kernels


def check_input(given: ModelSettings, rank_count: int, use_pool: bool) -> None:
    with provide_catalogue(given) as settings:
        plan, variants = FitPlan.from_settings(settings), build_variant_settings(settings)
        prepared = prepare_data(settings)
        log_sample(prepared)
        for name, variant in variants.items():
            with prefix_input_errors(f"variant {name}"):
                log_text(f"Variant {name}: {prepare_data(variant).cuts[-1].stars:,} stars")
    log_text(f"Free parameters: {', '.join(parameter.name for parameter in plan.space.free)}\n")
    log_text(_format_memory_table(settings, prepared, rank_count, use_pool) + "\n")
    log_text("The root rank also reads the catalogue and prepares the stars.")
    if settings.report or settings.checks:
        log_text("One more on its host runs the checks, and needs about as much memory.")
    log_idle_ranks(prepared, plan, rank_count, use_pool)
    logger.info("The input is valid")


def _format_memory_table(
    settings: ModelSettings, prepared: PreparedData, rank_count: int, use_pool: bool
) -> str:
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_bytes *= 1 if sys.platform == "darwin" else 1024
    # After the scatter, the root rank keeps only its own shard of the stars.
    star_bytes = sum(array.nbytes for array in prepared.stars.values())
    root_overhead = peak_bytes - star_bytes + REPORT_BYTES * settings.report
    estimate = load_model_spec(settings.model).estimate_rank_memory or (
        lambda _, count, __: star_bytes // count
    )
    latent_chain_count = settings.sampler.chains * (settings.sampler.preferred_kind == "gibbs")
    pool_bytes = estimate(prepared, 1, latent_chain_count) * use_pool  # every star on every rank
    rows: list[tuple[str, ...]] = [("ranks", "arrays per rank", "memory per rank", "root rank")]
    for count in sorted({1, 16, 256, rank_count}):
        arrays = estimate(prepared, count, latent_chain_count) + pool_bytes
        sizes = arrays, arrays + INTERPRETER_BYTES, max(arrays + root_overhead, peak_bytes)
        rows.append((str(count), *(f"{size / MIB:,.0f} MiB" for size in sizes)))
    return align_columns(rows, ">>>>")
