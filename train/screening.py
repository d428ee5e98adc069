"""Finding the modalities that say nothing of the labels. A network would learn their noise."""

import math

import numpy as np

from mintood.train.probes import consult, fit_probes
from mintood.train.settings import Settings
from mintood.train.task import Task, presence

FEWEST_CLIPS, MOST_CLIPS = 200, 4000
"""With too few, a useful modality could pass for noise."""
CHANCE, SURE = 2.5, 5.0
"""In standard errors. Noise seldom scores above the first."""


def silent_modalities(task: Task, settings: Settings, needed: tuple[str, ...]) -> tuple[str, ...]:
    """Those at chance, provided that another is surely not and that no clip would be lost."""
    if not settings.screen or len(task.modalities) < 2:
        return ()
    rows = task.sample(task.train, MOST_CLIPS)
    evidence = {name: _evidence(task, name, rows) for name in task.modalities}
    silent = tuple(name for name in evidence if evidence[name] < CHANCE and name not in needed)
    if not any(each > SURE for each in evidence.values()):
        return ()
    others = presence(task.store, [name for name in evidence if name not in silent], settings)
    return silent if others[np.concatenate([task.train, task.dev])].any(1).all() else ()


def _evidence(task: Task, modality: str, rows: np.ndarray) -> float:
    """How far above chance a probe puts the true class, fitted on each half and tried on the
    other. NaN if that cannot be told.
    """
    rows = rows[task.store.steps(modality)[rows] > 0]
    rows = rows[np.bincount(task.targets[rows])[task.targets[rows]] > 1]
    classes = np.unique(task.targets[rows])
    if len(rows) < FEWEST_CLIPS or len(classes) < 2:
        return math.nan
    rows = np.random.default_rng(0).permutation(rows)
    rows = rows[np.argsort(task.targets[rows], kind="stable")]
    margins = []
    for fit, tried in ((rows[::2], rows[1::2]), (rows[1::2], rows[::2])):
        probes = fit_probes(task.store, [modality], fit, task.targets)
        logits = consult(probes, task.store, tried)[modality].relative
        logits -= logits.mean(1, keepdims=True)
        # Standardised over the clips, a class's logit is 0 by chance, however large the class.
        logits = (logits - logits.mean(0)) / logits.std(0).clip(1e-6)
        margins += [*logits[np.arange(len(tried)), np.searchsorted(classes, task.targets[tried])]]
    return sum(margins) / math.sqrt(2 * len(margins))  # the two halves' errors go together
