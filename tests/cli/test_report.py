import base64
import json
import re
import shutil
from dataclasses import replace
from html import escape

import pytest
from astropy.table import Table

import mpidyn
from mpidyn.cli.report import run_report_command
from mpidyn.local.checks.evaluation import compute_checks
from mpidyn.parallel.mpi_communicator import MpiCommunicator
from mpidyn.pipeline import mock_catalogue
from mpidyn.pipeline.mock_batch import run_mock_batch
from mpidyn.pipeline.model_registry import build_parameter_space, load_model_spec
from mpidyn.pipeline.serial_fit import fit_serially
from mpidyn.reporting import estimates as parameter_tables
from mpidyn.reporting import fit_page
from mpidyn.reporting.comparison_page import build_comparison_page
from mpidyn.reporting.plain_text import format_intervals
from mpidyn.runtime.log import open_run_log
from mpidyn.runtime.stop_monitor import StopMonitor
from tests.parallel.ranks import ROOT, run_job
from tests.pipeline.small_inputs import EXAMPLE, FIXED, format_small_options, load_small_settings
from tests.reporting.inspection import (
    collect_plots,
    find_layout_faults,
    list_figure_names,
    list_figure_texts,
    read_page,
)

SPECIAL_NAME = "_<script>alert(1)&$x^%#{\\"
WITH_REPORT = {"report": True, "checks": True, "sampler.kind": "collapsed"}
SPEC = load_model_spec("local")


def run_fit(directory, changes=None, **arguments):
    return mpidyn.fit(
        load_small_settings(WITH_REPORT | (changes or {})), directory, quiet=True, **arguments
    )


@pytest.fixture(scope="module")
def special_run(tmp_path_factory):
    """A run whose directory, catalogue, magnitude column and band have special characters."""
    root = tmp_path_factory.mktemp("special_run")
    mock_catalogue.write_first_mock(load_small_settings(), root / "mock.fits")
    stars = Table.read(root / "mock.fits")
    stars.rename_column("v_mag", SPECIAL_NAME)
    stars.write(root / f"{SPECIAL_NAME}.ecsv")
    luminosity = Table({"absolute_magnitude": [-2.0, 10.0], "density": [1.0, 30.0]})
    luminosity.write(root / "luminosity.ecsv")
    catalogue = {
        "path": root / f"{SPECIAL_NAME}.ecsv",
        "magnitude": SPECIAL_NAME,
        "band": SPECIAL_NAME,
    }
    return run_fit(
        root / SPECIAL_NAME,
        {"catalogue": catalogue, "selection.luminosity": root / "luminosity.ecsv"},
    )


@pytest.fixture(scope="module")
def mpi_run(tmp_path_factory):
    """The output directory and console output of the run command on two ranks."""
    directory = tmp_path_factory.mktemp("runs") / "mpi_run"
    changes = format_small_options({"report": "true", "checks": "true", "seed": 2})
    status, output = run_job(2, "-m", "mpidyn.run", EXAMPLE, "--output", directory, *changes)
    assert status == 0, output
    return directory, output


def test_run_writes_page_tables_and_verdict(mpi_run):
    directory, output = mpi_run
    summary = json.loads((directory / "summary.json").read_text())
    assert summary["verdict"].startswith(f"The model passes all {len(summary['checks'])} checks")
    assert summary["verdict"] in output
    assert escape(summary["verdict"]) in read_page(directory)
    assert [check.p for check in mpidyn.read(directory).checks] == [
        c["p"] for c in summary["checks"]
    ]
    expected = ["highlights", "corner", "matter", "heights", "velocities", "sky", "selection"]
    assert list_figure_names(directory) == [*expected, "chains"]
    assert not (directory / "report-figures").exists()

    table = Table.read(directory / "parameters.ecsv")
    entries = summary["parameters"] | summary["derived"]
    medians = {name: entry["percentiles"]["50"] for name, entry in entries.items()}
    assert dict(zip(table["parameter"], table["p50"], strict=True)) == medians
    row = re.search(r"\$W_\\odot\$ & \$(.*?)\^", (directory / "parameters.tex").read_text())
    assert float(row[1]) == pytest.approx(medians["w_sun"], abs=0.05)


