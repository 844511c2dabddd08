"""Parse durations, and query SLURM for the time that the job has left."""

import math
import os
import re
import subprocess
import time

from mpidyn.errors import InputError

_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_NUMBER = r"\d+(?:\.\d*)?"


def parse_duration(text: str) -> float:
    """Return seconds from `90`, `30m`, `1h30m`, `2d` or SLURM's `[days-]hours:minutes:seconds`."""
    text = text.strip().lower()
    seconds = _parse_slurm_time(text)
    if re.fullmatch(_NUMBER, text):
        seconds = float(text)
    elif re.fullmatch(rf"(?:{_NUMBER} *[dhms] *)+", text):
        seconds = sum(
            float(n) * _UNIT_SECONDS[u] for n, u in re.findall(rf"({_NUMBER}) *([dhms])", text)
        )
    if not seconds:
        raise InputError(
            f'--max-time: "{text}" is not a positive duration such as 90s, 30m, 1h30m or 1:30:00'
        )
    return seconds


def _parse_slurm_time(text: str) -> float | None:
    """Parse SLURM's formats: M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if not re.fullmatch(r"\d+-\d+(:\d+){0,2}|\d+(:\d+){1,2}", text):
        return None
    fields = [int(field) for field in re.split("[-:]", text)]
    units = list(_UNIT_SECONDS.values())
    units = units[: len(fields)] if "-" in text else units[-len(fields) :]
    return float(sum(field * unit for field, unit in zip(fields, units, strict=True)))


def get_slurm_time_left() -> float:
    """Return the seconds until SLURM ends this job, or infinity if there is no job or limit."""
    if (job := os.environ.get("SLURM_JOB_ID")) is None:
        return math.inf
    # An array's last task has the array's own id, which squeue would interpret as all its tasks.
    if {"SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID"} <= os.environ.keys():
        job = "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format_map(os.environ)
    try:
        query = ["squeue", "--noheader", "--format=%L", f"--jobs={job}"]
        process = subprocess.run(query, capture_output=True, text=True, timeout=10, check=False)
        seconds = _parse_slurm_time(process.stdout.strip())
    except OSError, subprocess.TimeoutExpired:
        seconds = None
    if seconds is None:  # a container may have no squeue; SLURM sets this from 23.02
        return float(os.environ.get("SLURM_JOB_END_TIME", math.inf)) - time.time()
    return seconds
