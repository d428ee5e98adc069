"""Rules that give each class a threshold of its own. `Calibration` holds the one for all."""

from dataclasses import dataclass

import numpy as np

from mintood.train.settings import Settings
from mintood.train.thresholds.tally import Tally, normal, pareto

FEWEST_CLIPS = 5
"""A class with fewer takes the threshold that the rule gives all classes together."""


@dataclass(frozen=True)
class Evidence:
    """What the rules know of each clip of one split. It is saved, so any can be fitted later."""

    truth: np.ndarray
    guessed: np.ndarray
    chance: np.ndarray
    """The softmax of `guessed`, as the network gives it."""
    distance: np.ndarray
    """To the true class's centre, with dropout on the feature."""

    def tally(self, number: int | None) -> Tally:
        """For one class, or with None for all together."""
        right = self.truth == self.guessed
        own, claimed = (number is None or each == number for each in (self.truth, self.guessed))
        groups = right & own, ~right & own, ~right & claimed
        return Tally(*(np.sort(self.chance[rows]) for rows in groups))

    def owners(self, classes: int) -> list[int | None]:
        """For each class, whose clips set its threshold: its own, or with None everyone's."""
        sizes = np.bincount(self.truth, minlength=classes)
        return [number if size >= FEWEST_CLIPS else None for number, size in enumerate(sizes)]

    def thresholds(self, classes: int, rule: Settings) -> np.ndarray:
        owners = self.owners(classes)
        fitted = {owner: self._threshold(owner, rule) for owner in set(owners)}
        return np.array([fitted[owner] for owner in owners])

    def _threshold(self, owner: int | None, rule: Settings) -> float:
        if rule.threshold == "adb":
            # Zhang et al., 2021, descend on the mean of |distance - radius|. This is its minimum.
            rows = slice(None) if owner is None else self.truth == owner
            return -float(np.median(self.distance[rows]))
        if rule.threshold == "nt":
            return normal(self.tally(owner), largest=rule.ties == "largest")
        if rule.threshold == "pareto":
            return pareto(self.tally(owner), rule.threshold_cap)
        from mintood.train.thresholds.nsga2 import search

        return search(self.tally(owner), rule.threshold_cap, np.random.default_rng(rule.seed))
