"""Inspection of rendered figures and pages."""

import re

import matplotlib as mpl
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

from mpidyn.interfaces.report import PlotBlock
from mpidyn.reporting.page import PAGE_STYLE


def read_page(directory):
    return (directory / "report.html").read_text(encoding="utf-8")


def list_figure_names(directory):
    """Return the figures of the page in `directory`, which must show no error."""
    assert not re.findall(r'problem">(.*)', read_page(directory))
    return re.findall(r'<figure id="(.*?)">', read_page(directory))


def collect_plots(sections):
    return {b.name: b for section in sections for b in section.blocks if isinstance(b, PlotBlock)}


def find_layout_faults(plot):
    """Describe each clipped artist, and each empty or unlabelled Axes."""
    with mpl.rc_context(PAGE_STYLE):
        figure = plot.create_figure()
        renderer = FigureCanvasAgg(figure).get_renderer()
        figure.draw(renderer)
    faults, bounds = [], figure.bbox.padded(1)
    for artist in [*figure.axes, *figure.legends]:
        box = artist.get_tightbbox(renderer)
        if not (bounds.contains(*box.min) and bounds.contains(*box.max)):
            faults.append(f"{plot.name}: {artist} is clipped")
    for axes in figure.axes:
        if not axes.has_data():
            faults.append(f"{plot.name}: {axes} is empty")
        if not (axes.get_xlabel() or axes.get_ylabel() or axes.texts):
            faults.append(f"{plot.name}: {axes} has no label")
    return faults


def list_figure_texts(plot):
    return [text.get_text() for text in plot.create_figure().findobj(Text)]
