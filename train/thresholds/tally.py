"""One class's objectives as functions of its threshold, and the two rules that read them off."""

from typing import NamedTuple

import numpy as np

LOWEST = 0.1
GRID = np.arange(10, 100) / 100


class Tally(NamedTuple):
    """Sorted softmax maxima."""

    right: np.ndarray
    """Of the class's clips that were given the class."""
    missed: np.ndarray
    """Of its clips that were given another."""
    claimed: np.ndarray
    """Of other classes' clips that were given this one."""

    def objectives(self, thresholds: np.ndarray) -> np.ndarray:
        """(thresholds, 2): the share of the class accepted and right (CC), and the precision."""
        right, wrong = _above(self.right, thresholds), _above(self.claimed, thresholds)
        size = max(len(self.right) + len(self.missed), 1)
        return np.stack([right / size, right / np.maximum(right + wrong, 1)], 1)

    def front(self, cap: float) -> np.ndarray:
        """The largest threshold for each pair of objectives that no other beats, ascending.

        Both objectives are steps, which change only at the chances of clips given the class.
        """
        edges = np.unique(np.concatenate([self.right, self.claimed]))
        tops = np.append(np.nextafter(edges[(edges > LOWEST) & (edges <= cap)], 0), cap)
        correct, precision = self.objectives(tops).T
        # CC only falls as the threshold rises, so a higher one must gain precision...
        gains = precision > np.maximum.accumulate(np.append(-1, precision[:-1]))
        # ...and of those that share a CC, the last has the most.
        return (
            tops[gains][np.append(np.diff(correct[gains]) < 0, True)] if correct[0] else tops[-1:]
        )


def pareto(tally: Tally, cap: float) -> float:
    """The answer that NSGA-II searches for: the largest threshold on the exact front."""
    return float(tally.front(cap)[-1])


def normal(tally: Tally, largest: bool) -> float:
    """Normal thresholding: on the grid, the most clips right, and then the fewest misread."""
    right, missed = _above(tally.right, GRID), _above(tally.missed, GRID)
    best = right == right.max()
    best &= missed == missed[best].min()
    return float(GRID[best][-1 if largest else 0])


def _above(ranked: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return len(ranked) - np.searchsorted(ranked, thresholds, "right")
