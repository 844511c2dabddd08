"""The command-line options that `run` and `mock` share. Few imports keep --help fast."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

from mpidyn.errors import InputError
from mpidyn.parallel.failure import run_command
from mpidyn.runtime.launcher import get_launcher_size_and_rank
from mpidyn.runtime.time_limit import parse_duration


class CommandParser(argparse.ArgumentParser):
    """An argument parser that prints help and errors on the root rank only."""

    def __init__(self, name: str, description: str | None, default_directory: str) -> None:
        super().__init__(
            f"python -m mpidyn.{name}",
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        self.add_argument(
            "--output",
            type=Path,
            metavar="DIR",
            help=f"default: {default_directory}/<the input's name>",
        )
        self.add_argument(
            "--set",
            action="append",
            default=[],
            metavar="KEY=VALUE",
            help="change one key of the input, such as sampler.kind=collapsed; may be repeated",
        )
        self.add_argument(
            "--max-time",
            type=self._parse_duration,
            metavar="T",
            help="write a checkpoint and stop within this time, such as 90s, 30m or 1:30:00",
        )

    def print_help(self, file: Any = None) -> None:
        if get_launcher_size_and_rank()[1] == 0:
            super().print_help(file)

    def error(self, message: str) -> NoReturn:
        _exit_with_error(InputError(f"{message}; see {self.prog} --help"))

    @staticmethod
    def _parse_duration(text: str) -> float:
        try:
            return parse_duration(text)
        except InputError as error:
            _exit_with_error(error)


def _exit_with_error(error: InputError) -> NoReturn:
    def raise_error(_: object) -> int:
        raise error

    run_command(raise_error)
