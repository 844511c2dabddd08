"""Reject a catalogue that was cut where its `[selection]` continues.

The test runs before any fit. Its density ratios are therefore lower bounds, which hold for any
population whose extent is that of the catalogued stars.
"""

import math

import numpy as np

from mpidyn.astro.frames import KMS_PER_MASYR_KPC
from mpidyn.catalogue.star_catalogue import Catalogue
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array
from mpidyn.selection.cuts import ObservedStars, estimate_distance, evaluate_selection
from mpidyn.selection.luminosity import LuminosityFunction
from mpidyn.selection.sample import SelectedSample
from mpidyn.selection.undeclared_cuts.coordinates import (
    HEIGHT,
    estimate_absolute_magnitude,
    estimate_height,
    estimate_radius,
    list_coordinates,
)
from mpidyn.selection.undeclared_cuts.edge_detection import LINEAR_EDGE, Edge, find_edges
from mpidyn.settings.sample import SampleSettings
from mpidyn.settings.selection import SelectionSettings

_LUMINOSITY_SLOPE_ERROR = 1.0  # per mag: the tolerated error in d ln F / dM
_MIN_RADIAL_SCALE = 1.0  # kpc
_EPICYCLE_FREQUENCY = 40.0  # km/s/kpc
_INNER_STAR_COUNT = 256
_MAX_DEVIATION = 4.0  # standard deviations
_MIN_PARALLAX_OVER_ERROR = 3.0  # below it, the distribution of parallaxes is that of their errors
_MIN_PARALLAX_ERROR = 1e-9  # mas
_TABLE_BLUR, _TABLE_RESOLUTION = 3.0, 0.05  # in parallax errors, and as a fraction of the height

_INTERVAL_KEYS = {
    "parallax": ("parallax", (-1000.0, 1000.0)),
    "absolute magnitude": ("absolute_magnitude", (-20.0, 30.0)),
    "latitude": ("latitude", (-90.0, 90.0)),
}
"""For each coordinate, its key and the limits that exclude no star."""
_SCALAR_KEYS = {
    ("apparent magnitude", -1): "min_magnitude",
    ("apparent magnitude", 1): "max_magnitude",
    ("declination", -1): "min_declination",
    ("declination", 1): "max_declination",
    ("parallax/error", -1): "min_parallax_over_error",
    ("Galactocentric radius", -1): "min_radius",
}

type SelectionChanges = dict[str, float | list[float]]


def check_undeclared_cuts(
    sample: SampleSettings,
    selected: SelectedSample,
    luminosity: LuminosityFunction,
    sun_radius: float | None = None,
) -> None:
    """Raise `InputError` at a sharp edge. `sun_radius` (kpc) selects the disc model."""
    stars, sky, dust = _get_observables(selected.catalogue), selected.sky, selected.dust
    height = _LogDensityBound(estimate_height(stars))
    radius = _LogDensityBound(estimate_radius(stars, sun_radius)) if sun_radius else None

    inner_radius, inner_scale = _estimate_inner_edge(selected.catalogue, sun_radius)
    measurement = selected.catalogue.measurement

    def bound_density_ratio(window: ObservedStars, images: ObservedStars) -> Array:
        if not measurement.is_parallax:  # its equivalent parallax error changes with the distance
            scale = measurement.compute_error_scale(window.parallax, images.parallax_error)
            error = measurement.compute_parallax_error(abs(images.parallax), scale)
            images = images._replace(parallax_error=np.maximum(error, _MIN_PARALLAX_ERROR))
        pair = window, images
        absolute = [estimate_absolute_magnitude(s, dust) for s in pair]
        density = [
            luminosity(magnitude) * sky.compute_completeness(s.l, s.b, s.magnitude)
            for s, magnitude in zip(pair, absolute, strict=True)
        ]
        decline = height.compute_decline(*map(estimate_height, pair))
        decline += _LUMINOSITY_SLOPE_ERROR * abs(absolute[1] - absolute[0])
        if radius and sun_radius:
            start, end = (estimate_radius(s, sun_radius) for s in pair)
            decline += radius.compute_decline(start, end) + abs(end - start) / _MIN_RADIAL_SCALE
            decline += 2 * np.maximum(inner_radius - end, 0) / inner_scale
        decline += _bound_noise_decline(window, images, sample.catalogue.parallax_systematic)
        ratio = _divide_or_zero(density[1], density[0]) * np.exp(-decline)
        return np.where(
            evaluate_selection(sample.selection, sky, dust, images, sun_radius), ratio, 0.0
        )

    coordinates = list_coordinates(dust, sun_radius)
    if not measurement.is_parallax:  # ϖ/σ then has an edge wherever the errors have one
        coordinates = [each for each in coordinates if each.name != "parallax/error"]
    edges = find_edges(stars, coordinates, bound_density_ratio)
    if not edges:
        return
    changes, remaining = _derive_selection_changes(sample.selection, edges)
    advice = [_format_changes(sample, changes)] if changes else []
    if "min_parallax_over_error" in changes and not sample.selection.parallax_errors:
        advice.append(
            "give selection.parallax_errors if the file has too few near stars to show the errors "
            "that this cut removed"
        )
    if any(edge.coordinate.is_angle for edge in remaining):
        advice.append(
            "give a HEALPix mask of the sky that the file covers as selection.completeness"
        )
    if names := sorted({e.coordinate.name for e in remaining if not e.coordinate.is_angle}):
        advice.append(
            f"since no key describes this cut in {' or '.join(names)}, give the stars before it, "
            "or narrow selection.parallax until it removes none, or set "
            f'{"" if sun_radius else "selection.effective_area or "}selection.kind = "velocities"'
        )
    raise _make_error(sample, edges, "[selection]", ", and ".join(advice))


