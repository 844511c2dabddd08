"""The free parameters as a function of an unconstrained vector, for gradient-based samplers.

It has two stages: an interval bijection from u to latent values, and each joint prior's map from
its latents to its array. Every other parameter equals its latent value.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from mpidyn.interfaces.parameter_space import ParameterSpace
from mpidyn.interfaces.prior_gradient import add_to_column, differentiate_scalar_factors
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.bijections import IntervalMap
from mpidyn.numerics.joint_priors import Ordered
from mpidyn.numerics.priors import tabulate_priors


class Image(NamedTuple):
    """The result of `UnconstrainedSpace.compute_image`."""

    values: Array  # of the free parameters
    log_prior: Array  # (point,): ln prior + ln |Jacobian|, up to a constant
    interval_image: Array  # its first entry holds the latents
    latent_gradient: Array  # of the latents' ln density


@dataclass(frozen=True)
class UnconstrainedSpace:
    """A bijection from u in Rⁿ to the prior's support. Arrays are (point, free)."""

    space: ParameterSpace
    intervals: IntervalMap
    latent_priors: Array  # from `tabulate_priors`

    @classmethod
    def from_space(cls, space: ParameterSpace) -> Self:
        priors, chains = [p.prior for p in space.free], [*space.order_constraints]
        for array, prior, columns in space.joint_blocks:
            priors[columns] = [prior.latent_prior] * len(priors[columns])
            if isinstance(prior, Ordered):
                chains.append(tuple(array.element_names))
        intervals, index = IntervalMap.from_priors(priors), space.free_index
        (low, high, *_), depth = intervals.table.T, np.zeros(len(priors))
        for names in chains:
            for a, b in reversed(list(pairwise(names))):
                limit = high[index[b]] if b in index else space.fixed[b]
                if a in index and limit < np.inf:  # leave a representable value for `b`
                    high[index[a]] = min(high[index[a]], np.nextafter(limit, -np.inf))
            for position, (a, b) in enumerate(pairwise(names), 1):
                if b in index:
                    depth[index[b]], intervals.previous[index[b]] = position, index.get(a, -1)
                    low[index[b]] = max(low[index[b]], space.fixed.get(a, -np.inf))
        intervals = intervals._replace(order=np.argsort(depth, kind="stable"))
        return cls(space, intervals, tabulate_priors(priors))

    def compute_image(self, u: Array) -> Image:
        space, image = self.space, self.intervals.compute_image(u)
        values = latents = image[0]
        log_prior, gradient = differentiate_scalar_factors(space, self.latent_priors, latents)
        log_prior += image[1].sum(axis=1)
        if space.joint_blocks:
            values = latents.copy()
        for _, prior, columns in space.joint_blocks:
            arguments = latents[:, columns], space.get_column(latents, prior.scale)[:, None]
            values[:, columns] = prior.compute_values(*arguments)
            latent_log_density, gradients = prior.compute_latent_log_density(*arguments)
            log_prior += latent_log_density
            gradient[:, columns] += gradients.elements
            add_to_column(space, gradient, prior.scale, gradients.scale)
        return Image(values, log_prior, image, gradient)

    def pull_back_posterior_gradient(self, image: Image, gradient: Array) -> Array:
        """Return the gradient in u of ln L + `image.log_prior`, from that of ln L in the values."""
        gradient = self._pull_back_to_latents(image, gradient) + image.latent_gradient
        return self.intervals.pull_back_gradient(image.interval_image, gradient, True)

    def constrain_values(self, u: Array) -> Array:
        return self.compute_image(u).values

    def unconstrain_values(self, free: Array) -> Array:
        latents = np.array(free, dtype=float)
        for _, prior, columns in self.space.joint_blocks:
            scale = self.space.get_column(free, prior.scale)[:, None]
            latents[:, columns] = prior.compute_latents(free[:, columns], scale)
        return self.intervals.compute_preimage(latents)

    def compute_log_prior_and_gradient(self, u: Array) -> tuple[Array, Array]:
        """Return `Image.log_prior`, and its gradient in `u`."""
        image = self.compute_image(u)
        return image.log_prior, self.pull_back_posterior_gradient(image, np.zeros(u.shape))

    def pull_back_gradient(self, u: Array, gradient: Array) -> Array:
        """Convert a `gradient` at `constrain_values(u)` to the gradient in `u`."""
        image = self.compute_image(u)
        gradient = self._pull_back_to_latents(image, gradient)
        return self.intervals.pull_back_gradient(image.interval_image, gradient, False)

    def _pull_back_to_latents(self, image: Image, gradient: Array) -> Array:
        latents, result = image.interval_image[0], gradient.copy()
        for _, prior, columns in self.space.joint_blocks:
            scale = self.space.get_column(latents, prior.scale)[:, None]
            gradients = prior.pull_back_gradient(latents[:, columns], scale, gradient[:, columns])
            result[:, columns] = gradients.elements
            add_to_column(self.space, result, prior.scale, gradients.scale)
        return result
