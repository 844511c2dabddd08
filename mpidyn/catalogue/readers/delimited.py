"""Delimited text, as archives, TOPCAT, NumPy and spreadsheets write it.

astropy parses the rows. This module finds what astropy must be told: the delimiter, the header,
the units and the range of rows.
"""

import csv
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

from astropy.table import Table
from astropy.units import Unit, UnrecognizedUnit

from mpidyn.catalogue.readers.missing_values import MISSING_VALUES
from mpidyn.errors import InputError

_DELIMITERS = "\t;|, "
_SAMPLE_LINE_COUNT = 200  # lines from which the delimiter and the column count are detected
_NUMBER = re.compile(
    r"[-+−]?(?:[.,]?\d[\d.,]*(?:[eEdD][-+−]?\d+)?|\d+[:hd° ] ?\d\d[\d.,:ms'\"′″ ]*)"
)
"""A decimal or sexagesimal number."""
_SUMMARY_LABELS = ("total", "totals", "grand total", "sum", "mean", "average")
# A spreadsheet error in the first cell does not make its row a comment.
_COMMENT = re.compile(r'\s*#(?!N/A|DIV/0!|(VALUE|REF|NUM|NULL)!|NAME\?)|"#[^"]*"[\t;|, ]*$')
_VIZIER_TABLE_START = re.compile(r'"?#Table[\t;|, "]+\S+:', re.IGNORECASE)
_RDB_TYPE = re.compile(r"\d*[NS]")  # the second line of an RDB table: numeric or string
_NAME_AND_UNIT = re.compile(r"(?P<name>.+?)(?P<space>\s*)[\[(](?P<unit>[^\[\]()]+)[\])]")
_FUNCTION_CALL = re.compile(r"(?:\w_)?(?:[AEMN][\[(]..?[\])]|(?:ln|log(?:10)?|mag|)[\[(].*)", re.I)
"""Names that take an argument, as in A(V) and log(g), where V and g are not units."""


def read_delimited(lines: list[str], path: Path) -> Table:
    """Read a header line and rows, below any comments or title."""
    lines = _remove_later_tables([line for line in lines if line.strip(_DELIMITERS + '"')])
    body = [line for line in lines if not _COMMENT.match(line)]
    if not body:
        raise InputError(f"{path}: has no rows; check that the file is not truncated")
    delimiter, column_count = _detect_delimiter(body[:_SAMPLE_LINE_COUNT])
    names, rows = _split_header(lines, body, delimiter, column_count, path)
    units, rows = _split_unit_row(rows, delimiter, column_count)
    if not any(units):
        names, units = _split_unit_suffixes(names)
    if duplicates := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f'{path}: two columns are named "{duplicates[0]}"; rename one')
    if not rows:
        raise InputError(f"{path}: has a header but no rows; check that the file is not truncated")
    if _split_line(rows[-1], delimiter)[0].casefold().rstrip(":") in _SUMMARY_LABELS:
        raise InputError(f'{path}: the last row ("{rows[-1][:30]}…") is a summary; remove it')
    columns = _parse_rows(rows, delimiter, column_count, path).itercols()
    return Table(
        {name: column for name, column in zip(names, columns, strict=True) if name},
        units={name: unit for name, unit in zip(names, units, strict=True) if name and unit},
        copy=False,
    )


def _remove_later_tables(lines: list[str]) -> list[str]:
    """Keep the first non-empty table of a VizieR file, in which "#Table NAME:" starts each one."""
    starts = [index for index, line in enumerate(lines) if _VIZIER_TABLE_START.match(line)]
    for start, stop in pairwise(starts):
        if not all(map(_COMMENT.match, lines[start:stop])):
            return lines[:stop]
    return lines


