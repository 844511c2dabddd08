"""Create the manifests of an output directory that version 0.2.0 wrote without any.

A file is adopted only if it has the name and the contents of an output, and the directory holds
evidence of the command that writes it. A user's file with the name of an output stays foreign.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from mpidyn.runtime.atomic_write import replace_atomically
from mpidyn.storage.manifest import MANIFEST_NAME, format_entry, get_temporary_path, is_own_file

# Each maps a glob pattern to a regular expression that the start of the file must contain.
type Signatures = Mapping[str, bytes]

_HEAD_SIZE = 2**20
_INPUT = rb"(?ms)^report = (true|false)$.*^\[checkpoint\]$"
_MOCK = rb"TTYPE\d+ *= 'true_"
_ERRORS = rb"name: percentile"
_PAGE: Signatures = {"report.html": rb"</h1>\n<p>.* mpidyn \d"}
_SUMMARY: Signatures = {"summary.json": rb'\A\{\n  "format_version": 1,\n  "model": '}
_BATCH: Signatures = {"batch.json": rb'\A\{\n "mocks": \{\n'}
_REPORT_FILES: Signatures = {
    **_PAGE,
    "parameters.tex": rb"\A\\begin\{table\}\n\\centering\n\\caption\{Posterior of the ",
    "parameters.ecsv": rb"name: ess_bulk",
    "variants.ecsv": rb"name: main_median",
}
_RUN_FILES: Signatures = {
    **_SUMMARY,
    **_REPORT_FILES,
    "input.toml": _INPUT,
    "posterior.h5": rb"\A\x89HDF",
    "stars.fits": rb"TTYPE1 *= 'source_id'(?s:.*)TTYPE3 *= '\w+_error *'",
    "mock*.fits": _MOCK,
    "mock*-errors.ecsv": _ERRORS,
}
_BATCH_FILES: Signatures = {
    **_BATCH,
    **_PAGE,
    "recovery.json": rb'\A\{\n "format_version": 1,\n "from_prior": ',
    "mock-*/input.toml": _INPUT,
    "mock-*/fit.json": rb'\A\{\n "number": ',
    "mock-*/stars*.fits": _MOCK,
    "mock-*/stars*-errors.ecsv": _ERRORS,
}
_CHECKPOINTS = ("checkpoint.h5", "checkpoint.previous.h5")
_RUN_NAMES = (*_CHECKPOINTS, "checkpoint.damaged.h5", "prepared.h5", "input.toml")


def adopt_legacy_files(directory: Path) -> None:
    """Write manifests for the outputs in `directory`. Do nothing if it has a manifest."""
    if (directory / MANIFEST_NAME).exists():
        return
    paths: set[Path] = set()
    entries: dict[Path, list[str]] = {}
    has_run_state = any(is_own_file(directory / name) for name in (*_CHECKPOINTS, "run.log"))
    if has_run_state or any(_find_matches(directory, _SUMMARY)):
        paths.update(_find_matches(directory, _RUN_FILES))
        existing = (directory / name for name in _RUN_NAMES if (directory / name).exists())
        entries[directory] = [format_entry(path) for path in existing]
    if any(_find_matches(directory, _BATCH)):
        paths.update(_find_matches(directory, _BATCH_FILES))
        entries |= {p.parent: [format_entry(p)] for p in directory.glob("mock-*/input.toml")}
    if any(_find_matches(directory, _PAGE)):
        paths.update(_find_matches(directory, _REPORT_FILES))
        paths.update(_find_figures(directory))
    for path in sorted(paths):
        entries.setdefault(path.parent, []).append(format_entry(path, path))
    # Subdirectories come first, so that an interrupted adoption is repeated.
    for parent in sorted(entries, reverse=True):
        if not (target := parent / MANIFEST_NAME).exists():
            with replace_atomically(target, get_temporary_path(target)) as temporary_path:
                temporary_path.write_text("\n".join(entries[parent]), encoding="ascii")


def _find_matches(directory: Path, signatures: Signatures) -> Iterator[Path]:
    for pattern, signature in signatures.items():
        for path in filter(Path.is_file, directory.glob(pattern)):
            with path.open("rb") as file:
                head = file.read(_HEAD_SIZE)
            if re.search(signature, head) and not _has_toml_comment(path, head):
                yield path


def _has_toml_comment(path: Path, content: bytes) -> bool:
    """mpidyn writes no comments, so a user has edited an input file that has one."""
    return path.suffix == ".toml" and b"#" in re.sub(rb'"(\\.|[^"\\\n])*"', b"", content)


def _find_figures(directory: Path) -> Iterator[Path]:
    """Yield the files of the figures that the page in `directory` shows."""
    page = (directory / "report.html").read_text("utf-8", "replace")
    for name in re.findall(r'<figure id="([\w-]+)">', page):
        signatures = {f"report-figures/{name}.{kind}": rb"Matplotlib" for kind in ("pdf", "png")}
        yield from _find_matches(directory, signatures)
