"""The effective area A(z) (Widmark & Monari eq. 35), as rows z (pc above the Sun) and A.

The sky is divided into rings of constant sin b, and space into shells of distance modulus μ. The
selected stars of one ring in one shell are all at the same height.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from mpidyn.astro.distance_modulus import modulus_to_parallax, parallax_to_modulus
from mpidyn.errors import InputError
from mpidyn.local.normalisation.area_table import normalise_area
from mpidyn.numerics.arrays import Array
from mpidyn.selection.convolved_luminosity import TAIL_SIGMAS, ConvolvedLuminosityFunction
from mpidyn.selection.large_errors import has_large_errors
from mpidyn.selection.luminosity import LuminosityFunction
from mpidyn.selection.parallax_errors import ParallaxErrors
from mpidyn.selection.sky import SkySelection

MAX_MODULUS, MAX_DISTANCE = 15.0, 10.0  # mag and kpc
UNBOUNDED_MESSAGE = (
    f"[selection]: the sample extends beyond {MAX_DISTANCE:g} kpc, the limit of the local model; "
    "bound it with selection.parallax or selection.max_magnitude"
)
GOLDEN_FRACTION = (5**0.5 - 1) / 2
_RING_COUNT, _SECTOR_COUNT, _DIRECTIONS_PER_SECTOR = 1024, 16, 32
_DUST_NODE_COUNT, _SUBSHELL_COUNT, _HEIGHT_COUNT = 10, 6, 1600
_MAX_OUTER_FRACTION = 1e-3  # stars in the outermost shell, relative to the fullest
# Large errors scatter a few stars from any distance past a parallax limit. The disc fills about
# this fraction of the outermost shell, so a uniform population overestimates their number.
_OUTER_FILLING_FACTOR = 0.03


@dataclass(frozen=True)
class EffectiveAreaIntegrator:
    """Integrates the selection function over a population of uniform density."""

    sky: SkySelection
    luminosity: LuminosityFunction
    errors: ParallaxErrors
    parallax_systematic: float  # mas

    def compute_area(self) -> Array:
        rings, l, b, completeness = self._build_sky_cells()
        limits = np.array([limit for limit in self.sky.selection.parallax or () if limit > 0])
        steps = parallax_to_modulus(limits)
        shells = _build_graded_edges(min([0.0, *(steps - 3)]), MAX_MODULUS, steps)
        modulus = (shells[1:] + shells[:-1]) / 2
        unconvolved = ConvolvedLuminosityFunction.from_luminosity(self.luminosity)
        dust_free = self._integrate_magnitudes(modulus, unconvolved, 0 * modulus, 1.0)
        if self.sky.dust.is_none:
            density = dust_free @ completeness.sum(axis=1).T
        else:
            counts = dust_free.sum(axis=1) / modulus_to_parallax(modulus) ** 3
            # The margin is wide, because dust can move a bright star into the magnitude range.
            near = modulus <= modulus[counts >= 1e-7 * counts.max()][-1] + 0.5
            density = np.zeros((len(modulus), _RING_COUNT))
            density[near] = self._integrate_with_dust(modulus[near], l, b, completeness)
        min_parallax = (self.sky.selection.parallax or (0, 0))[0]
        is_bounded = min_parallax > 2 / MAX_DISTANCE or self._has_large_errors
        filling_factor = _OUTER_FILLING_FACTOR if is_bounded else 1.0
        return _bin_by_height(shells, rings, density, _MAX_OUTER_FRACTION / filling_factor)

    @cached_property
    def _has_large_errors(self) -> bool:
        return has_large_errors(self.sky.selection, self.errors)

    def _build_sky_cells(self) -> tuple[Array, Array, Array, Array]:
        """Return the ring edges in sin b, and each cell's (l, b) and completeness by magnitude."""
        latitudes = np.clip(self.sky.selection.latitude or (-90, 90), -90, 90)
        south, north = np.sin(np.radians(latitudes))
        rings = np.linspace(south, north, _RING_COUNT + 1)
        b = np.arcsin((rings[1:] + rings[:-1]) / 2)[:, None, None]
        # Each ring has a different phase in l, so that errors at a mask's edges average out.
        phase = (np.arange(_RING_COUNT) * GOLDEN_FRACTION % 1)[:, None, None]
        steps = np.arange(_SECTOR_COUNT * _DIRECTIONS_PER_SECTOR).reshape(_SECTOR_COUNT, -1)
        l, b = np.broadcast_arrays(2 * np.pi * (steps + phase) / steps.size, b)
        covered = self.sky.covers_directions(l, b)
        knots = [covered]
        if self.sky.map:
            pixel = self.sky.map.find_pixels(l, b)
            knots = [values[pixel] * covered for values in self.sky.map.values.T]
        completeness = np.stack([values.mean(axis=-1) for values in knots], axis=-1)
        priority = 1 + (steps[0] - phase * _DIRECTIONS_PER_SECTOR) % _DIRECTIONS_PER_SECTOR
        sight_line = np.argmax(covered * priority, axis=-1)[..., None]
        return rings, np.take_along_axis(l, sight_line, -1), b[..., :1], completeness

    def _integrate_magnitudes(
        self, modulus: Array, lf: ConvolvedLuminosityFunction, extinction: Array, stretch: float
    ) -> Array:
        """Return ∫ dM F(M) P(pass the cuts), by (shell, magnitude knot of the completeness).

        `stretch` is 1 / (1 + dA/dμ): a parallax error also changes the extinction A of the cut.
        """
        cuts, (bright, faint) = self.sky.selection, self.luminosity.support
        margin = TAIL_SIGMAS * self.sky.dust.scatter * extinction.max()
        steps = np.array(cuts.absolute_magnitude or ())
        edges = _build_graded_edges(bright - margin, faint + margin, steps)
        offset = (modulus + extinction)[:, None]
        limits = [None if m is None else m - offset for m in self.sky.magnitude_limits]
        edges = np.broadcast_to(np.clip(edges, *limits), (len(modulus), len(edges)))
        absolute, width = (edges[:, 1:] + edges[:, :-1]) / 2, np.diff(edges)

        # The cuts define an interval of observed parallax.
        low, high = (np.full(width.shape, cut) for cut in cuts.parallax or (-np.inf, np.inf))
        if cuts.absolute_magnitude:
            moduli = (modulus[:, None] + stretch * (absolute - cut) for cut in steps)
            far, near = map(modulus_to_parallax, moduli)
            low, high = np.maximum(low, far), np.minimum(high, near)
        shell, cell = np.nonzero((high > low) & (width > 0))
        low, high, width, absolute = (a[shell, cell] for a in (low, high, width, absolute))
        apparent, low, high = absolute + offset[shell, 0], low[:, None], high[:, None]
        # A cut in ϖ/σ, or a large error, makes P steep in σ, which needs more nodes.
        node_count = 24 if cuts.min_parallax_over_error or self._has_large_errors else 6
        measurement, ratio = self.errors.measurement, cuts.min_parallax_over_error
        error, weight, min_value = self.errors.build_selection_rule(apparent, node_count, ratio)
        low, high = measurement.transform_interval(low, high)
        if ratio:
            low = np.minimum(np.maximum(low, min_value), high)
        true = modulus_to_parallax(modulus)[shell, None]
        error = np.hypot(error, self.parallax_systematic)
        upper, lower = (ndtr(measurement.compute_deviate(x, true, error)) for x in (high, low))
        passing = (weight * (upper - lower)).sum(axis=1)

        count = passing * width * lf(absolute, extinction[shell])
        knots = self.sky.magnitudes if len(self.sky.magnitudes) else np.zeros(1)
        basis = (np.interp(apparent, knots, unit) for unit in np.eye(len(knots)))
        return np.column_stack([np.bincount(shell, count * hat, len(modulus)) for hat in basis])

    def _integrate_with_dust(self, moduli: Array, l: Array, b: Array, completeness: Array) -> Array:
        """Return the selected density (shell, ring), interpolated in extinction and stretch."""
        dust, grid = self.sky.dust, np.arange(moduli[0] - 0.3, moduli[-1] + 0.3, 0.1)
        profile = dust.compute_extinction(l, b, 1 / modulus_to_parallax(grid))
        profile = np.nan_to_num(profile).transpose(2, 0, 1)
        stretch = 1 / (1 + np.maximum(np.gradient(profile, grid, axis=0), 0))
        min_stretch = min(stretch.min(), 0.99)
        maximum = np.interp(moduli, grid, profile.max(axis=(1, 2))) + 1e-6
        lf = ConvolvedLuminosityFunction.from_luminosity(
            self.luminosity, dust.scatter, maximum.max()
        )
        depths = np.linspace(0, 1, _DUST_NODE_COUNT) ** 2
        nodes = [(depth * maximum, s) for depth in depths for s in (1.0, min_stretch)]
        table = np.array([self._integrate_magnitudes(moduli, lf, *node) for node in nodes])
        density = np.empty((len(moduli), _RING_COUNT))
        for shell, position in enumerate((moduli - grid[0]) / 0.1):
            i, t = int(position), position % 1
            depth = (profile[i] + t * (profile[i + 1] - profile[i])) / maximum[shell]
            node, t_depth = np.divmod(np.interp(depth, depths, range(len(depths))) * 0.999999, 1)
            t_stretch = (1 - stretch[i]) / (1 - min_stretch)
            corners = 2 * node.astype(int)[..., None] + np.arange(4)
            values = completeness @ table[:, shell].T
            c = np.moveaxis(np.take_along_axis(values, corners, -1), -1, 0)
            lower, upper = c[0] + t_stretch * (c[1] - c[0]), c[2] + t_stretch * (c[3] - c[2])
            density[shell] = (lower + t_depth * (upper - lower)).sum(axis=1)
        return density


