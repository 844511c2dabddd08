"""Measure the ESS per second of complete fits on one core, and of baseline samplers (peers).

An ESS is the minimum bulk or tail ESS of any parameter, and times are CPU time. mpidyn's fits run
to an ESS of 4,000, including set-up and warm-up but not compilation. A peer would need up to an
hour for that, so it samples for `--budget` seconds, and its rate is extrapolated to the same ESS.
The cases use the reference data in MPIDYN_TEST_DATA if it is set, and otherwise the papers' mocks.
"""

import json
import os
import statistics
import time
from argparse import ArgumentParser, Namespace
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

from held_out_truths import draw_held_out_truth
from peers import time_peer
from processes import run_python

from mpidyn import INPUTS, load_settings
from mpidyn.pipeline.mock_catalogue import draw_mock, provide_catalogue
from mpidyn.pipeline.model_registry import build_simulator
from mpidyn.pipeline.serial_fit import fit_serially
from mpidyn.settings.common import ModelSettings

TARGET_ESS = 4000
LOCAL_TARGETS = {"gibbs": 70, "collapsed": 150}  # the minimum speed-up over the best peer
LOCAL_EXAMPLE = INPUTS / "local-mock.toml"
DATA_DIRECTORY = os.environ.get("MPIDYN_TEST_DATA")


def open_case(reference_name: str, example_name: str) -> AbstractContextManager[ModelSettings]:
    path = INPUTS / example_name
    if DATA_DIRECTORY:
        path = Path(DATA_DIRECTORY).parent / "inputs" / reference_name
    print(f"\n{path.name}", flush=True)
    return provide_catalogue(load_settings(path))


def measure_sampler_rate(settings: ModelSettings, kind: str, seed_count: int) -> float:
    """Return the median ESS per second over the seeds."""
    rates: list[float] = []
    times: list[float] = []
    while len(rates) < seed_count:
        changes = {"sampler.kind": kind, "sampler.ess": TARGET_ESS, "seed": len(rates) + 1}
        start_time = time.process_time()
        result = fit_serially(load_settings(settings, changes))
        seconds = time.process_time() - start_time
        assert result.converged
        if result.timings["compilation"] <= 0.01 * result.timings["total"]:  # otherwise repeat it
            times.append(seconds)
            rates.append(min(estimate.ess for estimate in result.estimates.values()) / seconds)
    rate = statistics.median(rates)
    print(
        f"  {kind:12}{rate:9.1f} ESS/s  (median of {seed_count}, from {min(rates):.0f} to "
        f"{max(rates):.0f}; {statistics.median(times):.2f} s per fit)",
        flush=True,
    )
    return rate


def measure_peer_rate(module: str, settings: ModelSettings, budget_seconds: float) -> float:
    timing = time_peer(module, settings, budget_seconds)
    rate = TARGET_ESS / timing.extrapolate_seconds(TARGET_ESS)
    print(
        f"  {module:12}{rate:9.2f} ESS/s  (warm-up {timing.warm_up_seconds:.0f} s, then ESS "
        f"{timing.ess:.0f} in {timing.sampling_seconds:.0f} s)",
        flush=True,
    )
    return rate


def print_speedup(description: str, ratio: float, target: float) -> None:
    status = "met" if ratio >= target else "MISSED"
    print(f"  {description}: {ratio:.3g} (goal {target:g}: {status})")


def benchmark_local(options: Namespace) -> None:
    with open_case("tgas-like.toml", "local-mock.toml") as settings:
        rates = {
            kind: measure_sampler_rate(settings, kind, options.seeds) for kind in LOCAL_TARGETS
        }
        measure_sampler_rate(settings, "ensemble", 1)
        paper, *others = (
            measure_peer_rate(name, settings, options.budget)
            for name in ("paper", "nuts", "walkers")
        )
    print_speedup("gibbs / the paper's schedule", rates["gibbs"] / paper, 250)
    for kind, target in LOCAL_TARGETS.items():
        print_speedup(
            f"{kind} / the faster of NumPyro and emcee", rates[kind] / max(others), target
        )


