"""Each star's results for stars.fits, computed on its own rank at draws of the posterior."""

import numpy as np

from mpidyn.inference.posterior import Posterior
from mpidyn.interfaces.likelihood import QuadratureSpec, StarQuantity, SupportsStarResults
from mpidyn.interfaces.result import StarPosteriors
from mpidyn.interfaces.sampler import Draws
from mpidyn.numerics.arrays import Array
from mpidyn.pipeline.fit_session import FitSession

# With N stars and d parameters, n draws leave an error of about √(d / nN) of a star's spread.
_STAR_DRAW_PRODUCT, _MIN_DRAW_COUNT, _MAX_DRAW_COUNT = 50_000, 4, 64


def compute_star_results(
    session: FitSession, posterior: Posterior, quadrature: QuadratureSpec, draws: Draws
) -> StarPosteriors | None:
    """Return the results on the root rank, if the model has any. Collective."""
    communicator, summary = session.job.communicator, session.setup.summary
    posterior.set_quadrature(quadrature)
    if not isinstance(posterior.likelihood, SupportsStarResults):
        return None
    star_count = len(summary.identifier) if summary else 0
    free = communicator.run_on_root(lambda: select_draws(draws, star_count))
    quantities = posterior.likelihood.compute_star_quantities(
        posterior.space.expand_free_values(free)
    )

    def gather_stars(blocks: Array) -> Array:
        gathered = communicator.gather_rows(blocks)
        if summary is None or gathered is None:
            return blocks
        return convert_to_catalogue_order(gathered, summary.row_index)

    ordered = {
        name: StarQuantity(
            unit, gather_stars(mean), None if spread is None else gather_stars(spread)
        )
        for name, (unit, mean, spread) in quantities.items()
    }
    return StarPosteriors(summary.identifier, ordered) if summary else None


def select_draws(draws: Draws, star_count: int) -> Array:
    """Return evenly spaced draws (draw, free) from all chains."""
    chain_count, draw_count = draws.points.shape[:2]
    count = min(max(_STAR_DRAW_PRODUCT // star_count, _MIN_DRAW_COUNT), _MAX_DRAW_COUNT)
    indices = (2 * np.arange(count) + 1) * chain_count * draw_count // (2 * count)
    return draws.points[np.divmod(indices, draw_count)]


def convert_to_catalogue_order(blocks: Array, row_index: Array) -> Array:
    """Convert (block, BLOCK_SIZE) to (star,), without the padding."""
    is_star = row_index >= 0
    values = np.empty(is_star.sum())
    values[row_index[is_star]] = blocks[is_star]
    return values
