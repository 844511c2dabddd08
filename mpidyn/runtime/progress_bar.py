"""A one-line progress bar, for commands whose output reaches a terminal."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm

_LAUNCHERS = {"mpirun", "mpiexec", "mpiexec.hydra", "prterun", "orterun"}
_BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}|"


class ProgressBar:
    def __init__(self) -> None:
        self._bar: tqdm | None = None

    def show_progress(self, message: str, fraction: float | None) -> None:
        """Show `message` with a bar, or with the elapsed time if `fraction` is None."""
        if self._bar is None:
            from tqdm import tqdm

            columns = None if sys.stdout.isatty() else 79  # a launcher hides the terminal's width
            self._bar = tqdm(
                total=1, file=sys.stdout, leave=False, miniters=0, ncols=columns, bar_format=" "
            )
        self._bar.bar_format = "{desc} [{elapsed}]" if fraction is None else _BAR_FORMAT
        self._bar.set_description_str(message, refresh=False)
        self._bar.n = min(fraction or 0.0, 1.0)
        self._bar.update(0)

    def clear_line(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


def is_output_a_terminal() -> bool:
    """Inspect the launcher's stdout where /proc exposes it: a rank's own is redirected."""
    process = Path("/proc/self")
    with suppress(OSError):
        for _ in range(3):  # the launcher is the parent, or the parent's parent
            parent = (process / "stat").read_text().rpartition(")")[2].split()[1]
            process = Path("/proc", parent)
            if (process / "comm").read_text().strip() in _LAUNCHERS:
                return os.path.realpath(process / "fd/1").startswith(("/dev/pts/", "/dev/tty"))
    return sys.stdout.isatty()