def check_area_coverage(sample: SampleSettings, catalogue: Catalogue, area: Array) -> None:
    """Raise `InputError` if the stars' heights end inside `area`: rows z (pc) and A."""
    stars = _get_observables(catalogue)
    height = _LogDensityBound(estimate_height(stars))

    def bound_density_ratio(window: ObservedStars, images: ObservedStars) -> Array:
        start, end = estimate_height(window), estimate_height(images)
        # The table is against true height, so errors smooth an edge in observed height.
        error = np.hypot(window.parallax_error, sample.catalogue.parallax_systematic)
        relative = np.maximum(_TABLE_BLUR * error * estimate_distance(window), _TABLE_RESOLUTION)
        beyond = end + np.copysign(relative * start, end - start)
        values = [np.interp(z, area[0], area[1], 0, 0) for z in (start, end, beyond)]
        ratio = _divide_or_zero(np.minimum(values[1], values[2]), values[0])
        return ratio * np.exp(-height.compute_decline(start, end))

    # A cut in distance makes the density in height fall linearly.
    edges = find_edges(stars, [HEIGHT], bound_density_ratio, LINEAR_EDGE)
    if not edges:
        return
    advice = "give the effective area of the stars in this file, or the file that the table is for"
    if len(edges) == 1 and edges[0].limit == 0:
        latitude = sorted([0.0, -90.0 * edges[0].direction])
        advice = _format_changes(sample, {"latitude": latitude})
    raise _make_error(sample, edges, "selection.effective_area", advice)


class _LogDensityBound:
    """Bounds |d ln ν / dx| by that of a Gaussian as narrow as the core of the stars' values of x.

    Cuts and dust narrow the observed distribution, which only makes the bound more conservative.
    """

    def __init__(self, values: Array) -> None:
        self.centre = float(np.median(values))
        self.width = max(1.4826 * float(np.median(abs(values - self.centre))), 1e-9)

    def compute_decline(self, start: Array, end: Array) -> Array:
        """Return the largest decrease of ln ν between `start` and `end`."""
        deviation = np.maximum(abs(start - self.centre), abs(end - self.centre)) / self.width
        return (1 + np.minimum(deviation, _MAX_DEVIATION)) * abs(end - start) / self.width


