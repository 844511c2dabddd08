"""Record the files that one version of mpidyn stores, for tests/compatibility.

    python tools/make_compatibility_fixtures.py PATH/TO/OLD/.venv/bin/python

writes tests/compatibility/VERSION.tar.xz with the mpidyn that is installed for that interpreter.
The archive holds each run as NAME.toml (the user's input) and NAME/ (the output directory), a mock
batch, auxiliary files, and expected.json: the values that the recorded version read from them.
"""

import argparse
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

ARCHIVE_DIRECTORY = Path(__file__).resolve().parents[1] / "tests/compatibility"
ONE_STEP_SECONDS = 1e-9  # a max_time that stops a fit after its first step
WARMUP_STEP_COUNT = 2

LOCAL_INPUT: dict[str, Any] = {
    "model": "local",
    "catalogue": {"magnitude": "v_mag"},
    "selection": {"parallax": [6.25, 12.5], "absolute_magnitude": [3.0, 5.0]},
    "dust": {"kind": "none"},
    "mock": {"stars": 300, "errors": "tgas"},
    "truth": {"rho0": 0.12, "w_sun": 7.2},
    "fixed": {"k": -6.0, "alpha": 0.5, "beta": 0.9, "z_sun": 0.0}
    | {"sigma1": 7.0, "sigma2": 18.0, "sigma3": 40.0},
}
DISC_INPUT: dict[str, Any] = {
    "model": "disc",
    "selection": {
        "min_parallax_over_error": 20.0,
        "absolute_magnitude": [-10.0, 2.0],
        "max_magnitude": 13.0,
    },
    "dust": {"kind": "none"},
    "mock": {"stars": 200, "errors": "gaia"},
    "truth": {"jr0": 20.0, "jz0": 5.0},
    "fixed": {"ln_jphi0": 6.91, "p_r": 0.35, "p_z": 0.35, "ln_jtaper": 6.91, "ln_jtrans": 4.5},
}


def write_input(name: str, tables: dict[str, Any], sampler: str, report: bool = False) -> Path:
    path = Path(f"{name}.toml")
    options = {"report": report, "sampler": {"kind": sampler, "chains": 2, "ess": 200}}
    path.write_text(tomli_w.dumps(tables | options))
    return path


def describe_run(name: str) -> dict[str, Any]:
    import mpidyn

    result = mpidyn.read(name)
    return {
        "draws": result.draws,
        "walkers": result.walkers,
        "posterior_sha256": {
            key: hashlib.sha256(draws.tobytes()).hexdigest()
            for key, draws in result.posterior.items()
        },
        "quantities": {key: [q.median, q.sigma] for key, q in result.quantities.items()},
        "star_counts": [cut.stars for cut in result.cuts],
        "check_p_values": [check.p for check in result.checks],
        "star_means": result.stars
        and {key: float(q.mean.mean(dtype=float)) for key, q in result.stars.quantities.items()},
    }


def record_checkpoints(tables: dict[str, Any], sampler: str) -> dict[str, Any]:
    """Copy one run's directory in warm-up and in sampling, then finish it for its estimates."""
    import mpidyn

    name = f"{tables['model']}-{sampler}"
    input_path = write_input(name, tables, sampler)
    for _ in range(WARMUP_STEP_COUNT):
        result = mpidyn.fit(input_path, name, max_time=ONE_STEP_SECONDS, quiet=True)
    shutil.copytree(name, f"{name}-warmup")
    while not result.draws:
        result = mpidyn.fit(input_path, name, max_time=ONE_STEP_SECONDS, quiet=True)
    shutil.copytree(name, f"{name}-sampling")
    assert mpidyn.fit(input_path, name, quiet=True).converged
    final = {"final_quantities": describe_run(name)["quantities"]}
    shutil.rmtree(name)
    input_path.unlink()
    copies = f"{name}-warmup", f"{name}-sampling"
    for copy in copies:
        write_input(copy, tables, sampler)
    return {copy: describe_run(copy) | final for copy in copies}


def record_finished_run(name: str, tables: dict[str, Any], sampler: str) -> dict[str, Any]:
    import mpidyn

    assert mpidyn.fit(write_input(name, tables, sampler, report=True), name, quiet=True).converged
    description = describe_run(name)
    return {name: description | {"final_quantities": description["quantities"]}}


