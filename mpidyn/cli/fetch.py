"""Download a named sample from the Gaia archives, as a FITS table that `run` and `prepare` read."""

import argparse
import math
import sys
from functools import partial
from pathlib import Path

from mpidyn.errors import InputError, ServiceError
from mpidyn.runtime.launcher import get_launcher_size_and_rank

MAX_PART_COUNT = 360

_SAMPLES = {
    "tgas": "all of TGAS, with V magnitudes (Widmark & Monari)",
    "tycho2": "all of Tycho-2, the reference for TGAS's completeness",
    "gaia-dr3": "the stars of Gaia DR3 near the Sun",
    "ob-stars": "hot stars of Gaia EDR3, with StarHorse and 2MASS (Li & Binney)",
}


def _parse_finite(text: str) -> float:
    if not math.isfinite(float(text)):
        raise argparse.ArgumentTypeError("expected a finite number")
    return float(text)


def _parse_part_count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= MAX_PART_COUNT:
        raise argparse.ArgumentTypeError(f"expected an integer from 1 to {MAX_PART_COUNT}")
    return int(text)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m mpidyn.fetch", description=__doc__)
    subparsers = parser.add_subparsers(dest="sample", required=True, metavar="SAMPLE")
    for name, text in _SAMPLES.items():
        add = subparsers.add_parser(name, help=text, description=f"Download {text}.").add_argument
        add("--output", type=Path, default=f"{name}.fits", help="default: %(default)s")
        add("--overwrite", action="store_true", help="replace an existing --output file")
        add("--print-query", action="store_true", help="print the ADQL, and contact no service")
        add("--service", metavar="URL", help="a TAP service to use in place of ESA's and AIP's")
        add("--login", action="store_true", help="log in, by MPIDYN_* variables or a prompt")
        add("--parts", type=_parse_part_count, default=1, metavar="N", help="split into N jobs")
        if name == "gaia-dr3":
            add("--min-parallax", type=_parse_finite, default=4.5, help="mas; default: %(default)s")
            add("--max-magnitude", type=_parse_finite, default=15.0, help="G; default: %(default)s")
    return parser


def main(arguments: list[str] | None = None) -> int:
    options = vars(_build_parser().parse_args(arguments))
    if get_launcher_size_and_rank()[1]:
        return 0  # MPI is not initialised: under a launcher, only its first process downloads
    # Imported late, to keep --help fast.
    from mpidyn.preprocessing.archive.download import fetch_sample, format_queries
    from mpidyn.preprocessing.archive.login import validate_service_url
    from mpidyn.preprocessing.archive.queries import SampleRequest

    request = SampleRequest(
        **{key: options[key] for key in SampleRequest._fields if key in options}
    )
    log = partial(print, flush=True)
    try:
        if request.service is not None:
            validate_service_url(request.service)
        if options["print_query"]:
            log(format_queries(request))
        else:
            fetch_sample(request, options["output"], options["overwrite"], options["login"], log)
    except (InputError, ServiceError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 1
    return 0
