"""Rank-normalised split R-hat, and bulk and tail effective sample size (Vehtari et al. 2021).

A whole ensemble counts as one chain, and its ESS comes from the autocorrelation of the mean over
its walkers, which includes their mutual correlation (Goodman & Weare 2010, §3).

Every rank runs this module, so it does not use arviz-stats: importing version 1.4 costs a process
60 MiB and 0.6 s of CPU time, or 141 MiB and 1.0 s where xarray is installed.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mpidyn.interfaces.communicator import Communicator, SerialCommunicator
from mpidyn.numerics.arrays import Array, Arrays
from mpidyn.numerics.normal import compute_normal_quantiles

MAX_RHAT = 1.01
# Many walkers reach a large ESS in too few autocorrelation times to estimate that time.
_MIN_EFFECTIVE_MOVE_COUNT = 40.0
_QUANTILES = {"folded": 0.5, "low": 0.05, "high": 0.95}


class Diagnostics(NamedTuple):
    rhat: float
    ess_bulk: float
    ess_tail: float
    effective_move_count: float = math.inf  # autocorrelation times, summed over the chains

    def compute_shortfall(self, target_ess: float) -> float:
        """Return the factor by which the chains must grow; at most 1 if they are long enough."""
        ess = min(self.ess_bulk, self.ess_tail)
        return max(target_ess / ess, _MIN_EFFECTIVE_MOVE_COUNT / self.effective_move_count)


def compute_diagnostics(
    values: Arrays, walker_count: int = 1, communicator: Communicator | None = None
) -> dict[str, Diagnostics]:
    """Return the diagnostics of each parameter's draws (chain, draw). Collective."""
    tasks = [(kind, draws) for draws in values.values() for kind in ("bulk", *_QUANTILES)]
    statistics = (communicator or SerialCommunicator()).map_and_allgather(
        lambda i: _compute_statistics(*tasks[i], walker_count), len(tasks), (3,)
    )
    rows = statistics.reshape(len(values), 1 + len(_QUANTILES), 3).tolist()
    return {
        name: Diagnostics(max(bulk[0], folded[0]), bulk[1], min(low[1], high[1]), bulk[2])
        for name, (bulk, folded, low, high) in zip(values, rows, strict=True)
    }


def is_converged(diagnostics: Mapping[str, Diagnostics], ess: float) -> bool:
    return all(d.rhat < MAX_RHAT and d.compute_shortfall(ess) <= 1 for d in diagnostics.values())


def choose_next_check(
    draw_count: int, diagnostics: Mapping[str, Diagnostics], ess: float, stride: int
) -> int:
    """Return the draws per chain at which `diagnostics`, if any, extrapolate to the target ESS."""
    if not diagnostics:
        return stride * math.ceil(max(ess / 3, 2 * stride) / stride)
    growth = 1.03 * max(d.compute_shortfall(ess) for d in diagnostics.values())
    return stride * math.ceil(draw_count * min(max(growth, 1.1), 2.5) / stride)


def _compute_statistics(kind: str, draws: Array, walker_count: int) -> Array:
    """Return R-hat, the ESS and the effective move count; NaN for those that `kind` omits."""
    moves = draws.reshape(len(draws), -1, walker_count)
    half = moves.shape[1] // 2
    if half < 2 or np.ptp(draws) == 0:
        return np.array([math.inf, 1.0, 1.0])
    split = np.concatenate([moves[:, :half], moves[:, -half:]])
    if kind == "bulk":
        scores = _normalise_ranks(split)
        return np.array([_compute_rhat(scores), *_compute_ess(scores)])
    quantile = np.quantile(draws, _QUANTILES[kind])
    if kind == "folded":
        return np.array([_compute_rhat(_normalise_ranks(abs(split - quantile))), np.nan, np.nan])
    return np.array([np.nan, *_compute_ess(split <= quantile)])


def _normalise_ranks(x: Array) -> Array:
    """Return normal scores, with average ranks for ties. A run of repeats is sorted only once."""
    flat = x.ravel()
    run_starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))
    run_lengths = np.diff(run_starts, append=x.size)
    _, value_index = np.unique(flat[run_starts], return_inverse=True)
    tie_counts = np.bincount(value_index, run_lengths)
    ranks = np.cumsum(tie_counts) - 0.5 * (tie_counts - 1)
    scores = compute_normal_quantiles((ranks - 0.375) / (x.size + 0.25))
    return np.repeat(scores[value_index], run_lengths).reshape(x.shape)


def _compute_rhat(x: Array) -> float:
    chains = x.reshape(len(x), -1)
    within, between = chains.var(axis=1, ddof=1).mean(), chains.mean(axis=1).var(ddof=1)
    return math.sqrt(1 - 1 / chains.shape[1] + between / within) if within > 0 else math.inf


def _compute_ess(x: Array) -> tuple[float, float]:
    """Return the effective counts of draws and of moves in `x` (chain, move, walker)."""
    series = x.mean(axis=2)
    if np.ptp(series) == 0:
        return 1.0, 1.0
    length = series.shape[1]
    padded_length = 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(series - series.mean(axis=1, keepdims=True), padded_length)
    covariance = np.fft.irfft(np.mean(np.abs(spectrum) ** 2, axis=0))[:length] / length
    variance = covariance[0] + series.mean(axis=1).var(ddof=1)
    correlation = 1 - (covariance[0] * length / (length - 1) - covariance) / variance
    correlation[0] = 1.0
    # The initial monotone sequence estimator (Geyer 1992).
    pairs = correlation[: length - length % 2].reshape(-1, 2).sum(axis=1)
    autocorrelation_time = 2 * np.minimum.accumulate(pairs).clip(min=0).sum() - 1
    move_count = series.size / max(autocorrelation_time, 1 / math.log10(series.size))
    return float(move_count * x.var() / series.var()), float(move_count)
