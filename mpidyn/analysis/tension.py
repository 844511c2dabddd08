"""Tension between the samples of a joint fit: the suspiciousness of Handley & Lemos (2019).

ln S is the mean ln L under the joint posterior, minus the sum of each sample's mean ln L under its
separate posterior. For consistent samples its expectation is zero for any prior, and it involves
neither the evidence nor the prior volume.
"""

from collections.abc import Mapping

from mpidyn.interfaces.findings import Tension
from mpidyn.numerics.arrays import Array


def compute_tension(joint: Array, separate: Mapping[str, Array]) -> Tension:
    """`joint` is ln L (draw, sample) in the joint fit, and `separate` each sample's in its own."""
    from scipy.special import chdtrc  # only the root rank needs scipy

    misfits = {
        name: 2 * float(separate[name].mean() - column.mean())
        for name, column in zip(separate, joint.T, strict=True)
    }
    shared = 2 * (sum(values.var() for values in separate.values()) - joint.sum(axis=1).var())
    degrees = max(float(shared), 1.0)  # the number of constraints that the samples have in common
    chi_square = max(degrees + sum(misfits.values()), 0.0)
    return Tension(chi_square, degrees, float(chdtrc(degrees, chi_square)), misfits)
