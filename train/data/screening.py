"""Finding uninformative modalities, which are left out: a network would learn their noise."""

import math

import numpy as np

from mintood.train.data.dataset import Dataset, presence
from mintood.train.openset.probes import Probe
from mintood.train.settings import Settings

MIN_CLIPS, MAX_CLIPS = 200, 4000
"""With too few, a useful modality could pass for noise."""
CHANCE_Z, CERTAIN_Z = 2.5, 5.0
"""In standard errors. Noise seldom scores above the first."""


def uninformative_modalities(
    dataset: Dataset, settings: Settings, needed: tuple[str, ...]
) -> tuple[str, ...]:
    """The modalities at chance, if another is surely not and no clip would be lost.

    Those `needed` are never left out.
    """
    if not settings.screen or len(dataset.modalities) < 2:
        return ()
    rows = dataset.sample(dataset.fit_rows, MAX_CLIPS)
    targets = dataset.targets[rows]
    z = {
        modality: np.max([_z_score(dataset.data.pooled(name, rows), targets) for name in features])
        for modality in dataset.modalities
        if (features := dataset.features("network", modality))
    }
    if not any(value > CERTAIN_Z for value in z.values()):
        return ()
    found = tuple(name for name in z if z[name] < CHANCE_Z and name not in needed)
    others = presence(dataset.data, [name for name in z if name not in found], settings)
    return found if others[np.concatenate([dataset.train, dataset.dev])].any(1).all() else ()


def _z_score(pooled: np.ndarray, targets: np.ndarray) -> float:
    """How far above chance a probe puts the true class, by two-fold cross-validation. NaN if there
    are too few clips to tell.
    """
    rows = np.flatnonzero(~np.isnan(pooled[:, 0]))
    rows = rows[np.bincount(targets[rows])[targets[rows]] > 1]
    classes = np.unique(targets[rows])
    if len(rows) < MIN_CLIPS or len(classes) < 2:
        return math.nan
    rows = np.random.default_rng(0).permutation(rows)
    rows = rows[np.argsort(targets[rows], kind="stable")]
    margins = []
    for fit, held_out in ((rows[::2], rows[1::2]), (rows[1::2], rows[::2])):
        logits = Probe.fit(pooled[fit], targets[fit]).score(pooled[held_out]).relative
        logits -= logits.mean(1, keepdims=True)
        # Standardised over the clips, a class's logit is 0 by chance, however large the class.
        logits = (logits - logits.mean(0)) / logits.std(0).clip(1e-6)
        margins += [*logits[np.arange(len(held_out)), np.searchsorted(classes, targets[held_out])]]
    return sum(margins) / math.sqrt(2 * len(margins))  # the two folds' errors are correlated
