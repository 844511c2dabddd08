"""Baseline disc fit with NumPy and emcee, on mpidyn's own nodes and P_S grid.

It fits the paper's model, without outliers. Only the steps are timed. The nodes are placed for the
posterior mean, and the walkers start from posterior draws.
"""

import emcee
import numpy as np

from mpidyn.disc.df import LOG_ZERO, REFERENCE_JV, Shape
from mpidyn.disc.likelihood import DiscLikelihood
from mpidyn.disc.normalisation.action_grid import build_grid_axes
from mpidyn.interfaces.communicator import SerialCommunicator
from mpidyn.interfaces.likelihood import BLOCK_SIZE, PreparedData, QuadratureSpec
from mpidyn.numerics.arrays import Array
from mpidyn.pipeline.model_registry import build_parameter_space, prepare_data
from mpidyn.pipeline.serial_fit import fit_serially
from mpidyn.settings.common import ModelSettings
from mpidyn.settings.load import override_settings

from .marginal import PeerDraws
from .walkers import WALKER_COUNT, run_for_budget


class NumpyLikelihood:
    """ln L of a fit with a selection function and the seven parameters of the DF."""

    def __init__(self, prepared: PreparedData, pivot: Array) -> None:
        shard = prepared.get_shard(range(len(prepared.row_index)))
        tables = DiscLikelihood.build_tables(
            shard, QuadratureSpec(0, tuple(pivot.tolist())), SerialCommunicator()
        )
        model = DiscLikelihood(shard, SerialCommunicator(), tables)
        if not model.options.has_selection or len(pivot) != 7:
            raise ValueError("this peer needs a selection function and the DF's seven parameters")
        self.galaxy, integrals = model.galaxy, model.integrals

        # One flat list of nodes, star by star, without the padding.
        ends, fields, stars = np.cumsum(integrals.sizes, axis=0)[:-1].T, [], []
        blocks = zip(
            np.split(integrals.values, ends[0]), np.split(integrals.widths, ends[1]), strict=True
        )
        for block, (values, widths) in enumerate(blocks):
            fields.append(values.reshape(5, -1))
            for lane, width in enumerate(widths, BLOCK_SIZE - len(widths)):
                lanes = np.arange(width) if width > 0 else np.full(-width, lane)
                stars.append(block * BLOCK_SIZE + lanes)
        nodes, star = np.hstack(fields).astype(float), np.concatenate(stars)
        unpadded = np.flatnonzero(nodes[0] > LOG_ZERO / 2)
        unpadded = unpadded[np.argsort(star[unpadded], kind="stable")]
        self.log_weight, self.jr, self.jz, self.jphi, self.ln_jv = np.ascontiguousarray(
            nodes[:, unpadded]
        )
        self.abs_jphi = np.abs(self.jphi)
        self.starts = np.unique(star[unpadded], return_index=True)[1]

        self.grid = tables.shared["grid"]
        self.rows, steps = build_grid_axes(len(self.grid))
        self.row_ln_jv = np.log((self.rows + self.galaxy.jv0) / REFERENCE_JV)
        rate_r, rate_z = _compute_rates(Shape(*tables.shared["grid_pivot"]), self.row_ln_jv)
        self.grid_jr, self.grid_jz = np.outer(1 / rate_r, steps), np.outer(1 / rate_z, steps)

    def __call__(self, point: Array) -> float:
        s = self.galaxy.shape(point)
        rate_r, rate_z = _compute_rates(s, self.ln_jv)
        f = np.exp(
            self.log_weight - rate_r * self.jr - rate_z * self.jz - s.decline * self.abs_jphi
        )
        f *= rate_r * rate_z / (1 + np.exp(s.sharpness * (s.taper - self.jphi)))
        stars = np.log(np.add.reduceat(f, self.starts)).sum()

        rate_r, rate_z = _compute_rates(s, self.row_ln_jv)
        radial, vertical = (
            np.exp(-rate_r[:, None] * self.grid_jr),
            np.exp(-rate_z[:, None] * self.grid_jz),
        )
        rows = (
            (radial[:, None] @ self.grid @ vertical[:, :, None]).ravel().clip(0) * rate_r * rate_z
        )
        rows *= (self.rows + s.jd0) * np.exp(-s.decline * self.rows)
        taper = sum(1 / (1 + np.exp(s.sharpness * (s.taper - j))) for j in (self.rows, -self.rows))
        return float(stars - len(self.starts) * np.log(rows @ taper))


def _compute_rates(shape: Shape, ln_jv: Array) -> tuple[Array, Array]:
    return np.exp(shape.ln_rate_r - shape.p_r * ln_jv), np.exp(shape.ln_rate_z - shape.p_z * ln_jv)


def draw_samples(settings: ModelSettings, seed: int, budget_seconds: float) -> PeerDraws:
    settings = override_settings(settings, {"outliers.allow": False})
    prepared, space = prepare_data(settings), build_parameter_space(settings)
    posterior = fit_serially(settings, prepared).posterior
    draws = np.column_stack([np.ravel(posterior[parameter.name]) for parameter in space.free])
    log_likelihood = NumpyLikelihood(prepared, space.expand_free_values(draws.mean(axis=0)))

    def compute_log_posterior(free: Array) -> float:
        prior = float(space.compute_log_prior(free))
        with np.errstate(all="ignore"):
            value = (
                prior + log_likelihood(space.expand_free_values(free)) if prior > -np.inf else prior
            )
        return value if np.isfinite(value) else -np.inf

    start = np.random.default_rng(seed).choice(
        np.unique(draws, axis=0), WALKER_COUNT, replace=False
    )
    sampler = emcee.EnsembleSampler(WALKER_COUNT, draws.shape[1], compute_log_posterior)
    state = emcee.State(start, random_state=np.random.RandomState(seed).get_state())
    return run_for_budget(sampler, state, space, 0.0, budget_seconds)
