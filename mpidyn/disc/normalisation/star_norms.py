"""Evaluates the stars' normalisations in a fit of velocities only: ρ on a mesh, then each star."""

from typing import NamedTuple, Self

import numpy as np

from mpidyn.disc.normalisation import position_integrals
from mpidyn.disc.normalisation.position_integrals import DensityMesh
from mpidyn.disc.quadrature.packed_integrals import PackedIntegrals
from mpidyn.disc.quadrature.plane_integrals import PlaneIntegrals
from mpidyn.numerics.arrays import Array, Arrays


class NormResiduals(NamedTuple):
    """The intermediate values of `StarNorms.evaluate_logs` that its gradient needs."""

    fractions: Array  # (point, node): of each star's integral
    jacobian: Array  # (point, field, ring, layer): of the table of ln ρ


class StarNorms(NamedTuple):
    mesh: DensityMesh
    indices: Array  # of the mesh points that some star needs
    density: PlaneIntegrals  # ρ at those points
    floor: PackedIntegrals  # its lower bound
    nodes: Array
    counts: Array  # (block, star): of `nodes`

    @classmethod
    def from_tables(cls, extent: Array, shared: Arrays, stars: Arrays) -> Self:
        mesh = DensityMesh.from_extent(extent, int(shared["level"][0]))
        density = PlaneIntegrals.from_arrays(shared, "density_")
        floor = PackedIntegrals.from_arrays(shared, "floor_")
        positions = stars["positions"], stars["position_counts"]
        return cls(mesh, shared["mesh_indices"], density, floor, *positions)

    def evaluate_logs(self, shapes: Array, with_gradient: bool) -> tuple[Array, NormResiduals]:
        """Return ln of each normalisation (point, block, star), and residuals if requested."""
        density, jacobian = self.density.evaluate_logs(shapes, with_gradient)
        floor, floor_jacobian = self.floor.evaluate_logs(shapes, None, with_gradient)
        table = self.mesh.build_table(np.maximum(density, floor), self.indices)
        fractions = np.empty((len(shapes) * with_gradient, len(self.nodes)))
        out = np.empty((len(shapes), *self.counts.shape))
        position_integrals.integrate_positions(self.nodes, self.counts, table, out, fractions)
        if with_gradient:
            np.copyto(jacobian, floor_jacobian, where=(floor > density)[:, :, None])
            rows = jacobian.swapaxes(1, 2).reshape(-1, density[0].size)
            jacobian = self.mesh.build_table(rows, self.indices)
            jacobian = jacobian.reshape(len(shapes), -1, *table.shape[1:])
        return out, NormResiduals(fractions, jacobian)

    def subtract_gradients(self, residuals: NormResiduals, cotangents: Array, out: Array) -> None:
        """Subtract the gradient of Σ_stars cotangent × ln norm from `out` (block, point, field)."""
        position_integrals.pull_back_positions(self.nodes, self.counts, *residuals, cotangents, out)
