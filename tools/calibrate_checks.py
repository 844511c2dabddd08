"""Measure how often the posterior predictive checks fail, on correct and on wrong models.

Each mock is drawn from an example input, fitted and checked. Correct models must fail at the
nominal rate, and wrong ones must be detected. The exit status is 1 if any case fails.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

from mpidyn import INPUTS
from mpidyn.interfaces.checks import FAMILY_WISE_RATE, Check, select_failed_checks
from mpidyn.parallel.failure import run_command

if TYPE_CHECKING:
    from astropy.table import Table
    from numpy.random import Generator

    from mpidyn.parallel.mpi_communicator import MpiCommunicator
    from mpidyn.parallel.task_pool import TaskPool

LOW_P_VALUE = 0.05
SIGNIFICANCE = 0.002  # the probability that calibrated checks fail one of this tool's tests
MIN_DETECTION_RATE = 0.8
SHORT_FIT = {"sampler.kind": "collapsed", "sampler.chains": 2, "sampler.ess": 200}
VELOCITIES = {
    "selection.absolute_magnitude": "",
    "mock.fit.selection": {"kind": "velocities", "min_parallax_over_error": 10.0},
    "mock.fit.fixed": {"ln_jphi0": 6.91, "ln_jtaper": 6.91, "ln_jtrans": 4.5},
}
LOCAL_VOLUME = {
    "selection.parallax": [5.0, 20.0],
    "selection.absolute_magnitude": [3.0, 6.0],
    "velocities.use": "all",
    "velocities.horizontal": "",
    "mock.errors": "gaia",
    "mock.stars": 12_000,
    "truth.rho0": 0.1,
}
MAX_TANGENTIAL_SPEED = 50.0  # km/s
MAX_PROPER_MOTION = 5000.0  # mas/yr


def omit_cos_declination(stars: Table) -> Table:
    """Divide pmra by cos δ, and remove the radial velocities."""
    import numpy as np

    stars["pmra"] /= np.cos(np.radians(np.asarray(stars["dec"])))
    # Near a pole the value may exceed any star's, and the reader would refuse the catalogue.
    stars["pmra"][:] = np.clip(np.asarray(stars["pmra"]), -MAX_PROPER_MOTION, MAX_PROPER_MOTION)
    stars.remove_columns(["radial_velocity", "radial_velocity_error"])
    return stars


def cut_tangential_speed(stars: Table) -> Table:
    import numpy as np

    from mpidyn.astro.frames import KMS_PER_MASYR_KPC

    speed = KMS_PER_MASYR_KPC * np.hypot(stars["pmra"], stars["pmdec"]) / stars["parallax"]
    return stars[np.asarray(speed) < MAX_TANGENTIAL_SPEED]


class Case(NamedTuple):
    example: str
    changes: dict[str, Any]
    cause: str | None = None  # a prefix of the expected first cause; None for a correct model
    asymmetry: float = 0.0  # the amplitude of a north-south asymmetry in the counts
    defect: Callable[[Table], Table] | None = None  # applied to the catalogue before the fit


CASES = {
    "local": Case("local-mock", {}),
    "local-gaia": Case("local-mock", {"velocities.use": "all", "mock.errors": "gaia"}),
    "north-south": Case("local-mock", {}, "disequilibrium", asymmetry=0.1),
    "local-volume": Case("local-mock", LOCAL_VOLUME),
    "cos-dec": Case("local-mock", LOCAL_VOLUME, "pmra without", defect=omit_cos_declination),
    "speed-cut": Case("local-mock", LOCAL_VOLUME, "an earlier cut", defect=cut_tangential_speed),
    "disc": Case("disc-mock", {}),
    "disc-velocities": Case("disc-mock", VELOCITIES),
    "wrong-dust": Case("disc-wrong-dust", {}, "dust"),
    "disc-cos-dec": Case("disc-mock", {}, "pmra without", defect=omit_cos_declination),
    "disc-speed-cut": Case("disc-mock", {}, "an earlier cut", defect=cut_tangential_speed),
}


def inject_asymmetry(stars: Table, amplitude: float, rng: Generator) -> Table:
    """Thin the stars to 1 + amplitude × sin(2πz / 120 pc) times the model's density."""
    import numpy as np

    z = 1000 * np.asarray(stars["true_distance"]) * np.sin(np.radians(np.asarray(stars["b"])))
    return stars[(1 + amplitude) * rng.random(len(z)) < 1 + amplitude * np.sin(2 * np.pi * z / 120)]


