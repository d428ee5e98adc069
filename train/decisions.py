"""From a network's outputs to an intent or "unknown", and the table that shows it."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple, get_args

import numpy as np
from scipy.special import softmax

from mintood.runtime.spreadsheet import to_csv
from mintood.train.calibration import Calibration
from mintood.train.gaussians import squared_distances
from mintood.train.inference import Case, Outputs
from mintood.train.probes import Opinions, heard
from mintood.train.settings import Scorer, Settings
from mintood.train.task import OOD

SCORERS = get_args(Scorer)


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
    group: int | None = None
    """Of a rejected clip, if they were grouped: from 1 for the largest group."""
    typicality: float | None = None
    """Its cosine to that group's centre."""


class Verdicts(NamedTuple):
    """Arrays with an entry for each clip."""

    intents: np.ndarray
    confidences: np.ndarray
    scores: dict[str, np.ndarray]
    """Every score, on one scale for all clips, to rank them by."""
    ranking: np.ndarray
    """The score that decides, on such a scale."""
    score: np.ndarray
    """The same, on the scale of the clip's threshold."""
    thresholds: np.ndarray

    @property
    def decisions(self) -> np.ndarray:
        return np.where(self.score >= self.thresholds, self.intents, OOD)

    @classmethod
    def join(cls, chunks: Sequence["Verdicts"]) -> "Verdicts":
        def joined(parts: Any) -> Any:
            if isinstance(parts[0], dict):
                return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            return np.concatenate(parts)

        return cls(*map(joined, zip(*chunks, strict=True)))


class Tested(NamedTuple):
    """All that is known of the test clips."""

    truth: np.ndarray
    features: np.ndarray
    verdicts: Verdicts
    predictions: list[Prediction]


def judge(
    outputs: Outputs,
    opinions: Opinions,
    present: np.ndarray,
    has_many_cases: bool,
    calibrations: dict[Case, Calibration],
    rule: Settings,
) -> Verdicts:
    """Judge each clip by the calibration for the modalities that `present` shows it to have.

    A clip that has none of them is unknown, with no confidence in any intent.
    """
    modalities, count = max(calibrations, key=len), len(present)
    intents, (confidences, own, thresholds) = np.empty(count, int), np.empty((3, count))
    scores = {name: np.empty(count) for name in SCORERS if name in calibrations[modalities].dev}
    many_scales = rule.scores_by_case and has_many_cases
    for case, calibration in calibrations.items():
        rows = np.flatnonzero((present == [name in case for name in modalities]).all(1))
        if not len(rows):
            continue
        (features, logits, _), others = outputs.take(rows), heard(opinions, case, rows)
        found = calibration.scored(features, logits, others)
        for name, whole in scores.items():
            whole[rows] = calibration.standing(name, found[name]) if many_scales else found[name]
        chances = softmax(calibration.blend.logits(logits, others), 1)
        if rule.threshold == "quantile":
            thresholds[rows] = calibration.threshold(rule.scorer, rule.accept)
            intents[rows], own[rows] = chances.argmax(1), found[rule.scorer]
        else:
            chosen = _by_class(features, logits, calibration, rule)
            intents[rows], own[rows], thresholds[rows] = chosen
        confidences[rows] = chances[np.arange(len(rows)), intents[rows]]
    if (empty := ~present.any(1)).any():
        calibration = calibrations[modalities]
        intents[empty], confidences[empty] = 0, 1 / outputs.logits.shape[1]
        own[empty], thresholds[empty] = _below_threshold(calibration, rule)
        for name, whole in scores.items():
            whole[empty] = -1 if many_scales else _far_below(calibration.dev[name])
    ranking = scores[rule.scorer] if rule.threshold == "quantile" else own
    return Verdicts(intents, confidences, scores, ranking, own, thresholds)


def _below_threshold(calibration: Calibration, rule: Settings) -> tuple[float, float]:
    """A score that only `--accept 1` passes, and the first class's threshold."""
    if rule.threshold == "quantile":
        threshold = calibration.threshold(rule.scorer, rule.accept)
        known = np.append(calibration.dev[rule.scorer], [threshold] * math.isfinite(threshold))
        return _far_below(known), threshold
    thresholds = calibration.class_thresholds(rule)
    return _far_below(thresholds), thresholds[0]


def _far_below(values: np.ndarray) -> float:
    return float(values.min() - np.ptp(values) - 1)


def _by_class(
    features: np.ndarray, logits: np.ndarray, calibration: Calibration, rule: Settings
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each clip's intent, its score for that intent, and that intent's threshold."""
    thresholds = calibration.class_thresholds(rule)
    if rule.threshold == "adb":
        assert calibration.centres is not None
        scores = -np.sqrt(squared_distances(features, calibration.centres).clip(0))
        intents = scores.argmax(1)
    else:
        scores = softmax(logits.astype(float), 1)
        intents = (scores + (scores >= thresholds)).argmax(1)  # a class that passes comes first
    return intents, scores[np.arange(len(scores)), intents], thresholds[intents]


def mean_weights(predictions: Sequence[Prediction]) -> dict[str, float]:
    names = predictions[0].weights
    return {name: fmean(each.weights[name] for each in predictions) for name in names}


def tabulate(
    predictions: Iterable[Prediction],
    modalities: Sequence[str],
    form: str = "csv",
    extras: Sequence[str] = (),
) -> str:
    """CSV or JSON lines. `extras` are further fields of `Prediction`."""
    names = ["id", "label", "intent", "confidence", "score", "threshold", "decision"]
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
