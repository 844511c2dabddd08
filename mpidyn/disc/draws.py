"""Velocities drawn from the model at given positions."""

import numpy as np

from mpidyn.disc.approximation import importance_sampler as sampler
from mpidyn.disc.df import Shape
from mpidyn.disc.galaxy import Galaxy
from mpidyn.disc.outliers import ROTATION
from mpidyn.numerics.arrays import Array

_STEP_COUNT = 24
_BATCH_SIZE = 32_768


def draw_open_uniform(generator: np.random.Generator, *shape: int) -> Array:
    """Draw uniform variates in (0, 1)."""
    return np.maximum(generator.random(shape), 1e-17)


def velocities_at(
    galaxy: Galaxy, shape: Shape, R: Array, z: Array, generator: np.random.Generator
) -> Array:
    """Draw one velocity (vR, vφ, vz) in km/s from the DF at each position (kpc): (3, n).

    Each is the last state of an independence Metropolis chain, whose dependence on its initial
    state falls by a factor of two or more per step.
    """
    batches = (slice(start, start + _BATCH_SIZE) for start in range(0, max(len(R), 1), _BATCH_SIZE))
    return np.hstack([_run_chains(galaxy, shape, R[part], z[part], generator) for part in batches])


def draw_outlier_velocities(count: int, dispersion: float, generator: np.random.Generator) -> Array:
    """Draw cylindrical velocities (3, count) of outliers, which do not depend on position."""
    return generator.normal((0.0, ROTATION, 0.0), dispersion, (count, 3)).T


def _run_chains(
    galaxy: Galaxy, shape: Shape, R: Array, z: Array, generator: np.random.Generator
) -> Array:
    shapes = sampler.build_proposal_shapes(shape)
    narrow, broad = (
        sampler.approximate_moments(galaxy, component, R, z)[1] for component in shapes
    )
    velocity, log_weight = narrow.centre, np.full(len(R), -np.inf)
    for _ in range(_STEP_COUNT):
        fractions = draw_open_uniform(generator, 5, len(R))
        is_broad = fractions[3] < sampler.BROAD_WEIGHT
        proposal = narrow.compute_quantile(fractions[:3])
        proposal = np.where(is_broad, broad.compute_quantile(fractions[:3]), proposal)
        proposal_density = (1 - sampler.BROAD_WEIGHT) * narrow.compute_density(proposal)
        proposal_density += sampler.BROAD_WEIGHT * broad.compute_density(proposal)
        value = sampler.sum_mirrored_df(galaxy, shape, R, z, proposal) - np.log(proposal_density)
        accepted = (proposal[1] > 0) & (value - np.log(fractions[4]) > log_weight)
        velocity = np.where(accepted, proposal, velocity)
        log_weight = np.where(accepted, value, log_weight)
    return sampler.mirror_randomly(shape, R, velocity, generator)
