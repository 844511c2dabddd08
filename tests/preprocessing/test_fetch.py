import os
import subprocess
import sys

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

from mpidyn.catalogue.readers import read_table
from mpidyn.cli.fetch import main
from mpidyn.preprocessing.archive.login import AIP, ESA, read_credentials
from mpidyn.preprocessing.archive.tap import RETRY_DELAYS_SECONDS
from mpidyn.preprocessing.ob_stars.cuts import select_ob_stars
from mpidyn.preprocessing.settings import OBStarsStep
from tests.catalogue.star_tables import assert_same_catalogue, build_archive_table, select_stars
from tests.preprocessing.tap_server import SESSION_ID, serve_tables

pytestmark = pytest.mark.usefixtures("sleeps")


@pytest.fixture(name="sleeps")
def record_sleeps(monkeypatch):
    """The durations that the client would have slept."""
    durations = []
    monkeypatch.setattr("mpidyn.preprocessing.archive.tap.sleep", durations.append)
    return durations


def build_gaia_source(count=40):
    table = build_archive_table(count)
    constants = {
        "bp_rp": 0.7,
        "visibility_periods_used": 20,
        "astrometric_n_good_obs_al": 300,
        "nu_eff_used_in_astrometry": 1.5,
        "pseudocolour": np.nan,
        "ecl_lat": 10.0,
        "astrometric_params_solved": 31,
    }
    for name, value in constants.items():
        table[name] = value
    table["parallax_over_error"] = table["parallax"] / table["parallax_error"]
    table["radial_velocity"][::3] = np.nan
    return table


def fail_requests(predicate, status=503, max_count=np.inf, headers=()):
    """Return an interceptor that answers up to `max_count` matching requests with `status`."""
    failed_paths = []

    def intercept_request(handler):
        if len(failed_paths) >= max_count or not predicate(handler):
            return False
        failed_paths.append(handler.path)
        handler.send_reply(status, "unavailable", headers=headers)
        return True

    return intercept_request


def run_fetch(archive, sample, output, *options):
    return main([sample, "--service", archive.url, "--output", str(output), *options])


def test_dr3_sample_is_complete_and_records_its_provenance(tmp_path):
    stars, output = build_gaia_source(), tmp_path / "new" / "near.fits"
    with serve_tables({"gaiadr3.gaia_source": stars}) as archive:
        assert run_fetch(archive, "gaia-dr3", output, "--min-parallax=8", "--max-magnitude=13") == 0
    inside = (stars["parallax"] > 8) & (stars["phot_g_mean_mag"] < 13)
    assert_same_catalogue(select_stars(output).catalogue, select_stars(stars[inside]).catalogue)
    header = fits.getheader(output, 1)
    assert header["TAP1"] == archive.url
    assert header["QUERY1"].split() == archive.data_queries[0].split()
    assert abs(np.datetime64(header["DATE"]) - np.datetime64("now")) < np.timedelta64(1, "h")
    assert not archive.jobs, "the job is deleted from the service"
    assert list(output.parent.iterdir()) == [output]


def test_tgas_includes_hipparcos_stars_and_v_magnitudes(tmp_path):
    tgas = build_gaia_source(4)
    tgas["tycho2_id"] = ["1-1-1", None, "2-1-1", "9-9-9"]
    tgas["hip"] = [None, 77, None, None]
    tycho = {
        "id": ["1-1-1", "2-1-1"],
        "ra_deg": [10.0, 200.0],
        "de_deg": [5.0, -40.0],
        "bt_mag": [10.0, None],
        "vt_mag": [9.0, 10.5],
    }
    hipparcos = {"hip": [77, 78], "vmag": [8.25, 3.0]}
    tables = {"gaiadr1.tgas_source": tgas, "public.tycho2": tycho, "public.hipparcos": hipparcos}
    with serve_tables(tables) as archive:
        assert run_fetch(archive, "tgas", tmp_path / "tgas.fits") == 0
        assert run_fetch(archive, "tycho2", tmp_path / "tycho2.fits") == 0
    stars = select_stars(tmp_path / "tgas.fits", magnitude="v_mag")
    assert [cut.stars for cut in stars.cuts] == [4, 4, 3]
    np.testing.assert_allclose(stars.catalogue.magnitude, [8.91, 8.25, 10.5])
    assert stars.catalogue.band == "V"
    reference = Table.read(tmp_path / "tycho2.fits")
    np.testing.assert_allclose(reference["v_mag"], [8.91, 10.5])
    assert list(reference["dec"]) == [5, -40]


