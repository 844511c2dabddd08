"""Test the calibration of joint fits and of their tension statistic, on sets of three mock samples.

  consistent   each set has its own truth, from a proper prior. The joint errors must shrink as for
               independent samples, and the truths' ranks and the tension's p must be uniform
  discrepant   the last sample is drawn in a potential three times as deep, and must be flagged

Every set is fitted as `run` fits it. The same command resumes the study. The exit status is 1 if
any criterion fails.
"""

import argparse
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from studies import Criteria, create_study_parser, report_criteria

from mpidyn import INPUTS
from mpidyn.parallel.failure import run_command
from mpidyn.runtime.log import logger, open_run_log
from mpidyn.runtime.stop_monitor import StopMonitor

if TYPE_CHECKING:
    from mpidyn.parallel.mpi_communicator import MpiCommunicator
    from mpidyn.parallel.task_pool import TaskPool
    from mpidyn.pipeline.task_batch import TaskBatch
    from mpidyn.settings.common import ModelSettings

TRACER_PRIORS = {
    f"{name}_{sample}": limits
    for name, limits in {
        "alpha": [0.2, 0.7],
        "beta": [0.75, 0.98],
        "sigma1": [4.0, 11.0],
        "sigma2": [13.0, 25.0],
        "sigma3": [30.0, 55.0],
    }.items()
    for sample in ("bright", "middle", "faint")
}
SHARED_PRIORS = {"rho0": [0.04, 0.25], "z_sun": [-40.0, 40.0], "w_sun": [2.0, 12.0]}
CASES: dict[str, dict[str, Any]] = {
    "consistent": {"mock.truth": "prior", "priors": TRACER_PRIORS | SHARED_PRIORS},
    "discrepant": {"priors": TRACER_PRIORS},
}
DEPTH_FACTOR = 3.0
# The joint error divided by the samples' combined errors is 1 if the data dominate, and √3 if the
# prior does, which the combination counts three times. The densities depend on the prior on k.
ERROR_RATIO_LIMITS = {
    **dict.fromkeys(("z_sun", "w_sun"), (0.95, 1.05)),
    **dict.fromkeys(("rho0", "surface_density_60"), (0.95, 1.5)),
}
SIGNIFICANCE = 0.01
MIN_DETECTION_RATE = 0.9


@dataclass(frozen=True)
class JointMocks:
    settings: ModelSettings
    directory: Path
    is_discrepant: bool

    def get_result_path(self, number: int) -> Path:
        return self.directory / f"set-{number:04d}.json"

    def fit_joint_mock(self, batch: TaskBatch, number: int) -> None:
        """Write a mock's fit.json, extended by each sample's errors and by the tension."""
        from mpidyn.analysis.recovery import compare_with_truth
        from mpidyn.interfaces.result import Outcome
        from mpidyn.parallel.root_value import compute_on_root
        from mpidyn.pipeline.analysis import run_analysis
        from mpidyn.pipeline.fit_session import FitJob
        from mpidyn.pipeline.mock_catalogue import build_mock_fit_settings, get_truth
        from mpidyn.settings.load import override_settings
        from mpidyn.storage.output_directory import write_text

        with TemporaryDirectory() as directory, open_run_log(False, auxiliary=True) as log:
            self._write_mock(number, path := Path(directory, "stars.fits"))
            fitted = build_mock_fit_settings(self.settings, path)
            job = FitJob(batch.single_rank, batch.stop_monitor, log, Path(directory, "run"))
            settings = partial(override_settings, fitted, {"seed": number})
            result = run_analysis(job, compute_on_root(batch.single_rank, settings)).get_value()
        if result.run_outcome is Outcome.UNFINISHED:
            return
        assert result.tension
        fit = compare_with_truth(number, result, get_truth(self.settings, number))
        estimates = result.quantities, *(own.quantities for own in result.own_fits.values())
        record = fit._asdict() | {
            "converged": result.run_outcome is not Outcome.UNCONVERGED,
            "parameters": {name: value._asdict() for name, value in fit.parameters.items()},
            "errors": {name: [e[name].sigma for e in estimates] for name in ERROR_RATIO_LIMITS},
            "tension": result.tension._asdict(),
        }
        write_text(self.get_result_path(number), json.dumps(record))

    def _write_mock(self, number: int, path: Path) -> None:
        from mpidyn.pipeline.mock_catalogue import draw_mock, get_truth, write_catalogues
        from mpidyn.pipeline.model_registry import build_simulator
        from mpidyn.settings.load import override_settings

        settings, simulate = self.settings, build_simulator(self.settings)
        stars = draw_mock(settings, simulate, number)
        if self.is_discrepant:
            truth = get_truth(settings, number)
            deeper = {f"truth.{key}": DEPTH_FACTOR * truth[key] for key in ("rho0", "k")}
            is_last = stars["sample"] == len(settings.samples) - 1
            deeper_stars = draw_mock(override_settings(settings, deeper), simulate, number)
            stars[is_last] = deeper_stars[is_last]
        write_catalogues(settings, stars, path)


