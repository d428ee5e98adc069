"""Second opinions, from the stored features alone.

Fine-tuning forgets what the known classes do not need, and few clips cannot fine-tune much. A
linear classifier on each frozen encoder's mean over time has neither fault.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mintood.store import Store
from mintood.train.gaussians import prepared, squared_distances, whiten

CLIPS_AT_ONCE = 2048


class Opinion(NamedTuple):
    """Each is (clips, classes), higher where nearer. A clip that lacks the feature has NaN."""

    mahalanobis: np.ndarray
    relative: np.ndarray
    """The same, less that to one Gaussian over all classes (Ren et al., 2021). It is better at
    unknowns that are close to known classes, and worse at far ones.
    """


Opinions = dict[str, Opinion]
"""By kind of feature."""


@dataclass(frozen=True)
class Probe:
    """Linear discriminant analysis."""

    whitening: np.ndarray
    centres: np.ndarray

    @cached_property
    def _between(self) -> np.ndarray:
        """The directions that part the classes. In all others, the two Gaussians agree."""
        return np.linalg.svd(self.centres - self.centres.mean(0), full_matrices=False)[2].T

    def __call__(self, points: np.ndarray) -> Opinion:
        points = points @ self.whitening
        along, centres = points @ self._between, self.centres @ self._between
        overall = ((along - centres.mean(0)) ** 2 / (1 + centres.var(0))).sum(1, keepdims=True)
        distances = squared_distances(points, self.centres)
        return Opinion(-distances, overall - squared_distances(along, centres))


def fit_probes(
    store: Store, kinds: list[str], rows: np.ndarray, targets: np.ndarray
) -> dict[str, Probe]:
    """A kind that some class lacks altogether gets no probe."""
    probes = {}
    for kind in kinds:
        have = rows[store.steps(kind)[rows] > 0]
        if len(np.unique(targets[have])) == len(np.unique(targets[rows])):
            probes[kind] = Probe(*whiten(_points(store, kind, have), targets[have], None))
    return probes


def consult(probes: Mapping[str, Probe], store: Store, rows: np.ndarray) -> Opinions:
    opinions = {}
    for kind, probe in probes.items():
        both = np.full((2, len(rows), len(probe.centres)), np.nan)
        have = np.flatnonzero(store.steps(kind)[rows])
        for start in range(0, len(have), CLIPS_AT_ONCE):
            chunk = have[start : start + CLIPS_AT_ONCE]
            both[:, chunk] = probe(_points(store, kind, rows[chunk]))
        opinions[kind] = Opinion(*both)
    return opinions


def heard(opinions: Opinions, case: tuple[str, ...], rows: np.ndarray) -> Opinions:
    """The opinions of some clips that rest on the case's modalities, in a fixed order."""
    kinds = [kind for kind in sorted(opinions) if ("text" if kind == "sentence" else kind) in case]
    return {kind: Opinion(*(each[rows] for each in opinions[kind])) for kind in kinds}


def _points(store: Store, kind: str, rows: np.ndarray) -> np.ndarray:
    return prepared(np.array([*store.means(kind, rows.tolist())]), unit=True)
