"""Actions in an axisymmetric potential, by the Stäckel fudge (Binney 2012).

A point gives E, Lz and, from three more values of the potential, I₃. The actions are interpolated
in the tables of `action_table`. Each block of points is processed in several passes, so that the
arithmetic vectorises and the table lookups overlap.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mpidyn.disc import action_table
from mpidyn.disc.action_table import CIRCULAR_COUNT, ENERGY_COUNT, I3_COUNT, LZ_COUNT, ActionFinder
from mpidyn.disc.potential import broadcast_flat, interpolate_spline, locate_point
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.elementary import exp, log
from mpidyn.numerics.jit import jit_inline, jit_kernel

action_finder = action_table.action_finder  # part of this module's public interface

_WIDTH = 128
_TINY = 1e-30

# Rows of a block's work array. The potential is evaluated at up to three positions at once.
_R, _Z, _VR, _VZ, _VPHI, _E, _RADIUS, _LC, _SHELL2, _FOCUS2, _R2, _SIN2, _KINETIC = range(13)
_ENERGY_NODE, _LZ_NODE, _I3_NODE, _KEPLER_JR, _KEPLER_JZ = range(13, 18)
_JR, _JZ, _SLOPE, _CURVATURE, _X, _Y, _PHI = range(18, 25)
_X_SHELL, _PHI_SHELL, _X_PLANE, _PHI_PLANE, _PHI_STAR, _ROW_COUNT = range(25, 31)

_compute_max_i3: Any = jit_inline(action_table.compute_max_i3)
_compute_well: Any = jit_inline(action_table.compute_vertical_well)
_compute_kepler_jr: Any = jit_inline(action_table.compute_kepler_jr)
_compute_kepler_jz: Any = jit_inline(action_table.compute_kepler_jz)
_stretch_energy: Any = jit_inline(action_table.stretch_energy)
_compute_offset: Any = jit_inline(action_table.compute_shell_offset)


class Actions(NamedTuple):
    """In kpc km/s."""

    Jr: Array
    Jz: Array
    Jphi: Array


def actions(
    finder: ActionFinder, R: ArrayLike, z: ArrayLike, vR: ArrayLike, vz: ArrayLike, vphi: ArrayLike
) -> Actions:
    """The actions at Galactocentric cylindrical points, in kpc and km/s; arguments broadcast.

    Jφ = R vφ keeps its sign. Jr = Jz = +∞ for an unbound orbit, and for a point that is not
    finite. A point's result does not depend on the points around it, to the last bit.
    """
    shape, (R, z, vR, vz, vphi) = broadcast_flat(R, z, vR, vz, vphi)
    out = np.empty((3, len(R)))
    _compute_actions(finder, (R, z, vR, vz, vphi), np.zeros(_ROW_COUNT * _WIDTH), out)
    return Actions(*out.reshape(3, *shape))


@jit_inline
def _clamp_index(x: float, limit: float) -> float:
    """Clamp `x` to [0, limit), and NaN to 0."""
    limit *= 1 - 1e-12
    return (x if x < limit else limit) if x > 0 else 0.0


@jit_inline
def _split_index(x: float) -> tuple[Any, Any, float]:
    index = np.uint32(x)
    return index, np.uint32(index + 1), x - index


@jit_inline
def _mix_linear(a: float, b: float, t: float) -> float:
    return a + t * (b - a)


@jit_inline
def _to_spheroidal(R: float, z: float, focus2: float) -> tuple[float, float]:
    """r² and sin²θ of a point, each from the root that does not cancel."""
    half = (R * R + z * z - focus2) / 2
    root = math.sqrt(half * half + R * R * focus2)
    r2 = half + root if half >= 0 else R * R * focus2 / (root - half)
    return r2, _clamp_index(z * z / (r2 + focus2), 1.0)


@jit_kernel
def _compute_actions(
    finder: ActionFinder, points: tuple[Array, ...], work: Array, out: Array
) -> None:
    table, circular = finder.coefficients, finder.circular
    shells, ratios = finder.shells, finder.ratios
    axis = finder.energy_axis
    centre, pivot, first, last = axis[0], axis[1], axis[2], axis[3]
    low, high = _stretch_energy(first - pivot), _stretch_energy(last - pivot)
    outermost = centre / (1 + math.exp(last))
    w = work.reshape(_ROW_COUNT, _WIDTH)
    for start in range(0, out.shape[1], _WIDTH):
        # Every pass covers a whole block: a scalar remainder loop could round differently.
        count = min(_WIDTH, out.shape[1] - start)
        for row in range(5):
            source = points[row]
            for n in range(count):
                w[row, n] = source[np.uint64(start + n)]

        for n in range(_WIDTH):
            R, z = w[_R, n], w[_Z, n]
            w[_X, n], w[_Y, n], w[_PHI_STAR, n] = locate_point(R * R, z * z)
        for n in range(_WIDTH):
            w[_PHI_STAR, n] *= interpolate_spline(table, w[_X, n], w[_Y, n])

        # The circular orbit of the same energy sets the scales.
        for n in range(_WIDTH):
            vR, vz, vphi = w[_VR, n], w[_VZ, n], w[_VPHI, n]
            E = w[_E, n] = w[_PHI_STAR, n] + (vR * vR + vz * vz + vphi * vphi) / 2
            scaled = log(max((E - centre) / -E, _TINY))
            node = (_stretch_energy(scaled - pivot) - low) / (high - low)
            w[_ENERGY_NODE, n] = _clamp_index(node, 1.0)
        for n in range(_WIDTH):
            i, i1, a = _split_index(w[_ENERGY_NODE, n] * (CIRCULAR_COUNT - 1))
            w[_RADIUS, n] = _mix_linear(circular[i, 0], circular[i1, 0], a)
            w[_LC, n] = _mix_linear(circular[i, 1], circular[i1, 1], a)
        for n in range(_WIDTH):
            # Past the table's ends orbits are self-similar: Keplerian outside, harmonic inside.
            E = w[_E, n]
            outer = max(outermost / E, 1.0)
            inner = max(min((E - centre) / -E * math.exp(-first), 1.0), _TINY)
            w[_RADIUS, n] *= outer * math.sqrt(inner)
            circularity = abs(w[_R, n] * w[_VPHI, n]) / (w[_LC, n] * math.sqrt(outer) * inner)
            node = math.sqrt(math.sqrt(1 - math.sqrt(circularity)))
            w[_LZ_NODE, n] = _clamp_index(node, 1.0) * (LZ_COUNT - 1)
            w[_ENERGY_NODE, n] *= ENERGY_COUNT - 1

        # The potential on the shell at the star's θ, and in the plane below the shell and the star.
        for n in range(_WIDTH):
            i, i1, a = _split_index(w[_ENERGY_NODE, n])
            j, j1, b = _split_index(w[_LZ_NODE, n])
            for k in range(2):
                lower = _mix_linear(shells[i, j, k], shells[i, j1, k], b)
                w[_SHELL2 + k, n] = _mix_linear(
                    lower, _mix_linear(shells[i1, j, k], shells[i1, j1, k], b), a
                )
        for n in range(_WIDTH):
            R, z, radius = w[_R, n], w[_Z, n], w[_RADIUS, n]
            shell2 = w[_SHELL2, n] = (w[_SHELL2, n] * radius) * (w[_SHELL2, n] * radius)
            focus2 = w[_FOCUS2, n] = w[_FOCUS2, n] * radius * radius
            r2, sin2 = _to_spheroidal(R, z, focus2)
            sine = math.copysign(math.sqrt(sin2), z)
            cosine = math.copysign(math.sqrt(1 - sin2), R)
            p_theta = w[_VZ, n] * math.sqrt(r2 + focus2) * cosine - w[_VR, n] * math.sqrt(r2) * sine
            w[_KINETIC, n] = (p_theta * p_theta + r2 * sin2 * w[_VPHI, n] * w[_VPHI, n]) / 2
            w[_R2, n], w[_SIN2, n] = r2, sin2
            squares = shell2 * (1 - sin2), (shell2 + focus2) * sin2
            w[_X, n], w[_Y, n], w[_PHI, n] = locate_point(squares[0], squares[1])
            w[_X_SHELL, n], _, w[_PHI_SHELL, n] = locate_point(shell2, 0.0)
            w[_X_PLANE, n], _, w[_PHI_PLANE, n] = locate_point(r2, 0.0)
        for n in range(_WIDTH):
            w[_PHI, n] *= interpolate_spline(table, w[_X, n], w[_Y, n])
            w[_PHI_SHELL, n] *= interpolate_spline(table, w[_X_SHELL, n], 0.0)
            w[_PHI_PLANE, n] *= interpolate_spline(table, w[_X_PLANE, n], 0.0)

        # I₃ is evaluated on the shell for Jr, and on the star's own spheroid for Jz.
        for n in range(_WIDTH):
            E, Lz, kinetic = w[_E, n], abs(w[_R, n] * w[_VPHI, n]), w[_KINETIC, n]
            shell2, focus2, sin2 = w[_SHELL2, n], w[_FOCUS2, n], w[_SIN2, n]
            total = max(_compute_max_i3(E, Lz, shell2, focus2, w[_PHI_SHELL, n]), 0.0)
            on_shell = _compute_well(E, shell2, focus2, sin2, w[_PHI, n], w[_PHI_SHELL, n])
            on_star = _compute_well(E, w[_R2, n], focus2, sin2, w[_PHI_STAR, n], w[_PHI_PLANE, n])
            on_shell = max(kinetic + on_shell, 0.0)
            on_star = max(kinetic + (on_star if sin2 > 0 else 0.0), 0.0)
            w[_KEPLER_JR, n] = _compute_kepler_jr(Lz + _TINY, max(total - on_shell, 0.0), on_shell)
            w[_KEPLER_JZ, n] = _compute_kepler_jz(Lz + _TINY, on_star)
            w[_I3_NODE, n] = _clamp_index(math.sqrt(on_star / total), 1.0) * (I3_COUNT - 1)
        for n in range(_WIDTH):
            i, i1, a = _split_index(w[_ENERGY_NODE, n])
            j, j1, b = _split_index(w[_LZ_NODE, n])
            l, l1, c = _split_index(w[_I3_NODE, n])
            for k in range(4):
                v00 = _mix_linear(ratios[i, j, l, k], ratios[i, j, l1, k], c)
                v01 = _mix_linear(ratios[i, j1, l, k], ratios[i, j1, l1, k], c)
                lower = _mix_linear(v00, v01, b)
                v10 = _mix_linear(ratios[i1, j, l, k], ratios[i1, j, l1, k], c)
                v11 = _mix_linear(ratios[i1, j1, l, k], ratios[i1, j1, l1, k], c)
                w[_JR + k, n] = _mix_linear(lower, _mix_linear(v10, v11, b), a)
        for n in range(_WIDTH):
            x = _compute_offset(math.sqrt(w[_R2, n]), math.sqrt(w[_SHELL2, n]))
            Jr = w[_KEPLER_JR, n] * w[_JR, n]
            Jz = w[_KEPLER_JZ, n] * w[_JZ, n] * exp(x * (w[_SLOPE, n] + x * w[_CURVATURE, n]))
            bound = w[_E, n] < 0 and Jr + Jz < math.inf
            w[_JR, n], w[_JZ, n] = (Jr, Jz) if bound else (math.inf, math.inf)

        for n in range(count):
            at = np.uint64(start + n)
            out[0, at], out[1, at], out[2, at] = w[_JR, n], w[_JZ, n], w[_R, n] * w[_VPHI, n]
