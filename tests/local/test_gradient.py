"""The analytic gradient, against finite differences of the same nodes in double precision."""

import numpy as np
import pytest
from scipy.special import logsumexp

from mpidyn.astro.constants import FOUR_PI_G
from mpidyn.interfaces.communicator import SerialCommunicator
from mpidyn.interfaces.likelihood import SupportsGradient
from mpidyn.local.parameters import build_parameter_space
from mpidyn.local.prepare import prepare_data
from mpidyn.pipeline.model_settings import parse_settings
from tests.local.cases import (
    POINT,
    attach_mock,
    attach_stars,
    build_likelihood,
    build_noisy_stars,
    build_settings,
    compute_totals,
    evaluate_likelihood,
    write_table,
)

POTENTIALS = {
    "parabolic": [[0.12, -6], [0.3, -40], [0.02, -900], [0.999, -1e-3], [1e-6, -1e-4]],
    "layers": [
        [0.05, 0.04, 0.03, 0.02],
        [0.2, 0.01, 0.1, 0.005],
        [1e-6, 1e-6, 0.3, 1e-6],
        [0.999, 0.999, 0.999, 0.999],
        [1e-6, 1e-5, 1e-6, 1e-5],
    ],
}
TRACERS = np.array(
    [
        [0.5, 0.9, 7, 18, 40],
        [0.3, 0.6, 0.2, 14, 30],  # σ₁ is clipped to the minimum dispersion
        [1e-6, 1 - 1e-6, 5, 20, 199.9],
        [1 - 1e-6, 1e-6, 12, 12.001, 12.002],
        [0.4, 0.5, 0.5, 0.7, 1.0],  # most stars underflow in single precision
    ]
)
SUNS = [[12, 7.2], [-20, 2], [99.9, -49.9], [-99.9, 49.9], [0, 0]]
MODES = {
    "full": {},
    "velocities": {"selection.kind": "velocities"},
    "latitude": {"velocities.use": "latitude"},
    "latitude-velocities": {"velocities.use": "latitude", "selection.kind": "velocities"},
    "dust": {"dust.kind": "toy", "dust.scale": 8.0, "dust.scatter": 0.3},
    "area": {"selection.parallax": "", "selection.absolute_magnitude": ""},
}


def build_points(kind, sample_count=1):
    tracers = [np.roll(TRACERS, sample, axis=0) for sample in range(sample_count)]
    return np.hstack([POTENTIALS[kind], *tracers, SUNS])


def compute_potential(densities, layers, z):
    """Return Φ = 4πG ∫ (z − t) ρ(t) dt from 0 to z, in closed form."""
    if not layers:
        rho, k = densities[0], 1e-6 * densities[1]
        t = np.minimum(z, np.sqrt(-2 * rho / k)) if k else z
        return FOUR_PI_G * (z * (rho * t + k * t**3 / 6) - rho * t**2 / 2 - k * t**4 / 8)
    total = densities[-1] * z**2 / 2
    for rho, height in zip(densities, layers, strict=False):
        total = total + rho * height**2 * (np.logaddexp(z / height, -z / height) - np.log(2))
    return FOUR_PI_G * total


def compute_reference_terms(model, layers, point):
    """Return the terms of ln L: one for each star's integral, and one for each normalisation."""
    densities, tracers, (z_sun, w_sun) = np.split(point, [len(layers) + 1 if layers else 2, -2])
    min_variance = 1e-6 + FOUR_PI_G * 5**2 * (densities.sum() if layers else densities[0])

    def compute_log_densities(sample, height):
        alpha, beta, *sigma = tracers.reshape(-1, 5)[sample]
        fraction = np.reshape([alpha, (1 - alpha) * beta, (1 - alpha) * (1 - beta)], (3, 1, 1))
        variance = np.maximum(np.square(sigma), min_variance).reshape(3, 1, 1)
        potential = compute_potential(densities, layers, abs(height + z_sun))
        with np.errstate(divide="ignore"):
            return np.log(fraction) - potential / variance, variance

    terms = []
    for nodes, sign in ((model.nodes, 1), (model._position_nodes, -1)):
        for start, node_count, component_count, sample, star_count in zip(*nodes[1:], strict=True):
            if not node_count:
                continue
            rows = nodes.rows[start : start + node_count * (2 + 3 * component_count), :star_count]
            rows = rows.astype(float).reshape(node_count, -1, star_count).swapaxes(0, 1)
            logs, variance = compute_log_densities(sample, rows[0])
            logs = (logs + rows[1])[None]
            if component_count:
                amplitude, mean, noise = (rows[i::3, None] for i in (2, 3, 4))
                variance = variance + noise
                logs = logs + amplitude - ((mean + w_sun) ** 2 / variance + np.log(variance)) / 2
            terms.append(sign * logsumexp(logs, axis=(0, 1, 2)))
    for sample in np.unique(model.area.sample):
        parts = model.area.sample == sample
        logs = compute_log_densities(sample, model.area.height[parts])[0]
        star_count = model.nodes.star_count[model.nodes.sample == sample].sum()
        terms.append([-star_count * logsumexp(logs, b=model.area.weight[parts])])
    return np.concatenate(terms)


def compute_gradients(model, points):
    parts = model.compute_partial_gradients(points, compute_totals(model, points))
    return SerialCommunicator().allreduce_exact_sum(parts)


