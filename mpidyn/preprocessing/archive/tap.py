"""Asynchronous queries to a Table Access Protocol service through pyvo, verified and retried."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from time import sleep
from typing import NamedTuple

import numpy as np
import requests
import urllib3
from astropy.table import Table
from pyvo.dal import AsyncTAPJob, DALServiceError, TAPService

from mpidyn.catalogue.tables import convert_to_text
from mpidyn.errors import InputError, ServiceError
from mpidyn.preprocessing.archive.login import ServiceSession, read_credentials

RETRY_DELAYS_SECONDS = (2, 4, 8, 16, 32, 64, 128, 256)

_MAX_RETRY_AFTER_SECONDS = 900
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.5, 30.0
_FINAL_PHASES = ("COMPLETED", "ERROR", "ABORTED", "ARCHIVED")


class Job(NamedTuple):
    service: str
    query: str
    """ADQL with one SELECT, whose FROM starts a line."""
    uploads: dict[str, Table] | None = None
    queue: str | None = None
    """Gaia@AIP's name for a time limit. Other services must ignore it (TAP 1.1)."""

    @property
    def count_query(self) -> str:
        return "SELECT COUNT(*) AS row_count" + self.query[self.query.index("\nFROM ") :]


@dataclass(frozen=True)
class TapClient:
    """Runs the jobs of one service."""

    session: ServiceSession
    log: Callable[[str], None]

    def start_session(self) -> None:
        """Log in with credentials from the environment or a prompt."""
        credentials = read_credentials(self.session.service)
        if isinstance(credentials, str):
            self.session.token = credentials
            return
        with self._translate_errors("login", "try again later"):
            self._call_with_retries(lambda: self.session.log_in(*credentials))

    def run_job(self, job: Job) -> Table:
        """Return every row of the query, or raise. A service may truncate without a flag."""
        with self._translate_errors("query", "try again later, with --login, or with more --parts"):
            expected_count = int(self._run_query(job, job.count_query, 1)[0][0])
            if not expected_count:
                return Table()
            self.log(f"The query has {expected_count:,} rows")
            # A service lowers MAXREC to its hard limit; without MAXREC it may stop far earlier.
            table = self._run_query(job, job.query, expected_count)
        if len(table) < expected_count:
            raise InputError(
                f"{job.service}: the result is truncated: received {len(table):,} of "
                f"{expected_count:,} rows; split the query into more jobs with --parts"
            )
        if len(table) > expected_count:
            raise ServiceError(
                f"{job.service}: received {len(table):,} rows, but COUNT gave {expected_count:,}"
            )
        return _normalise_columns(table)

    def _run_query(self, job: Job, query: str, row_count: int) -> Table:
        service = TAPService(job.service, session=self.session)
        options = {"queue": job.queue} if job.queue else {}
        remote_job = self._call_with_retries(
            lambda: service.submit_job(query, maxrec=row_count + 1, uploads=job.uploads, **options)
        )
        try:
            self.log(self.session.redact_secrets(f"Waiting for {remote_job.url}"))
            # Not AsyncTAPJob.wait, which stops at an HTTP 503 and retries a dead host without end.
            interval = _MIN_POLL_SECONDS
            while self._call_with_retries(lambda: _poll_job(remote_job)) not in _FINAL_PHASES:
                sleep(interval)
                interval = min(1.5 * interval, _MAX_POLL_SECONDS)
            remote_job.raise_if_error()
            return self._call_with_retries(remote_job.fetch_result).to_table()
        finally:
            with suppress(DALServiceError):  # to free the account's storage
                remote_job.delete()

    def _call_with_retries[T](self, operation: Callable[[], T]) -> T:
        for default_delay in RETRY_DELAYS_SECONDS:
            try:
                return operation()
            except Exception as error:
                delay = _get_retry_delay(error, default_delay)
                if delay is None:
                    raise
                self.log(f"Retrying in {delay} s after: {self._describe_error(error)}")
            sleep(delay)
        return operation()

    @contextmanager
    def _translate_errors(self, action: str, advice: str) -> Iterator[None]:
        """Raise ServiceError for whatever pyvo's HTTP and XML libraries raise."""
        try:
            with warnings.catch_warnings(action="ignore"):  # on VOTable details, and on overflow
                yield
        except InputError:
            raise
        except Exception as error:
            reason = self._describe_error(error)
            raise ServiceError(
                f"{self.session.service}: the {action} failed ({reason}); {advice}"
            ) from None

    def _describe_error(self, error: Exception) -> str:
        return " ".join(self.session.redact_secrets(str(error)).split())[:400]


def _poll_job(job: AsyncTAPJob) -> str:
    """Return the job's phase, after starting it if it is pending. Safe to repeat."""
    phase = job.phase
    return job.run().phase if phase == "PENDING" else phase


def _get_retry_delay(error: Exception, default_seconds: int) -> int | None:
    """Return the seconds to wait before the next attempt, or None if `error` is permanent."""
    cause = error.cause if isinstance(error, DALServiceError) else error
    if isinstance(cause, requests.HTTPError) and cause.response is not None:
        if cause.response.status_code not in _TRANSIENT_STATUSES:
            return None
        header = cause.response.headers.get("Retry-After", "")
        requested = min(int(header), _MAX_RETRY_AFTER_SECONDS) if header.isdecimal() else 0
        return max(default_seconds, requested)
    if isinstance(cause, requests.exceptions.SSLError):
        return None
    # pyvo parses the raw stream: a dropped connection raises urllib3's error, or XML's ValueError.
    is_transient = isinstance(
        cause, requests.RequestException | urllib3.exceptions.HTTPError | ValueError
    )
    return default_seconds if is_transient else None


def _normalise_columns(result: Table) -> Table:
    """Return masked columns with lower-case names, and text of fixed width, as FITS needs."""
    table = Table()
    for name, source in result.columns.items():
        values, missing = np.asarray(source), np.ma.getmaskarray(source)
        if values.dtype.kind == "O":
            values = np.where(missing, "", convert_to_text(values))
        table[name.lower()] = np.ma.array(values, mask=missing)
        table[name.lower()].unit = source.unit
    return table
