"""The verified results of a download's finished jobs, kept on disk so that it can resume."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from astropy.table import Table

from mpidyn.preprocessing.archive.tap import Job
from mpidyn.runtime.atomic_write import replace_atomically

_PART_NAME = re.compile(r"part-[0-9a-f]{64}\.npz")


@dataclass(frozen=True)
class PartCache:
    """Each file is named by a digest of its job, so no other query's result can be taken for it."""

    directory: Path

    def read_part(self, job: Job) -> Table | None:
        """Return the job's result, or None if it is absent or fails the archive's CRC."""
        try:
            with self._get_path(job).open("rb") as file, np.load(file) as arrays:
                values = np.ma.array(arrays["values"], mask=arrays["mask"])
                return Table(values, units=[str(unit) or None for unit in arrays["units"]])
        except FileNotFoundError, BadZipFile, EOFError, ValueError:
            return None

    def write_part(self, job: Job, table: Table) -> None:
        values = table.as_array()
        units = [str(column.unit or "") for column in table.itercols()]
        with replace_atomically(self._get_path(job)) as temporary_path:
            mask = np.ma.getmaskarray(values)
            np.savez(temporary_path, values=np.ma.getdata(values), mask=mask, units=units)

    def list_parts(self) -> list[Path]:
        return [path for path in self.directory.iterdir() if _PART_NAME.fullmatch(path.name)]

    def _get_path(self, job: Job) -> Path:
        uploads = {name: table.as_array().tolist() for name, table in (job.uploads or {}).items()}
        digest = hashlib.sha256(repr((job.service, job.query, uploads)).encode())
        return self.directory / f"part-{digest.hexdigest()}.npz"