@pytest.mark.parametrize(
    ("name", "title", "label"),
    [
        ("rho0", "Mid-plane density", r"\rho_0"),
        ("surface_density_60", "Σ within ±60 pc", r"\Sigma_{60\,\mathrm{pc}}"),
        ("surface_density_150", "Σ within ±150 pc", r"\Sigma_{150\,\mathrm{pc}}"),
    ],
)
def test_estimate_is_identical_in_log_page_and_latex(mpi_run, name, title, label):
    directory, output = mpi_run
    estimate = mpidyn.read(directory).quantities[name]
    median, *intervals = format_intervals(estimate)
    assert re.search(rf"{name} +\S+ +{median} +{intervals[0]} +{intervals[1]} ", output)
    assert f'>{median}</td><td class="right">{intervals[0]}<' in read_page(directory)
    assert (
        f'{title}</td><td class="right">{parameter_tables.format_estimate(estimate)}<'
        in read_page(directory)
    )
    assert f"${label}$ & ${median}^" in (directory / "parameters.tex").read_text()


def test_command_repeats_the_verdict_and_exports_figures(mpi_run, tmp_path, capsys):
    directory, output = mpi_run
    run_report_command([str(directory), "--output", str(tmp_path)])
    assert capsys.readouterr().out.splitlines()[0] in output
    for name in list_figure_names(tmp_path):
        assert (tmp_path / f"report-figures/{name}.pdf").read_bytes().startswith(b"%PDF")
        assert (tmp_path / f"report-figures/{name}.png").read_bytes().startswith(b"\x89PNG")


def test_special_characters_are_escaped(special_run):
    assert list_figure_names(special_run.output_directory)
    assert "<script" not in read_page(special_run.output_directory)
    assert f"<h1>{escape(SPECIAL_NAME)}</h1>" in read_page(special_run.output_directory)
    assert f"stars from {escape(SPECIAL_NAME)}.ecsv" in read_page(special_run.output_directory)
    for svg in re.findall(r"svg\+xml;base64,(.*?)\"", read_page(special_run.output_directory)):
        assert b"<script" not in base64.b64decode(svg)
    latex = (
        r"\_\textless{}script\textgreater{}alert(1)\&\$x\textasciicircum{}\%\#\{\textbackslash{}"
    )
    assert latex in (special_run.output_directory / "parameters.tex").read_text()
    assert Table.read(special_run.output_directory / "parameters.ecsv").meta["run"] == SPECIAL_NAME


def test_browser_renders_all_images_without_requests(special_run, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    def load_page(html):
        (path := tmp_path / "page.html").write_text(html, encoding="utf-8")
        browser_page, requests = browser.new_page(bypass_csp=True, offline=True), []
        browser_page.on("request", lambda request: requests.append(request.url))
        browser_page.goto(path.as_uri())
        widths = browser_page.evaluate("[...document.images].map(image => image.naturalWidth)")
        return browser_page, widths, [url for url in requests[1:] if not url.startswith("data:")]

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium)
        browser_page, widths, requests = load_page(read_page(special_run.output_directory))
        assert len(widths) == len(list_figure_names(special_run.output_directory))
        assert min(widths) > 400
        assert not requests
        assert browser_page.inner_text("h1") == SPECIAL_NAME
        assert browser_page.locator("table").first.bounding_box()["y"] < 500
        _, widths, requests = load_page(
            read_page(special_run.output_directory) + '<img src="missing.png">'
        )
        assert (widths[-1], len(requests)) == (0, 1)