def _build_graded_edges(low: float, high: float, steps: Array) -> Array:
    """Return edges 0.05 mag apart, refined to 0.002 mag around each discontinuity in `steps`."""
    offsets = np.concatenate([[0.0], np.cumsum(np.geomspace(0.002, 0.05, 30))])
    fine = [step + np.concatenate([-offsets, offsets]) for step in steps]
    uniform = np.linspace(low, high, max(int((high - low) / 0.05), 40))
    uniform = uniform[np.all(abs(uniform - steps[:, None]) > offsets[-1], axis=0)]
    return np.unique(np.clip(np.concatenate([[low, high], uniform, *fine]), low, high))


def _bin_by_height(shells: Array, rings: Array, density: Array, max_outer_fraction: float) -> Array:
    """Convert the selected `density` (shell, ring) to A(z), conserving the star count."""
    radius = 1000 / modulus_to_parallax(shells)
    counts = density.sum(axis=1) * np.diff(radius**3)
    if not counts.max() > 0:
        raise InputError(
            "[selection]: the expected star count is zero; check that the cuts, the completeness "
            "and the luminosity function overlap"
        )
    if counts[-1] > max_outer_fraction * counts.max():
        raise InputError(UNBOUNDED_MESSAGE)
    used, radius[0] = np.flatnonzero(counts > 1e-9 * counts.max()), 0.0
    scale, top = radius[np.argmax(counts) + 1] / 2, radius[used[-1] + 1] * 1.01
    edges = scale * np.sinh(np.linspace(-1, 1, _HEIGHT_COUNT + 1) * np.arcsinh(top / scale))
    below = np.zeros(len(edges))
    for shell in used:
        cumulative = np.concatenate([[0.0], np.cumsum(density[shell])])
        subshells = np.linspace(radius[shell], radius[shell + 1], _SUBSHELL_COUNT + 1)
        volume = np.diff(subshells**3)
        mean_radius = 0.75 * np.diff(subshells**4) / volume
        below += volume @ np.interp(edges / mean_radius[:, None], rings, cumulative)
    area = np.maximum(np.diff(below), 0) / np.diff(edges)
    return normalise_area((edges[1:] + edges[:-1]) / 2, area)
