"""A reflection test for sharp edges in the distribution of stars along one coordinate.

The stars nearest to an empty interval are reflected into it. If the expected density at the image
of star i is at least r_i times that at the star, the probability that all the stars lie outside
the interval is at most Π 1/(1 + r_i). The significance is −ln of that bound.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from mpidyn.numerics.arrays import Array
from mpidyn.selection.cuts import ObservedStars
from mpidyn.selection.undeclared_cuts.coordinates import Coordinate

SHARP_EDGE, LINEAR_EDGE = 0.38, 0.28
"""Minimum flatness: the mean of 1 − d/d_max over a window of stars at depths d from the edge.

It is 1/2 at a step, 1/3 where the density falls linearly to zero, and about 1/ln(window size) in
an exponential tail of any scale length.
"""

_MIN_SIGNIFICANCE = 17.0
_WINDOW_SIZES = (48, 96, 256)
_GAP_COUNT, _GAP_NEIGHBOURS = 3, 12
_ROUNDING_SPACINGS = 5  # a cut lies further than this from the last star with probability e⁻⁵

type DensityRatio = Callable[[ObservedStars, ObservedStars], Array]
"""A lower bound on the expected density at the second stars, relative to that at the first."""


class Edge(NamedTuple):
    """One end of an interval without stars."""

    coordinate: Coordinate
    direction: int
    """+1 if the interval lies above the stars, −1 if below."""
    limit: float
    """A round value just beyond the last star."""
    opposite: float
    """The first star beyond the interval, or ±inf. It is unwrapped in a periodic coordinate."""
    images: ObservedStars
    ratios: Array
    threshold: float

    def contains_stars(self, stars: ObservedStars) -> Array:
        depth = self.direction * (self.coordinate.measure(stars) - self.limit)
        if self.coordinate.is_periodic:
            depth %= 360
        return (depth >= 0) & (depth < abs(self.opposite - self.limit))

    def compute_significance(self, accepted: Sequence[Self] = ()) -> float:
        """Return the significance that remains if the selection has the `accepted` edges."""
        ratios = self.ratios
        for edge in accepted:
            ratios = ratios * ~edge.contains_stars(self.images)
        return float(np.log1p(ratios).sum())

    def is_significant(self, accepted: Sequence[Self] = ()) -> bool:
        """Edges in the same coordinate are ignored: each end of a gap needs its own limit."""
        others = [edge for edge in accepted if edge.coordinate is not self.coordinate]
        return self.compute_significance(others) > self.threshold


def find_edges(
    stars: ObservedStars,
    coordinates: Sequence[Coordinate],
    density_ratio: DensityRatio,
    min_flatness: float = SHARP_EDGE,
) -> list[Edge]:
    """Return a minimal set of significant edges.

    One cut can leave edges in several coordinates, so the edge that explains most of the others'
    significance is accepted first.
    """
    pending = [
        edge
        for coordinate in coordinates
        for edge in _generate_edges(stars, coordinate, density_ratio, min_flatness)
    ]
    accepted: list[Edge] = []
    while pending := [edge for edge in pending if edge.is_significant(accepted)]:
        residuals = [
            sum(e.compute_significance([*accepted, edge]) for e in pending if e is not edge)
            for edge in pending
        ]
        accepted.append(pending.pop(int(np.argmin(np.round(residuals)))))
    for edge in accepted[::-1]:
        if not edge.is_significant(accepted):
            accepted = [other for other in accepted if other is not edge]
    return accepted


def _generate_edges(
    stars: ObservedStars, coordinate: Coordinate, density_ratio: DensityRatio, min_flatness: float
) -> Iterator[Edge]:
    values = coordinate.measure(stars)
    order = np.argsort(values)
    values, star_count = values[order], len(order)
    if star_count * math.log(2) < _MIN_SIGNIFICANCE:
        return
    if math.isclose(values[0], values[-1], rel_tol=1e-5):  # constant, up to single precision
        return
    if coordinate.is_periodic:
        padded = np.concatenate([values[-1:] - 360, values, values[:1] + 360])
    else:
        padded = np.concatenate([[-np.inf], values, [np.inf]])
    for last, direction in _list_boundaries(values, coordinate):
        index = last - direction * np.arange(min(star_count, _WINDOW_SIZES[-1]))
        if not coordinate.is_periodic:
            index = index[(index >= 0) & (index < star_count)]
        depth = direction * (values[last] - values[index % star_count])
        depth += 360 * ((index < 0) | (index >= star_count))
        # Rounded values stand for intervals as wide as the rounding step.
        steps = np.diff(values if depth[-1] == 0 else depth)
        step = steps[steps > 0].min()
        depth += step / 2
        size = _choose_window_size(depth, step, min_flatness)
        if not size:
            continue
        index, depth = order[index[:size] % star_count], depth[:size]
        window = ObservedStars(*(column[index] for column in stars))
        images, jacobian = coordinate.displace(window, 2 * direction * depth)
        opposite = float(padded[last + 1 + direction])
        width = abs(opposite - values[last])
        ratios = np.minimum(jacobian * density_ratio(window, images), 1) * (depth + step < width)
        margin = min(max(_ROUNDING_SPACINGS * depth[-1] / size, 1.01 * step), width / 2)
        limit = direction * _round_up(direction * values[last], margin) + 0.0
        # An interior gap is the best of `star_count` trials.
        threshold = _MIN_SIGNIFICANCE + math.log(star_count) * math.isfinite(width)
        yield Edge(coordinate, direction, limit, opposite, images, ratios, threshold)


def _list_boundaries(values: Array, coordinate: Coordinate) -> list[tuple[int, int]]:
    """List (index in sorted `values`, direction) at both ends and an angle's widest gaps."""
    boundaries = [(0, -1), (len(values) - 1, 1)]
    if coordinate.is_angle:
        below = np.arange(len(values) - 1)
        lower_span = values[:-1] - values.take(below - _GAP_NEIGHBOURS, mode="clip")
        upper_span = values.take(below + 1 + _GAP_NEIGHBOURS, mode="clip") - values[1:]
        score = np.diff(values) / (lower_span + upper_span + 1e-9)
        for gap in np.argpartition(score, -_GAP_COUNT)[-_GAP_COUNT:].tolist():
            boundaries += [(gap, 1), (gap + 1, -1)]
    return boundaries


def _choose_window_size(depth: Array, step: float, min_flatness: float) -> int:
    """Return the largest window in which the density does not fall towards the edge, or 0."""
    for size in _WINDOW_SIZES[::-1]:
        window = depth[:size]
        if 1 - window.mean() / (window[-1] + step / 2) >= min_flatness:
            return len(window)
    return 0


def _round_up(value: float, margin: float) -> float:
    """Return the number with the fewest digits in (value, value + margin]."""
    digits = math.floor(-math.log10(margin)) - 2
    while True:
        scale = 10.0**digits
        rounded = round((math.floor(value * scale + 1e-9) + 1) / scale, digits)
        if rounded <= value + margin:
            return rounded
        digits += 1