def test_runs_are_overlaid_with_their_shifts(special_run, mpi_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_report_command([str(mpi_run[0]), str(special_run.output_directory)])
    (directory,) = (tmp_path / "reports").iterdir()
    assert list_figure_names(directory) == ["intervals", "highlights", "corner", "profiles"]
    reference_result = mpidyn.read(mpi_run[0])
    a, b = reference_result.posterior["z_sun"], special_run.posterior["z_sun"]
    match = re.search(
        r'<td>z_sun</td><td class="right">([+-][\d.]+)</td></tr>', read_page(directory)
    )
    assert float(match[1]) == pytest.approx(
        (b.mean() - a.mean()) / (a.var() + b.var()) ** 0.5, abs=0.3
    )
    assert read_page(directory).count("<td>surface_density_60</td>") == 2
    page = build_comparison_page({"first": reference_result, SPECIAL_NAME: special_run}, SPEC)
    for plot in collect_plots(page.sections).values():
        assert SPECIAL_NAME.replace("$", r"\$") in list_figure_texts(plot)
        assert not find_layout_faults(plot)


def test_invalid_arguments_are_rejected(special_run, mpi_run, tmp_path):
    directory = str(mpi_run[0])
    for arguments, message in (
        ([str(tmp_path)], "not a run"),
        ([directory, directory], "given twice"),
        ([directory] * 19, "at most 18"),
        ([directory, "--output", str(special_run.output_directory)], "a report of its own"),
    ):
        with pytest.raises(mpidyn.InputError, match=message):
            run_report_command(arguments)


def test_changed_catalogue_omits_only_the_model_figures(mpi_run, tmp_path):
    directory = shutil.copytree(mpi_run[0], tmp_path / "moved")
    Table.read(directory / "mock.fits")[:500].write(directory / "mock.fits", overwrite=True)
    run_report_command([str(directory)])
    assert "mock.fits (catalogue.path) has changed since the fit" in read_page(directory)
    assert 'id="corner"' in read_page(directory)
    assert 'id="heights"' not in read_page(directory)


def test_page_reports_warm_up_and_non_convergence(tmp_path):
    assert not run_fit(tmp_path, max_time=1e-3).draws
    run_report_command([str(tmp_path)])
    assert "NOT finished: the fit is in warm-up" in read_page(tmp_path)
    assert not list_figure_names(tmp_path)
    run_fit(tmp_path, {"sampler.max_draws": 16})
    assert "NOT converged" in read_page(tmp_path)
    assert "Not converged" in (tmp_path / "parameters.tex").read_text()
    assert "heights" in list_figure_names(tmp_path)


def test_page_is_complete_from_a_checkpoint_alone(mpi_run, tmp_path):
    results = shutil.ignore_patterns("summary.json", "posterior.h5", "report.html")
    run_report_command([str(shutil.copytree(mpi_run[0], tmp_path / "run", ignore=results))])
    assert "NOT finished" in read_page(tmp_path / "run")
    assert list_figure_names(tmp_path / "run") == list_figure_names(mpi_run[0])


def test_report_exception_does_not_fail_the_fit(tmp_path, monkeypatch):
    def raise_error(*_):
        raise RuntimeError("injected")

    monkeypatch.setattr(fit_page, "plot_traces_and_ranks", raise_error)
    assert run_fit(tmp_path).converged
    assert "The figure chains could not be made (RuntimeError: injected)" in read_page(tmp_path)
    assert 'id="heights"' in read_page(tmp_path)

    monkeypatch.setattr(fit_page, "render_page", raise_error)
    assert run_fit(tmp_path, fresh=True).converged
    assert mpidyn.read(tmp_path).converged
    assert (
        "Warning: the report failed (RuntimeError: injected)" in (tmp_path / "run.log").read_text()
    )
    assert (tmp_path / "previous-1/parameters.tex").exists()


def test_matplotlib_import_error_fails_neither_root_nor_report_worker(tmp_path):
    (tmp_path / "matplotlib.py").write_text("raise ImportError('injected')")
    changes = format_small_options({"report": "true", "checks": "true"})
    arguments = "-m", "mpidyn.run", EXAMPLE, "--output", tmp_path / "run", *changes
    status, output = run_job(3, *arguments, env={"PYTHONPATH": f"{tmp_path}:{ROOT}"})
    assert status == 0, output
    assert "Warning: the report failed (ImportError: injected)" in output
    assert mpidyn.read(tmp_path / "run").check_status == "passed"


def test_command_gives_the_same_page_on_two_ranks(mpi_run, tmp_path):
    status, output = run_job(2, "-m", "mpidyn.report", mpi_run[0], "--output", tmp_path)
    assert status == 0, output
    assert output.splitlines()[0] in mpi_run[1]
    assert list_figure_names(tmp_path) == list_figure_names(mpi_run[0])
    assert {path.stem for path in tmp_path.glob("*/*.pdf")} == set(list_figure_names(tmp_path))


def test_mock_fit_files_are_listed_and_stale_figures_are_logged(tmp_path):
    Table({"absolute_magnitude": [-2.0, 10.0], "density": [1.0, 30.0]}).write(tmp_path / "l.ecsv")
    changes = {"mock.fit": {"selection.luminosity": tmp_path / "l.ecsv"}}
    directory = run_fit(tmp_path / "run", changes).output_directory
    assert "<td>mock.fit.selection.luminosity</td><td>l.ecsv</td>" in read_page(directory)
    (directory / "report-figures").mkdir()
    run_fit(directory, changes)
    assert (directory / "run.log").read_text().count("From before this run: report-figures.") == 1


def test_layers_of_different_heights_are_not_compared(special_run):
    def fit_layers(heights):
        changes = {"potential": {"kind": "layers", "heights": heights}, "fixed.k": ""}
        return fit_serially(mpidyn.load_settings(special_run.settings, changes))

    thin_layer_result, thick_layer_result = fit_layers([30]), fit_layers([200])
    shifts = (
        build_comparison_page({"thin": thin_layer_result, "thick": thick_layer_result}, SPEC)
        .sections[1]
        .blocks[0]
    )
    assert {row[0] for row in shifts.rows} == {"rho0", "z_sun", "w_sun"}
    assert "rho_1" in thin_layer_result.select_comparable(thin_layer_result)


def test_quantity_derived_from_fixed_parameters_is_marked_fixed(special_run, tmp_path):
    fixed = run_fit(tmp_path, {"fixed.rho0": 0.1, "fixed.k": 0})
    assert r"{pc}}$ & $12$ (fixed)" in (tmp_path / "parameters.tex").read_text()
    shifts = (
        build_comparison_page({"free": special_run, "fixed": fixed}, SPEC).sections[1].blocks[0]
    )
    assert {row[0] for row in shifts.rows} == {"z_sun", "w_sun"}


def test_latex_table_escapes_names_and_splits_across_pages(special_run):
    samples = [{"name": f"s_{i}"} for i in range(8)]
    settings = mpidyn.load_settings({"model": "local", "sample": samples, "fixed": {"k": -1e-5}})
    space = build_parameter_space(settings)
    estimates = {
        p.name: special_run.estimates["rho0"]._replace(unit=p.unit) for p in space.reported
    }
    result = replace(special_run, settings=settings, space=space, estimates=estimates)
    quantities = parameter_tables.list_quantities(result, SPEC)
    latex = parameter_tables.format_latex_table(result, quantities, f"ρ é þ {SPECIAL_NAME}")
    assert "[U+03C1] é [U+00FE]" in latex
    assert "$-0.00001$ (fixed)" in latex
    assert (latex.count(r"\begin{table}"), latex.count(" to $")) == (2, 45)


def test_joint_fit_has_figures_and_checks_per_sample(tmp_path):
    tree = load_small_settings(WITH_REPORT).model_dump(exclude_unset=True, exclude_none=True)
    for table in ("truth", "fixed"):
        values = {key: tree[table].pop(key) for key in FIXED if key != "k"}
        tree[table] |= {f"{key}_{name}": value for key, value in values.items() for name in "ab"}
    del tree["fixed"]["sigma1_b"]
    tree["sample"] = [
        {"name": name, "selection": {"absolute_magnitude": limits}}
        for name, limits in (("a", [3, 4]), ("b", [4, 5]))
    ]
    result = mpidyn.fit(tree, tmp_path, quiet=True)
    samples = [check.sample for check in result.checks]
    assert samples == sorted(samples) and min(map(samples.count, "ab")) >= 7
    assert result.checks == compute_checks(result).checks
    assert f"passes all {len(samples)}" in read_page(tmp_path)
    assert {"heights-1", "heights-2", "corner", "corner-2", "chains-2"} <= set(
        list_figure_names(tmp_path)
    )


def test_mock_batch_page_has_coverage_and_ranks(tmp_path):
    communicator = MpiCommunicator.create_single_rank()
    with open_run_log(console=False) as log:
        run_mock_batch(
            communicator, load_small_settings(WITH_REPORT), tmp_path, 3, True, log, StopMonitor()
        )
    assert list_figure_names(tmp_path) == ["coverage", "ranks"]
    shutil.rmtree(tmp_path / "mock-0003")
    run_report_command([str(tmp_path)])
    assert "2 fits of mocks at one truth" in read_page(tmp_path)
    assert (tmp_path / "report-figures/coverage.pdf").exists()
