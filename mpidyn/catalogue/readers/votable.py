"""VOTable documents."""

import io
import re
from pathlib import Path
from typing import IO, Any

from astropy.table import Table

from mpidyn.catalogue.readers.query_status import check_query_status
from mpidyn.errors import InputError

_OLD_VERSION = re.compile(rb"""(<(?:\w+:)?VOTABLE\b[^>]*\sversion\s*=\s*["'])v?1\.[012]""")


def read_votable(stream: IO[bytes], path: Path) -> Table:
    """Read the first table that has rows."""
    document = parse_votable(stream.read(), path)
    table = next((table for table in document.iter_tables() if len(table.array)), None)
    if table is None:
        raise InputError(f"{path}: the VOTable has no table with rows")
    return table.to_table(use_names_over_ids=True)


def parse_votable(content: bytes, path: Path) -> Any:
    """Return the parsed document, or raise InputError if it marks a truncated or failed query."""
    from astropy.io import votable

    # Before version 1.3, astropy reads an empty integer cell as 0 instead of masking it.
    content = _OLD_VERSION.sub(rb"\g<1>1.3", content.lstrip(), count=1)
    document = votable.parse(io.BytesIO(content), verify="ignore")
    parameters = [
        element for element in document.iter_fields_and_params() if hasattr(element, "value")
    ]
    markers = [f"INFO {item.name}={item.value}" for item in document.iter_info()]
    check_query_status(markers + [f"{item.name}={item.value}" for item in parameters], path)
    return document