def _split_line(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = line.strip().expandtabs()
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _detect_delimiter(lines: list[str]) -> tuple[str, int]:
    """Return the first delimiter that gives most lines the same cell count, and that count."""
    for delimiter in _DELIMITERS:
        cell_counts = Counter(len(_split_line(line, delimiter)) for line in lines)
        column_count, line_count = cell_counts.most_common(1)[0]
        if column_count > 1 and 2 * line_count >= len(lines):
            return delimiter, column_count
    return ",", len(_split_line(lines[0], ","))


def _count_names(cells: list[str], column_count: int) -> int:
    """Count the cells that can be column names; return 0 if the line cannot be the header."""
    count = sum(cell not in MISSING_VALUES and not _NUMBER.fullmatch(cell) for cell in cells)
    return count if len(cells) == column_count and count >= 0.8 * sum(map(bool, cells)) else 0


def _split_header(
    lines: list[str], body: list[str], delimiter: str, column_count: int, path: Path
) -> tuple[list[str], list[str]]:
    """Return the column names and the lines below them.

    The header is the first line that names the most columns. If there is none, it is the last
    comment above the rows, as NumPy and TOPCAT write it.
    """
    sample = [_split_line(line, delimiter) for line in body[:_SAMPLE_LINE_COUNT]]
    names = max(sample, key=lambda cells: _count_names(cells, column_count))
    if 2 * _count_names(names, column_count) >= column_count:
        return names, body[sample.index(names) + 1 :]
    for comment in reversed(lines[: lines.index(body[0])]):
        if _count_names(names := _split_line(comment.lstrip("# "), delimiter), column_count):
            return names, body
    raise InputError(
        f"{path}: no line above the numbers names their {column_count} columns; add a header "
        "line, with the same separator as the rows"
    )


def _split_unit_row(
    rows: list[str], delimiter: str, column_count: int
) -> tuple[list[str], list[str]]:
    """Return the units and the data rows. VizieR writes a row of units and a row of dashes."""
    units = [""] * column_count
    for line in rows[:2]:
        cells = _split_line(line, delimiter)
        if len(cells) != column_count or any(map(_NUMBER.fullmatch, cells)):
            break
        if all(map(_RDB_TYPE.fullmatch, cells)):
            return units, rows[1:]
        has_dashes = any(set(cell) == {"-"} for cell in cells)
        if not has_dashes and (any(units) or all(cell in MISSING_VALUES for cell in cells)):
            break
        if not any(units):
            units = [cell.strip("[]()") if cell.strip("-") else "" for cell in cells]
        rows = rows[1:]
    return units, rows


def _split_unit_suffixes(headings: list[str]) -> tuple[list[str], list[str]]:
    """Return the names and units of `headings`. Headings that differ only in the suffix keep it."""
    pairs = [_split_unit_suffix(heading) for heading in headings]
    name_counts = Counter(name for name, _ in pairs)
    names = [
        name if name_counts[name] == 1 else heading
        for heading, (name, _) in zip(headings, pairs, strict=True)
    ]
    return names, [unit for _, unit in pairs]


def _split_unit_suffix(heading: str) -> tuple[str, str]:
    """Split "parallax [mas]" and "pmra(mas/yr)", but not "E(BP-RP)", "A(V)" or "e_[Fe/H]"."""
    if match := _NAME_AND_UNIT.fullmatch(heading):
        name, unit = match["name"], match["unit"]
        if match["space"] or (not _FUNCTION_CALL.fullmatch(heading) and _is_unit(unit)):
            return name, unit
    return heading, ""


def _is_unit(text: str) -> bool:
    return any(
        not isinstance(Unit(spelling, parse_strict="silent"), UnrecognizedUnit)
        for spelling in (text, text.lower(), text.lower().removesuffix("s"))
    )


def _parse_rows(rows: list[str], delimiter: str, column_count: int, path: Path) -> Table:
    if delimiter == "\t":
        # "ascii.tab" keeps spaces, so VizieR's blank cells would not be masked.
        rows = ["\t".join([cell.strip(" ") for cell in row.split("\t")]) for row in rows]
    try:
        # "ascii.csv" would pad a truncated row.
        table = Table.read(
            [delimiter.join(f"c{index}" for index in range(column_count)), *rows],
            format="ascii.tab" if delimiter == "\t" else "ascii.basic",
            delimiter=delimiter,
            comment=None,
            guess=False,
            fill_values=[(value, "0") for value in MISSING_VALUES],
        )
    except ValueError:
        _check_row_lengths(rows, delimiter, column_count, path)
        raise
    # A quoted cell may span lines, but astropy extends an unclosed one to the end of the file.
    if len(table) != len(rows) and sum(row.count('"') for row in rows) % 2:
        raise InputError(f"{path}: unclosed quotation mark near row {len(table)}; close it")
    return table


def _check_row_lengths(rows: list[str], delimiter: str, column_count: int, path: Path) -> None:
    for row_number, row in enumerate(rows, 1):
        if (cell_count := len(_split_line(row, delimiter))) != column_count:
            raise InputError(
                f'{path}: row {row_number} ("{row[:30]}…") has {cell_count} values where the '
                f"header has {column_count}; correct or remove it"
            )
