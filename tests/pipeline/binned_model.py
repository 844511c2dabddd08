"""A user's model with an array: the mean of y in each bin of x, under a random-walk prior."""

import numpy as np
from astropy.table import Table

from mpidyn.interfaces.likelihood import PreparedData
from mpidyn.interfaces.model import ModelSpec
from mpidyn.interfaces.parameter_array import ParameterArray
from mpidyn.interfaces.parameter_space import Parameter, ParameterSpace
from mpidyn.numerics.gaussian_priors import RandomWalk
from mpidyn.numerics.priors import Prior
from mpidyn.settings.common import ModelSettings


class BinnedSettings(ModelSettings):
    bin_count: int = 5


def build_parameter_space(settings):
    step = Parameter("step", "km / s", "s", Prior(0.05, 2), (0, np.inf))
    means = ParameterArray("mean", "km / s", r"\mu", RandomWalk("step", (1.0,)), settings.bin_count)
    return ParameterSpace((step,), arrays=(means,))


def prepare_data(settings):
    table = Table.read(settings.catalogue.path)
    columns = {"bin": np.asarray(table["bin"], int), "y": np.asarray(table["y"], float)}
    return PreparedData.from_columns(columns, np.arange(len(table)), ())


class BinnedLikelihood:
    """Each y has unit error."""

    def __init__(self, shard, communicator):
        self.stars, self.layout = shard.stars, shard.layout

    def _compute_residuals(self, points):
        """Return (block, point, star)."""
        means = self.layout.split_points(points)["mean"][:, self.stars["bin"].astype(int)]
        return ((self.stars["y"] - means) * self.stars["weight"]).swapaxes(0, 1)

    def compute_partial_sums(self, points):
        return -0.5 * (self._compute_residuals(points) ** 2).sum(axis=-1, keepdims=True)

    def compute_log_likelihood(self, totals):
        return totals

    def compute_partial_gradients(self, points, totals):
        gradients = np.zeros((len(self.stars["y"]), *points.shape))
        blocks = self.layout.split_points(gradients)["mean"], self._compute_residuals(points)
        for gradient, residuals, bins in zip(*blocks, self.stars["bin"], strict=True):
            np.add.at(gradient, (slice(None), bins.astype(int)), residuals)
        return gradients


def build_simulator(settings):
    layout, bins = build_parameter_space(settings).layout, np.arange(settings.mock.stars)
    bins %= settings.bin_count

    def simulate(point, generator):
        return Table({"bin": bins, "y": generator.normal(layout.split_points(point)["mean"][bins])})

    return simulate


SPEC = ModelSpec(
    BinnedSettings, build_parameter_space, prepare_data, BinnedLikelihood, build_simulator
)
