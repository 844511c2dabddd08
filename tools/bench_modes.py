"""Measure the CPU time of every command and mode, as a process from start-up to exit.

The columns are mocks at held-out truths: 300 stars, the paper's star count, ten times that, and
300 stars with an empty kernel cache. A fit includes its report, but not the drawing of its mock.
`fetch` makes no connection here.

The baseline of a fit is a peer's time for the same ESS on the same stars, at the paper's size.
Without a peer it is the closest default mode, or the import of numba and astropy.
"""

import argparse
import math
import os
import shutil
import sys
from contextlib import chdir
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

from modes import FITS, MODES, Workspace
from peers import time_peer
from processes import UnfinishedError, run_python

import mpidyn
from mpidyn.numerics.kernel_cache import find_cache_directory

COLUMNS = ("small", "paper", "large", "cold")
PEERS = {"NumPyro": ("nuts", 1), "emcee": ("disc_emcee", 4)}  # the module, and its budget factor
# The first matching pattern gives a mode's baseline: a mode, or a peer and a key of `FITS`.
BASELINES = {
    "run-local-layers": "NumPyro local-layers",
    "run-local-all-components": "run-local",
    "run-local-velocities": "run-local",
    "run-local*": "NumPyro local",
    "run-disc-radial": "run-disc",
    "run-disc-no-outliers": "run-disc",
    "run-disc-velocities": "run-disc",
    "run-disc*": "emcee disc",
    "run-*": "run-local-collapsed",
    "python-fit-local": "NumPyro local",
    "python-fit-disc": "emcee disc",
    "python-read-*": "imports",
    "*-local": "run-local",
    "*-disc": "run-disc",
    "*": "imports",
}


class ModeTimer:
    """Measures each mode and each peer at most once."""

    def __init__(self, options: argparse.Namespace, directory: Path) -> None:
        self.options, self.directory = options, directory
        self.measure_mode, self.measure_peer = cache(self._measure_mode), cache(self._measure_peer)

    def build_row(self, mode: str) -> list[str]:
        name, *fit = next(v for pattern, v in BASELINES.items() if fnmatch(mode, pattern)).split()
        cells = [_format_number(self.measure_mode(mode, column)) for column in self.options.columns]
        baseline = self.measure_peer(name, *fit) if fit else self.measure_mode(name, "paper")
        ratio = baseline / self.measure_mode(mode, "paper")
        return [mode, *cells, name, _format_number(baseline), _format_number(ratio)]

    def _create_workspace(self, size: str) -> Workspace:
        directory = self.directory / f"{size}-{self.options.seed}"
        directory.mkdir(parents=True, exist_ok=True)
        return Workspace(directory, size, self.options.seed, self.options.limit)

    def _measure_mode(self, mode: str, column: str) -> float:
        """Return CPU seconds, or infinity if the mode or the fit that it reads exceeds --limit."""
        if column == "large" and self.measure_mode(mode, "paper") > self.options.limit / 10:
            return math.inf
        reads_fit = mode.startswith(("resume", "report", "python-read"))
        if reads_fit and self.measure_mode(f"run-{mode.split('-')[-1]}", column) == math.inf:
            return math.inf
        is_cold = column == "cold"
        workspace = self._create_workspace("small" if is_cold else column)
        while True:  # a warm run that compiled a kernel is repeated
            shutil.rmtree(workspace.directory / "out", ignore_errors=True)
            command, kernel_count = MODES[mode](workspace), _count_cached_kernels()
            with TemporaryDirectory() as empty_cache:
                try:
                    usage = run_python(
                        *command,
                        cwd=workspace.directory,
                        rank_count=self.options.ranks,
                        environment={"NUMBA_CACHE_DIR": empty_cache} if is_cold else {},
                    )
                except UnfinishedError:
                    return math.inf
            if is_cold or _count_cached_kernels() == kernel_count:
                workspace.save_run(mode)
                return usage.cpu_seconds

    def _measure_peer(self, peer: str, fit: str) -> float:
        workspace, (module, budget_factor) = self._create_workspace("paper"), PEERS[peer]
        with chdir(workspace.directory):
            path = workspace.directory / workspace.provide_input(fit.split("-")[0])
            settings = mpidyn.load_settings(path, FITS[fit])
        timing = time_peer(module, settings, budget_factor * self.options.budget)
        return timing.extrapolate_seconds(settings.sampler.ess)


def _count_cached_kernels() -> int:
    directory = find_cache_directory()
    return len(list(directory.glob("*.kernel"))) if directory else 0


def _format_number(value: float) -> str:
    return f"{value:,.{(value < 10) + (value < 1)}f}" if 0 < value < math.inf else "–"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Modes: {', '.join(MODES)}")
    add = parser.add_argument
    add("--modes", nargs="+", default=["*"], help="names, or patterns such as 'run-local*'")
    add("--columns", nargs="+", choices=COLUMNS, default=COLUMNS)
    add("--ranks", type=int, default=1)
    add("--seed", type=int, default=2718)
    add("--limit", type=float, default=300, help="seconds; a slower fit is shown as –")
    add("--budget", type=float, default=30, help="seconds of sampling for NumPyro")
    add("--output", type=Path, help="keeps the mocks for reuse; default: a temporary directory")
    options, has_failed = parser.parse_args(), False
    header = ["mode", *options.columns, "baseline", "its seconds", "ratio"]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    with TemporaryDirectory() as directory:
        timer = ModeTimer(options, (options.output or Path(directory)).resolve())
        for mode in (m for m in MODES if any(fnmatch(m, pattern) for pattern in options.modes)):
            try:
                print(f"| {' | '.join(timer.build_row(mode))} |", flush=True)
            except RuntimeError as error:
                has_failed = True
                print(f"{mode} FAILED: {error}", file=sys.stderr, flush=True)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
