"""Second opinions, from the stored features alone.

Fine-tuning forgets what the known classes do not need, and few clips cannot fine-tune much. A
linear classifier on each frozen encoder's mean over time has neither fault.
"""

from collections.abc import Mapping

import numpy as np

from mintood.store import Store
from mintood.train.gaussians import Discriminant, prepared, whiten

Opinions = dict[str, np.ndarray]
"""By kind of feature, (clips, classes). A clip that lacks the kind has a row of NaN."""

CLIPS_AT_ONCE = 2048


def modality_of(kind: str) -> str:
    return "text" if kind == "sentence" else kind


def fit_probes(
    store: Store, kinds: list[str], rows: np.ndarray, targets: np.ndarray
) -> dict[str, Discriminant]:
    """A kind that some class lacks altogether gets no probe."""
    probes = {}
    for kind in kinds:
        have = rows[store.steps(kind)[rows] > 0]
        if len(np.unique(targets[have])) == len(np.unique(targets[rows])):
            probes[kind] = Discriminant.of(*whiten(_points(store, kind, have), targets[have], None))
    return probes


def consult(probes: Mapping[str, Discriminant], store: Store, rows: np.ndarray) -> Opinions:
    opinions = {}
    for kind, probe in probes.items():
        opinions[kind] = np.full((len(rows), len(probe.centres)), np.nan)
        have = np.flatnonzero(store.steps(kind)[rows])
        for start in range(0, len(have), CLIPS_AT_ONCE):
            chunk = have[start : start + CLIPS_AT_ONCE]
            opinions[kind][chunk] = probe(_points(store, kind, rows[chunk]))
    return opinions


def _points(store: Store, kind: str, rows: np.ndarray) -> np.ndarray:
    return prepared(np.array([*store.means(kind, rows.tolist())]), unit=True)
