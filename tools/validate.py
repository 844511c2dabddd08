"""Fit the reference cases, and compare each fit with its reference posterior.

The cases are those of `expected.json` in the directory MPIDYN_TEST_DATA. Under mpirun the fits are
distributed over the ranks. The exit status is 1 if any fit is unconverged or out of tolerance.
"""

import argparse
import json
import os
from contextlib import chdir
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mpidyn.parallel.failure import run_command

if TYPE_CHECKING:
    from mpidyn.interfaces.result import FitResult
    from mpidyn.parallel.mpi_communicator import MpiCommunicator
    from mpidyn.parallel.task_pool import TaskPool
    from mpidyn.settings.common import ModelSettings

# The maximum shift of a median in sigmas, and the maximum relative error of a 68% width.
TOLERANCES = {"local": (0.2, 0.15), "disc": (0.3, 0.20)}


class Comparison(NamedTuple):
    shift: tuple[str, float]  # the worst parameter, and its value
    width: tuple[str, float]
    passed: bool


def read_cases(data_directory: Path) -> dict[str, Any]:
    return json.loads((data_directory / "expected.json").read_bytes())


def load_case_settings(data_directory: Path, case: str, changes: dict[str, Any]) -> ModelSettings:
    from mpidyn import load_settings

    entry = read_cases(data_directory)[case]
    with chdir(data_directory.parent / "inputs"):  # a case's paths are relative to its input file
        return load_settings(entry["input"], entry["set"] | changes)


def compare_with_reference(result: FitResult, percentiles: dict[str, list[float]]) -> Comparison:
    shifts, widths = {}, {}
    for name, (low, median, high) in percentiles.items():
        estimate, sigma = result.estimates[name], (high - low) / 2
        shifts[name], widths[name] = (estimate.median - median) / sigma, estimate.sigma / sigma
    shift = max(shifts.items(), key=lambda item: abs(item[1]))
    width = max(widths.items(), key=lambda item: abs(item[1] - 1))
    max_shift, max_width_error = TOLERANCES[result.settings.model]
    is_within_tolerance = abs(shift[1]) <= max_shift and abs(width[1] - 1) <= max_width_error
    return Comparison(shift, width, is_within_tolerance and result.converged)


def fit_case(_: object, task: tuple[Path, str, ModelSettings]) -> tuple[str, Comparison]:
    from mpidyn.pipeline.serial_fit import fit_serially

    data_directory, case, settings = task
    result = fit_serially(settings)
    comparison = compare_with_reference(result, read_cases(data_directory)[case]["percentiles"])
    shift, width, passed = comparison
    status = "ok" if passed else "FAILED" if result.converged else "UNCONVERGED"
    seconds = result.timings["total"] - result.timings["compilation"]
    return (
        f"{case:22} {settings.sampler.kind:10} seed {settings.seed:<3} shift {shift[1]:+.2f} σ"
        f" ({shift[0]}), width ×{width[1]:.2f} ({width[0]}), {seconds:.1f} s: {status}"
    ), comparison


def validate_cases(arguments: argparse.Namespace, pool: TaskPool) -> int:
    directory, tasks, comparisons = arguments.data.resolve(), [], []
    cases, seeds = arguments.cases or read_cases(directory), range(1, arguments.seeds + 1)
    target = {"sampler.ess": arguments.ess} if arguments.ess else {}
    for case, kind, seed in product(cases, arguments.samplers, seeds):
        changes = {"sampler.kind": kind, "seed": seed} | target
        tasks.append((directory, case, load_case_settings(directory, case, changes)))

    def record_result(_: int, result: tuple[str, Comparison]) -> None:
        print(result[0], flush=True)
        comparisons.append(result[1])

    pool.map(fit_case, tasks, record_result)
    pass_count = sum(comparison.passed for comparison in comparisons)
    shift = max(abs(comparison.shift[1]) for comparison in comparisons)
    width = max((comparison.width[1] for comparison in comparisons), key=lambda x: abs(x - 1))
    print(f"{pass_count} of {len(tasks)} pass; worst shift {shift:.2f} σ, worst width ×{width:.2f}")
    return int(pass_count < len(tasks))


def main() -> None:
    data_directory = os.environ.get("MPIDYN_TEST_DATA")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=data_directory, required=not data_directory)
    parser.add_argument("--cases", nargs="+", help="default: all")
    parser.add_argument("--samplers", nargs="+", default=["gibbs", "collapsed", "ensemble"])
    parser.add_argument("--seeds", type=int, default=1, help="the number of seeds, starting at 1")
    parser.add_argument("--ess", type=int, help="default: the input file's")
    arguments = parser.parse_args()
    cases = read_cases(arguments.data)
    if unknown := set(arguments.cases or ()) - set(cases):
        parser.error(f"unknown case {unknown.pop()}; the cases are {', '.join(cases)}")

    def run_cases(communicator: MpiCommunicator) -> int:
        from mpidyn.parallel.task_pool import run_with_pool

        return run_with_pool(communicator, lambda pool: validate_cases(arguments, pool))

    run_command(run_cases)


if __name__ == "__main__":
    main()
