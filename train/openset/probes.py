"""A linear probe on stored features that are averaged over time.

Screening uses it, and models of formats 2 and 3 have one for each feature.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mintood.train.openset.gaussians import l2_normalize, squared_distances, whiten


class ProbeScores(NamedTuple):
    """Each is (clips, classes), higher where nearer. A clip that lacks the feature has NaN."""

    mahalanobis: np.ndarray
    relative: np.ndarray
    """Relative Mahalanobis (Ren et al., 2021): less the score of one Gaussian over all classes.
    It is better at unknowns that are close to known classes, and worse at far ones.
    """


@dataclass(frozen=True)
class Probe:
    """Linear discriminant analysis on unit vectors. It takes (clips, width), NaN where missing."""

    whitening: np.ndarray
    centres: np.ndarray

    @classmethod
    def fit(cls, pooled: np.ndarray, targets: np.ndarray) -> Self:
        present = ~np.isnan(pooled[:, 0])
        return cls(*whiten(l2_normalize(pooled[present]), targets[present], None))

    def score(self, pooled: np.ndarray) -> ProbeScores:
        if not pooled.size:  # no clip has the feature, so its width is not known
            pooled = np.full((len(pooled), len(self.whitening)), np.nan)
        points = l2_normalize(pooled) @ self.whitening
        projected, centres = points @ self._discriminants, self.centres @ self._discriminants
        overall = ((projected - centres.mean(0)) ** 2 / (1 + centres.var(0))).sum(1, keepdims=True)
        relative = overall - squared_distances(projected, centres)
        return ProbeScores(-squared_distances(points, self.centres), relative)

    @cached_property
    def _discriminants(self) -> np.ndarray:
        """The directions that separate the classes. In all others, the two Gaussians agree."""
        return np.linalg.svd(self.centres - self.centres.mean(0), full_matrices=False)[2].T
