"""Run the commands at Gaia's scale: draw a mock, run `--check`, and fit it.

Each fit must converge and recover its truth, and `--check` must predict every rank's peak memory
within 30%. A run on a tenth of the stars shows how time and memory scale.
"""

import argparse
import json
import re
import sys
import tomllib
from pathlib import Path

from processes import ResourceUsage, format_set_options, run_python

import mpidyn

STAR_COUNTS = {"local": 2_000_000, "disc": 500_000}
MAX_PULL = 3.5  # in sigmas, of any of nine parameters: one correct fit in 240 exceeds it
MEMORY_TOLERANCE = 0.3


def parse_predicted_memory(check_output: str, rank_count: int) -> list[float]:
    """Return each rank's MiB. Rank 1 is the report worker, which needs as much as the root."""
    row = rf"^ *{rank_count} +\d+ MiB +(\d+) MiB +(\d+) MiB"
    ((worker, root),) = re.findall(row, check_output.replace(",", ""), re.MULTILINE)
    return [float(root if rank < 2 else worker) for rank in range(rank_count)]


def run_case(model: str, star_count: int, options: argparse.Namespace) -> bool:
    directory, rank_count = options.output / f"{model}-{star_count}", options.ranks
    directory.mkdir(parents=True, exist_ok=True)
    print(f"\n{model}, {star_count:,} stars, ranks: {rank_count}", flush=True)

    def time_command(name: str, rank_count: int, *arguments: object) -> ResourceUsage:
        usage = run_python("-m", *arguments, cwd=directory, rank_count=rank_count)
        times = f"{usage.cpu_seconds:7.1f} s CPU {usage.wall_seconds:7.1f} s wall"
        peaks = " + ".join(f"{peak:,.0f}" for peak in usage.peak_mib)
        print(f"  {name:8}{times}  {peaks} MiB", flush=True)
        return usage

    example, input_path = mpidyn.INPUTS / f"{model}-mock.toml", "mocks/mock-0001/input.toml"
    changes = format_set_options({"mock.stars": star_count, "seed": options.seed})
    time_command("mock", 1, "mpidyn.mock", example, "--output=mocks", *changes)
    command = "mpidyn.run", input_path, *(f"--set={change}" for change in options.set)
    check_output = time_command("--check", rank_count, *command, "--check").output
    peaks = time_command("run", rank_count, *command, "--output=run", "--fresh").peak_mib

    summary = json.loads((directory / "run/summary.json").read_text())
    timings = summary["timings"]
    print("  wall: " + ", ".join(f"{phase} {seconds:.1f}" for phase, seconds in timings.items()))
    print(
        f"  {summary['sampler']}: {summary['draws']:,} draws per chain, "
        f"{1e3 * timings['sampling'] / summary['draws']:.1f} ms per draw of all chains, "
        f"quadrature level {summary['quadrature']['level']}"
    )
    pulls = {}
    for name, truth in tomllib.loads((directory / input_path).read_text())["truth"].items():
        if estimate := summary["parameters"].get(name):
            _, low, median, high, _ = estimate["percentiles"].values()
            pulls[name] = (median - truth) / ((high - low) / 2)
    print("  (median − truth)/σ: " + ", ".join(f"{k} {pull:+.1f}" for k, pull in pulls.items()))
    predictions = parse_predicted_memory(check_output, rank_count)
    ratios = [predicted / peak for predicted, peak in zip(predictions, peaks, strict=True)]
    print("  predicted / peak memory: " + ", ".join(f"{ratio:.2f}" for ratio in ratios))
    passed = max(map(abs, pulls.values())) < MAX_PULL
    passed &= all(abs(ratio - 1) < MEMORY_TOLERANCE for ratio in ratios)
    print("  passed" if passed else "  FAILED", flush=True)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=STAR_COUNTS, default=list(STAR_COUNTS))
    add("--shares", nargs="+", type=float, default=[0.1, 1], help="fractions of the star count")
    add("--ranks", type=int, default=1)
    add("--seed", type=int, default=77)
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="applied to the fit")
    add("--output", type=Path, default=Path("runs/gaia-scale"))
    options = parser.parse_args()
    passed = [
        run_case(model, round(fraction * STAR_COUNTS[model]), options)
        for model in options.models
        for fraction in options.shares
    ]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
