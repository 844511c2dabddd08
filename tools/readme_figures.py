"""Draw the README's figures, from fits of the two example mocks."""

import argparse
import shutil
from pathlib import Path

import mpidyn
from mpidyn.cli.report import run_report_command
from mpidyn.storage.output_directory import FIGURES_NAME

FIGURE_NAMES = {"local-mock": "heights", "disc-mock": "v-l"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="finished fits are reused")
    parser.add_argument("--output", type=Path, default=Path("docs/images"))
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    for example, figure in FIGURE_NAMES.items():
        directory = arguments.runs / example
        settings = mpidyn.load_settings(mpidyn.INPUTS / f"{example}.toml", {"report": False})
        mpidyn.fit(settings, directory)
        run_report_command([str(directory)])
        shutil.copy(directory / FIGURES_NAME / f"{figure}.png", arguments.output / f"{example}.png")


if __name__ == "__main__":
    main()
