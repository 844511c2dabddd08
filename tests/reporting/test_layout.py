from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure

from mpidyn.interfaces.report import PlotBlock, Section
from mpidyn.reporting.page import render_plots
from mpidyn.reporting.plots.layout import AxisSegment, create_panels, format_unit, set_segment_ticks


@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        ("solMass / pc3", "M☉/pc³"),
        ("km2 / s2", "km²/s²"),
        ("1e3 m", "1e3 m"),
        ("1e-23 erg", "1e-23 erg"),
        ("ppm of CO2", "ppm of CO2"),
        ("", ""),
    ],
)
def test_only_powers_of_astropy_units_become_superscripts(unit, expected):
    assert format_unit(unit) == expected


@pytest.mark.parametrize(
    ("low", "high"), [(-0.3, 0.4), (1e-15, 3e-15), (2451545.1, 2451545.4), (-3e30, 1e30)]
)
def test_tick_labels_equal_their_positions_at_any_scale(low, high):
    axis, segment = Figure().add_subplot().xaxis, AxisSegment(low, high, 2)
    set_segment_ticks(axis, [segment])
    values = [float(label.get_text().replace("−", "-")) for label in axis.get_ticklabels()]
    assert values
    np.testing.assert_allclose(segment(values), axis.get_ticklocs(), atol=1e-6)


def test_control_character_in_a_legend_gives_valid_svg():
    plot = PlotBlock("legend", "", lambda: create_panels(1, 1, 3, 3, [("a\x1bb", {})])[0])
    ElementTree.fromstring(render_plots([Section("", [plot])], None)[0].blocks[0].svg)
