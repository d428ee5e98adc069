"""The rules that give each class a threshold of its own."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from mintood.train.openset.rule import DecisionRule
from mintood.train.openset.scorers import Outputs
from mintood.train.openset.thresholds.objectives import ClassOutcomes, normal_threshold, pareto

MIN_CLIPS = 5
"""A class with fewer takes the threshold that the rule gives all classes together."""
ADB_DROPOUT = 0.1
LOGITS_PER_CHUNK = 5_000_000


@dataclass(frozen=True)
class Outcomes:
    """How the network did on each clip of a split. It is saved, so any rule can be fitted later."""

    truth: np.ndarray
    predicted: np.ndarray
    probability: np.ndarray
    """The softmax of `predicted`, as the network gives it."""
    distance: np.ndarray
    """To the true class's mean, with dropout on the feature."""

    @classmethod
    def of(
        cls, outputs: Outputs, targets: np.ndarray, means: np.ndarray, rng: np.random.Generator
    ) -> Self:
        # ADB's authors leave dropout on, which widens the radii enough to let new clips in.
        kept = rng.random(outputs.features.shape, np.float32) >= ADB_DROPOUT
        offsets = outputs.features * kept / np.float32(1 - ADB_DROPOUT)
        offsets -= means.astype(np.float32)[targets]
        chunks = np.array_split(outputs.logits, outputs.logits.size // LOGITS_PER_CHUNK + 1)
        largest = np.concatenate([softmax(chunk.astype(float), 1).max(1) for chunk in chunks])
        return cls(targets, outputs.logits.argmax(1), largest, np.linalg.norm(offsets, axis=1))

    def of_class(self, number: int | None) -> ClassOutcomes:
        """For one class, or with None for all together."""
        right = self.truth == self.predicted
        is_true = number is None or self.truth == number
        is_predicted = number is None or self.predicted == number
        groups = right & is_true, ~right & is_true, ~right & is_predicted
        return ClassOutcomes(*(np.sort(self.probability[rows]) for rows in groups))

    def fitted_on(self, classes: int) -> list[int | None]:
        """For each class, whose clips set its threshold: its own, or with None every class's."""
        sizes = np.bincount(self.truth, minlength=classes)
        return [number if size >= MIN_CLIPS else None for number, size in enumerate(sizes)]

    def thresholds(self, classes: int, rule: DecisionRule) -> np.ndarray:
        numbers = self.fitted_on(classes)
        fitted = {number: self._threshold(number, rule) for number in set(numbers)}
        return np.array([fitted[number] for number in numbers])

    def _threshold(self, number: int | None, rule: DecisionRule) -> float:
        if rule.threshold == "adb":
            # Zhang et al., 2021, descend on the mean of |distance - radius|. This is its minimum.
            rows = slice(None) if number is None else self.truth == number
            return -float(np.median(self.distance[rows]))
        if rule.threshold == "nt":
            return normal_threshold(self.of_class(number), largest=rule.ties == "largest")
        if rule.threshold == "pareto":
            return pareto(self.of_class(number), rule.threshold_cap)
        from mintood.train.openset.thresholds.nsga2 import search

        return search(self.of_class(number), rule.threshold_cap, np.random.default_rng(rule.seed))
