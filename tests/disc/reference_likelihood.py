"""The disc's ln L on a likelihood's own nodes, in double precision and without its kernels."""

import numpy as np
from scipy.special import log_expit

from mpidyn.disc.normalisation.action_grid import build_grid_axes
from mpidyn.disc.normalisation.position_integrals import DensityMesh
from mpidyn.disc.quadrature.packed_integrals import PackedIntegrals
from mpidyn.disc.quadrature.plane_integrals import PlaneIntegrals


def unpack_nodes(integrals, field_count):
    """Return the nodes (field, node), the flat index of each one's integral, and the used mask."""
    values = np.split(integrals.values, np.cumsum(integrals.sizes[:, 0]))[:-1]
    widths = np.split(integrals.widths, np.cumsum(integrals.sizes[:, 1]))[:-1]
    owners = []
    for block, (extents, slots) in enumerate(zip(widths, integrals.slots, strict=True)):
        lanes = [
            np.arange(width) if width >= 0 else np.full(-width, row - len(extents))
            for row, width in enumerate(extents)
        ]
        owners.append(block * len(slots) + slots[np.concatenate(lanes)])
    nodes = np.hstack([block.reshape(field_count, -1) for block in values]).astype(float)
    is_used = nodes[0] > -1e29
    return nodes[:, is_used], np.concatenate(owners)[is_used], is_used


def sum_logs_by_owner(logs, owners, count):
    peak = np.full(count, -1e30)
    np.maximum.at(peak, owners, logs)
    total = np.bincount(owners, np.exp(logs - peak[owners]), count)
    return peak + np.log(np.maximum(total, 1))


def compute_rates(point, jphi, jv0):
    ratio = np.exp(point[2]) / (np.abs(jphi) + jv0)
    return ratio ** point[3] / point[0], ratio ** point[4] / point[1]


def compute_log_df(point, jr, jz, jphi, jv0):
    """Without the factor J_d, which the nodes' weights include."""
    rate_r, rate_z = compute_rates(point, jphi, jv0)
    taper = log_expit(2 * (jphi - np.exp(point[5])) / np.exp(point[6]))
    decline = np.abs(jphi) / np.exp(point[2])
    return np.log(rate_r * rate_z) - rate_r * jr - rate_z * jz - decline + taper


def build_stencils(x, size):
    """Return the indices and the Lagrange weights (node, 4) of cubic interpolation."""
    indices = np.clip(x.astype(int) - 1, 0, size - 4)[:, None] + np.arange(4)
    powers = np.vander(x - indices[:, 0], 4)
    return indices, powers @ np.linalg.inv(np.vander(np.arange(4.0)))


class ReferenceLikelihood:
    def __init__(self, model):
        self.model, self.options, self.jv0 = model, model.options, model.galaxy.jv0
        self.nodes, self.owners, _ = unpack_nodes(model.integrals, 5 + 2 * model.options.has_rv)

    def compute_selection(self, point):
        grid, pivot = self.model.shared["grid"], self.model.shared["pivot"]
        jphi, steps = build_grid_axes(len(grid))
        ratios = np.divide(*(compute_rates(at, jphi, self.jv0) for at in (point, pivot)))
        radial, vertical = np.exp(-ratios[..., None] * steps)
        rows = np.maximum(np.einsum("ijk,ij,ik->i", grid, radial, vertical), 0)
        df = sum(np.exp(compute_log_df(point, 0, 0, sign * jphi, self.jv0)) for sign in (1, -1))
        return rows @ (df * (jphi + self.model.galaxy.jd0))

    def compute_log_densities(self, point):
        lines, planes, _ = PlaneIntegrals.from_arrays(self.model.shared, "density_")
        nodes, owners, is_used = unpack_nodes(lines, 5)
        log_weight, jr, jz = np.dstack(planes).swapaxes(0, 1)[..., np.flatnonzero(is_used)]
        logs = log_weight + compute_log_df(point, jr, jz, nodes[3], self.jv0)
        return sum_logs_by_owner(logs.ravel(), np.tile(owners, len(logs)), lines.slots.size)

    def compute_log_floors(self, point):
        integrals = PackedIntegrals.from_arrays(self.model.shared, "floor_")
        nodes, owners, _ = unpack_nodes(integrals, 5)
        logs = nodes[0] + compute_log_df(point, *nodes[1:4], self.jv0)
        return sum_logs_by_owner(logs, owners, integrals.slots.size)

    def compute_log_norms(self, point):
        model, indices = self.model, self.model.shared["mesh_indices"]
        mesh = DensityMesh.from_extent(model.shard.shared["extent"], model.shared["level"][0])
        table = np.zeros((mesh.ring_count, mesh.layer_count))
        densities = self.compute_log_densities(point), self.compute_log_floors(point)
        table.flat[indices] = np.maximum(*densities)[: len(indices)]
        x, y, log_weight = model.nodes["positions"].T
        (i, wx), (j, wy) = build_stencils(x, len(table)), build_stencils(y, mesh.layer_count + 1)
        values = table[i[:, :, None], np.abs(j - 1)[:, None]]
        logs = np.einsum("nab,na,nb->n", values, wx, wy) + log_weight
        counts = model.nodes["position_counts"].ravel()
        return sum_logs_by_owner(logs, np.repeat(np.arange(len(counts)), counts), len(counts))

    def compute_log_likelihood(self, point):
        stars = self.model.shard.stars
        logs = self.nodes[0] + compute_log_df(point, *self.nodes[1:4], self.jv0)
        if self.options.has_rv:
            residual, variance = self.nodes[5:]
            total = np.abs(variance) + point[8] ** 2
            logs -= (variance >= 0) * ((residual + point[7]) ** 2 / total + np.log(total)) / 2
        terms = sum_logs_by_owner(logs, self.owners, stars["weight"].size)
        if self.options.has_selection:
            terms -= np.log(self.compute_selection(point))
        else:
            terms = np.minimum(
                terms - self.compute_log_norms(point), self.model.evaluator.max_terms.ravel()
            )
        if self.options.has_outliers:
            outlier = stars["outlier"].ravel() + np.log(point[-1])
            terms = np.logaddexp(terms + np.log1p(-point[-1]), outlier)
        return terms[self.model.present.ravel()] @ stars["weight"][self.model.present]

    def compute_gradient(self, point):
        steps = np.diag(1e-6 * np.abs(point))
        evaluate = self.compute_log_likelihood
        return [(evaluate(point + h) - evaluate(point - h)) / (2 * h.sum()) for h in steps]
