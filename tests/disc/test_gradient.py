"""The analytic gradient against finite differences of a double-precision reference."""

from dataclasses import replace
from functools import cache
from itertools import product
from unittest.mock import Mock

import numpy as np
import pytest

from mpidyn.disc.likelihood import DiscLikelihood
from mpidyn.disc.options import LikelihoodOptions
from mpidyn.disc.preparation.prepare import prepare_data
from mpidyn.interfaces.communicator import SerialCommunicator
from mpidyn.interfaces.likelihood import (
    QuadratureSpec,
    QuadratureTables,
    RaggedArray,
    SupportsGradient,
)
from mpidyn.pipeline.model_registry import build_parameter_space
from mpidyn.settings.load import override_settings
from tests.disc import mock_inputs
from tests.disc.reference_likelihood import ReferenceLikelihood

EXTRAS = {"rv_offset": 4.0, "rv_scatter": 12.0, "outlier_fraction": 0.03}
MODES = list(product(("full", "velocities"), ("rv", "no_rv"), ("outliers", "no_outliers")))


@pytest.fixture(scope="module")
def mock_settings(tmp_path_factory):
    changes = {"dust.kind": "none", "velocities.radial": True}
    truth = {"truth.rv_offset": 4.0, "truth.rv_scatter": 12.0}
    settings = mock_inputs.build_settings(changes | truth)
    table = mock_inputs.draw_catalogue(settings, 700)
    table["radial_velocity"][::3] = np.nan
    return mock_inputs.write_catalogue(settings, table, tmp_path_factory.mktemp("gradient"))


@pytest.fixture(scope="module")
def build_case(mock_settings):
    """Return a cached function, so that modes with and without outliers share their nodes."""

    @cache
    def build_tables(kind, radial):
        changes = {"velocities.radial": radial == "rv", "truth": {}}
        if kind == "velocities":
            changes |= {"selection.kind": kind, "selection.min_parallax_over_error": 5.0}
        settings = override_settings(mock_settings, changes)
        values = dict(zip(mock_inputs.NAMES, mock_inputs.TABLE_2, strict=True)) | EXTRAS
        pivot = tuple(values[parameter.name] for parameter in build_parameter_space(settings).free)
        prepared = prepare_data(settings)
        shard = prepared.get_shard(range(len(prepared.row_index)))
        tables = DiscLikelihood.build_tables(shard, QuadratureSpec(0, pivot), SerialCommunicator())
        return settings, prepared, tables

    return build_tables


@pytest.fixture(params=MODES, ids="-".join)
def mode_case(request, build_case):
    settings, prepared, tables = build_case(*request.param[:2])
    has_outliers = request.param[2] == "outliers"
    space = build_parameter_space(override_settings(settings, {"outliers.allow": has_outliers}))
    options = LikelihoodOptions.from_arrays(prepared.shared)._replace(has_outliers=has_outliers)
    prepared = replace(prepared, shared=prepared.shared | options.to_arrays())
    shard = prepared.get_shard(range(len(prepared.row_index)))
    pivot = tables.shared["pivot"][: len(space.free)]
    return space, prepared, tables, pivot, DiscLikelihood(shard, SerialCommunicator(), tables)


def slice_tables(tables, blocks):
    stars = {}
    for name, (counts, rows) in tables.stars.items():
        start, stop = counts[: blocks.start].sum(), counts[: blocks.stop].sum()
        stars[name] = RaggedArray(counts[blocks.start : blocks.stop], rows[start:stop])
    return QuadratureTables(stars, tables.shared)


def compute_totals(model, points):
    return SerialCommunicator().allreduce_exact_sum(model.compute_partial_sums(points))


def compute_gradients(model, points):
    parts = model.compute_partial_gradients(points, compute_totals(model, points))
    return SerialCommunicator().allreduce_exact_sum(parts)


