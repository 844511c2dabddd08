"""The JSON headers of checkpoint.h5 and prepared.h5. The fields are the stored keys.

Worker ranks read them, so pydantic is not used. A checksum protects each header.
"""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

from mpidyn.interfaces.likelihood import CutCount, QuadratureSpec
from mpidyn.storage.fingerprint import Fingerprint

type QuadratureEntry = tuple[int, Sequence[float] | None]  # level and pivot


class SampleHeader(TypedDict):
    cuts: list[tuple[str, int]]  # each cut's name, and the star count after it
    notes: Sequence[str]


class ProgressHeader(TypedDict):
    next_check: int
    timings: dict[str, float]
    finished_with: int | None
    census: SampleHeader


class DrawsHeader(TypedDict):
    file: str
    count: int  # of records, which is the draws per chain
    fields: Sequence[Any]  # each field's name, NumPy type string and shape (chain, ...)
    crc32: int


class CheckpointHeader(TypedDict):
    mpidyn: str  # the version that wrote the file
    stage: str
    step: int
    rule: QuadratureEntry
    record: ProgressHeader
    fingerprint: Fingerprint
    draws: NotRequired[DrawsHeader]  # absent in warm-up, and from format 1


class SetupHeader(SampleHeader):
    source: str  # the digest of the package's source code
    fingerprint: Fingerprint
    rule: QuadratureEntry | None


def encode_sample(cuts: Sequence[CutCount], notes: Sequence[str]) -> SampleHeader:
    return SampleHeader(cuts=[(name, int(star_count)) for name, star_count in cuts], notes=notes)


def decode_sample(header: SampleHeader) -> tuple[tuple[CutCount, ...], tuple[str, ...]]:
    return tuple(CutCount(*cut) for cut in header["cuts"]), tuple(header["notes"])


def encode_quadrature(quadrature: QuadratureSpec) -> QuadratureEntry:
    return quadrature.level, quadrature.pivot


def decode_quadrature(entry: QuadratureEntry) -> QuadratureSpec:
    level, pivot = entry
    return QuadratureSpec(level, None if pivot is None else tuple(pivot))