def _estimate_inner_edge(catalogue: Catalogue, sun_radius: float | None) -> tuple[float, float]:
    """Return the smallest Galactocentric radius and the epicycle amplitude there (kpc).

    A disc that is tapered in angular momentum has a real inner edge, as sharp as that amplitude.
    Differences between neighbours in longitude remove the rotation from the velocities.
    """
    if sun_radius is None or len(catalogue) < 2:
        return 0.0, math.inf
    stars = _get_observables(catalogue)
    radius = estimate_radius(stars, sun_radius)
    inner = np.argsort(radius)[:_INNER_STAR_COUNT]
    inner = inner[np.argsort(stars.l[inner])]
    velocity = KMS_PER_MASYR_KPC * (catalogue.proper_motion[:, 0] * estimate_distance(stars))[inner]
    dispersion = 1.4826 * float(np.median(abs(np.diff(velocity)))) / math.sqrt(2)
    return float(radius.min()), max(dispersion / _EPICYCLE_FREQUENCY, 1e-9)


def _bound_noise_decline(window: ObservedStars, images: ObservedStars, systematic: float) -> Array:
    """Return the decrease of ln density along the Gaussian tail of noise-dominated parallaxes."""
    error = np.hypot(window.parallax_error, systematic)
    smaller = np.minimum(window.parallax, images.parallax) / error
    decline = (1 + np.maximum(-smaller, 0)) * abs(images.parallax - window.parallax) / error
    return decline * (smaller < _MIN_PARALLAX_OVER_ERROR)


def _get_observables(stars: Catalogue) -> ObservedStars:
    return ObservedStars(stars.l, stars.b, stars.parallax, stars.parallax_error, stars.magnitude)


def _divide_or_zero(numerator: Array, denominator: Array) -> Array:
    return np.divide(numerator, denominator, out=np.zeros(len(numerator)), where=denominator > 0)


def _derive_selection_changes(
    selection: SelectionSettings, edges: list[Edge]
) -> tuple[SelectionChanges, list[Edge]]:
    """Return the keys that describe `edges`, and the edges that no key describes."""
    changes: SelectionChanges = {}
    intervals: dict[str, list[float]] = {}
    remaining = []
    for edge in edges:
        name, is_outermost = edge.coordinate.name, math.isinf(edge.opposite)
        side = int(edge.direction > 0)
        scalar_key = _SCALAR_KEYS.get((name, edge.direction))
        if name == "parallax/error" and edge.limit <= 0:
            scalar_key = None
        if is_outermost and scalar_key:
            changes[scalar_key] = edge.limit
        elif is_outermost and name in _INTERVAL_KEYS:
            key, unbounded = _INTERVAL_KEYS[name]
            intervals.setdefault(key, list(getattr(selection, key) or unbounded))[side] = edge.limit
        elif name == "longitude" and _extends_longitude_cut(
            edge, intervals.get("longitude") or selection.longitude
        ):
            # Unless it is an edge too, the gap's other end is rounded into the gap.
            opposite = edge.direction * (math.ceil(100 * edge.direction * edge.opposite) - 1) / 100
            default = list(selection.longitude or [round(opposite % 360, 2)] * 2)
            intervals.setdefault("longitude", default)[side] = edge.limit
        else:
            remaining.append(edge)
    return changes | intervals, remaining


def _extends_longitude_cut(edge: Edge, limits: tuple[float, float] | list[float] | None) -> bool:
    """Whether the gap at `edge` overlaps the longitudes that `limits` exclude."""
    if limits is None or (limits[1] - limits[0]) % 360 == 0:
        return True
    width = abs(edge.opposite - edge.limit)
    return any(edge.direction * (limit - edge.limit) % 360 <= width for limit in limits)


def _format_changes(sample: SampleSettings, changes: SelectionChanges) -> str:
    def format_value(value: float | list[float]) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(format_value, value))}]"
        return f"{value:.10g}"

    keys = " and ".join(f"selection.{key} = {format_value(v)}" for key, v in changes.items())
    return f"set {keys}" + (f' for sample "{sample.name}"' if sample.name else "")


def _make_error(sample: SampleSettings, edges: list[Edge], source: str, advice: str) -> InputError:
    regions = " or ".join(
        f"{edge.coordinate.name} {'just ' * math.isfinite(edge.opposite)}"
        f"{'above' if edge.direction > 0 else 'below'} {edge.limit:.10g}{edge.coordinate.unit}"
        for edge in sorted(edges, key=lambda edge: (edge.coordinate.name, edge.limit))
    )
    return InputError(
        f"{sample.catalogue.path}: no star has {regions}, where {source} predicts many; the file "
        f"has an undeclared cut, which would bias the fit; {advice}"
    )