def test_gradient_matches_finite_differences(mode_case):
    *_, pivot, model = mode_case
    assert isinstance(model, SupportsGradient)
    points = np.tile(pivot, (3, 1))
    points[1, :7] = mock_inputs.TABLE_3  # a wide taper, with retrograde stars
    points[2, :7] = 12.0, 3.0, 6.5, 0.8, -0.4, 7.7, 4.0  # a taper beyond many stars
    reference = ReferenceLikelihood(model)
    values = [reference.compute_log_likelihood(point) for point in points]
    assert mock_inputs.compute_log_likelihood(model, points) == pytest.approx(values, rel=1e-5)
    expected = np.array([reference.compute_gradient(point) for point in points])
    assert compute_gradients(model, points) == pytest.approx(expected, rel=2e-4, abs=5e-3)


@pytest.mark.parametrize("mode_case", [("velocities", "no_rv", "outliers")], indirect=True)
def test_gradient_follows_the_density_floor_and_the_cap_on_terms(mode_case):
    *_, pivot, model = mode_case
    point = np.append([20.0, 5.0, 6.91, 0.35, 0.35, 7.65, 3.5], pivot[7:])
    reference = ReferenceLikelihood(model)
    assert np.any(reference.compute_log_floors(point) > reference.compute_log_densities(point) + 1)
    terms = model.compute_star_log_likelihoods(point[None])
    terms -= model.evaluator.compute_log_norms(point[None])
    cap = np.full(model.present.shape, np.quantile(terms[0, model.present], 0.9) + 1e-3)
    model.evaluator = replace(model.evaluator, max_terms=cap)
    expected = reference.compute_gradient(point)
    assert compute_gradients(model, point[None])[0] == pytest.approx(expected, rel=2e-4, abs=5e-3)


def test_gradient_is_finite_wherever_the_likelihood_is(mode_case):
    space, *_, pivot, model = mode_case
    points = space.draw_prior(np.random.default_rng(0), 120)
    points[60:, :2] /= np.geomspace(10, 1e30, 60)[:, None]
    if len(pivot) > 7:
        points[::3, -1] = 0  # the lower bound of outlier_fraction or rv_scatter
    is_finite = np.isfinite(mock_inputs.compute_log_likelihood(model, points))
    assert is_finite.sum() > 30
    assert np.isfinite(compute_gradients(model, points)[is_finite]).all()


def test_gradient_bits_depend_on_neither_the_shard_nor_the_batch(mode_case):
    _, prepared, tables, pivot, model = mode_case
    points = pivot * np.linspace(0.99, 1.01, 131)[:, None]
    totals, block_count = compute_totals(model, points), len(model.shard.blocks)
    expected = model.compute_partial_gradients(points, totals)
    for blocks, parts in ((range(1, 2), model.evaluator.parts[3:7]), (range(0), range(0))):
        communicator = Mock(get_local_range=Mock(return_value=parts))
        shard = DiscLikelihood(
            prepared.get_shard(blocks), communicator, slice_tables(tables, blocks)
        )
        rows = [*blocks, *(block_count + part for part in parts)]
        for batch in (slice(5, 6), slice(127, 131)):
            actual = shard.compute_partial_gradients(points[batch], totals[batch])
            assert np.array_equal(actual, expected[rows, batch])


def test_bits_do_not_depend_on_the_order_of_calls(mode_case):
    """After a gradient, `compute_partial_sums` computes the next one in the same pass."""
    space, *_, pivot, model = mode_case
    points = np.vstack([pivot, space.draw_prior(np.random.default_rng(1), 8)])
    sums = model.compute_partial_sums(points)
    totals = SerialCommunicator().allreduce_exact_sum(sums)
    gradients = model.compute_partial_gradients(points, totals)
    for _ in range(2):
        np.testing.assert_array_equal(model.compute_partial_sums(points), sums)
        np.testing.assert_array_equal(model.compute_partial_gradients(points, totals), gradients)
    points = points.copy()
    model.compute_partial_sums(points)
    points[:] = points[::-1]  # the stored gradients are of the array's earlier values
    actual = model.compute_partial_gradients(points, totals[::-1])
    np.testing.assert_array_equal(actual, gradients[:, ::-1])
