"""Small disc mocks, and a score test of the likelihood that needs no sampler."""

import numpy as np

from mpidyn import INPUTS, load_settings
from mpidyn.disc.likelihood import DiscLikelihood
from mpidyn.disc.mock import build_simulator
from mpidyn.disc.preparation.prepare import prepare_data
from mpidyn.interfaces.communicator import SerialCommunicator
from mpidyn.interfaces.likelihood import QuadratureSpec
from mpidyn.pipeline.model_registry import build_parameter_space
from mpidyn.settings.load import override_settings

NAMES = ("jr0", "jz0", "ln_jphi0", "p_r", "p_z", "ln_jtaper", "ln_jtrans")
TABLE_2 = (20.0, 5.0, 6.91, 0.35, 0.35, 6.91, 4.5)
TABLE_3 = (47.09, 5.9, 6.77, -1.48, -1.4, 7.05, 6.74)
NO_OUTLIERS = {"outliers.allow": False}
THIN_DUST = {"dust.scale": 0.2}  # a high detection rate makes mocks cheap


def build_settings(changes=None, truth=TABLE_2):
    given = {"truth": dict(zip(NAMES, truth, strict=True))}
    return override_settings(load_settings(INPUTS / "disc-mock.toml", given), changes or {})


def draw_catalogue(settings, star_count, seed=1):
    settings = override_settings(settings, {"mock.stars": star_count})
    return build_simulator(settings)(
        build_parameter_space(settings).build_point(settings.truth), np.random.default_rng(seed)
    )


def write_catalogue(settings, table, directory):
    table.write(directory / "stars.fits", overwrite=True)
    return override_settings(settings, {"catalogue.path": directory / "stars.fits"})


def build_likelihood(prepared, pivot, level=0, blocks=None):
    shard = prepared.get_shard(range(len(prepared.row_index)) if blocks is None else blocks)
    quadrature = QuadratureSpec(level, None if pivot is None else tuple(pivot))
    tables = DiscLikelihood.build_tables(shard, quadrature, SerialCommunicator())
    return DiscLikelihood(shard, SerialCommunicator(), tables)


def compute_log_likelihood(likelihood, points):
    with np.errstate(all="ignore"):
        return likelihood.compute_log_likelihood(
            SerialCommunicator().allreduce_exact_sum(
                likelihood.compute_partial_sums(np.atleast_2d(points))
            )
        )[:, 0]


def to_catalogue_order(prepared, values):
    """(..., block, BLOCK_SIZE) to (..., star)."""
    row = prepared.row_index.ravel()
    return values.reshape(*values.shape[:-2], -1)[..., np.argsort(row)[np.sum(row < 0) :]]


def build_steps(point):
    return np.diag(np.where(np.abs(point) < 0.1, 0.002, 0.01 + 0.001 * np.abs(point)))


def compute_score(log_density, at, steps=None):
    """In units of `build_steps`."""
    steps = build_steps(at) if steps is None else steps
    return (log_density(at + steps) - log_density(at - steps)) / 2


def compute_score_and_curvature(log_density, centre):
    steps = build_steps(centre)
    up, down = (
        [compute_score(log_density, centre + s * step, steps) for step in steps] for s in (1, -1)
    )
    return compute_score(log_density, centre), np.subtract(down, up) / 2


def compute_score_statistic(settings):
    """Return the score test's χ² per degree of freedom at the truth, whose expectation is 1."""
    space = build_parameter_space(settings)
    truth = space.build_point(settings.truth)
    likelihood = build_likelihood(prepare_data(settings), truth)
    score, curvature = compute_score_and_curvature(
        lambda free: compute_log_likelihood(likelihood, space.expand_free_values(free)),
        space.extract_free_values(truth),
    )
    values, vectors = np.linalg.eigh(curvature)
    return np.mean((score @ vectors) ** 2 / np.abs(values))
