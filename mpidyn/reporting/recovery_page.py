"""The page of a batch of mocks: how well their fits recover the truth."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from mpidyn.analysis.recovery import RANK_TEST_ERROR_RATE, Recovery
from mpidyn.interfaces.report import PlotBlock, Section, TextBlock
from mpidyn.reporting.estimates import build_table_block
from mpidyn.reporting.fit_page import write_page
from mpidyn.reporting.page import Page, split_panels
from mpidyn.reporting.plain_text import build_recovery_cells
from mpidyn.reporting.plots.recovery import plot_coverage, plot_truth_ranks


def write_recovery_report(
    recovery: Recovery, title: str, directory: Path, figure_directory: Path | None
) -> None:
    fit_count = len(recovery.fits)
    caption = (
        "The mean and scatter of the medians, their mean quoted error, and the coverage of the "
        f"central intervals. The standard error of the bias is {fit_count**-0.5:.2f}."
    )
    flagged = [
        index for index, name in enumerate(recovery.statistics) if name in recovery.miscalibrated
    ]
    table = build_table_block(build_recovery_cells(recovery), caption, flagged)
    sections = [
        Section("Recovery", [*_build_verdicts(recovery), table]),
        Section("Coverage and ranks", [*_build_calibration_plots(recovery)]),
    ]
    truths = "truths drawn from the prior" if recovery.from_prior else "one truth"
    subtitle = f"{fit_count:,} fits of mocks at {truths}"
    write_page(Page(title, subtitle, sections), directory, figure_directory)


def _build_verdicts(recovery: Recovery) -> Iterator[TextBlock]:
    if numbers := ", ".join(str(trial.number) for trial in recovery.fits if not trial.converged):
        advice = "Run again with a larger sampler.max_draws to refit them."
        yield TextBlock(f"NOT converged, but counted: mocks {numbers}. {advice}", "bad")
    else:
        yield TextBlock("Every fit converged.", "good")
    if failures := recovery.describe_numerical_failures():
        yield TextBlock(f"{failures}.", "bad")
    level = f"(family-wise {RANK_TEST_ERROR_RATE:.0%})"
    if names := ", ".join(recovery.miscalibrated):
        yield TextBlock(f"The ranks of the truths are NOT uniform for {names} {level}.", "bad")
    elif recovery.from_prior:
        yield TextBlock(f"The ranks of the truths pass the test of uniformity {level}.", "good")


def _build_calibration_plots(recovery: Recovery) -> Iterator[PlotBlock]:
    note = "Grey is the 95% range for a calibrated posterior."
    note += " It is exact only for truths drawn from the prior." * (not recovery.from_prior)
    for suffix, names in split_panels(list(recovery.statistics)):
        ranks, pulls = {}, {}
        for name in names:
            fits = [trial.parameters[name] for trial in recovery.fits]
            ranks[name] = np.array([fit.rank for fit in fits])
            pulls[name] = np.array([(f.median - f.truth) / f.sigma for f in fits if f.sigma])
        draw = partial(plot_coverage, ranks, pulls)
        yield PlotBlock(f"coverage{suffix}", f"Coverage and pulls. {note}", draw)
        caption = f"The fraction of each fit's draws below its truth. {note}"
        yield PlotBlock(f"ranks{suffix}", caption, partial(plot_truth_ranks, ranks))
