"""Model the sampling loop on up to 1,024 ranks, from the measured work of single ranks.

A fit of the paper's size is recorded. Single ranks of a larger job then replay its sampling loop,
including the convergence tests: each does all its own work, and reads the results of collectives
from the record. At Gaia's scale the stars come from a large mock, and the record still determines
the proposals. Between two collectives, the job waits for the slowest rank timed.

The network is assumed: a collective on P ranks takes 2 (log₂P × latency + bytes / bandwidth).
The part `real` compares the model with real runs on 1 and 2 ranks, and needs two idle cores.
"""

import json
import math
import os
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

from gaia_scale import STAR_COUNTS
from processes import format_set_options, run_python
from scaling_model import RankTiming, RecordedFit, record_fit, time_slowest_rank

from mpidyn import INPUTS, load_settings
from mpidyn.interfaces.likelihood import PreparedData
from mpidyn.pipeline.mock_catalogue import provide_catalogue
from mpidyn.pipeline.model_registry import prepare_data
from mpidyn.pipeline.plan import FitPlan
from mpidyn.settings.common import ModelSettings

SAMPLERS = {"local": ("gibbs", "collapsed"), "disc": ("collapsed",)}
MAX_DRAWS = 2048  # per chain: about what a fit at Gaia's scale needs


def estimate_network_seconds(timing: RankTiming, rank_count: int, options: Namespace) -> float:
    latency = math.log2(rank_count) * 1e-6 * options.latency
    return 2 * (latency + timing.byte_counts / (1e9 * options.bandwidth)).sum() * (rank_count > 1)


def print_scaling_table(fit: RecordedFit, prepared: PreparedData, options: Namespace) -> None:
    print(f"  {fit.plan.sampler_kind}: {fit.step_count} steps, including convergence tests")
    print("   ranks  blocks  work (ms)  network (ms)  speed-up  efficiency  nodes (s)")
    serial_seconds = 0.0
    for rank_count in options.ranks:
        timing = time_slowest_rank(fit, prepared, rank_count, options.timed)
        work, network = timing.seconds.sum(), estimate_network_seconds(timing, rank_count, options)
        serial_seconds = serial_seconds or rank_count * (work + network)
        speedup = serial_seconds / (work + network)
        print(
            f"{rank_count:8}{math.ceil(len(prepared.row_index) / rank_count):8}{1e3 * work:11.1f}"
            f"{1e3 * network:14.2f}{speedup:10.1f}{speedup / rank_count:12.0%}"
            f"{timing.table_seconds:11.3f}",
            flush=True,
        )
    print(
        f"  per step: {len(timing.byte_counts) / fit.step_count:.1f} collectives, "
        f"{timing.byte_counts.sum() / fit.step_count / 1e3:.0f} kB; "
        f"the root rank's serial part of the recorded warm-up: {fit.root_warm_up_seconds:.2f} s"
    )


def time_preparation(settings: ModelSettings) -> tuple[PreparedData, float]:
    with provide_catalogue(settings) as fitted:
        start_time = time.process_time()
        return prepare_data(fitted), time.process_time() - start_time


def benchmark_model(model: str, options: Namespace) -> None:
    settings = load_settings(INPUTS / f"{model}-mock.toml", {"sampler.max_draws": MAX_DRAWS})
    prepared, _ = time_preparation(settings)
    fits = [
        record_fit(FitPlan.from_settings(load_settings(settings, {"sampler.kind": kind})), prepared)
        for kind in SAMPLERS[model]
    ]
    for size in options.sizes:
        star_count = STAR_COUNTS[model] if size == "gaia" else settings.mock.stars
        prepared, seconds = time_preparation(load_settings(settings, {"mock.stars": star_count}))
        print(f"\n{model}, {star_count:,} stars, which the root rank prepares in {seconds:.1f} s")
        for fit in fits:
            print_scaling_table(fit, prepared, options)


def benchmark_real_ranks(options: Namespace) -> None:
    """Fit the reference sample s1 if MPIDYN_TEST_DATA is set, or else the built-in example."""
    path = INPUTS / "local-mock.toml"
    if data_directory := os.environ.get("MPIDYN_TEST_DATA"):
        path = Path(data_directory).resolve().parent / "inputs/gaia-dr2-s1.toml"
    print(f"\n{path.name}: wall time of sampling on 1 and 2 real ranks, best of {options.repeats}")
    prepared, _ = time_preparation(load_settings(path))
    for kind in SAMPLERS["local"]:
        changes = {"sampler.kind": kind, "sampler.ess": options.ess}
        changes |= {"report": "false", "checks": "false"}
        fit = record_fit(FitPlan.from_settings(load_settings(path, changes)), prepared)
        modelled, measured = [], []
        for count in (1, 2):
            timing = time_slowest_rank(fit, prepared, count, 2)
            modelled.append(timing.seconds.sum() + estimate_network_seconds(timing, count, options))
            measured.append(
                min(time_sampling(path, changes, count) for _ in range(options.repeats))
            )
        for name, (one, two) in {"modelled": modelled, "measured": measured}.items():
            print(f"  {kind:10}{name}: {one:.2f} s, {two:.2f} s, speed-up {one / two:.2f}")
        print(f"  goal 1.7: {'met' if one / two >= 1.7 else 'MISSED'}", flush=True)


def time_sampling(path: Path, changes: dict[str, Any], rank_count: int) -> float:
    with TemporaryDirectory() as directory:
        command = "-m", "mpidyn.run", path, "--output=run", *format_set_options(changes)
        run_python(*command, cwd=Path(directory), rank_count=rank_count)
        return json.loads(Path(directory, "run/summary.json").read_text())["timings"]["sampling"]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=[*SAMPLERS, "real"], default=[*SAMPLERS, "real"])
    add("--sizes", nargs="+", choices=["paper", "gaia"], default=["paper", "gaia"])
    add("--ranks", nargs="+", type=int, default=[1, 16, 64, 256, 1024], help="the first is 100%%")
    add("--timed", type=int, default=6, help="the number of ranks timed in a job of more than 16")
    add("--ess", type=int, default=4000, help="of the real runs")
    add("--repeats", type=int, default=3, help="of the real runs")
    add("--latency", type=float, default=2, help="µs")
    add("--bandwidth", type=float, default=10, help="GB/s")
    options = parser.parse_args()
    for part in options.parts:
        if part == "real":
            benchmark_real_ranks(options)
        else:
            benchmark_model(part, options)


if __name__ == "__main__":
    main()
