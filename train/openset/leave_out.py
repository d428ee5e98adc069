"""Kernel ridge regression, and its outputs for clips that are left out of the fit."""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack


class Solution(NamedTuple):
    """With P = inv(kernel + ridges), the outputs for a group g that is left out are
    wanted[g] - inv(P[g, g]) (P wanted)[g].
    """

    wanted: np.ndarray
    coefficients: np.ndarray
    root: np.ndarray
    """P is `root @ root.T`."""

    @classmethod
    def of(cls, kernel: np.ndarray, ridges: np.ndarray, wanted: np.ndarray) -> Self:
        """`kernel` is overwritten."""
        kernel[np.diag_indices(len(kernel))] += ridges
        # LAPACK works in place only in Fortran's order. The kernel is its own transpose.
        factor, failed = lapack.spotrf(kernel.T, lower=True, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("The kernel is not positive definite.")
        coefficients = np.ascontiguousarray(lapack.spotrs(factor, wanted, lower=True)[0])
        return cls(wanted, coefficients, lapack.strtri(factor, lower=True, overwrite_c=True)[0].T)

    def held_out(self, groups: np.ndarray) -> np.ndarray:
        """Each clip's outputs with its group left out."""
        residuals = self.coefficients / np.einsum("ij,ij->i", self.root, self.root)[:, None]
        outputs = np.subtract(self.wanted, residuals, out=residuals)
        order = np.argsort(groups, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            if len(rows) > 1:
                outputs[rows] = self.without(rows)
        return outputs

    def without(self, rows: np.ndarray) -> np.ndarray:
        """The outputs for some clips, left out together."""
        block = self.root[rows]
        return self.wanted[rows] - np.linalg.solve(block @ block.T, self.coefficients[rows])


def outputs_from_subset(
    kernel: np.ndarray,
    ridges: np.ndarray,
    wanted: np.ndarray,
    groups: np.ndarray,
    subset: np.ndarray,
    judged: np.ndarray,
) -> np.ndarray:
    """Held-out outputs for the rows `judged`, from a fit on the rows `subset`, which is sorted and
    holds whole groups.
    """
    solution = Solution.of(kernel[np.ix_(subset, subset)], ridges[subset], wanted[subset])
    outputs = kernel[np.ix_(judged, subset)] @ solution.coefficients
    inside = np.isin(judged, subset)
    outputs[inside] = solution.held_out(groups[subset])[np.searchsorted(subset, judged[inside])]
    return outputs
