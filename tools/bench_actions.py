"""Time mpidyn's actions on one core, beside galpy's and, when it is importable, AGAMA's.

All work in the built-in Milky Way, on the same points of a young disc. Errors are against the last
row, a direct Stäckel fudge. With MPIDYN_TEST_DATA, the errors on the reference points follow.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import importlib.util
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from astropy.table import Table

from mpidyn.disc import potentials
from mpidyn.disc.actions import action_finder, actions
from mpidyn.disc.potential import epicycle
from mpidyn.disc.potentials import BULGE, DISCS, HALO, G
from mpidyn.numerics.arrays import Array

COMPARED_COUNT = 5000
RO, VO = 8.0, 220.0


class BenchmarkedFinder(NamedTuple):
    """`prepare_points` converts (R, z, vR, vz, vφ) to the finder's format, and is not timed."""

    prepare_points: Callable[[Array], Any]
    compute_actions: Callable[[Any], Any]
    convert_result: Callable[[Any], Array]
    """Jr and Jz in kpc km/s."""


def build_mpidyn_finder() -> BenchmarkedFinder:
    finder = action_finder(potentials.from_callable(potentials.evaluate_milky_way))
    return BenchmarkedFinder(np.array, lambda x: actions(finder, *x), lambda J: np.array(J[:2]))


def build_galpy_finder(interpolated: bool) -> BenchmarkedFinder:
    from galpy import actionAngle, potential

    unit = G / (RO * VO**2)
    model = potential.HernquistPotential(2 * BULGE[0] * unit, BULGE[1] / RO)
    model += potential.NFWPotential(HALO[0] * unit, HALO[1] / RO)
    for mass, a, b in DISCS:
        model += potential.MiyamotoNagaiPotential(mass * unit, a / RO, b / RO)
    kind = actionAngle.actionAngleStaeckelGrid if interpolated else actionAngle.actionAngleStaeckel
    finder = kind(pot=model, delta=3.5 / RO, c=True)
    return BenchmarkedFinder(
        lambda x: x[[0, 2, 4, 1, 3]] / np.array([[RO], [VO], [VO], [RO], [VO]]),
        lambda x: finder(*x),
        lambda J: RO * VO * np.array([J[0], J[2]]),
    )


def build_agama_finder(interpolated: bool) -> BenchmarkedFinder:
    import agama

    agama.setUnits(length=1, velocity=1, mass=1)
    model = agama.Potential(
        {"type": "Dehnen", "gamma": 1, "mass": BULGE[0], "scaleRadius": BULGE[1]},
        {"type": "NFW", "mass": HALO[0], "scaleRadius": HALO[1]},
        *(
            {"type": "MiyamotoNagai", "mass": mass, "scaleRadius": a, "scaleHeight": b}
            for mass, a, b in DISCS
        ),
    )
    return BenchmarkedFinder(
        lambda x: np.column_stack([x[0], 0 * x[0], x[1], x[2], x[4], x[3]]),
        agama.ActionFinder(model, interp=interpolated),
        lambda J: J[:, :2].T,
    )


def draw_young_disc(count: int) -> Array:
    rng = np.random.default_rng(1)
    R = rng.uniform(3, 16, count)
    z, vR, vz, relative = rng.normal(0, [0.12, 20, 10, 14], (count, 4)).T
    return np.array([R, z, vR, vz, epicycle(potentials.milky_way(), R).speed + relative])


def time_call(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.process_time()
    result = function(*arguments)
    return time.process_time() - start, result


def format_errors(actual: Array, expected: Array, Jphi: Array) -> str:
    # ln f is linear in Jr and Jz, with these slopes at the input values of Li & Binney's Table 2.
    slopes = ((np.abs(Jphi) + 10) / np.exp(6.91)) ** 0.35 / np.array([[20], [5]])
    ln_f = np.sqrt(np.mean(np.sum(slopes * (actual - expected), axis=0) ** 2))
    percent = 100 * np.percentile(np.abs(actual / expected - 1), [50, 99], axis=1)
    return "".join(f"{x:9.2f}" for x in percent.T.ravel()) + f"{ln_f:10.4f}"


def print_reference_errors(directory: Path) -> None:
    table = Table.read(directory / "expected_actions.fits", mask_invalid=False)
    finder = action_finder(potentials.read(directory / "potential.h5"))
    for kind in ("young", "hot"):
        rows = table[table["kind"] == kind]
        Jr, Jz, Jphi = actions(finder, *(rows[name] for name in ("R", "z", "vR", "vz", "vphi")))
        row = format_errors(np.array([Jr, Jz]), np.array([rows["Jr"], rows["Jz"]]), Jphi)
        print(f"{f'mpidyn on the {kind} reference points':48}{row}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=300_000, help="for the interpolated finders")
    points = draw_young_disc(max(parser.parse_args().points, COMPARED_COUNT))

    builders = {
        "mpidyn": build_mpidyn_finder,
        "galpy, grid": lambda: build_galpy_finder(True),
        "galpy, direct": lambda: build_galpy_finder(False),
    }
    if importlib.util.find_spec("agama"):
        builders["AGAMA, interpolated"] = lambda: build_agama_finder(True)
        builders["AGAMA, direct"] = lambda: build_agama_finder(False)
    else:
        print("AGAMA is not importable, so it is not timed.")

    build_mpidyn_finder().compute_actions(points[:, :1])  # compiling and importing are not set-up
    build_galpy_finder(False)
    rows = {}
    for name, build in builders.items():
        set_up, finder = time_call(build)
        subset = points[:, :COMPARED_COUNT] if name.endswith("direct") else points
        arranged = finder.prepare_points(subset)
        seconds, raw = min(
            (time_call(finder.compute_actions, arranged) for _ in range(3)), key=lambda t: t[0]
        )
        rows[name] = (
            set_up,
            seconds / subset.shape[1],
            finder.convert_result(raw)[:, :COMPARED_COUNT],
        )

    print(f"{'':20}{'set-up s':>9}{'µs/point':>10}{'× mpidyn':>9}", end="")
    print(f"{'Jr 50%':>9}{'Jr 99%':>9}{'Jz 50%':>9}{'Jz 99%':>9}{'ln f rms':>10}")
    direct, Jphi = list(rows.values())[-1][2], (points[0] * points[4])[:COMPARED_COUNT]
    for name, (set_up, each, actual) in rows.items():
        speed = f"{set_up:9.2f}{1e6 * each:10.3f}{each / rows['mpidyn'][1]:9.1f}"
        print(f"{name:20}{speed}{format_errors(actual, direct, Jphi)}")
    if data := os.environ.get("MPIDYN_TEST_DATA"):
        print_reference_errors(Path(data) / "young-disc")


if __name__ == "__main__":
    main()
