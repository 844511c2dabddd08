"""Reproduce Li & Binney's Table 2, by fitting the same dusty mocks in three ways.

  right-dust   with the dust model that generated them: unbiased, with calibrated errors
  wrong-dust   with too little dust: biased by many sigma
  velocities   the velocities alone, with no dust model: unbiased again

The same command resumes the batches. The exit status is 1 if any criterion fails.
"""

import argparse
import math
from typing import Any

from studies import Batch, Criteria, Recoveries, create_study_parser, run_study

VELOCITIES = {
    "mock.fit.selection.kind": "velocities",
    "mock.fit.selection.min_parallax_over_error": 10.0,
    "mock.fit.dust.kind": "none",
    # Without dust, the cut in absolute magnitude would select other stars.
    "mock.fit.selection.absolute_magnitude": [-30.0, 30.0],
    # These stars are too nearby to constrain the taper by their velocities.
    "mock.fit.fixed": {"ln_jtaper": 6.91, "ln_jtrans": 4.5},
}
BATCHES: dict[str, tuple[str, dict[str, Any]]] = {
    "right-dust": ("disc-mock.toml", {}),
    "wrong-dust": ("disc-wrong-dust.toml", {}),
    "velocities": ("disc-mock.toml", VELOCITIES),
}
SIGNIFICANCE = 0.001  # the probability that one parameter of a correct fit fails one criterion
MIN_WRONG_DUST_BIAS = 5.0  # sigmas


def evaluate_recovery(recoveries: Recoveries, name: str) -> Criteria:
    """Test a batch for bias and, if it has several mocks, its errors against their scatter."""
    from scipy.stats import chi2, norm

    fit_count, rows = len(recoveries[name].fits), recoveries[name].statistics.values()
    limit, bias = norm.isf(SIGNIFICANCE / 2) / math.sqrt(fit_count), max(abs(r.bias) for r in rows)
    criteria = {f"{name}: the maximum bias is {bias:.2f} sigma, limit {limit:.2f}": bias < limit}
    if degrees := fit_count - 1:
        low, high = chi2.ppf([SIGNIFICANCE / 2, 1 - SIGNIFICANCE / 2], degrees) / degrees
        is_calibrated = all(low < ((row.scatter or 0) / row.error) ** 2 < high for row in rows)
        criteria[f"{name}: the errors match the scatter"] = is_calibrated
    return criteria


def evaluate_criteria(recoveries: Recoveries) -> Criteria:
    bias = max(abs(row.bias) for row in recoveries["wrong-dust"].statistics.values())
    return {
        **evaluate_recovery(recoveries, "right-dust"),
        f"wrong-dust: the maximum bias is {bias:.1f} sigma": bias > MIN_WRONG_DUST_BIAS,
        **evaluate_recovery(recoveries, "velocities"),
    }


def parse_disc_arguments(description: str, output: str, mock_count: int) -> argparse.Namespace:
    parser = create_study_parser(description, output)
    parser.add_argument("--count", type=int, default=mock_count, help="mocks per batch")
    parser.add_argument("--stars", type=int, default=47_000, help="per mock")
    parser.add_argument("--ess", type=int, default=1000)
    return parser.parse_args()


def build_disc_batch(arguments: argparse.Namespace, example: str, changes: dict[str, Any]) -> Batch:
    size = {"mock.stars": arguments.stars, "sampler.ess": arguments.ess}
    return Batch(example, changes | size, arguments.count)


def main() -> None:
    arguments = parse_disc_arguments(__doc__, "mocks/disc-calibration", 20)
    batches = {name: build_disc_batch(arguments, *batch) for name, batch in BATCHES.items()}
    run_study(arguments, batches, evaluate_criteria)


if __name__ == "__main__":
    main()
