"""Reports of a model whose ModelSpec has only the required members."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.table import Table

import mpidyn
from mpidyn.cli.report import run_report_command
from mpidyn.interfaces.likelihood import PreparedData
from mpidyn.interfaces.model import ModelSpec
from mpidyn.interfaces.parameter_space import Parameter, ParameterSpace
from mpidyn.interfaces.result import AuxiliaryFit
from mpidyn.numerics.priors import Prior
from mpidyn.reporting.fit_page import ReportInput, write_report
from mpidyn.settings.common import ModelSettings
from tests.reporting.inspection import list_figure_names, read_page

# A unit that astropy does not define, a label that matplotlib cannot parse, and an empty label.
PARAMETERS = (
    Parameter("mean", "US$ per $hare_2", r"\ensuremath{\mu}", Prior(-10, 10)),
    Parameter("log_scale", "", "", Prior(-3, 3)),
)


class GaussianLikelihood:
    def __init__(self, shard, communicator):
        self.values, self.weight = (shard.stars[name][:, None] for name in ("x", "weight"))

    def compute_partial_sums(self, points):
        mean, log_scale = points.T[..., None]
        terms = -0.5 * ((self.values - mean) / np.exp(log_scale)) ** 2 - log_scale
        return (self.weight * terms).sum(axis=-1, keepdims=True)

    def compute_log_likelihood(self, totals):
        return totals


def build_parameter_space(settings):
    return ParameterSpace(PARAMETERS)


def prepare_data(settings):
    values = np.asarray(Table.read(settings.catalogue.path)["x"], float)
    return PreparedData.from_columns({"x": values}, np.arange(len(values)), ())


SPEC = ModelSpec(ModelSettings, build_parameter_space, prepare_data, GaussianLikelihood)


@pytest.fixture(scope="module")
def directories(tmp_path_factory):
    """The output directories of a fit of both parameters, and of a fit of one."""
    root = tmp_path_factory.mktemp("user_model")
    Table({"x": np.random.default_rng(0).normal(2, 1, 300)}).write(root / "data.ecsv")
    settings = {
        "model": f"{__name__}:SPEC",
        "catalogue": {"path": root / "data.ecsv"},
        "sampler": {"chains": 2, "ess": 100},
    }
    mpidyn.fit(settings, root / "both", quiet=True)
    mpidyn.fit(settings | {"fixed": {"log_scale": 0.0}}, root / "one", quiet=True)
    return root / "both", root / "one"


def test_page_has_only_the_generic_sections(directories):
    for directory in directories:
        assert list_figure_names(directory) == ["corner", "chains"]
        assert "Data: data.ecsv." in read_page(directory)
        assert "US$ per $hare_2" in read_page(directory)
        assert "Quadrature" not in read_page(directory)
        assert "Stars left" not in read_page(directory)


def test_tables_accept_any_unit_and_label(directories):
    latex = (directories[0] / "parameters.tex").read_text()
    assert r"US\$ per \$hare\_2 \\" in latex
    assert "\nlog\\_scale & $" in latex
    table = Table.read(directories[0] / "parameters.ecsv")
    assert table["unit"][0] == PARAMETERS[0].unit
    assert table["p50"][0] == pytest.approx(2, abs=0.2)


def test_runs_are_compared_in_their_common_parameter(directories, tmp_path):
    run_report_command([*map(str, directories), "--output", str(tmp_path)])
    assert list_figure_names(tmp_path) == ["intervals", "corner"]
    assert "log_scale" not in read_page(tmp_path)


def write_modified_report(result, directory, **changes):
    result = replace(result, **changes)
    write_report(
        result, ReportInput(SPEC, result.settings, {}), lambda: (result, []), directory, None
    )


def test_many_parameters_are_split_between_figures(directories, tmp_path):
    result = mpidyn.read(directories[0])
    names = [f"p{index}" for index in range(17)]
    write_modified_report(
        result,
        tmp_path,
        space=ParameterSpace(tuple(Parameter(name, "", name, Prior(0, 9)) for name in names)),
        posterior=dict.fromkeys(names, result.posterior["mean"]),
        estimates=dict.fromkeys(names, result.estimates["mean"]),
    )
    assert list_figure_names(tmp_path) == ["corner", "corner-part-2", "chains", "chains-part-2"]


def test_variant_shifts_are_tabulated_and_plotted(directories, tmp_path):
    result = mpidyn.read(directories[0])
    mean = result.estimates["mean"]
    shifted = mean._replace(percentiles=tuple(np.add(mean.percentiles, 2 * mean.sigma)))
    variants = {"unit": AuxiliaryFit(True, 300, {"mean": shifted})}
    write_modified_report(result, tmp_path, variants=variants)
    assert "variants" in list_figure_names(tmp_path)
    assert '<td class="right">+2.0σ</td><td>US$ per $hare_2</td>' in read_page(tmp_path)