def test_ob_stars_are_joined_to_2mass_through_an_upload(tmp_path):
    gaia = build_gaia_source(4)
    gaia["phot_g_mean_mag"], gaia["ra"] = 5.0, [10.0, 20.0, 30.0, 200.0]
    ids = gaia["source_id"].tolist()
    starhorse = Table({"source_id": ids, "teff50": [15e3, 5e3, 12e3, 20e3]})
    for name, value in {"ag50": 0.5, "bprp0": -0.2, "mg0": 0.0, "dist50": 0.1}.items():
        starhorse[name] = value
    key = "clean_tmass_psc_xsc_oid"
    tables = {
        "gaiaedr3.gaia_source": gaia,
        "gaiaedr3_contrib.starhorse": starhorse,
        "gaiaedr3.tmass_psc_xsc_best_neighbour": {"source_id": ids[1:], key: [1, 2, 3]},
        "gaiaedr3.tmass_psc_xsc_join": {key: [1, 2, 3, 3], "original_psc_source_id": list("abcc")},
        "gaiadr1.tmass_original_valid": {
            "designation": list("abc"),
            "j_m": [4.0, 4.9, 4.8],
            "h_m": [3.5, 4.9, 4.8],
            "ks_m": [3.4, 4.9, 4.8],
            "ph_qual": ["AAA", "ABA", "AAA"],
        },
    }
    output = tmp_path / "hot.fits"
    with serve_tables(tables) as archive:
        # Interrupted before the last upload, so that cached parts must reproduce the first one.
        archive.intercept = fail_requests(lambda handler: len(archive.data_queries) == 4)
        assert run_fetch(archive, "ob-stars", output, "--parts=2") == 1
        archive.intercept = fail_requests(lambda handler: False)
        assert run_fetch(archive, "ob-stars", output, "--parts=2") == 0
        assert len(archive.data_queries) == 5
    table = read_table(output)
    assert table["source_id"].tolist() == [ids[0], ids[2], ids[3]]
    step = OBStarsStep(catalogue=output, output="ob.fits")
    assert select_ob_stars(table, step)[0].tolist() == [False, False, True]
    assert "tap_upload" in table.meta["QUERY3"]


@pytest.mark.parametrize(
    ("fault", "limit", "status", "message"),
    [
        (None, 25, 2, "received 25 of 40 rows"),
        ("unflagged", 10, 2, "received 10 of 40 rows"),
        ("late error", 100, 1, "disk full"),
        ("truncated XML", 100, 1, "the query failed"),
    ],
)
def test_partial_result_is_never_written(tmp_path, capsys, fault, limit, status, message):
    with serve_tables({"gaiadr3.gaia_source": build_gaia_source()}, limit, fault) as archive:
        assert run_fetch(archive, "gaia-dr3", tmp_path / "near.fits") == status
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_parts_avoid_the_row_limit_and_partition_the_rows(tmp_path):
    stars = build_gaia_source()
    stars["ra"][:4] = [0, 90, 180, 360]
    with serve_tables({"gaiadr3.gaia_source": stars}, limit=25) as archive:
        assert run_fetch(archive, "gaia-dr3", tmp_path / "near.fits", "--parts=4") == 0
    assert sorted(Table.read(tmp_path / "near.fits")["source_id"]) == list(stars["source_id"])


def test_service_errors_and_empty_results_are_reported(tmp_path, capsys):
    with serve_tables({"gaiadr3.gaia_source": build_gaia_source()}) as archive:
        assert run_fetch(archive, "tycho2", tmp_path / "a.fits") == 1
        assert "no such table" in capsys.readouterr().err
        assert run_fetch(archive, "gaia-dr3", tmp_path / "a.fits", "--min-parallax=900") == 2
        assert "no rows" in capsys.readouterr().err