def check_mock(case: Case, seed: int) -> tuple[Check, ...]:
    """Draw a mock, fit it, and return the checks of that fit."""
    from mpidyn import load_settings
    from mpidyn.numerics.random import create_generator
    from mpidyn.pipeline import mock_catalogue, model_registry
    from mpidyn.pipeline.serial_fit import fit_serially

    changes = SHORT_FIT | case.changes | {"seed": seed}
    settings = load_settings(INPUTS / f"{case.example}.toml", changes)
    run_checks = model_registry.load_model_spec(settings.model).run_checks
    assert run_checks
    stars = mock_catalogue.draw_mock(settings, model_registry.build_simulator(settings), 1)
    if case.defect:
        stars = case.defect(stars)
    stars = inject_asymmetry(stars, case.asymmetry, create_generator(seed, "wave"))
    with TemporaryDirectory() as directory:
        path = Path(directory, "stars.fits")
        mock_catalogue.write_catalogues(settings, stars, path)
        result = fit_serially(mock_catalogue.build_mock_fit_settings(settings, path))
        return run_checks(result).checks


def _run_task(_: object, task: tuple[Case, int]) -> tuple[Check, ...]:
    return check_mock(*task)


def evaluate_case(case: Case, fits: Sequence[tuple[Check, ...]]) -> tuple[str, bool]:
    """Return a table of each check's p-values, and whether the case passes."""
    from scipy.stats import binom, kstest

    from mpidyn.predictive.proper_motion_convention import CONVENTION_CHECK
    from mpidyn.predictive.velocity_tails import TAIL_CHECK
    from mpidyn.reporting.plain_text import align_columns

    p_values = defaultdict(list)
    for check in chain.from_iterable(fits):
        p_values[check.name].append(check.p)
    rows, uniformity = [("check", f"p < {LOW_P_VALUE}", "mean p", "p(uniform)")], []
    for name, p in p_values.items():
        # These two are conservative by design: only an excess of small p-values is an error.
        alternative = "greater" if name in (CONVENTION_CHECK, TAIL_CHECK) else "two-sided"
        uniformity.append(kstest(p, "uniform", alternative=alternative).pvalue)
        low_count = f"{sum(value < LOW_P_VALUE for value in p)} of {len(p)}"
        rows.append((name, low_count, f"{sum(p) / len(p):.2f}", f"{uniformity[-1]:.2g}"))
    causes = Counter(failed[0].causes[0] for failed in map(select_failed_checks, fits) if failed)
    listing = ", ".join(f"{cause}: {count}" for cause, count in causes.most_common())
    text = f"{align_columns(rows, '<>>>')}\n  flagged: {causes.total()} of {len(fits)}  {listing}"
    if case.cause:
        is_identified = any(cause.startswith(case.cause) for cause in causes)
        return text, causes.total() >= MIN_DETECTION_RATE * len(fits) and is_identified
    rate_p_value = binom.sf(causes.total() - 1, len(fits), FAMILY_WISE_RATE)
    return text, min(rate_p_value, *uniformity) > SIGNIFICANCE


def run_case(pool: TaskPool, name: str, arguments: argparse.Namespace) -> bool:
    case = CASES[name]
    if arguments.stars:
        case = case._replace(changes=case.changes | {"mock.stars": arguments.stars})
    fits: list[tuple[Check, ...]] = []
    tasks = [(case, arguments.seed + index) for index in range(arguments.count)]
    pool.map(_run_task, tasks, lambda _, checks: fits.append(checks))
    text, passed = evaluate_case(case, fits)
    print(f"{'ok' if passed else 'FAILED'}: {name}\n{text}", flush=True)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--count", type=int, default=40, help="mocks per case")
    parser.add_argument("--stars", type=int, help="per mock; default: the example's")
    parser.add_argument("--seed", type=int, default=1, help="of the first mock")
    arguments = parser.parse_args()

    def run_cases(communicator: MpiCommunicator) -> int:
        from mpidyn.parallel.task_pool import run_with_pool

        passed = run_with_pool(
            communicator, lambda pool: [run_case(pool, name, arguments) for name in arguments.cases]
        )
        return int(not all(passed))

    run_command(run_cases)


if __name__ == "__main__":
    main()
