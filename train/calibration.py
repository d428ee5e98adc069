"""Fitting scores on train and thresholds on dev, for each set of modalities a clip may have."""

import math
from dataclasses import dataclass, fields
from itertools import combinations
from typing import Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from mintood.runtime.hardware import Hardware
from mintood.train.batches import Reader
from mintood.train.inference import Case, Outputs, infer
from mintood.train.method import Method
from mintood.train.networks.heads import CosineHead
from mintood.train.scores import LastLayer, Scores
from mintood.train.task import Task, presence

MOST_CLIPS = 20_000
"""About as many clips are fitted on, at most. More would cost memory and change little."""
ENOUGH_DEV_CLIPS = 20


@dataclass(frozen=True)
class Calibration:
    scores: Scores
    dev: dict[str, np.ndarray]
    """Each score of the dev clips, sorted."""
    temperature: float

    def threshold(self, scorer: str, accept: float) -> float:
        """The highest threshold that a new known clip passes with probability `accept` or more.

        A new clip is as likely to take any rank among n dev clips, hence n + 1. With too few
        clips for that promise, it is the lowest dev score.
        """
        ranked = self.dev[scorer]
        rank = math.floor((len(ranked) + 1) * (1 - accept) + 1e-9)
        return -math.inf if accept == 1 else float(ranked[min(max(rank, 1), len(ranked)) - 1])

    def standing(self, scorer: str, scores: np.ndarray) -> np.ndarray:
        """Where scores stand among the dev clips', from 0 to 1: a scale that all cases share."""
        ranked = self.dev[scorer]
        inside = np.interp(scores, ranked, np.linspace(0, 1, len(ranked)))
        # Past either end the order is kept, so that no ties arise.
        return inside + (scores - scores.clip(ranked[0], ranked[-1])) / (np.ptp(ranked) or 1)

    def to_arrays(self) -> dict[str, np.ndarray]:
        fitted = {field.name: getattr(self.scores, field.name) for field in fields(Scores)}
        dev = {f"dev_{name}": scores for name, scores in self.dev.items()}
        return fitted | dev | {"temperature": np.array([self.temperature])}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        scores = Scores(*(arrays[field.name] for field in fields(Scores)))
        dev = {name[4:]: array for name, array in arrays.items() if name.startswith("dev_")}
        return cls(scores, dev, arrays["temperature"].item())


def all_cases(modalities: Case) -> list[Case]:
    return [
        case for size in range(len(modalities), 0, -1) for case in combinations(modalities, size)
    ]


def calibrate(
    network: Method, reader: Reader, task: Task, hardware: Hardware
) -> dict[Case, Calibration]:
    """Hide modalities from the train and dev clips, and calibrate on what is left of them."""
    cases, settings, head = all_cases(task.modalities), network.settings, network.classifier
    last_layer = None
    if not isinstance(head, CosineHead):
        last_layer = LastLayer(head.weight.numpy(force=True), head.bias.numpy(force=True))
    train, dev = _sample(task.train, task.targets), _sample(task.dev, task.targets)
    on_train = infer(network, reader, train, hardware, cases if settings.scores_by_case else ())
    on_dev = infer(network, reader, dev, hardware, cases)

    def fitted(seen: Outputs, targets: np.ndarray) -> Scores:
        unit, shrinkage = settings.unit_features, settings.shrinkage
        return Scores.fit(seen.features, seen.logits, targets, last_layer, unit, shrinkage)

    shared = None if settings.scores_by_case else fitted(on_train[0], task.targets[train])
    calibrations: dict[Case, Calibration] = {}
    for at, case in enumerate(cases):
        counts = [presence(task.store, case, settings)[rows].sum(1) for rows in (train, dev)]
        fit, check = (count == len(case) for count in counts)
        covers = len(np.unique(task.targets[train[fit]])) == len(task.labels)
        if not covers or check.sum() < min(ENOUGH_DEV_CLIPS, len(dev)):
            fit, check = (count > 0 for count in counts)  # clips with part of the case stand in
        if fit.sum() < 2 or not check.any():
            calibrations[case] = calibrations[cases[0]]
            continue
        scores = shared or fitted(on_train[at].take(fit), task.targets[train[fit]])
        unseen = on_dev[at].take(check)
        ranked = {
            name: np.sort(each) for name, each in scores(unseen.features, unseen.logits).items()
        }
        calibrations[case] = Calibration(
            scores, ranked, _temperature(unseen, task.targets[dev[check]])
        )
    return calibrations


def _sample(rows: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Evenly spaced clips of every class."""
    stride = math.ceil(len(rows) / MOST_CLIPS)
    classes = targets[rows]
    return np.sort(np.concatenate([rows[classes == each][::stride] for each in np.unique(classes)]))


def _temperature(outputs: Outputs, targets: np.ndarray) -> float:
    """Minimises the dev loss, with targets softened as Platt's are lest a perfect dev give 0."""
    doubt = 1 / (len(targets) + 2)

    def loss(log_temperature: float) -> float:
        chances = log_softmax(outputs.logits.astype(float) / math.exp(log_temperature), 1)
        return (
            -(1 - doubt) * chances[np.arange(len(targets)), targets].mean() - doubt * chances.mean()
        )

    return math.exp(minimize_scalar(loss, bounds=(-5, 10), method="bounded").x)