def test_invalid_output_is_rejected_before_any_query(tmp_path):
    output = tmp_path / "near.fits"
    output.write_text("earlier work")
    with serve_tables({"gaiadr3.gaia_source": build_gaia_source()}) as archive:
        for bad in (output, tmp_path / "near.csv", output / "below.fits"):
            assert run_fetch(archive, "gaia-dr3", bad) == 2
        assert not archive.requests
        assert output.read_text() == "earlier work"
        assert run_fetch(archive, "gaia-dr3", output, "--overwrite") == 0


def test_print_query_sends_no_request(tmp_path, capsys):
    with serve_tables({}) as archive:
        assert run_fetch(archive, "ob-stars", tmp_path / "a.fits", "--print-query") == 0
    assert capsys.readouterr().out.count("SELECT") == 2
    assert not archive.requests
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("option", ["--min-parallax=1 OR 1=1", "--max-magnitude=nan", "--parts=0"])
def test_invalid_numeric_options_are_rejected(tmp_path, option):
    with serve_tables({}) as archive, pytest.raises(SystemExit, match="2"):
        run_fetch(archive, "gaia-dr3", tmp_path / "a.fits", option)


@pytest.fixture(name="archive")
def start_archive():
    with serve_tables({"gaiadr3.gaia_source": build_gaia_source()}) as server:
        yield server


@pytest.fixture(name="output")
def get_output_path(tmp_path):
    return tmp_path / "near.fits"


@pytest.mark.parametrize("status", [429, 500, 503])
@pytest.mark.parametrize(
    ("method", "suffix"),
    [("POST", "async"), ("POST", "1/phase"), ("GET", "async/1"), ("GET", "1/results/result")],
)
def test_transient_errors_are_retried_with_backoff(archive, output, sleeps, status, method, suffix):
    def matches_request(handler):
        is_ready = method == "POST" or "result" in archive.jobs.get("1", {})
        return is_ready and handler.command == method and handler.path.endswith(suffix)

    archive.intercept = fail_requests(matches_request, status, 3)
    assert run_fetch(archive, "gaia-dr3", output) == 0
    assert sleeps == [2, 4, 8]
    assert len(Table.read(output)) == 40


@pytest.mark.parametrize("byte_count", [0, 300])
def test_dropped_connection_is_retried(archive, output, sleeps, byte_count):
    def drop_connection(handler):
        if sleeps or not handler.path.endswith("1/results/result"):
            return False
        response = "HTTP/1.0 200 OK\r\nContent-Length: 99999\r\n\r\n" + archive.jobs["1"]["result"]
        handler.wfile.write(response[:byte_count].encode())
        return True

    archive.intercept = drop_connection
    assert run_fetch(archive, "gaia-dr3", output) == 0
    assert (sleeps, len(Table.read(output))) == ([2], 40)


def test_retry_after_is_honoured_and_a_permanent_error_is_not_retried(archive, output, sleeps):
    archive.intercept = fail_requests(lambda handler: True, 400)
    assert (run_fetch(archive, "gaia-dr3", output), sleeps) == (1, [])
    archive.intercept = fail_requests(lambda handler: True, 429, 1, {"Retry-After": "90"})
    assert (run_fetch(archive, "gaia-dr3", output), sleeps) == (0, [90])


def test_job_of_hours_is_polled_without_blocking_requests(archive, output, sleeps):
    archive.executing_poll_count = 130
    archive.intercept = fail_requests(lambda handler: "WAIT" in handler.path, 400)
    assert run_fetch(archive, "gaia-dr3", output) == 0
    assert sum(sleeps) > 7200
    assert max(sleeps) == 30


def interrupt_last_part(archive, output):
    """Fetch three of four parts, then restore the service and clear its record of queries."""
    archive.intercept = fail_requests(lambda handler: len(archive.data_queries) == 4)
    assert run_fetch(archive, "gaia-dr3", output, "--parts=4") == 1
    archive.intercept = fail_requests(lambda handler: False)
    archive.requests.clear()
    return sorted(output.with_name("near.fits.parts").glob("part-*"))


