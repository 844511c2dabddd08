"""The command line of every mode, and the files that it needs."""

import shutil
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from astropy.table import Table
from clumpy_dust import MODULI, PIXEL_INFO
from held_out_truths import draw_held_out_truth
from processes import format_set_options, run_python

import mpidyn

type Command = list[Any]  # the interpreter's arguments

EXAMPLES = {
    "local": "local-mock",
    "disc": "disc-mock",
    "joint": "local-joint",
    "variants": "local-variants",
}
FITS: dict[str, dict[str, Any]] = {
    "local": {},
    "local-collapsed": {"sampler.kind": "collapsed"},
    "local-ensemble": {"sampler.kind": "ensemble"},
    "local-layers": {"potential.kind": "layers"},
    "local-all-components": {"velocities.use": "all", "velocities.horizontal": ""},
    "local-velocities": {"selection.kind": "velocities"},
    "joint": {},
    "variants": {},
    "disc": {},
    "disc-gibbs": {"sampler.kind": "gibbs"},
    "disc-ensemble": {"sampler.kind": "ensemble"},
    "disc-table": {"potential.kind": "table", "potential.path": "potential.h5"},
    "disc-radial": {"velocities.radial": "true"},
    "disc-no-outliers": {"outliers.allow": "false"},
    "disc-velocities": {"selection.kind": "velocities"},
}
_WRITE_POTENTIAL = "import mpidyn.disc.potentials as p; p.write(p.milky_way(), 'potential.h5')"


@dataclass
class Workspace:
    """The directory of one size. Building a command also creates its input files, untimed."""

    directory: Path
    size: str
    seed: int
    max_seconds: float  # of a fit

    def build_mock_command(self, example: str, *options: str, output: str = "out") -> Command:
        path = mpidyn.INPUTS / f"{EXAMPLES[example]}.toml"
        paper_count = tomllib.loads(path.read_text())["mock"]["stars"]
        star_count = {"small": 300, "paper": paper_count, "large": 10 * paper_count}[self.size]
        changes = format_set_options(
            {"mock.stars": star_count} | draw_held_out_truth(path, self.seed)
        )
        return ["-m", "mpidyn.mock", path, "--output", output, *changes, *options]

    def provide_input(self, example: str, *options: str) -> str:
        """Return the input file that fits the example's mock, which is drawn on first use."""
        name = f"mock-{example}" + "-modified" * bool(options)
        if not (self.directory / name).exists():
            run_python(*self.build_mock_command(example, *options, output=name), cwd=self.directory)
        return f"{name}/mock-0001/input.toml"

    def build_run_command(self, fit: str, *options: str) -> Command:
        changes, mock_options = format_set_options(FITS[fit]), []
        if "potential.path" in FITS[fit] and not (self.directory / "potential.h5").exists():
            run_python("-c", _WRITE_POTENTIAL, cwd=self.directory)
        if "velocities.radial" in FITS[fit]:
            mock_options = [*changes, "--set=truth.rv_offset=1", "--set=truth.rv_scatter=5"]
        path = self.provide_input(fit.split("-")[0], *mock_options)
        limit = f"--max-time={self.max_seconds}"
        return ["-m", "mpidyn.run", path, "--output=out", limit, *changes, *options]

    def save_run(self, mode: str) -> None:
        """Keep the output of a `run-` mode for `restore_run`."""
        if mode.startswith("run-") and not (self.directory / mode).exists():
            (self.directory / "out").rename(self.directory / mode)

    def restore_run(self, fit: str) -> str:
        shutil.copytree(self.directory / f"run-{fit}", self.directory / "out")
        return "out"

    def build_resume_command(self, fit: str) -> Command:
        self.restore_run(fit)
        return self.build_run_command(fit, "--set=report=false", "--set=checks=false")

    def build_script_command(self, code: str, example: str) -> Command:
        return ["-c", f"import mpidyn; path = {self.provide_input(example)!r}; {code}"]

    def build_prepare_command(self, step: str) -> Command:
        """The step reads the local mock's stars, or a map with about as many pixels."""
        stars = Table.read((self.directory / self.provide_input("local")).with_name("stars.fits"))
        colours = {"phot_g_mean_mag": 5.0, "j_m": 4.5, "h_m": 4.5, "ks_m": 4.5, "bprp0": -0.1}
        for name, value in (colours | {"ag50": 0.0, "teff50": 15e3, "ph_qual": "AAA"}).items():
            stars[name] = value
        stars.write(self.directory / "survey.fits", overwrite=True)
        nside = 2 ** int(np.log2(len(stars) / 12) / 2)
        _write_bayestar(self.directory / "bayestar.h5", nside)
        arguments = {
            "completeness": "survey.fits survey.fits --magnitude v_mag --observations none "
            f"--nside {max(nside // 8, 1)}",
            "luminosity": "--catalogue survey.fits --magnitude v_mag --min-parallax 7",
            "dust": f"bayestar.h5 --nside {nside}",
            "ob-stars": "survey.fits",
        }[step]
        (self.directory / "out").mkdir()
        output = "out/result" + {"dust": ".h5", "luminosity": ".ecsv"}.get(step, ".fits")
        return ["-m", "mpidyn.prepare", step, *arguments.split(), "--output", output]


type Mode = Callable[[Workspace], Command]


def _write_bayestar(path: Path, nside: int) -> None:
    info = np.ones(12 * nside**2, PIXEL_INFO)
    info["nside"], info["healpix_index"], info["DM_reliable_max"] = nside, range(len(info)), 14
    with h5py.File(path, "w") as file:
        file["pixel_info"] = info
        file["pixel_info"].attrs["DM_bin_edges"] = MODULI
        file["best_fit"] = np.random.default_rng(0).random((len(info), 120), "f4").cumsum(1) / 50


def _create_constant_mode(*arguments: str) -> Mode:
    return lambda _: list(arguments)


def _create_model_modes(model: str) -> dict[str, Mode]:
    evaluate = "f = mpidyn.log_posterior(path); f(f.draw_prior(100))"
    modes: dict[str, Mode] = {
        "mock": lambda w: w.build_mock_command(model),
        "mock-fit": lambda w: w.build_mock_command(model, "--count=2", "--fit"),
        "check": lambda w: w.build_run_command(model, "--check"),
        "resume": lambda w: w.build_resume_command(model),
        "report": lambda w: ["-m", "mpidyn.report", w.restore_run(model)],
        "python-fit": lambda w: w.build_script_command("mpidyn.fit(path, 'out')", model),
        "python-read": lambda w: ["-c", f"import mpidyn; mpidyn.read({w.restore_run(model)!r})"],
        "python-log-posterior": lambda w: w.build_script_command(evaluate, model),
    }
    return {f"{name}-{model}": mode for name, mode in modes.items()}


MODES: dict[str, Mode] = {
    "imports": _create_constant_mode("-c", "import numba, astropy.table"),
    **{
        f"help-{name}": _create_constant_mode("-m", f"mpidyn.{name}", "--help")
        for name in ("run", "mock", "prepare", "fetch", "report")
    },
    "fetch-query": _create_constant_mode("-m", "mpidyn.fetch", "gaia-dr3", "--print-query"),
    **{
        f"prepare-{step}": partial(Workspace.build_prepare_command, step=step)
        for step in ("completeness", "luminosity", "dust", "ob-stars")
    },
    **{f"run-{fit}": partial(Workspace.build_run_command, fit=fit) for fit in FITS},
    "run-local-pool": lambda workspace: workspace.build_run_command("local", "--pool"),
    **_create_model_modes("local"),
    **_create_model_modes("disc"),
}
