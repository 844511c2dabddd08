"""The expected number of stars, N̄ = ∫ ν(z) A(z − z☉) dz (Widmark & Monari eq. 34)."""

import math
from typing import NamedTuple

import numpy as np

from mpidyn.local import population as df
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.elementary import exp
from mpidyn.numerics.jit import jit_kernel
from mpidyn.numerics.quadrature import fill_gauss_rule

PART_SIZE = 128
_PANEL_SIZE = 8
_PANEL_SCALE = 50.0  # pc: panels are of about equal width within this height, and grow beyond it
_MIN_COUNT = 1e-20  # the exact sum resolves 1e-30


class AreaQuadrature(NamedTuple):
    """Nodes for ∫ A(z) dz, in parts of PART_SIZE that are distributed over the ranks."""

    height: Array  # (part, node): above the Sun (pc)
    weight: Array  # (part, node): those of one sample sum to 1
    sample: Array  # (part,)


def build_area_quadrature(area: Array, part_count: int) -> tuple[Array, Array]:
    """Return heights and weights (part, node): piecewise Gauss rules with the weight function A."""
    z, value = area
    panel_count = part_count * PART_SIZE // _PANEL_SIZE
    south, north = np.arcsinh(z[[0, -1]] / _PANEL_SCALE)
    edges = _PANEL_SCALE * np.sinh(np.linspace(south, north, panel_count + 1))
    t, dt = np.polynomial.legendre.leggauss(_PANEL_SIZE)
    height, weight = np.empty((2, panel_count, _PANEL_SIZE))
    for panel in range(panel_count):
        low, high = edges[panel : panel + 2]
        steps = np.concatenate([[low], z[(z > low) & (z < high)], [high]])
        half = np.diff(steps)[:, None] / 2
        fine = steps[:-1, None] + half * (1 + t)
        mass = np.interp(fine, z, value) * half * dt
        fill_gauss_rule(fine.ravel(), mass.ravel(), height[panel], weight[panel])
    return height.reshape(part_count, PART_SIZE), weight.reshape(part_count, PART_SIZE) / math.fsum(
        weight.flat
    )


@jit_kernel
def fill_expected_counts(quadrature: AreaQuadrature, populations: Array, sums: Array) -> None:
    """Write each part's contribution to N̄ to `sums` (part, point, sample_count + sample)."""
    phi = np.empty((1, PART_SIZE))
    for part in range(len(quadrature.sample)):
        for point in range(len(populations)):
            population = populations[point, quadrature.sample[part]]
            df.fill_potential(population, quadrature.height, part, phi, 0)
            count = 0.0
            for j in range(df.GAUSSIAN_COUNT):
                log_fraction = population[df.LOG_FRACTION + j]
                precision = population[df.PRECISION + j]
                for i in range(PART_SIZE):
                    density = exp(df.compute_log_density(phi[0, i], log_fraction, precision))
                    count += quadrature.weight[part, i] * density
            sums[part, point, populations.shape[1] + quadrature.sample[part]] = count


@jit_kernel
def add_normalisation_cotangents(
    quadrature: AreaQuadrature, populations: Array, totals: Array, star_counts: Array, out: Array
) -> None:
    """Add each part's derivatives of −N ln N̄ by its population to `out` (part, point, column).

    Nothing is added where N̄ in `totals` is so small that `normalise_log_likelihood` gives −∞.
    """
    phi, weights, d_phi = np.empty((1, PART_SIZE)), np.empty(PART_SIZE), np.empty(PART_SIZE)
    for part, sample in enumerate(quadrature.sample):
        for point in range(len(populations)):
            count = totals[point, len(star_counts) + sample]
            if not count > _MIN_COUNT:
                continue
            population, cotangent = populations[point, sample], out[part, point]
            d_count, d_phi[:] = -star_counts[sample] / count, 0
            df.fill_potential(population, quadrature.height, part, phi, 0)
            for j in range(df.GAUSSIAN_COUNT):
                log_fraction = population[df.LOG_FRACTION + j]
                precision = population[df.PRECISION + j]
                for i in range(PART_SIZE):
                    density = exp(df.compute_log_density(phi[0, i], log_fraction, precision))
                    weights[i] = d_count * quadrature.weight[part, i] * density
                df.pull_back_log_density(population, j, phi[0], weights, d_phi, cotangent)
            df.pull_back_potential(population, quadrature.height, part, d_phi, cotangent)


@jit_kernel
def normalise_log_likelihood(totals: Array, star_counts: Array) -> Array:
    """Return Σ ln L − N ln N̄ (point, sample). N is zero where stars are normalised individually."""
    out = totals[:, : len(star_counts)].copy()
    for point in range(len(totals)):
        for sample in np.flatnonzero(star_counts):
            count = totals[point, len(star_counts) + sample]
            penalty = star_counts[sample] * math.log(count) if count > _MIN_COUNT else np.inf
            out[point, sample] -= penalty
    return out