def fit_cases(arguments: argparse.Namespace, batch: TaskBatch, pool: TaskPool) -> int:
    from mpidyn import load_settings
    from mpidyn.interfaces.result import Outcome

    changes = {"mock.stars": arguments.stars, "sampler.ess": arguments.ess, "seed": arguments.seed}
    changes |= {"report": False, "checks": False}
    suffix = f"{arguments.stars}-stars-{arguments.ess}-ess-seed-{arguments.seed}"
    paths = []
    for case, set_count in zip(CASES, (arguments.count, arguments.discrepant_count), strict=True):
        settings = load_settings(INPUTS / "local-joint.toml", CASES[case] | changes)
        mocks = JointMocks(settings, arguments.output / f"{case}-{suffix}", case == "discrepant")
        mocks.directory.mkdir(parents=True, exist_ok=True)
        paths.append([mocks.get_result_path(number) for number in range(1, set_count + 1)])
        pending = [number for number, path in enumerate(paths[-1], 1) if not path.exists()]
        batch.run_tasks(pool, mocks.fit_joint_mock, pending, f"{case} sets")
        if not all(path.exists() for path in paths[-1]):
            logger.info("Stopped early. The same command resumes from here")
            return Outcome.UNFINISHED.value
    return report_criteria(evaluate_consistent_sets(paths[0]) | evaluate_discrepant_sets(paths[1]))


def evaluate_consistent_sets(paths: Sequence[Path]) -> Criteria:
    import numpy as np
    from scipy.stats import binomtest, kstest

    from mpidyn.analysis.recovery import Recovery
    from mpidyn.interfaces.checks import FAMILY_WISE_RATE
    from mpidyn.reporting.plain_text import format_recovery_table
    from mpidyn.storage.batch_files import read_mock_fit

    recovery = Recovery(tuple(map(read_mock_fit, paths)), from_prior=True)
    print(f"\n{format_recovery_table(recovery)}\n")
    records = [json.loads(path.read_bytes()) for path in paths]
    criteria = {
        "every consistent set converged": all(fit.converged for fit in recovery.fits),
        "the truths' ranks are uniform": not recovery.miscalibrated,
    }
    for name, (low, high) in ERROR_RATIO_LIMITS.items():
        joint, *separate = np.transpose([record["errors"][name] for record in records])
        ratio = np.median(joint * np.sqrt(sum(error**-2 for error in separate)))
        description = f"the joint error of {name} is {ratio:.2f} × the samples' combined errors"
        criteria[description] = low < ratio < high
    p = [record["tension"]["p"] for record in records]
    uniformity, flagged_count = kstest(p, "uniform").pvalue, sum(x < FAMILY_WISE_RATE for x in p)
    rate_p_value = binomtest(flagged_count, len(p), FAMILY_WISE_RATE, "greater").pvalue
    return criteria | {
        f"the tension's p is uniform (KS test: p = {uniformity:.2g})": uniformity > SIGNIFICANCE,
        f"{flagged_count} of {len(p)} consistent sets are flagged": rate_p_value > SIGNIFICANCE,
    }


def evaluate_discrepant_sets(paths: Sequence[Path]) -> Criteria:
    from mpidyn.interfaces.findings import Tension

    records = [json.loads(path.read_bytes()) for path in paths]
    tensions = [Tension(**record["tension"]) for record in records]
    flagged_count, min_count = sum(t.flagged for t in tensions), MIN_DETECTION_RATE * len(paths)
    misfits = [list(tension.misfits.values()) for tension in tensions]
    identified_count = sum(values[-1] == max(values) for values in misfits)
    return {
        "every discrepant set converged": all(record["converged"] for record in records),
        f"{flagged_count} of {len(paths)} discrepant sets are flagged": flagged_count >= min_count,
        f"the discrepant sample fits worst in {identified_count}": identified_count >= min_count,
    }


def main() -> None:
    parser = create_study_parser(__doc__, "mocks/joint")
    parser.add_argument("--count", type=int, default=100, help="consistent sets")
    parser.add_argument("--discrepant-count", type=int, default=10, help="discrepant sets")
    parser.add_argument("--stars", type=int, default=2000, help="per sample")
    parser.add_argument("--ess", type=int, default=400)
    arguments, monitor = parser.parse_args(), StopMonitor()
    monitor.install_handlers()

    def run_cases(communicator: MpiCommunicator) -> int:
        from mpidyn.pipeline.task_batch import run_batch

        with open_run_log(console=communicator.is_root):
            status = run_batch(communicator, monitor, partial(fit_cases, arguments))
            return status.broadcast_result(int)

    run_command(run_cases)


if __name__ == "__main__":
    main()
