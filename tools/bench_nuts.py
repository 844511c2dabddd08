"""Benchmark `nuts` and `auto` on one core: correlated Gaussians, and input files.

python -m tools.bench_nuts --gaussian 500 5000
python -m tools.bench_nuts --seeds 5 reference.toml other.toml --set sampler.kind=nuts

Times are CPU seconds; for input files, also relative to the first. Peak memory is the process's so
far, so give the sizes in ascending order. Gradients are counted over the retained draws.
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np

import mpidyn
from mpidyn.inference.posterior import Posterior
from mpidyn.inference.registry import create_sampler
from mpidyn.inference.sampling_loop import RunState, SamplingLoop
from mpidyn.interfaces.communicator import SerialCommunicator
from mpidyn.interfaces.parameter_space import Parameter, ParameterSpace
from mpidyn.numerics.arrays import Array, Arrays
from mpidyn.numerics.priors import Prior
from mpidyn.numerics.threads import limit_blas_threads
from mpidyn.pipeline.mock_catalogue import provide_catalogue
from mpidyn.pipeline.serial_fit import fit_serially


class CorrelatedGaussian:
    """A first-order autoregressive series with a common offset, on scales from 0.001 to 1."""

    correlation, offset_variance = 0.5, 1.0

    def __init__(self, size: int) -> None:
        self._scale = np.random.default_rng(1).permutation(np.geomspace(1e-3, 1, size))
        self.sigma = self._scale * np.sqrt(1 + self.offset_variance)
        row_sums = self._apply_series_precision(np.ones((1, size)))[0]
        self._offset_term = row_sums / np.sqrt(1 / self.offset_variance + row_sums.sum())

    def build_posterior(self) -> Posterior:
        parameters = [Parameter(f"x{i}", "", "", Prior(-20, 20)) for i in range(len(self.sigma))]
        return Posterior(ParameterSpace(tuple(parameters)), SerialCommunicator(), lambda _: self)

    def compute_partial_sums(self, points: Array) -> Array:
        gradient = self.compute_partial_gradients(points, points)
        return 0.5 * np.sum(points * gradient, axis=2, keepdims=True)

    def compute_log_likelihood(self, totals: Array) -> Array:
        return totals

    def compute_partial_gradients(self, points: Array, totals: Array) -> Array:
        z = points / self._scale  # the offset enters by the Sherman-Morrison formula
        offset = np.sum(z * self._offset_term, axis=1, keepdims=True) * self._offset_term
        return ((offset - self._apply_series_precision(z)) / self._scale)[None]

    def _apply_series_precision(self, z: Array) -> Array:
        result = z.copy()
        result[:, 1:-1] *= 1 + self.correlation**2
        result[:, 1:] -= self.correlation * z[:, :-1]
        result[:, :-1] -= self.correlation * z[:, 1:]
        return result / (1 - self.correlation**2)


def format_efficiency(ess: float, seconds: float, stats: Arrays) -> str:
    text = f"{seconds:.1f} s, ESS {ess:,.0f} ({ess / seconds:.1f}/s)"
    if "n_steps" not in stats:
        return text
    per_gradient, divergence_rate = ess / stats["n_steps"].sum(), stats["diverging"].mean()
    return f"{text}, {per_gradient:.4f} per gradient, {divergence_rate:.2%} divergent"


def benchmark_gaussian(size: int) -> None:
    target, start_time = CorrelatedGaussian(size), time.process_time()
    posterior = target.build_posterior()
    sampler = create_sampler("nuts", posterior, 1, 4)
    loop = SamplingLoop(posterior.space, 1000, 20_000, sampler, posterior.communicator)
    for run in loop.iterate_steps(RunState(sampler.create_initial_state())):
        draws = run.draws
    assert draws is not None
    seconds, peak = time.process_time() - start_time, resource.getrusage(resource.RUSAGE_SELF)
    ess = min(min(d.ess_bulk, d.ess_tail) for d in run.diagnostics.values())
    error = np.abs(draws.points.std(axis=(0, 1)) / target.sigma - 1).max()
    print(
        f"{size} dimensions: {run.outcome.name} at {run.draw_count} draws per chain, "
        f"{format_efficiency(ess, seconds, draws.stats)}, sigmas within {error:.1%}, "
        f"{peak.ru_maxrss / 1024:.0f} MiB",
        flush=True,
    )


def benchmark_input(path: Path, overrides: dict[str, object], timeout: float) -> float:
    """Print one fit's line, and return its CPU time."""
    with provide_catalogue(mpidyn.load_settings(path, overrides)) as settings:
        start_time = time.process_time()
        result = fit_serially(settings, None, lambda: time.process_time() - start_time > timeout)
    seconds = time.process_time() - start_time
    ess = min((estimate.ess for estimate in result.estimates.values()), default=0.0)
    efficiency = format_efficiency(ess, seconds, result.stats)
    print(f"{path.name}, seed {settings.seed}: {result.outcome.name}, {efficiency}", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("inputs", nargs="*", type=Path)
    parser.add_argument("--gaussian", nargs="+", type=int, default=[], metavar="SIZE")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--timeout", type=float, default=600.0, help="CPU seconds per fit")
    arguments, medians = parser.parse_args(), []
    with limit_blas_threads():
        for size in arguments.gaussian:
            benchmark_gaussian(size)
    overrides = dict(text.split("=", 1) for text in arguments.set)
    for path in arguments.inputs:
        runs = (overrides | {"seed": seed + 1} for seed in range(arguments.seeds))
        medians.append(np.median([benchmark_input(path, run, arguments.timeout) for run in runs]))
        print(
            f"{path.name}: median {medians[-1]:.1f} s, {medians[-1] / medians[0]:.1f} x the first"
        )


if __name__ == "__main__":
    main()
