"""Reduces the settings and the catalogue to the arrays of a disc fit. Runs on the root rank."""

import math

import numpy as np

from mpidyn.catalogue.star_catalogue import Catalogue
from mpidyn.disc.cells import R_CENTRES, Z_CENTRES
from mpidyn.disc.df import REFERENCE_JV
from mpidyn.disc.galaxy import MAX_DISTANCE, Galaxy
from mpidyn.disc.kinematics import CELL_COUNT, Star
from mpidyn.disc.options import LikelihoodOptions
from mpidyn.disc.outliers import compute_outlier_log_density, integrate_outliers
from mpidyn.disc.preparation import star_table
from mpidyn.disc.preparation.selection_volume import SelectionVolumeIntegrator
from mpidyn.disc.preparation.star_table import StarEstimates
from mpidyn.disc.quadrature.packed_integrals import BASE_FIELD_COUNT
from mpidyn.disc.settings import DiscSettings
from mpidyn.disc.sun import describe_sun_velocity, validate_sun_velocity
from mpidyn.errors import InputError
from mpidyn.interfaces.likelihood import BLOCK_SIZE, CutCount, PreparedData
from mpidyn.numerics.arrays import Array, Arrays
from mpidyn.selection.convolved_luminosity import ConvolvedLuminosityFunction
from mpidyn.selection.error_distribution import estimate_parallax_errors
from mpidyn.selection.luminosity import load_luminosity
from mpidyn.selection.sample import check_distance_errors, select_sample
from mpidyn.selection.undeclared_cuts.validation import check_undeclared_cuts

_MAX_EXCLUDED_FRACTION, _TOLERATED_COUNT = 0.02, 3
_MAX_UNBOUND_FRACTION = 0.05  # with outliers.allow; more indicates wrong units
_MAX_SPEED = 0.95  # of the escape speed
_MAX_LISTED_COUNT = 10
_NODE_BYTES = 1600  # per star: the first quadrature level, and the finer one that checks it
_CHAIN_BYTES = 80  # per star: the drawn node, its packed copy, and its outlier term
_SET_UP_BYTES = 80e6  # while P_S is tabulated
_DENSITY_BYTES, _MAX_DENSITY_BYTES = 1e4, 200e6  # of the nodes for ρ: per star, and in total


def prepare_data(settings: DiscSettings) -> PreparedData:
    validate_sun_velocity(settings)
    galaxy = Galaxy.from_settings(settings)
    selected = select_sample(settings, galaxy.sun.radius)
    stars, has_selection = selected.catalogue, settings.selection.kind == "full"
    check_distance_errors(settings, stars)
    rows = star_table.build_star_rows(stars, settings.velocities.radial)
    if has_selection:
        function = load_luminosity(settings.selection.luminosity, stars.band, "ob")
        convolved = ConvolvedLuminosityFunction.from_luminosity(function, selected.dust.scatter)
        luminosity = star_table.compute_luminosity_factors(stars, rows, selected.dust, convolved)
    else:
        luminosity = np.ones((len(stars), CELL_COUNT), np.float32)

    estimates = star_table.estimate_stars(galaxy, rows, luminosity)
    kept, cuts, notes = _exclude_stars(settings, stars, estimates)
    stars, rows, luminosity = stars.take_rows(kept), rows[kept], luminosity[kept]
    estimates = StarEstimates(*(values[kept] for values in estimates))
    selected = selected._replace(catalogue=stars)
    notes.append(describe_sun_velocity(settings))
    if settings.velocities.radial and not np.isfinite(estimates.rv_offset).any():
        raise InputError(
            f"{settings.catalogue.path}: velocities.radial is true, but no star has a "
            "radial_velocity with its error; map them under [catalogue.columns], or unset it"
        )

    outliers = settings.outliers
    flags = has_selection, settings.velocities.radial, outliers.allow
    options = LikelihoodOptions(len(stars), *flags, outliers.dispersion)
    shared = galaxy.to_arrays() | options.to_arrays()
    shared["guess"] = _estimate_initial_pivot(options, estimates)
    if has_selection:
        check_undeclared_cuts(settings, selected, function, galaxy.sun.radius)
        errors = estimate_parallax_errors(settings, stars, galaxy.sun.radius)
        integrator = SelectionVolumeIntegrator(settings, selected, galaxy, convolved, errors)
        shared["volumes"], warnings = integrator.integrate_volumes()
        notes += warnings
    else:
        shared["extent"] = _compute_extent(galaxy, stars, rows)

    columns = {"stars": rows, "luminosity": luminosity, "weight": np.ones(len(stars))}
    columns |= _build_outlier_columns(galaxy, options, rows, luminosity, shared)
    slots = _assign_slots(stars, estimates)
    blocks = {name: _pad_blocks(values, slots) for name, values in columns.items()}
    all_cuts, all_notes = (*selected.cuts, *cuts), (*selected.notes, *notes)
    return PreparedData(blocks, shared, slots, stars.identifier, all_cuts, all_notes)


def estimate_rank_memory(prepared: PreparedData, rank_count: int, chain_count: int) -> int:
    """Return the bytes in one rank's arrays, including the latent values of `gibbs`."""
    slot_count = math.ceil(len(prepared.row_index) / rank_count) * BLOCK_SIZE
    star_bytes = sum(array[:1].nbytes for array in prepared.stars.values()) / BLOCK_SIZE
    shared = sum(array.nbytes for array in prepared.shared.values())
    options = LikelihoodOptions.from_arrays(prepared.shared)
    star_bytes += _NODE_BYTES * (1 + 2 / BASE_FIELD_COUNT * options.has_rv)
    star_bytes += _CHAIN_BYTES * chain_count
    if not options.has_selection:
        shared += int(min(_DENSITY_BYTES * options.star_count, _MAX_DENSITY_BYTES))
    return int(slot_count * star_bytes + shared + _SET_UP_BYTES)


