"""A mixture proposal in phase space that approximates a DF, for P_S and for mock catalogues.

Every draw is prograde. Jr and Jz are even in vφ, so it also represents its mirror image.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from mpidyn.disc.approximation.approximate_df import fill_local_moments
from mpidyn.disc.cells import R_CENTRES, R_EDGES, Z_CENTRES
from mpidyn.disc.df import REFERENCE_JV, Shape, compute_log_rates, compute_retrograde_odds, log_df
from mpidyn.disc.galaxy import Galaxy
from mpidyn.disc.potential import broadcast_flat
from mpidyn.numerics.arrays import Array

BROAD_WEIGHT = 0.125
_ECCENTRIC_WEIGHT, _TAPER_WEIGHT = 0.25, 0.25
_MIN_SHARPNESS = 0.008  # 2/J_trans
_MIN_TAPER_RANGE = 80.0  # in Jφ, of the taper's component
_ECCENTRIC_JPHI = 700.0  # below which a star of the outer disc is on a plunging orbit
_ECCENTRIC_MOTION = 50.0, 40.0  # km/s: the centre and scale of such stars' vφ
_MAX_VZ_SCALE = 60.0  # km/s: the scale of their vz, at most
_MIN_ECCENTRIC_FRACTION = 1e-3  # of all the stars
_TEMPERING = 0.6  # an exponent on the broad density, which covers hot stars far from the plane
_LOGISTIC = 0.62  # the scale of a logistic density that covers a unit Gaussian well


class LogisticProposal(NamedTuple):
    """Independent logistic densities of vR, vφ and vz: (3, position) each."""

    centre: Array
    scale: Array

    def take_cells(self, index: Array) -> Self:
        return type(self)(self.centre.take(index, axis=1), self.scale.take(index, axis=1))

    def compute_quantile(self, fraction: Array) -> Array:
        return self.centre + self.scale * np.log(fraction / (1 - fraction))

    def compute_density(self, velocity: Array) -> Array:
        tail = np.exp(-np.abs(velocity - self.centre) / self.scale)
        pdf = tail / ((1 + tail) ** 2 * self.scale)
        return pdf[0] * pdf[1] * pdf[2]


def approximate_moments(
    galaxy: Galaxy, shape: Shape, R: Array, z: Array
) -> tuple[Array, LogisticProposal]:
    """Return the approximate ln ρ, and a velocity proposal, at each position (kpc)."""
    _, (R, z) = broadcast_flat(R, z)
    out = np.empty((5, len(R)))
    fill_local_moments(shape, galaxy.tables, R, z, out)
    return out[0], LogisticProposal(np.outer([0, 1, 0], out[1]), _LOGISTIC * out[2:])


def build_proposal_shapes(shape: Shape) -> tuple[Shape, Shape]:
    """Return a narrow and a broad proposal DF. The broad, untapered one bounds the weights."""
    # The innermost stars can be by far the hottest, and their orbits extend over the whole disc.
    innermost = max(shape.taper - 7 / shape.sharpness, 200.0)
    ln_r, ln_z = compute_log_rates(shape, math.log(innermost / REFERENCE_JV))
    warm = shape.scale_mean_actions(4.0)
    broad = warm._replace(
        decline=0.7 * shape.decline,
        p_r=max(shape.p_r, 0.0),
        p_z=max(shape.p_z, 0.0),
        ln_rate_r=min(warm.ln_rate_r, max(ln_r, -math.log(300))),
        ln_rate_z=min(warm.ln_rate_z, max(ln_z, -math.log(100))),
        taper=shape.taper / 2,
        sharpness=min(shape.sharpness, 0.004),
    )
    return shape.scale_mean_actions(1.15), broad


class ImportanceSampler:
    """Samples cells with effective `volumes` (kpc³), from a mixture of proposals."""

    def __init__(self, galaxy: Galaxy, shape: Shape, volumes: Array) -> None:
        self.cells = np.flatnonzero(volumes)
        self.volumes = volumes.ravel()[self.cells].astype(float)
        self.ring, self.layer = np.divmod(self.cells, len(Z_CENTRES))
        self._rings = np.searchsorted(self.ring, np.arange(len(R_EDGES)))
        self._galaxy, self.shape = galaxy, shape
        self.weights = [1 - BROAD_WEIGHT, BROAD_WEIGHT]
        self.probabilities: list[Array] = []
        self._edges: list[Array] = []
        self.velocities: list[LogisticProposal] = []
        narrow, broad = map(self._approximate_cells, build_proposal_shapes(shape))
        self._log_stars = self._compute_log_count(narrow[0])
        self._add_component(*narrow)
        self._add_component(_TEMPERING * broad[0], broad[1])

    def add_eccentric_component(self) -> bool:
        """Add a component for eccentric orbits from a hot inner disc, if they are significant.

        Return whether it was added. Such stars are rare, but constrain p_r, p_z and the taper.
        """
        shape = self.shape
        inner = shape._replace(taper=_ECCENTRIC_JPHI, sharpness=-0.02)
        log_stars = self._compute_log_count(self._approximate_cells(inner)[0])
        log_stars += min(shape.sharpness * (_ECCENTRIC_JPHI - shape.taper), 0.0)
        is_significant = log_stars > self._log_stars + math.log(_MIN_ECCENTRIC_FRACTION)
        if is_significant:
            log_density, velocities = self._approximate_cells(inner.scale_mean_actions(2.0))
            velocities.centre[1], velocities.scale[1] = _ECCENTRIC_MOTION
            # The stars of lowest Jφ are the hottest.
            velocities.scale[2] = np.minimum(2 * velocities.scale[2], _MAX_VZ_SCALE)
            self._add_component(_TEMPERING * log_density, velocities)
            self._assign_weight(_ECCENTRIC_WEIGHT)
        return is_significant

    def add_taper_component(self) -> None:
        """Add a component for the few stars at a narrow taper, which alone constrain it."""
        shape = self.shape
        if shape.sharpness > _MIN_SHARPNESS:
            steeper = shape.decline + min(shape.sharpness / 2, 1 / _MIN_TAPER_RANGE)
            component = shape._replace(decline=steeper).scale_mean_actions(1.3)
            self._add_component(*self._approximate_cells(component))
            self._assign_weight(_TAPER_WEIGHT)

    def _assign_weight(self, weight: float) -> None:
        self.weights = [self.weights[0] - weight, *self.weights[1:], weight]

    def _approximate_cells(self, shape: Shape) -> tuple[Array, LogisticProposal]:
        return approximate_moments(self._galaxy, shape, R_CENTRES[self.ring], Z_CENTRES[self.layer])

    def _compute_log_count(self, log_density: Array) -> float:
        peak = log_density.max()
        return float(peak + np.log(np.sum(self.volumes * np.exp(log_density - peak))))

    def _add_component(self, log_density: Array, velocities: LogisticProposal) -> None:
        log_count = self._compute_log_count(log_density)
        self.probabilities.append(self.volumes * np.exp(log_density - log_count))
        self._edges.append(np.append(0, np.cumsum(self.probabilities[-1])))
        self.velocities.append(velocities)

    def draw_cells(self, component: int, fractions: Array) -> Array:
        """Indices into `cells` from two uniform numbers: one for the ring, one for the layer."""
        edges = self._edges[component]
        rings = edges[self._rings]
        ring = np.searchsorted(rings, fractions[0] * rings[-1]) - 1
        target = rings[ring] + fractions[1] * (rings[ring + 1] - rings[ring])
        return np.clip(np.searchsorted(edges, target) - 1, 0, len(self.cells) - 1)

    def compute_weights(self, cell: Array, velocity: Array) -> Array:
        """Return the inverse of the mixture's phase-space density at each draw."""
        components = zip(self.weights, self.probabilities, self.velocities, strict=True)
        mixture = sum(
            weight * probability[cell] * velocities.take_cells(cell).compute_density(velocity)
            for weight, probability, velocities in components
        )
        return np.where(velocity[1] > 0, self.volumes[cell] / mixture, 0.0)


def sum_mirrored_df(galaxy: Galaxy, shape: Shape, R: Array, z: Array, velocity: Array) -> Array:
    """ln of f summed over a velocity and its mirror image in vφ."""
    jr, jz, jphi = galaxy.actions(R, z, velocity)
    return log_df(shape, jr, jz, np.abs(jphi)) + np.log1p(compute_retrograde_odds(shape, jphi))


def mirror_randomly(shape: Shape, R: Array, velocity: Array, rng: np.random.Generator) -> Array:
    """Reverse each prograde vφ with the DF's probability of the retrograde orbit."""
    odds = compute_retrograde_odds(shape, R * velocity[1])
    mirrored = rng.random(len(odds)) * (1 + odds) < odds
    return np.where(mirrored, velocity * np.array([[1], [-1], [1]]), velocity)
