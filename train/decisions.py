"""From a network's outputs to an intent or "unknown", and the table that shows it."""

import json
import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from mintood.runtime.spreadsheet import to_csv
from mintood.train.calibration import Calibration
from mintood.train.inference import Case, Outputs
from mintood.train.settings import Settings
from mintood.train.task import OOD

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Prediction:
    id: str
    label: str | None
    """The truth where it is given: `unknown` for a class that the model was not taught."""
    intent: str
    """The best known class."""
    confidence: float
    """The calibrated probability of `intent`, supposing that the clip is of a known class."""
    score: float
    """Higher is more familiar."""
    threshold: float
    decision: str
    """The intent, or `unknown` if the score is below the threshold."""
    weights: dict[str, float] = field(default_factory=dict)
    """Each modality's share in the fusion, where the method weighs them."""
    transcript: str | None = None
    start: float | None = None
    end: float | None = None


class Verdicts(NamedTuple):
    """Arrays with an entry for each clip."""

    intents: np.ndarray
    confidences: np.ndarray
    scores: dict[str, np.ndarray]
    """Every score, on one scale for all clips, to rank them by."""
    score: np.ndarray
    """The score that decides, on the scale of the clip's threshold."""
    thresholds: np.ndarray

    @property
    def decisions(self) -> np.ndarray:
        return np.where(self.score >= self.thresholds, self.intents, OOD)


class Tested(NamedTuple):
    """All that is known of the test clips."""

    truth: np.ndarray
    outputs: Outputs
    verdicts: Verdicts
    predictions: list[Prediction]


def judge(
    outputs: Outputs, present: np.ndarray, calibrations: dict[Case, Calibration], rule: Settings
) -> Verdicts:
    """Judge each clip by the calibration for the modalities that `present` shows it to have."""
    modalities, count = max(calibrations, key=len), len(present)
    confidences, own, thresholds = np.empty((3, count))
    scores = {name: np.empty(count) for name in calibrations[modalities].dev}
    many_scales = rule.scores_by_case and (present != present[0]).any()
    for case, calibration in calibrations.items():
        rows = np.flatnonzero((present == [name in case for name in modalities]).all(1))
        if not len(rows):
            continue
        features, logits, _ = outputs.take(rows)
        found = calibration.scores(features, logits)
        for name, values in found.items():
            scores[name][rows] = calibration.standing(name, values) if many_scales else values
        own[rows] = found[rule.scorer]
        confidences[rows] = softmax(logits / calibration.temperature, 1).max(1)
        thresholds[rows] = calibration.threshold(rule.scorer, rule.accept)
        clips = len(calibration.dev[rule.scorer])
        if clips / (clips + 1) < rule.accept < 1:
            log.warning(
                "The threshold for %s rests on %d dev clips: it accepts about %.1f%% of known "
                "clips, not %g%%.",
                *("+".join(case), clips, 100 * clips / (clips + 1), 100 * rule.accept),
            )
    return Verdicts(outputs.logits.argmax(1), confidences, scores, own, thresholds)


def tabulate(
    predictions: Iterable[Prediction],
    modalities: Sequence[str],
    form: str = "csv",
    timeline: bool = False,
) -> str:
    """CSV or JSON lines. A timeline adds each clip's `start`, `end` and `transcript`."""
    names = ["id", "label", "intent", "confidence", "score", "threshold", "decision"]
    extras = ["start", "end", "transcript"] if timeline else []
    header = [*names, *(f"weight_{name}" for name in modalities), *extras]

    def cells(prediction: Prediction) -> list[Any]:
        weights = [prediction.weights.get(name) for name in modalities]
        return [
            *(getattr(prediction, name) for name in names),
            *weights,
            *(getattr(prediction, name) for name in extras),
        ]

    if form == "csv":
        return to_csv(header, map(cells, predictions))
    rows = ([None if cell == -math.inf else cell for cell in cells(each)] for each in predictions)
    return "".join(
        json.dumps(dict(zip(header, row, strict=True)), ensure_ascii=False) + "\n" for row in rows
    )