def _exclude_stars(
    settings: DiscSettings, stars: Catalogue, estimates: StarEstimates
) -> tuple[Array, list[CutCount], list[str]]:
    """Exclude zero-likelihood stars. Return the mask of the others, the cut counts and notes."""
    has_selection, allow_outliers = settings.selection.kind == "full", settings.outliers.allow
    unbound = estimates.min_speed > _MAX_SPEED
    max_unbound_count = max(_MAX_UNBOUND_FRACTION * len(stars), _TOLERATED_COUNT)
    if allow_outliers and np.count_nonzero(unbound) <= max_unbound_count:
        unbound = np.zeros(len(stars), bool)  # the outlier component explains them
    if has_selection:
        reason = "are outside the luminosity function at every distance that their parallaxes allow"
        remedy = 'check selection.luminosity and [dust], or fit selection.kind = "velocities"'
    else:
        reason = f"are further than {MAX_DISTANCE:g} kpc"
        remedy = "check the unit of the parallaxes"
    speed_remedy = "check the units of the motions, [sun] and [potential]"
    speed_remedy += "" if allow_outliers else ", or set outliers.allow = true"
    reasons = [
        ("luminosity" if has_selection else "distance", ~estimates.visible, reason, remedy),
        ("velocity", unbound, "move too fast to be bound to the Galaxy", speed_remedy),
    ]
    kept, cuts, notes = np.ones(len(stars), bool), [], []
    for name, excluded, reason, remedy in reasons:
        count = int(np.count_nonzero(excluded))
        if not count:
            continue
        names = ", ".join(map(str, stars.identifier[excluded][:_MAX_LISTED_COUNT]))
        names += ", …" * (count > _MAX_LISTED_COUNT)
        kept &= ~excluded
        if count > max(_MAX_EXCLUDED_FRACTION * len(stars), _TOLERATED_COUNT) or not kept.any():
            raise InputError(
                f"{settings.catalogue.path}: {count:,} of {len(stars):,} stars {reason} "
                f"({names}); {remedy}"
            )
        cuts.append(CutCount(f"with a {name} that the model allows", int(np.count_nonzero(kept))))
        notes.append(f"Excluded {count:,} of the stars, which {reason}: {names}.")
    return kept, cuts, notes


def _estimate_initial_pivot(options: LikelihoodOptions, estimates: StarEstimates) -> Array:
    """Estimate the initial pivot from the stars' median actions, with a negligible taper.

    The minimum Jr along a line of sight is a χ² of one degree of freedom, and Jz of two.
    """
    jr0 = np.clip(np.median(estimates.jr) / 0.227, 0.1, 500)
    jz0 = np.clip(np.median(estimates.jz) / 0.693, 0.01, 200)
    point = [jr0, jz0, math.log(REFERENCE_JV / 2), 0.0, 0.0, math.log(300), math.log(25)]
    if options.has_rv:
        offset = np.nanmedian(estimates.rv_offset)
        point += [offset, max(float(np.nanmedian(np.abs(estimates.rv_offset - offset))), 1.0)]
    return np.array(point)


def _compute_extent(galaxy: Galaxy, stars: Catalogue, rows: Array) -> Array:
    """Return the minimum and maximum R, and the maximum |z|, of any star's parallax cells."""
    star, ends = Star(*rows.T), []
    for fraction in np.linspace(0, 1, 9):
        distance = 1 / np.asarray(star.first_edge + star.cell_width * CELL_COUNT * fraction)
        R, z, _, _ = galaxy.to_positions(stars.l, stars.b, distance)
        ends.append([-R.min(), R.max(), np.abs(z).max()])
    inner, outer, height = np.max(ends, axis=0)
    return np.array([max(-inner, 0.2), outer, height])


def _build_outlier_columns(
    galaxy: Galaxy, options: LikelihoodOptions, rows: Array, luminosity: Array, shared: Arrays
) -> Arrays:
    """Each star's normalised ln likelihood as an outlier."""
    integrals = np.zeros((2, len(rows)))
    if options.has_outliers:
        integrate_outliers(rows, luminosity, galaxy.sun, options.dispersion, integrals)
        if options.has_selection:
            density = np.exp(compute_outlier_log_density(R_CENTRES[:, None], Z_CENTRES))
            integrals[1] = np.log(np.sum(shared["volumes"] * density))
    return {"outlier": integrals[0] - integrals[1]}


def _assign_slots(stars: Catalogue, estimates: StarEstimates) -> Array:
    """Group stars with similar node counts into blocks, and shuffle those to balance the load."""
    relative_error = np.sqrt(stars.covariance[:, 0, 0]) / np.maximum(stars.parallax, 1e-6)
    order = np.lexsort((relative_error, np.rint(estimates.R)))
    slots = np.append(order, np.full(-len(order) % BLOCK_SIZE, -1)).reshape(-1, BLOCK_SIZE)
    golden = (np.arange(len(slots)) * (math.sqrt(5) - 1) / 2) % 1
    return slots[np.argsort(golden)]


def _pad_blocks(values: Array, slots: Array) -> Array:
    blocks = values[slots]
    blocks[slots < 0] = 0
    return blocks