def test_same_command_resumes_after_an_outage(archive, output, sleeps, capsys):
    assert len(interrupt_last_part(archive, output)) == 3
    assert sleeps == list(RETRY_DELAYS_SECONDS)
    assert "the same command resumes" in capsys.readouterr().out
    assert not output.exists()
    assert run_fetch(archive, "gaia-dr3", output, "--parts=4") == 0
    assert len(archive.data_queries) == 1
    assert list(output.parent.iterdir()) == [output]
    uninterrupted = output.with_name("uninterrupted.fits")
    assert run_fetch(archive, "gaia-dr3", uninterrupted, "--parts=4") == 0
    assert fits.FITSDiff(output, uninterrupted, ignore_keywords=["DATE"]).identical


def test_parts_of_another_query_are_not_reused(archive, output):
    interrupt_last_part(archive, output)
    assert run_fetch(archive, "gaia-dr3", output, "--parts=4", "--min-parallax=8") == 0
    stars = build_gaia_source()
    assert sorted(Table.read(output)["source_id"]) == list(
        stars["source_id"][stars["parallax"] > 8]
    )


def test_parts_of_another_service_are_not_reused(archive, output):
    interrupt_last_part(archive, output)
    with serve_tables({"gaiadr3.gaia_source": build_gaia_source(20)}) as mirror:
        assert run_fetch(mirror, "gaia-dr3", output, "--parts=4") == 0
    assert len(Table.read(output)) == 20


def test_corrupt_parts_are_fetched_again_and_other_files_are_kept(archive, output):
    truncated, altered, _ = interrupt_last_part(archive, output)
    truncated.write_bytes(truncated.read_bytes()[:500])
    content = bytearray(altered.read_bytes())
    content[1500] ^= 1
    altered.write_bytes(content)
    notes = altered.with_name("part-1.npz")
    notes.write_text("earlier work")
    assert run_fetch(archive, "gaia-dr3", output, "--parts=4") == 0
    assert len(archive.data_queries) == 3
    assert list(notes.parent.iterdir()) == [notes]


def test_file_created_during_the_download_is_not_replaced(archive, output):
    archive.intercept = lambda handler: not output.write_text("earlier work")
    assert run_fetch(archive, "gaia-dr3", output) == 2
    assert output.read_text() == "earlier work"


PASSWORD, TOKEN = "pa55 wörd&", "70ken70ken"
ACCOUNTS = {
    "password": (("ada", PASSWORD), {"MPIDYN_TAP_USER": "ada", "MPIDYN_TAP_PASSWORD": PASSWORD}),
    "token": (TOKEN, {"MPIDYN_TAP_TOKEN": TOKEN}),
}


@pytest.fixture(autouse=True)
def clear_credentials(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("MPIDYN_TAP_", "MPIDYN_ESA_", "MPIDYN_AIP_")):
            monkeypatch.delenv(name)


@pytest.fixture(params=ACCOUNTS)
def private_archive(request, archive, monkeypatch):
    archive.account, variables = ACCOUNTS[request.param]
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return archive


def assert_no_secret(directory, capsys):
    contents = [path.read_bytes() for path in directory.rglob("*") if path.is_file()]
    text = b"".join([*contents, "".join(capsys.readouterr()).encode()])
    assert not [secret for secret in ("pa55", TOKEN, SESSION_ID) if secret.encode() in text]


def test_login_gives_access_and_its_secrets_are_not_written(private_archive, output, capsys):
    def quote_headers(handler):
        if len(private_archive.data_queries) == 2:
            handler.send_reply(503, str(handler.headers))
            return True
        return False

    assert run_fetch(private_archive, "gaia-dr3", output) == 1
    private_archive.intercept = quote_headers
    assert run_fetch(private_archive, "gaia-dr3", output, "--login", "--parts=2") == 1
    assert_no_secret(output.parent, capsys)
    private_archive.intercept = fail_requests(lambda handler: True, max_count=1)
    assert run_fetch(private_archive, "gaia-dr3", output, "--login", "--parts=2") == 0
    assert_no_secret(output.parent, capsys)


