"""Further fits that share the frozen classifiers' kernels: on fewer clips, and without a class."""

import numpy as np

from mintood.train.openset.ridge import Trials
from mintood.train.openset.rule import OOD

SHARES = (1 / 8, 1 / 4, 1 / 2)
MAX_JUDGED, MAX_JUDGED_LOGITS = 2000, 500_000
STAND_IN_CLIPS, MIN_STAND_IN_CLASSES = 1500, 3


def plan_trials(targets: np.ndarray, groups: np.ndarray, kept: np.ndarray, classes: int) -> Trials:
    """For clips with these `targets` and `groups`, of which those `kept` have held-out scores."""
    rng, is_known = np.random.default_rng(0), targets != OOD
    known = rng.permutation(kept[is_known[kept]])
    is_judged = np.isin(
        np.arange(len(targets)), known[: min(MAX_JUDGED, MAX_JUDGED_LOGITS // classes)]
    )
    places = _places(targets, groups, rng)
    subsets = [places < share for share in SHARES]
    subsets = [x for x in subsets if (x & is_known).sum() >= classes and not x.all()]

    hidden = np.zeros(classes + 1, bool)  # the last is for OOD
    if is_known.all():
        order = rng.permutation(classes)
        enough = np.searchsorted(np.bincount(targets)[order].cumsum(), STAND_IN_CLIPS) + 1
        hidden[order[: max(enough, MIN_STAND_IN_CLASSES)]] = True
    return Trials(np.array(subsets, bool).reshape(-1, len(targets)), is_judged, hidden[targets])


def _places(targets: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """From 0 to 1 for each clip: the same within a group, and evenly spread within a class."""
    first = rng.permutation(np.unique(groups, return_index=True)[1])
    places = np.zeros(groups.max() + 1)
    for label in np.unique(targets[first]):
        own = first[targets[first] == label]
        places[groups[own]] = (np.arange(len(own)) + rng.random()) / len(own)
    return places[groups]
