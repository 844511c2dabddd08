"""Fetch a named sample into a FITS file that records its provenance."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryFile

from astropy.table import Table

from mpidyn import __version__
from mpidyn.errors import InputError
from mpidyn.preprocessing.archive.login import ServiceSession
from mpidyn.preprocessing.archive.part_cache import PartCache
from mpidyn.preprocessing.archive.queries import SampleRequest, download_sample, list_jobs
from mpidyn.preprocessing.archive.tap import Job, TapClient
from mpidyn.runtime.atomic_write import replace_atomically


def format_queries(request: SampleRequest) -> str:
    """Return the ADQL, each query under a comment that names its service."""
    return "\n\n".join(f"-- {_escape_url(j.service)}\n{j.query}" for j in list_jobs(request))


def fetch_sample(
    request: SampleRequest, output: Path, overwrite: bool, login: bool, log: Callable[[str], None]
) -> None:
    """Download to `output`. Finished jobs are kept in `output`.parts until it is written."""
    if not output.name.lower().endswith((".fits", ".fits.gz")) or output.is_dir():
        raise InputError(f"{output}: the result is a FITS file; --output must end in .fits")
    _check_replaceable(output, overwrite)
    cache = _create_cache(output)
    try:
        table = _download_with_cache(request, cache, login, log)
        table.meta = _build_provenance(request)
        with replace_atomically(output) as temporary_path:
            with warnings.catch_warnings(action="ignore"):  # on units that FITS cannot represent
                table.write(temporary_path, format="fits")
            _check_replaceable(output, overwrite)  # it may have been created during the download
        for path in cache.list_parts():
            path.unlink()
    finally:
        if cache.list_parts():
            log(f"Finished parts are kept in {cache.directory}; the same command resumes")
        with suppress(OSError):
            cache.directory.rmdir()  # only if empty
    log(f"Wrote {len(table):,} rows to {output}")


def _check_replaceable(output: Path, overwrite: bool) -> None:
    if output.exists(follow_symlinks=False) and not overwrite:
        raise InputError(f"{output}: exists already; give another --output, or --overwrite")


def _create_cache(output: Path) -> PartCache:
    """Create the directory, and verify before the first query that it is writable."""
    cache = PartCache(output.with_name(f"{output.name}.parts"))
    try:
        cache.directory.mkdir(parents=True, exist_ok=True)
        with TemporaryFile(dir=cache.directory):
            return cache
    except OSError as error:
        raise InputError(
            f"{cache.directory}: cannot write ({error.strerror}); change --output"
        ) from None


def _download_with_cache(
    request: SampleRequest, cache: PartCache, login: bool, log: Callable[[str], None]
) -> Table:
    def run_job(job: Job) -> Table:
        if (table := cache.read_part(job)) is not None:
            log(f"Reusing a finished part of {len(table):,} rows")
            return table
        table = clients[job.service].run_job(job)
        if len(table):
            cache.write_part(job, table)
        return table

    with ExitStack() as stack:
        clients = {
            service: TapClient(stack.enter_context(ServiceSession(service)), log)
            for service in dict.fromkeys(job.service for job in list_jobs(request))
        }
        if login:
            for client in clients.values():
                client.start_session()
        return download_sample(request, run_job)


def _build_provenance(request: SampleRequest) -> dict[str, str]:
    header = {
        "SAMPLE": request.sample,
        "DATE": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S"),
        "CREATOR": f"mpidyn {__version__}",
    }
    for number, job in enumerate(list_jobs(request), 1):
        header[f"TAP{number}"] = _escape_url(job.service)
        header[f"QUERY{number}"] = " ".join(job.query.split())
    return header


def _escape_url(url: str) -> str:
    """Return `url` in the characters that a FITS header takes."""
    return url.encode("unicode_escape").decode()
