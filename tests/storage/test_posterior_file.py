import numpy as np
import pytest

import mpidyn
from mpidyn.interfaces.parameter_array import ParameterArray
from mpidyn.interfaces.parameter_space import Parameter, ParameterSpace
from mpidyn.interfaces.result import Estimate, FitResult, Outcome, QuadratureCheck
from mpidyn.numerics.priors import Prior
from mpidyn.storage.posterior_file import read_posterior, update_verdict, write_posterior


@pytest.fixture
def result():
    draws, settings = (
        np.random.default_rng(0).random((2, 9, 4)),
        mpidyn.load_settings(mpidyn.INPUTS / "local-mock.toml"),
    )
    arrays = (ParameterArray("field", "pc", "", Prior(0, 1), 3),)
    space = ParameterSpace((Parameter("x", "kpc", "", Prior(0, 1)),), arrays=arrays)
    values, first = space.split_by_name(draws), draws[..., 0]
    estimates = {p.name: Estimate.from_draws(p.unit, values[p.name]) for p in space.reported}
    stats = {"lp": first, "diverging": first > 0.5, "tree_depth": (9 * first).astype(int)}
    posterior, quadrature = space.stack_arrays(values), QuadratureCheck(0, 0.0)
    return FitResult(settings, space, Outcome.CONVERGED, posterior, stats, 1, estimates, quadrature)


def test_arrays_and_statistics_keep_their_shapes_and_types(result, tmp_path):
    write_posterior(path := tmp_path / "posterior.h5", result)
    posterior, stats, _ = read_posterior(path)
    for name, expected in (result.posterior | result.stats).items():
        np.testing.assert_array_equal((posterior | stats)[name], expected, strict=True)
    with pytest.importorskip("xarray").open_datatree(path, engine="h5netcdf") as tree:
        assert tree["posterior/field"].dims == ("chain", "draw", "field_dim_0")
        assert tree["posterior/field"].attrs["units"] == "pc"
        assert tree["sample_stats/diverging"].dtype == bool


def test_truncated_file_raises_input_error(result, tmp_path):
    write_posterior(path := tmp_path / "posterior.h5", result)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(mpidyn.InputError, match=r"posterior\.h5 is corrupt"):
        read_posterior(path)
    with pytest.raises(mpidyn.InputError, match=r"posterior\.h5 is corrupt"):
        update_verdict(path, result)
