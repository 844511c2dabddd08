"""A model's likelihood on one shard of the stars, and the data that it is built from.

    ln L(Ψ) = Σ_stars ln ∫ dψ p(data | ψ) f(ψ | Ψ)  −  N ln N̄(Ψ)

Stars are stored in padded blocks of `BLOCK_SIZE`, fixed by their global index. A block's result at
a point must not depend on other blocks or points: this makes the draws independent of rank count.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, Self, runtime_checkable

import numpy as np

from mpidyn.interfaces.communicator import Communicator
from mpidyn.interfaces.parameter_array import ParameterLayout
from mpidyn.numerics.arrays import Array, Arrays

BLOCK_SIZE = 256

PartialSumFunction = Callable[[Array], Array]  # from points to partial sums


class CutCount(NamedTuple):
    """The count of stars that remain after a cut."""

    name: str
    stars: int


class StarQuantity(NamedTuple):
    """The posterior mean and standard deviation of one quantity, for every star."""

    unit: str
    mean: Array
    spread: Array | None = None  # None for a residual or a probability

    @classmethod
    def from_moments(cls, unit: str, mean: Array, mean_square: Array) -> Self:
        return cls(unit, mean, np.sqrt(np.maximum(mean_square - mean**2, 0.0)))


class Shard(NamedTuple):
    """One rank's part of the prepared arrays."""

    blocks: range  # global indices of its star blocks
    stars: Arrays  # the first axis indexes those blocks
    shared: Arrays  # the same on every rank
    layout: ParameterLayout = ParameterLayout({})  # of a point; set for `build_likelihood`


@dataclass(frozen=True)
class PreparedData:
    """A catalogue and its selection, reduced once to the plain arrays that a fit needs."""

    stars: Arrays  # the first axis indexes blocks; ranges of equal length have similar cost
    shared: Arrays
    row_index: Array  # (block, BLOCK_SIZE): an index into `identifier`, or -1 for padding
    identifier: Array  # of the stars fitted, in catalogue order
    cuts: tuple[CutCount, ...]
    notes: tuple[str, ...] = ()  # messages for the user, one sentence each

    @classmethod
    def from_columns(
        cls,
        columns: Arrays,
        identifier: Array,
        cuts: tuple[CutCount, ...],
        notes: tuple[str, ...] = (),
    ) -> Self:
        """Reshape each array (star, ...) to (block, BLOCK_SIZE, ...), and add the array `weight`.

        The last block is padded with copies of the last star, whose `weight` is 0 instead of 1.
        """
        star_count = len(identifier)
        padding = np.full(-star_count % BLOCK_SIZE, -1)
        row_index = np.append(np.arange(star_count), padding).reshape(-1, BLOCK_SIZE)
        stars = {name: np.asarray(values)[row_index] for name, values in columns.items()}
        stars["weight"] = (row_index >= 0) * 1.0
        return cls(stars, {}, row_index, identifier, cuts, notes)

    def get_shard(self, blocks: range) -> Shard:
        stars = {name: array[blocks.start : blocks.stop] for name, array in self.stars.items()}
        return Shard(blocks, stars, self.shared)


class QuadratureSpec(NamedTuple):
    """Selects a model's quadrature. The engine changes it only during warm-up."""

    level: int = 0  # each level is substantially more accurate than the one before
    pivot: tuple[float, ...] | None = None  # the point that nodes are placed for, once known


class RaggedArray(NamedTuple):
    """Rows that belong to star blocks, when blocks have different numbers of them."""

    counts: Array  # (blocks,)
    rows: Array  # (counts.sum(), ...)


@dataclass(frozen=True)
class QuadratureTables:
    """The expensive part of the setup for one `QuadratureSpec`. The engine caches it on disk."""

    stars: dict[str, RaggedArray] = field(default_factory=dict)
    shared: Arrays = field(default_factory=dict)


@runtime_checkable
class ShardLikelihood(Protocol):
    """The likelihood of one shard. A point is a row of all parameters, fixed ones included.

    Partial sums have the shape (parts, points, sums). A part is one of this rank's star blocks or
    normalisation blocks, and is zero in the sums that are not its own. The engine adds the parts.
    """

    def compute_partial_sums(self, points: Array) -> Array:
        """Return the partial sums with each star's true values integrated out."""

    def compute_log_likelihood(self, totals: Array) -> Array:
        """Return ln L (points, samples) of each sample of stars, from `totals` (points, sums)."""


@runtime_checkable
class SupportsLatentUpdates(ShardLikelihood, Protocol):
    """A likelihood that can sample each star's true values, as `gibbs` requires."""

    def initialize_latents(self, point: Array) -> Array:
        """Return a chain's initial true values of every star: (blocks, values, BLOCK_SIZE)."""

    def update_latents(self, latent: Array, point: Array, key: int) -> Array:
        """Return the true values after a Metropolis update of each star, given the population.

        Its random numbers are a function of `key` and the star's global index only.
        """

    def condition_on_latents(self, latent: Array) -> PartialSumFunction:
        """Return the partial sums as a function of points, with the true values at `latent`."""


@runtime_checkable
class SupportsLatentDraws(SupportsLatentUpdates, Protocol):
    """A likelihood with exact draws of the true values, so that `gibbs` may integrate them out."""

    def draw_latents(self, point: Array, key: int) -> Array:
        """Draw the true values from their distribution given the population at `point`.

        `condition_on_latents`, summed over them, must give the L of `compute_partial_sums`.
        """


@runtime_checkable
class SupportsStarResults(ShardLikelihood, Protocol):
    """A likelihood that supplies the columns of stars.fits."""

    def compute_star_quantities(self, points: Array) -> Mapping[str, StarQuantity]:
        """Return arrays (block, BLOCK_SIZE), averaged over the posterior draws `points`.

        Every rank returns the same names, even if it has no block.
        """


@runtime_checkable
class SupportsGradient(ShardLikelihood, Protocol):
    """A likelihood with an analytic gradient, as `nuts` requires."""

    def compute_partial_gradients(self, points: Array, totals: Array) -> Array:
        """Return each part's share of the gradient of ln L: (part, point, parameter).

        `totals` are the sums of `compute_partial_sums(points)` over all parts and ranks.
        """


@runtime_checkable
class SupportsRefinement(Protocol):
    """The class of a likelihood whose integrals are by quadrature, which every fit then checks."""

    level_count: int  # `QuadratureSpec.level` is from 0 to level_count - 1
    uses_pivot: bool  # whether the nodes depend on `QuadratureSpec.pivot`

    def build_tables(
        self, shard: Shard, quadrature: QuadratureSpec, communicator: Communicator, /
    ) -> QuadratureTables:
        """A static method that computes the nodes. Collective, and a pure function."""
