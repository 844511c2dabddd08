"""Test the calibration of the local model's posterior, on three batches of the example's mocks.

  prior        truths drawn from a proper prior: their ranks must be uniform (Talts et al. 2018)
  wrong-area   the same mocks, fitted with a wrong effective area: the same test must fail
  paper        at Widmark & Monari's truth: the errors must match their Table 4

The same command resumes the batches. The exit status is 1 if any criterion fails.
"""

from typing import Any

from studies import Batch, Criteria, Recoveries, create_study_parser, run_study

FROM_PRIOR: dict[str, Any] = {
    "mock.truth": "prior",
    "selection.exclude": [{"l": 0.0, "b": 55.0, "radius": 30.0}],
    "priors": {
        "rho0": [0.04, 0.25],
        "alpha": [0.2, 0.7],
        "beta": [0.75, 0.98],
        "sigma1": [4.0, 11.0],
        "sigma2": [13.0, 25.0],
        "sigma3": [30.0, 55.0],
        "z_sun": [-40.0, 40.0],
        "w_sun": [2.0, 12.0],
    },
}
# These fits ignore that the survey excludes the north Galactic cap, 7% of the sky.
WRONG_AREA: dict[str, Any] = FROM_PRIOR | {"mock.fit.selection.exclude": []}

TABLE_4_ERRORS = {"rho0": 0.011, "z_sun": 1.7, "w_sun": 0.16}
TOLERANCE = 0.25  # the paper gives neither its luminosity function nor its completeness map


def evaluate_criteria(recoveries: Recoveries) -> Criteria:
    criteria = {
        "prior: the ranks are uniform": not recoveries["prior"].miscalibrated,
        "wrong-area: the ranks are not uniform": bool(recoveries["wrong-area"].miscalibrated),
    }
    for name, expected in TABLE_4_ERRORS.items():
        actual = recoveries["paper"].statistics[name].error
        description = f"paper: the error of {name} is {actual:.3g}, expected {expected}"
        criteria[description] = abs(actual / expected - 1) < TOLERANCE
    return criteria


def main() -> None:
    parser = create_study_parser(__doc__, "mocks/calibration")
    parser.add_argument("--count", type=int, default=200, help="mocks from the prior")
    parser.add_argument("--stars", type=int, default=2000, help="per mock from the prior")
    parser.add_argument("--paper-count", type=int, default=20, help="mocks at the paper's truth")
    parser.add_argument("--sampler", default="collapsed")
    arguments = parser.parse_args()
    sampler = {"sampler.kind": arguments.sampler}
    small = sampler | {"mock.stars": arguments.stars}
    batches = {
        "prior": Batch("local-mock.toml", FROM_PRIOR | small, arguments.count),
        "wrong-area": Batch("local-mock.toml", WRONG_AREA | small, arguments.count),
        "paper": Batch("local-mock.toml", sampler, arguments.paper_count),
    }
    run_study(arguments, batches, evaluate_criteria)


if __name__ == "__main__":
    main()