def test_rejected_credentials_are_not_quoted(private_archive, output, capsys, sleeps):
    is_token = private_archive.account == TOKEN
    private_archive.account = "another" if is_token else ("ada", "another")
    assert run_fetch(private_archive, "gaia-dr3", output, "--login") == (1 if is_token else 2)
    assert not sleeps
    assert_no_secret(output.parent, capsys)


@pytest.mark.parametrize("route", ["link", "redirect"])
def test_result_on_another_server_is_requested_anonymously(private_archive, output, route):
    def redirect_result(handler):
        if handler.path.endswith("result"):
            handler.send_reply(
                303, headers={"Location": storage.url + handler.path.removeprefix("/tap")}
            )
            return True
        return False

    with serve_tables({}) as storage:
        storage.jobs = private_archive.jobs
        if route == "link":
            private_archive.result_url = storage.url
        else:
            private_archive.intercept = redirect_result
        assert run_fetch(private_archive, "gaia-dr3", output, "--login") == 0
    names = {name for headers in storage.received_headers for name in headers}
    assert names & {"Host", "Cookie", "Authorization"} == {"Host"}


def test_redirected_login_is_not_followed(archive, output, monkeypatch):
    for name, value in ACCOUNTS["password"][1].items():
        monkeypatch.setenv(name, value)
    with serve_tables({}) as other:
        archive.intercept = fail_requests(
            lambda handler: True, 307, headers={"Location": other.url}
        )
        assert run_fetch(archive, "gaia-dr3", output, "--login") == 2
    assert not other.received_headers


def test_each_archives_variables_apply_to_it_alone(archive, output, monkeypatch, capsys):
    for name, value in {"ESA_USER": "ada", "ESA_PASSWORD": PASSWORD, "AIP_TOKEN": TOKEN}.items():
        monkeypatch.setenv(f"MPIDYN_{name}", value)
    assert (read_credentials(ESA), read_credentials(AIP)) == (("ada", PASSWORD), TOKEN)
    monkeypatch.setattr("sys.stdin.isatty", lambda: False)
    assert run_fetch(archive, "gaia-dr3", output, "--login") == 2
    assert "set MPIDYN_TAP_USER" in capsys.readouterr().err
    assert not archive.received_headers


def test_missing_credentials_are_prompted_for(archive, output, monkeypatch):
    archive.account, responses = ("ada", PASSWORD), iter(["ada", PASSWORD])
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("getpass.getpass", lambda prompt: next(responses))
    assert run_fetch(archive, "gaia-dr3", output, "--login") == 0


def test_login_needs_https(archive, output, monkeypatch, capsys):
    monkeypatch.setattr("mpidyn.preprocessing.archive.login._LOOPBACK_HOSTS", ())
    assert run_fetch(archive, "gaia-dr3", output, "--login") == 2
    assert "https://" in capsys.readouterr().err
    assert not archive.received_headers


def test_credentials_in_the_service_url_are_refused(archive, output, capsys):
    archive.url = archive.url.replace("//", f"//ada:{TOKEN}@")
    assert run_fetch(archive, "gaia-dr3", output) == 2
    assert not archive.received_headers
    assert_no_secret(output.parent, capsys)


def test_fetch_runs_without_mpi(archive, output):
    code = (
        "import runpy, sys; sys.modules['mpi4py'] = None;"
        "runpy.run_module('mpidyn.fetch', run_name='__main__')"
    )
    options = ["gaia-dr3", "--service", archive.url, "--output", output]
    subprocess.run([sys.executable, "-c", code, *options], check=True, timeout=120)
    assert len(Table.read(output)) == 40


def test_only_a_launchers_first_process_downloads(archive, output, monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setenv("PMI_RANK", "1")
    assert run_fetch(archive, "gaia-dr3", output) == 0
    assert not archive.received_headers
