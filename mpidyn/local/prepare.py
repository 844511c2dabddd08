"""Convert the settings and catalogues to the arrays of a fit."""

from typing import NamedTuple

import numpy as np

from mpidyn.catalogue.duplicates import check_disjoint
from mpidyn.errors import InputError
from mpidyn.interfaces.likelihood import BLOCK_SIZE, CutCount, PreparedData
from mpidyn.local.normalisation.area_table import check_table_cuts, read_area_table
from mpidyn.local.normalisation.effective_area import GOLDEN_FRACTION, EffectiveAreaIntegrator
from mpidyn.local.quadrature.nodes import count_node_rows
from mpidyn.local.settings import LocalSample, LocalSettings
from mpidyn.local.stars import packing
from mpidyn.local.stars.horizontal_velocities import fit_mixture, load_mixture
from mpidyn.numerics.arrays import Array, Arrays
from mpidyn.selection.convolved_luminosity import CELL_COUNT, ConvolvedLuminosityFunction
from mpidyn.selection.dust.extinction import Dust
from mpidyn.selection.error_distribution import estimate_parallax_errors
from mpidyn.selection.luminosity import load_luminosity
from mpidyn.selection.sample import SelectedSample, check_distance_errors, select_sample
from mpidyn.selection.undeclared_cuts.validation import check_area_coverage, check_undeclared_cuts

_MAX_INVALID_FRACTION = 0.05


class PreparedSample(NamedTuple):
    selected: SelectedSample
    blocks: Arrays
    mixture: Array
    # The defaults are for a fit of velocities only.
    area: Array | None = None
    log_luminosity: Array = np.zeros((1, CELL_COUNT))
    luminosity_axes: tuple[float, float, float] = (0, 0, 0)


def prepare_data(settings: LocalSettings) -> PreparedData:
    return combine_samples(settings, [prepare_sample(sample) for sample in settings.samples])


def prepare_sample(sample: LocalSample, selected: SelectedSample | None = None) -> PreparedSample:
    """Prepare the `selected` stars, by default all that pass the sample's cuts."""
    cuts, horizontal = sample.selection, sample.velocities.horizontal
    if cuts.kind == "full" and cuts.effective_area:
        check_table_cuts(cuts)
    selected = selected or select_sample(sample)
    check_distance_errors(sample, selected.catalogue)
    stars, dust = selected.catalogue, selected.dust if cuts.kind == "full" else Dust()
    luminosity = load_luminosity(cuts.luminosity, stars.band) if cuts.kind == "full" else None
    mixture = fit_mixture(stars) if horizontal is None else load_mixture(horizontal)

    ranges = packing.find_parallax_ranges(stars, luminosity, dust)
    selected, kept = _exclude_invalid_stars(sample, selected, ranges.is_valid)
    stars, ranges = selected.catalogue, packing.ParallaxRanges(*(a[kept] for a in ranges))
    blocks = packing.pack_stars(stars, ranges, sample.velocities, mixture, dust)
    if luminosity is None:
        return PreparedSample(selected, blocks, mixture)

    if cuts.effective_area:
        area = read_area_table(cuts.effective_area, cuts)
        check_area_coverage(sample, stars, area)
    else:
        check_undeclared_cuts(sample, selected, luminosity)
        errors = estimate_parallax_errors(sample, stars), sample.catalogue.parallax_systematic
        area = EffectiveAreaIntegrator(selected.sky, luminosity, *errors).compute_area()
    extinction = float(blocks["extinction"].max(initial=0))
    table = ConvolvedLuminosityFunction.from_luminosity(luminosity, dust.scatter, extinction)
    axes = table.first_edge, table.cells_per_magnitude, table.row_scale
    return PreparedSample(selected, blocks, mixture, area, np.log(table.density), axes)


