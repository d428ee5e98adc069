"""From scores to an intent or "unknown". Clips are scored once, for any number of rules."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from mintood.train.openset.calibration import Calibration
from mintood.train.openset.gaussians import squared_distances
from mintood.train.openset.rule import OOD, DecisionRule
from mintood.train.openset.scorers import SCORERS, Outputs, Scores
from mintood.train.openset.thresholds.quantile import percentile_rank


class Scored(NamedTuple):
    """The scores of the clips that have one set of modalities."""

    rows: np.ndarray
    """Their positions among all the clips."""
    calibration: Calibration
    outputs: Outputs
    scores: Scores
    probabilities: np.ndarray
    is_empty: bool = False
    """Whether they have no modality, and so are unknown."""
    parts: Mapping[str, np.ndarray] = {}
    """If they were asked for, each modality's part in `blend`."""

    @classmethod
    def joined(cls, groups: Sequence["Scored"]) -> "Scored":
        """Groups that have one calibration, as one that is all the clips."""
        outputs = Outputs(*map(np.concatenate, zip(*(x.outputs for x in groups), strict=True)))
        scores = {
            name: np.concatenate([x.scores[name] for x in groups]) for name in groups[0].scores
        }
        probabilities = np.concatenate([group.probabilities for group in groups])
        return cls(
            np.arange(len(probabilities)), groups[0].calibration, outputs, scores, probabilities
        )

    def under(self, calibration: Calibration) -> "Scored":
        """As another calibration of the same scores would have them."""
        power = calibration.sharpness / self.calibration.sharpness
        return self._replace(
            calibration=calibration, probabilities=sharpened(self.probabilities, power)
        )


def sharpened(probabilities: np.ndarray, power: float) -> np.ndarray:
    return probabilities if power == 1 else softmax(power * np.log(probabilities.clip(1e-300)), 1)


class Decisions(NamedTuple):
    """Arrays with an entry for each clip."""

    intents: np.ndarray
    confidences: np.ndarray
    scores: np.ndarray
    thresholds: np.ndarray

    @property
    def classes(self) -> np.ndarray:
        """The intent, or OOD below the threshold."""
        return np.where(self.scores >= self.thresholds, self.intents, OOD)


def score_empty(rows: np.ndarray, calibration: Calibration, outputs: Outputs) -> Scored:
    """For clips with no modality: far below every dev score, with no confidence in any intent."""
    names = [name for name in ("blend", *SCORERS) if name in calibration.dev_scores]
    scores = {name: np.full(len(rows), _far_below(calibration.dev_scores[name])) for name in names}
    uniform = np.full(outputs.logits.shape, 1 / outputs.logits.shape[1])
    return Scored(rows, calibration, outputs, scores, uniform, is_empty=True)


def decide(groups: Sequence[Scored], rule: DecisionRule) -> Decisions:
    """For all the clips, which `groups` divide among them."""
    count = sum(len(group.rows) for group in groups)
    intents = np.empty(count, int)
    confidences, scores, thresholds = np.empty((3, count))
    for group in groups:
        rows = group.rows
        decider = _by_class if rule.is_by_class else _by_one_threshold
        intents[rows], scores[rows], thresholds[rows] = decider(group, rule)
        confidences[rows] = group.probabilities[np.arange(len(rows)), intents[rows]]
    return Decisions(intents, confidences, scores, thresholds)


def rankings(groups: Sequence[Scored], as_percentiles: bool) -> Scores:
    """Every score for all the clips. Percentiles put groups that were fitted apart on one scale."""
    count = sum(len(group.rows) for group in groups)
    joined = {name: np.empty(count) for name in groups[0].scores}
    for group in groups:
        for name, values in group.scores.items():
            if as_percentiles:
                values = percentile_rank(group.calibration.dev_scores[name], values)
            joined[name][group.rows] = -1 if as_percentiles and group.is_empty else values
    return joined


def _by_one_threshold(group: Scored, rule: DecisionRule) -> tuple[Any, Any, Any]:
    """Each clip's intent, its score for that intent, and that intent's threshold."""
    threshold = group.calibration.threshold(rule)
    if group.is_empty:  # a score that only `--accept 1` passes
        dev = group.calibration.dev_scores[rule.scorer]
        return 0, _far_below(np.append(dev, [threshold] * math.isfinite(threshold))), threshold
    return group.probabilities.argmax(1), group.scores[rule.scorer], threshold


def _by_class(group: Scored, rule: DecisionRule) -> tuple[Any, Any, Any]:
    thresholds = group.calibration.class_thresholds(rule)
    if group.is_empty:
        return 0, _far_below(thresholds), thresholds[0]
    if rule.threshold == "adb":
        means = np.asarray(group.calibration.class_means)
        scores = -np.sqrt(squared_distances(group.outputs.features, means).clip(0))
        intents = scores.argmax(1)
    else:
        scores = softmax(group.outputs.logits.astype(float), 1)
        intents = (scores + (scores >= thresholds)).argmax(1)  # a class that passes comes first
    return intents, scores[np.arange(len(scores)), intents], thresholds[intents]


def _far_below(values: np.ndarray) -> float:
    return float(values.min() - np.ptp(values) - 1)