def write_auxiliary_files() -> None:
    """Write the data files inside the output directories, so that input.toml has relative paths."""
    from mpidyn.disc import potentials
    from mpidyn.selection.completeness import CompletenessMap
    from mpidyn.selection.dust.compact_map import DustMap, quantise_reddening

    for name in ("local-finished", "disc-finished"):
        Path(name).mkdir()
    potentials.write(potentials.milky_way(), "disc-finished/potential.h5")
    pixels, moduli = np.arange(48), np.linspace(4.0, 14.0, 11)
    reddening = np.outer(1 + pixels / 48, 0.1 * 10 ** (moduli / 5 - 2))
    dust_map = DustMap(
        np.full(48, 2), pixels, moduli, quantise_reddening(reddening), np.full(48, 5.0), 0.05
    )
    dust_map.write(Path("local-finished/dust.h5"))
    completeness = np.outer((pixels > 3) * (1 - pixels / 200), [1.0, 0.7])
    completeness_map = CompletenessMap(completeness, np.array([7.0, 11.0]), band="V")
    completeness_map.write(Path("local-finished/completeness.fits"))


def run_mock_command(*arguments: str | Path) -> None:
    command = [sys.executable, "-m", "mpidyn.mock", *arguments]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def record_files() -> dict[str, Any]:
    """Write every fixture into the working directory, and return the expected values by run."""
    batch_input = write_input("batch", LOCAL_INPUT, "collapsed", report=True)
    run_mock_command(batch_input, "--output", "batch", "--count", "2", "--fit")
    write_auxiliary_files()
    masked = LOCAL_INPUT | {
        "selection": LOCAL_INPUT["selection"]
        | {"completeness": "local-finished/completeness.fits"},
        "dust": {"kind": "map", "path": "local-finished/dust.h5"},
    }
    run_mock_command(write_input("local-finished", masked, "gibbs"), "--output", "source")
    shutil.copy("source/mock-0001/stars.fits", "local-finished/catalogue.fits")
    shutil.rmtree("source")
    from_catalogue = {key: masked[key] for key in masked if key not in ("mock", "truth")}
    from_catalogue["catalogue"] = {"magnitude": "v_mag", "path": "local-finished/catalogue.fits"}
    potential = {"potential": {"kind": "table", "path": "disc-finished/potential.h5"}}

    expected = record_finished_run("local-finished", from_catalogue, "gibbs")
    expected |= record_finished_run("disc-finished", DISC_INPUT | potential, "collapsed")
    for sampler in ("gibbs", "collapsed", "ensemble"):
        expected |= record_checkpoints(LOCAL_INPUT, sampler)
    for sampler in ("gibbs", "collapsed"):
        expected |= record_checkpoints(DISC_INPUT, sampler)
    return expected


def write_archive(archive_path: Path) -> None:
    """Pack the working directory, without caches, owners or absolute paths."""
    with tarfile.open(archive_path, "w:xz") as archive:
        for path in sorted(Path().rglob("*")):
            if path.is_dir() or path.name in ("prepared.h5", "checkpoint.previous.h5"):
                continue
            if path.name == ".lock":  # it names the host
                path.write_text("")
            if path.suffix == ".log":
                path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))
            for prefix in (str(Path.cwd()), sys.prefix):
                if prefix.encode() in path.read_bytes():
                    raise SystemExit(f"{path} contains the absolute path {prefix}")
            member = tarfile.TarInfo(str(path))
            member.size = path.stat().st_size
            with path.open("rb") as file:
                archive.addfile(member, file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("python", type=Path, help="the interpreter of the version to record")
    parser.add_argument("--record", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.record:
        import mpidyn

        Path("expected.json").write_text(json.dumps(record_files(), indent=1))
        archive_path = ARCHIVE_DIRECTORY / f"{mpidyn.__version__}.tar.xz"
        write_archive(archive_path)
        print(f"{archive_path}: {archive_path.stat().st_size:,} bytes")
        return
    python = arguments.python.absolute()
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    with tempfile.TemporaryDirectory() as directory:
        command = [python, "-P", Path(__file__).resolve(), python, "--record"]
        subprocess.run(command, cwd=directory, env=environment, check=True)


if __name__ == "__main__":
    main()