def benchmark_held_out(options: Namespace) -> None:
    """Test the local goals at held-out truths, some of which are far more degenerate."""
    ratios: dict[str, list[float]] = {kind: [] for kind in LOCAL_TARGETS}
    for seed in range(options.first_mock, options.first_mock + options.mocks):
        print(f"\n{LOCAL_EXAMPLE.name}, at the truth of seed {seed}", flush=True)
        changes = draw_held_out_truth(LOCAL_EXAMPLE, seed)
        with provide_catalogue(load_settings(LOCAL_EXAMPLE, changes)) as settings:
            baseline = measure_peer_rate("nuts", settings, options.budget / 2)
            for kind, values in ratios.items():
                values.append(
                    measure_sampler_rate(settings, kind, min(options.seeds, 3)) / baseline
                )
    for kind, values in ratios.items():
        description = f"{kind} / NumPyro, from {min(values):.0f} to {max(values):.0f}; the median"
        print_speedup(description, statistics.median(values), LOCAL_TARGETS[kind])


def benchmark_example(options: Namespace) -> None:
    """Measure the wall time from the command to the finished report. It needs an idle machine."""
    print("\nthe built-in example on 2 ranks", flush=True)
    with TemporaryDirectory() as directory:
        command, times = ("-m", "mpidyn.run", "--output=run", "--fresh"), []
        for _ in range(1 + options.seeds):  # the first run fills the kernel cache
            start_time = time.perf_counter()
            run_python(*command, cwd=Path(directory), rank_count=2)
            times.append(time.perf_counter() - start_time)
        summary = json.loads(Path(directory, "run/summary.json").read_text())
    seconds = statistics.median(times[1:])
    ess = min(min(p["ess_bulk"], p["ess_tail"]) for p in summary["parameters"].values())
    with provide_catalogue(load_settings(LOCAL_EXAMPLE)) as settings:
        baseline = time_peer("nuts", settings, options.budget).extrapolate_seconds(ess)
    print(f"  {seconds:.2f} s to an ESS of {ess:.0f}; NumPyro's sampling alone {baseline:.1f} s")
    print_speedup("NumPyro / the complete command", baseline / seconds, 10)


def benchmark_mock(options: Namespace) -> None:
    """Compare drawing a mock, including its survey's set-up, with fitting it to the default ESS."""
    settings = load_settings(LOCAL_EXAMPLE, {"sampler.kind": "collapsed"})
    print(f"\n{LOCAL_EXAMPLE.name}")
    with provide_catalogue(settings) as fitted:
        fit_serially(fitted)  # loads the kernels
        start_time = time.process_time()
        for number in range(options.seeds):
            draw_mock(settings, build_simulator(settings), number)
        mock_seconds = time.process_time() - start_time
        for seed in range(options.seeds):
            fit_serially(load_settings(fitted, {"seed": seed}))
    fit_seconds = time.process_time() - start_time - mock_seconds
    print(f"  mock {mock_seconds / options.seeds:.3f} s, fit {fit_seconds / options.seeds:.3f} s")
    print_speedup("fit / mock", fit_seconds / mock_seconds, 5)


def benchmark_joint(options: Namespace) -> None:
    if not DATA_DIRECTORY:
        return
    with open_case("gaia-dr2-s1.toml", "") as settings:
        directory = Path(DATA_DIRECTORY, "gaia-dr2")
        tree = settings.model_dump(exclude_none=True, exclude_unset=True)
        tree["sample"] = [
            {
                "name": name,
                "catalogue": {"path": directory / f"{name}.fits"},
                "selection": {"effective_area": directory / f"{name}_area.ecsv"},
            }
            for name in ("s1", "s3", "s5", "s7")
        ]
        for kind in LOCAL_TARGETS:
            single_rate = measure_sampler_rate(settings, kind, min(options.seeds, 3))
            joint_rate = measure_sampler_rate(load_settings(tree), kind, 1)
            print_speedup("s1, s3, s5 and s7 jointly / s1 alone", joint_rate / single_rate, 0.1)


def benchmark_disc(options: Namespace) -> None:
    with open_case("ob-mock.toml", "disc-mock.toml") as settings:
        rate = measure_sampler_rate(settings, "collapsed", min(options.seeds, 3))
        baseline = measure_peer_rate("disc_emcee", settings, 4 * options.budget)
    print_speedup("collapsed / emcee", rate / baseline, 100)


PARTS = {
    "local": benchmark_local,
    "others": benchmark_held_out,
    "example": benchmark_example,
    "mock": benchmark_mock,
    "joint": benchmark_joint,
    "disc": benchmark_disc,
}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seeds", type=int, default=5, help="the number of fits per sampler")
    parser.add_argument("--mocks", type=int, default=7, help="the number of mocks in `others`")
    parser.add_argument("--first-mock", type=int, default=2001, help="the first of their seeds")
    parser.add_argument("--budget", type=float, default=60, help="seconds of sampling per peer")
    options = parser.parse_args()
    for part in options.parts:
        PARTS[part](options)


if __name__ == "__main__":
    main()
