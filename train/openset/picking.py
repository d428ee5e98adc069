"""Which unlabelled clips are most worth labelling: doubtful ones, unlike each other."""

import numpy as np

from mintood.train.openset.gaussians import l2_normalize

WIDTH = 128
CANDIDATES_PER_PICK, MAX_SPARE_CANDIDATES = 10, 20_000
AT_THE_THRESHOLD = 0.5
"""The doubt of a clip whose intent is clear."""
REJECTED_EVERY = 5
"""At least every fifth pick is a rejected clip, while there are any: it may be a new intent."""


def doubt(probabilities: np.ndarray, lead: np.ndarray) -> np.ndarray:
    """From 0 to 1: how close each clip is to another decision, by its two likeliest classes or by
    its `lead` over the threshold, in deviations. Far below that, a clip is surely none of them.
    """
    second, first = np.partition(probabilities, -2, 1)[:, -2:].T
    is_known = 1 - AT_THE_THRESHOLD * np.exp(-2 * lead.clip(0))
    return (1 - (first - second) * is_known) * np.exp(lead.clip(max=0))


def sketch(features: np.ndarray, seed: int) -> np.ndarray:
    """(clips, WIDTH): a random projection, which keeps cosines well enough. NaN gives zeros."""
    rng = np.random.default_rng(seed)
    projection = rng.standard_normal((features.shape[1], WIDTH), np.float32) / WIDTH**0.5
    return (l2_normalize(np.nan_to_num(features)) @ projection).astype(np.float32)


def pick(doubts: np.ndarray, is_rejected: np.ndarray, points: np.ndarray, count: int) -> list[int]:
    """Positions, the most useful first. Each has the most doubt, times its distance from the
    nearest one that was picked before it.
    """
    order = np.argsort(-doubts, kind="stable")
    enough = count + min(CANDIDATES_PER_PICK * count, MAX_SPARE_CANDIDATES)
    rows = np.union1d(order[:enough], order[is_rejected[order]][: enough // REJECTED_EVERY + 1])
    points = l2_normalize(points[rows] - points.mean(0)).astype(np.float32)
    worth, is_rejected = doubts[rows] + 1e-3, is_rejected[rows]
    distance, is_free = np.ones(len(rows), np.float32), np.ones(len(rows), bool)
    picked: list[int] = []
    rejected = 0
    while len(picked) < min(count, len(rows)):
        is_due = REJECTED_EVERY * rejected < len(picked) and (is_free & is_rejected).any()
        at = int(np.where(is_free & (is_rejected | (not is_due)), worth * distance, -1).argmax())
        picked.append(at)
        is_free[at], rejected = False, rejected + is_rejected[at]
        np.minimum(distance, (1 - points @ points[at]).clip(0), out=distance)
    return rows[picked].tolist()