def assert_matches_finite_differences(settings, points, level=0, skipped_names=()):
    """Compare derivatives in units of each parameter's scale: its distance from a singularity."""
    model, layers = build_likelihood(prepare_data(settings), level), settings.potential.layers
    names = build_parameter_space(settings).names
    values = evaluate_likelihood(model, points).sum(axis=1)
    for point, value, gradient in zip(
        points, values, compute_gradients(model, points), strict=True
    ):
        terms = compute_reference_terms(model, layers, point)
        assert value == pytest.approx(terms.sum(), abs=1e-5 * abs(terms).sum())
        # An exponent's rounding error, a few ULP of ln L, is the relative error of its weight.
        relative_errors = 5e-5 + 4 * np.finfo(np.float32).eps * abs(terms)
        for i, name in enumerate(names):
            if name in skipped_names:
                continue
            scale = 1.0 if name.endswith("_sun") else abs(point[i])
            if name.startswith(("alpha", "beta")):
                scale *= 1 - point[i]
            upper, lower = point + np.outer([1e-5, -1e-5], scale * np.eye(len(point))[i])
            slopes = compute_reference_terms(model, layers, upper)
            slopes -= compute_reference_terms(model, layers, lower)
            slopes *= scale / (upper[i] - lower[i])
            tolerance = relative_errors @ abs(slopes) + 1e-10 * abs(terms).sum()
            assert gradient[i] * scale == pytest.approx(slopes.sum(), abs=tolerance), (name, point)


@pytest.mark.parametrize("kind", POTENTIALS)
@pytest.mark.parametrize("mode", MODES)
def test_gradient_matches_finite_differences(tmp_path, mode, kind):
    changes = MODES[mode] | {"potential.kind": kind}
    if mode == "area":
        area = {"z": [-250.0, -40.0, 90.0, 300.0], "area": [0.0, 3.0, 2.0, 0.0]}
        changes["selection.effective_area"] = write_table(tmp_path / "area.ecsv", **area)
    stars = build_noisy_stars(40, relative_error=0.09)
    settings = attach_stars(build_settings(tmp_path, changes), stars, tmp_path)
    assert_matches_finite_differences(settings, build_points(kind))


@pytest.mark.parametrize("kind", POTENTIALS)
def test_joint_gradient_matches_finite_differences(tmp_path, kind):
    stars = build_noisy_stars(60, relative_error=0.09)
    samples = [
        {"name": "a", "selection": {"kind": "velocities"}},
        {"name": "b", "velocities": {"use": "latitude"}},
        {"name": "c", "velocities": {"horizontal": 30.0}},
    ]
    stars["source_id"] = np.arange(len(stars))
    for sample, rows in zip(samples, (slice(10), slice(10, 45), slice(45, 60)), strict=True):
        sample["catalogue"] = {"path": str(tmp_path / f"{sample['name']}.fits")}
        stars[rows].write(sample["catalogue"]["path"])
    base = build_settings(tmp_path, {"potential.kind": kind})
    tree = base.model_dump(exclude_unset=True, exclude_none=True) | {"sample": samples}
    assert_matches_finite_differences(parse_settings(tree), build_points(kind, 3)[:3], level=1)


def test_gradient_of_underflowing_and_polar_stars(tmp_path, monkeypatch):
    monkeypatch.setattr("mpidyn.selection.unbound.ESCAPE_SPEED", 2000.0)
    table = build_noisy_stars(3, relative_error=0.005)
    table["ra"][:2], table["dec"][:2] = [190.0, 192.85948], [25.0, 27.12825]
    table["radial_velocity"][0] = 900.0
    settings = attach_stars(build_settings(tmp_path), table, tmp_path)
    model = build_likelihood(prepare_data(settings))
    assert compute_reference_terms(model, (), POINT).min() < -200
    assert_matches_finite_differences(settings, build_points("parabolic"), level=1)


@pytest.fixture(scope="module")
def mock_case(tmp_path_factory):
    directory = tmp_path_factory.mktemp("gradient")
    settings = attach_mock(build_settings(directory), directory, 1100)
    return settings, prepare_data(settings)


def test_gradient_with_parameters_fixed_on_their_bounds(mock_case):
    points = np.array([[0.1, 0, 1, 0.5, 15, 20, 40, 12, 7], [0.1, 0, 0, 1, 7, 20, 40, 12, 7]])
    assert_matches_finite_differences(mock_case[0], points, skipped_names=("k", "alpha", "beta"))


def test_partial_gradients_are_bitwise_independent_of_shard_and_batch(mock_case):
    prepared, points = mock_case[1], build_points("parabolic")
    whole = build_likelihood(prepared)
    assert isinstance(whole, SupportsGradient)
    totals, block_count = compute_totals(whole, points), len(prepared.row_index)
    expected = whole.compute_partial_gradients(points, totals)
    for blocks in (range(2, 5), range(1, 2), range(3, 3)):
        shard = build_likelihood(prepared, blocks=blocks)
        for batch in (slice(1, 2), slice(None, None, -2), slice(0)):
            actual = shard.compute_partial_gradients(points[batch], totals[batch])
            assert np.array_equal(actual, expected[[*blocks, block_count], batch])


def test_gradient_is_finite_wherever_the_likelihood_is(mock_case):
    settings, prepared = mock_case
    generator = np.random.default_rng(1)
    points = build_parameter_space(settings).draw_prior(generator, 2000)
    exponents = generator.choice([0, 0, -3, -12, -40, -300], (1500, 7))
    points[:1500, :7] *= 10.0**exponents
    points[:500, 2:4] = 1 - points[:500, 2:4]
    model = build_likelihood(prepared)
    is_finite = np.isfinite(evaluate_likelihood(model, points)[:, 0])
    assert is_finite.sum() > 1000
    assert np.isfinite(compute_gradients(model, points)[is_finite]).all()
