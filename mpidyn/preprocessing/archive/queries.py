"""The named samples: their ADQL queries, and the conversion of the results to a catalogue."""

from collections.abc import Callable
from itertools import pairwise
from textwrap import fill
from typing import NamedTuple

import numpy as np
from astropy.table import Column, Table, join, vstack

from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array
from mpidyn.preprocessing.archive.login import AIP, ESA
from mpidyn.preprocessing.archive.tap import Job

_ASTROMETRY = (
    "source_id ra dec parallax parallax_error pmra pmra_error pmdec pmdec_error "
    "parallax_pmra_corr parallax_pmdec_corr pmra_pmdec_corr phot_g_mean_mag"
)
_QUALITY = (
    "bp_rp ruwe visibility_periods_used astrometric_n_good_obs_al "
    "nu_eff_used_in_astrometry pseudocolour ecl_lat astrometric_params_solved"
)


class SampleRequest(NamedTuple):
    sample: str
    service: str | None = None  # a TAP URL that replaces every archive that the sample uses
    parts: int = 1  # slices in right ascension, each of which is a separate job
    min_parallax: float | None = None
    max_magnitude: float | None = None


def _format_select(**columns: str) -> str:
    names = ", ".join(f"{alias}.{name}" for alias in columns for name in columns[alias].split())
    return fill(f"SELECT {names}", 96, subsequent_indent="  ")


# TGAS's Hipparcos stars have no tycho2_id, so the first join alone would lose them.
_TGAS_COLUMNS = f"{_ASTROMETRY} hip tycho2_id astrometric_n_good_obs_al"
_QUERIES = {
    "tgas": f"""{_format_select(g=_TGAS_COLUMNS, t="bt_mag vt_mag", h="vmag")}
FROM gaiadr1.tgas_source AS g
LEFT JOIN public.tycho2 AS t ON t.id = g.tycho2_id
LEFT JOIN public.hipparcos AS h ON h.hip = g.hip""",
    "tycho2": f"{_format_select(t='id ra_deg de_deg bt_mag vt_mag')}\nFROM public.tycho2 AS t",
    "gaia-dr3": _format_select(g=f"{_ASTROMETRY} radial_velocity radial_velocity_error {_QUALITY}")
    + "\nFROM gaiadr3.gaia_source AS g",
    "ob-stars": _format_select(g=f"{_ASTROMETRY} {_QUALITY}", s="teff50 ag50 bprp0 mg0 dist50")
    + "\nFROM gaiaedr3_contrib.starhorse AS s"
    + "\nJOIN gaiaedr3.gaia_source AS g ON g.source_id = s.source_id",
}
_CONDITIONS = {
    "gaia-dr3": ["g.parallax > {min_parallax}", "g.phot_g_mean_mag < {max_magnitude}"],
    # Looser than Li & Binney's cuts, which `prepare ob-stars` applies and counts.
    "ob-stars": ["s.teff50 > 9000", "s.bprp0 < 0.2", "g.parallax_over_error > 4"],
}


def _build_sample_jobs(request: SampleRequest) -> list[Job]:
    """Return one job for each slice in right ascension."""
    query, ra = _QUERIES[request.sample], "t.ra_deg" if request.sample == "tycho2" else "g.ra"
    archive, queue = (AIP, "2h") if request.sample == "ob-stars" else (ESA, None)
    conditions = [text.format(**request._asdict()) for text in _CONDITIONS.get(request.sample, ())]
    edges = np.linspace(0, 360, request.parts + 1)
    slices = [[f"{ra} >= {low:.6f}", f"{ra} < {high:.6f}"] for low, high in pairwise(edges)]
    del slices[0][0], slices[-1][-1]  # open at both ends, so that every row is in a slice
    clauses = [" AND ".join(conditions + limits) for limits in slices]
    queries = [f"{query}\nWHERE {clause}" if clause else query for clause in clauses]
    return [Job(request.service or archive, part, queue=queue) for part in queries]


def _build_infrared_job(request: SampleRequest, stars: Table | None) -> Job:
    """Query 2MASS, which is at ESA's archive, through an upload of the stars' source_id."""
    query = f"""{_format_select(u="source_id", m="j_m h_m ks_m ph_qual")}
FROM tap_upload.stars AS u
JOIN gaiaedr3.tmass_psc_xsc_best_neighbour AS n ON n.source_id = u.source_id
JOIN gaiaedr3.tmass_psc_xsc_join AS x ON x.clean_tmass_psc_xsc_oid = n.clean_tmass_psc_xsc_oid
JOIN gaiadr1.tmass_original_valid AS m ON m.designation = x.original_psc_source_id"""
    uploads = {"stars": Table({"source_id": np.array(stars["source_id"])})} if stars else None
    return Job(request.service or ESA, query, uploads)


def list_jobs(request: SampleRequest) -> list[Job]:
    infrared_jobs = [_build_infrared_job(request, None)] if request.sample == "ob-stars" else []
    return _build_sample_jobs(request) + infrared_jobs


def download_sample(request: SampleRequest, run_job: Callable[[Job], Table]) -> Table:
    """Run each job of `request` with `run_job`, and combine the results into a catalogue."""
    results = [run_job(job) for job in _build_sample_jobs(request)]
    results = [result for result in results if len(result)]
    if not results:
        raise InputError(f"{request.sample}: the query returned no rows; widen its limits")
    if request.sample == "ob-stars":
        results = [_join_infrared(result, request, run_job) for result in results]
    table = vstack(results)
    if request.sample in ("tgas", "tycho2"):
        table["v_mag"] = Column(_compute_johnson_v(table), unit="mag")
    if request.sample == "tycho2":
        table.rename_columns(["ra_deg", "de_deg"], ["ra", "dec"])
    if request.sample == "tgas":
        table.rename_column("vmag", "hipparcos_vmag")
    return table


def _join_infrared(stars: Table, request: SampleRequest, run_job: Callable[[Job], Table]) -> Table:
    infrared = run_job(_build_infrared_job(request, stars))
    if not len(infrared):
        raise InputError("ob-stars: the service matched no star to 2MASS; try fewer --parts")
    # The cross-match table may have several rows for one star.
    first_rows = np.unique(np.asarray(infrared["source_id"]), return_index=True)[1]
    return join(stars, infrared[first_rows], "source_id", join_type="left")


def _compute_johnson_v(table: Table) -> Array:
    """V = VT − 0.090 (BT − VT) (ESA SP-1200, §1.3); if unavailable, Hipparcos's V, then VT."""
    bt, vt = (np.ma.asarray(table[name], float).filled(np.nan) for name in ("bt_mag", "vt_mag"))
    v = vt - 0.090 * (bt - vt)
    if "vmag" in table.colnames:
        v = np.where(np.isnan(v), np.ma.asarray(table["vmag"], float).filled(np.nan), v)
    return np.where(np.isnan(v), vt, v)
