"""Identification of a file's format from its first bytes."""

import re
from pathlib import Path

from mpidyn.errors import InputError

HEADER_BYTES = 2**16  # the leading bytes that `detect_format` needs

_TEXT_START = rb"(?:\xef\xbb\xbf)?\s*"
_SIGNATURES = {
    # Tables
    "FITS": rb"SIMPLE  =",
    "HDF5": rb"(?:.{512}|.{1024}|.{2048}|.{4096})??\x89HDF\r\n",
    "Parquet": rb"PAR1",
    "VOTable": _TEXT_START + rb"(?=<).*?<(?:\w+:)?VOTABLE",
    # Containers
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh\d1AY",
    "xz": rb"\xfd7zXZ\x00",
    "Zstandard": rb"\x28\xb5\x2f\xfd",
    "zip": rb"PK(?:\x03\x04|\x05\x06)",
    # Formats that are only named in an error
    "Feather (Arrow IPC)": rb"ARROW1|FEA1|\xff\xff\xff\xff.{2}\x00\x00",
    "NumPy (npy)": rb"\x93NUMPY",
    "Python pickle": rb"\x80[\x02-\x05]",
    "Excel (xls)": rb"\xd0\xcf\x11\xe0",
    "SQLite": rb"SQLite format 3",
    "DuckDB": rb".{8}DUCK.\x00",
    "ASDF": rb"#ASDF ",
    "NetCDF 3": rb"CDF[\x01\x02\x05]",
    "HDF4": rb"\x0e\x03\x13\x01",
    "MATLAB": rb"MATLAB \d\.\d MAT-file",
    "IDL save": rb"SR\x00[\x04\x06]",
    "R data": rb"RD[XA][23]\n|X\n\x00\x00\x00",
    "Stata": rb"<stata_dta>",
    "ORC": rb"ORC[\x00-\x1f]",
    "Avro": rb"Obj\x01",
    "PDF": rb"%PDF-",
    "tar": rb".{257}ustar",
    "7z": rb"7z\xbc\xaf",
    "RAR": rb"Rar!\x1a",
    "Unix compress (.Z)": rb"\x1f\x9d",
    "LZ4": rb"\x04\x22\x4d\x18",
    "Git LFS pointer": rb"version https://git-lfs",
    "UTF-16 or UTF-32 text": rb"\xff\xfe|\xfe\xff|\x00\x00\xfe\xff|(?:[\t-~]\x00){4}",
    "HTML": _TEXT_START + rb"(?=<).*?<(?i:!doctype html|html|table)\b",
    "XML": _TEXT_START + rb"<\?xml",
    "JSON": _TEXT_START + rb'(?:\[\s*)?\{\s*"|\[\s*\[',
    "LaTeX": rb"[^#]*?\\begin\{(?:tabular|deluxetable|longtable)",
    "unrecognised binary": rb".*\x00",
}
_ZIP_SIGNATURES = {
    "Excel (xlsx)": r"xl/workbook\..*",
    "OpenDocument (ods)": r"content\.xml",
    "Word (docx)": r"word/document\.xml",
    "Apple Numbers": r"Index/.*\.iwa",
    "NumPy (npz)": r".*\.npy",
}


def detect_format(header: bytes) -> str:
    """Return the name of the format whose signature `header` has, or "text"."""
    matches = (name for name, pattern in _SIGNATURES.items() if re.match(pattern, header, re.S))
    return next(matches, "text")


def reject_zip_based_format(member_names: list[str], path: Path) -> None:
    """Raise InputError if a zip archive is the container of another format, such as xlsx."""
    for format_name, pattern in _ZIP_SIGNATURES.items():
        if any(re.fullmatch(pattern, name) for name in member_names):
            raise build_unsupported_format_error(format_name, path)


def build_unsupported_format_error(format_name: str, path: Path) -> InputError:
    return InputError(
        f"{path}: unsupported format: {format_name}; save the table as FITS, Parquet, VOTable, "
        "ECSV or UTF-8 CSV"
    )