def combine_samples(settings: LocalSettings, parts: list[PreparedSample]) -> PreparedData:
    catalogues = {
        s.name: p.selected.catalogue for s, p in zip(settings.samples, parts, strict=True)
    }
    check_disjoint(catalogues)
    shared = {
        "layers": np.array(settings.potential.layers, float),
        # Each sample's N in −N ln N̄.
        "normalised_counts": np.array(
            [len(p.selected.catalogue) * (p.area is not None) for p in parts]
        ),
        "horizontal": _stack_padded([part.mixture for part in parts]),
        "log_luminosity": _stack_padded([part.log_luminosity for part in parts]),
        "luminosity_axes": np.array([part.luminosity_axes for part in parts], np.float32),
        "measurement_power": np.array([p.selected.catalogue.measurement.power for p in parts]),
        **{f"area_{i}": part.area for i, part in enumerate(parts) if part.area is not None},
    }
    cuts, notes = [], []
    for name, part in zip(catalogues, parts, strict=True):
        prefix = f"{name}: " if len(parts) > 1 else ""
        cuts += [CutCount(prefix + label, star_count) for label, star_count in part.selected.cuts]
        notes += [prefix + note for note in part.selected.notes]
    identifier = np.concatenate([catalogue.identifier for catalogue in catalogues.values()])
    if len(parts) > 1:
        cuts.append(CutCount("all samples", len(identifier)))
    stars = _interleave_blocks(parts)
    row_index = stars.pop("row_index")
    return PreparedData(stars, shared, row_index, identifier, tuple(cuts), tuple(notes))


def _exclude_invalid_stars(
    sample: LocalSample, selected: SelectedSample, kept: Array
) -> tuple[SelectedSample, Array]:
    """Exclude and count stars of zero likelihood or no information. Also return the final mask."""
    stars, path, notes = selected.catalogue, sample.catalogue.path, selected.notes
    if sample.selection.kind == "velocities":
        name = f"with a used velocity and parallax / total error > {packing.MAX_RESIDUAL:g}"
        kept = kept & packing.has_velocity(stars, sample.velocities)
        if not kept.any():
            raise InputError(f"{path}: no star is left {name}; check [velocities] and the cuts")
    else:
        name = "within the luminosity function"
        problem = (
            f"{np.count_nonzero(~kept):,} of {len(stars):,} stars have no distance that fits both "
            "their parallax and the luminosity function"
        )
        if np.mean(~kept) > _MAX_INVALID_FRACTION:
            raise InputError(
                f"{path}: {problem}; give a wider selection.luminosity or a narrower "
                "selection.absolute_magnitude, and check the magnitude column"
            )
        notes = (*notes, f"{problem}, and are excluded.")
    if not kept.all():
        cuts = (*selected.cuts, CutCount(name, int(kept.sum())))
        selected = selected._replace(catalogue=stars.take_rows(kept), cuts=cuts, notes=notes)
    return selected, kept


def _interleave_blocks(parts: list[PreparedSample]) -> Arrays:
    """Concatenate the samples' blocks, in an order that gives any range of them a similar cost."""
    knot_count = max(part.blocks["extinction"].shape[1] for part in parts)
    samples, offset = [], 0
    for i, part in enumerate(parts):
        arrays, index = dict(part.blocks), part.blocks["row_index"]
        arrays["row_index"] = np.where(index < 0, -1, index + offset)
        if arrays["extinction"].shape[1] < knot_count:
            arrays["extinction"] = np.zeros((len(index), knot_count, BLOCK_SIZE), np.float32)
        samples.append(arrays | {"sample": np.full(len(index), i)})
        offset += len(part.selected.catalogue)
    blocks = {name: np.concatenate([arrays[name] for arrays in samples]) for name in samples[0]}
    cost = blocks["node_count"] * count_node_rows(blocks["component_count"])
    order = np.argsort(cost, kind="stable")[np.argsort(np.arange(len(cost)) * GOLDEN_FRACTION % 1)]
    return {name: array[order] for name, array in blocks.items()}


def _stack_padded(tables: list[Array]) -> Array:
    row_count = max(map(len, tables))
    return np.array([np.pad(t, ((0, row_count - len(t)), (0, 0))) for t in tables], np.float32)


def estimate_rank_memory(prepared: PreparedData, rank_count: int, chain_count: int) -> int:
    """Return the bytes in one rank's arrays, while it compares two quadrature levels."""
    stars, row = prepared.stars, 4 * BLOCK_SIZE
    node = row * count_node_rows(stars["component_count"])
    is_individual = prepared.shared["normalised_counts"][stars["sample"]] == 0
    tables = ((2 * stars["node_count"] + 1) * (node + 2 * row * is_individual) + 4 * row).sum()
    # Before and after a step: two rows of state, four of double-precision moments, and scratch.
    chains = chain_count * len(node) * 2 * 12 * row
    sharded = sum(array.nbytes for array in stars.values()) + tables + node.sum() + chains
    shared = sum(array.nbytes for array in prepared.shared.values())
    return int(sharded / min(rank_count, len(node)) + shared)
