"""One class's objectives as functions of its threshold, and the two rules that follow from them."""

from typing import NamedTuple

import numpy as np

LOWEST = 0.1
GRID = np.arange(10, 100) / 100


class ClassOutcomes(NamedTuple):
    """Largest softmax probabilities, sorted."""

    true_positives: np.ndarray
    """For the class's clips that were predicted as the class."""
    false_negatives: np.ndarray
    """For its clips that were predicted as another."""
    false_positives: np.ndarray
    """For other classes' clips that were predicted as this one."""

    def objectives(self, thresholds: np.ndarray) -> np.ndarray:
        """(thresholds, 2): the share of the class accepted and right (CC), and the precision."""
        right = _above(self.true_positives, thresholds)
        wrong = _above(self.false_positives, thresholds)
        size = max(len(self.true_positives) + len(self.false_negatives), 1)
        return np.stack([right / size, right / np.maximum(right + wrong, 1)], 1)

    def front(self, cap: float) -> np.ndarray:
        """The largest threshold for each pair of objectives that no other beats, ascending.

        Both objectives are steps, which change only at the probabilities of clips predicted as it.
        """
        edges = np.unique(np.concatenate([self.true_positives, self.false_positives]))
        candidates = np.append(np.nextafter(edges[(edges > LOWEST) & (edges <= cap)], 0), cap)
        correct, precision = self.objectives(candidates).T
        # CC only falls as the threshold rises, so a higher one must gain precision...
        gains = precision > np.maximum.accumulate(np.append(-1, precision[:-1]))
        # ...and of those that share a CC, the last has the most.
        is_last = np.append(np.diff(correct[gains]) < 0, True)
        return candidates[gains][is_last] if correct[0] else candidates[-1:]


def pareto(outcomes: ClassOutcomes, cap: float) -> float:
    """The answer that NSGA-II searches for: the largest threshold on the exact front."""
    return float(outcomes.front(cap)[-1])


def normal_threshold(outcomes: ClassOutcomes, largest: bool) -> float:
    """On the grid, the most true positives accepted, and then the fewest false negatives."""
    right = _above(outcomes.true_positives, GRID)
    false_negatives = _above(outcomes.false_negatives, GRID)
    best = right == right.max()
    best &= false_negatives == false_negatives[best].min()
    return float(GRID[best][-1 if largest else 0])


def _above(ascending: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return len(ascending) - np.searchsorted(ascending, thresholds, "right")
