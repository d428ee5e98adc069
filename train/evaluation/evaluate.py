"""Testing a trained model."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mintood.runtime.spreadsheet import to_csv
from mintood.train.data.dataset import Dataset, presence
from mintood.train.evaluation import metrics as measure
from mintood.train.evaluation.copies import find_copies
from mintood.train.evaluation.report.run_page import TestResults, run_report
from mintood.train.model import Model
from mintood.train.openset.decisions import Decisions, decide, rankings
from mintood.train.openset.rule import OOD
from mintood.train.openset.thresholds.quantile import is_broken
from mintood.train.predictions import mean_weights, tabulate

FAST_RULES: dict[str, dict[str, Any]] = {
    "quantile": {"threshold": "quantile"},
    "nt": {"threshold": "nt", "ties": "smallest"},
    "nt-largest": {"threshold": "nt", "ties": "largest"},
    "pareto": {"threshold": "pareto"},
    "adb": {"threshold": "adb"},
}
"""Every run is tested under these. NSGA-II takes seconds, and is left to the runs that use it."""


class Evaluation(NamedTuple):
    metrics: dict[str, Any]
    splits: str
    predictions: str
    """`splits` and `predictions` are CSV."""
    report: str


def evaluate(model: Model, dataset: Dataset, config: dict[str, Any]) -> Evaluation:
    """`config` is the model's `config.json`, with the records of its `epochs`."""
    settings, epochs = model.settings, config["epochs"]
    dataset = replace(dataset, modalities=model.shape.modalities)
    splits = {"train": dataset.train, "dev": dataset.dev, "test": dataset.test}
    truth = dataset.targets[dataset.test]
    present = presence(dataset.data, dataset.modalities, settings)[dataset.test]
    metrics: dict[str, Any] = {"test": {}, "scorers": {}, "thresholds": {}, "weights": {}}
    results = None
    if len(truth):
        model.warn_if_dev_is_small(present, settings)
        results, metrics = _test(model, dataset, present)
    if settings.threshold == "quantile":
        promise = model.calibrations[dataset.modalities].coverage(settings)
        readable = (truth != OOD) & present.any(1)
        accepted = (results.decisions.classes != OOD)[readable] if results else truth
        metrics["promise"] = promise._asdict()
        metrics["promise"]["broken"] = is_broken(promise, int(accepted.sum()), len(accepted))
    improved = [epoch["epoch"] for epoch in epochs if epoch["improved"] and not epoch["member"]]
    metrics |= {
        "blend": model.shares,
        "clips": {name: len(rows) for name, rows in splits.items()}
        | {f"{name}_ood": len(rows) for name, rows in dataset.unknown.items()}
        | {"test_ood": int((truth == OOD).sum()), "test_unreadable": int((~present.any(1)).sum())},
        "best_epoch": max(improved, default=None),
        "copies": find_copies(dataset, truth == (results.decisions.intents if results else truth)),
        "epochs": epochs,
        "run": config["run"],
        "hardware": str(model.hardware),
    }
    ids = dataset.data.column("id")
    splits |= {name: np.union1d(splits[name], rows) for name, rows in dataset.unknown.items()}
    return Evaluation(
        metrics,
        to_csv(["id", "split"], ((ids[row], name) for name in splits for row in splits[name])),
        tabulate(results.predictions if results else [], model.all_modalities),
        run_report(config, metrics, results, model),
    )


def _test(
    model: Model, dataset: Dataset, present: np.ndarray
) -> tuple[TestResults, dict[str, Any]]:
    """The results under the run's own rule, and the metrics under every scorer and rule."""
    settings = model.settings
    usual = FAST_RULES if model.networks else {"quantile": {}}
    rules = {name: replace(settings, **changes) for name, changes in usual.items()}
    rules |= {"nsga2": settings} if settings.threshold == "nsga2" else {}
    subsets = [subset for subset in model.by_modalities(present) if subset]
    as_percentiles = settings.scores_by_case and len(subsets) > 1
    features, own, scores, others, predictions = [], [], [], [], []
    for chunk in model.forward(dataset.data, dataset.test):
        features.append(chunk.inferred.features)
        own.append(decide(chunk.groups, settings))
        scores.append(rankings(chunk.groups, as_percentiles))
        others.append({name: decide(chunk.groups, rule).classes for name, rule in rules.items()})
        predictions += model.predictions(dataset.data, chunk, own[-1])
    decisions = Decisions(*map(np.concatenate, zip(*own, strict=True)))
    by_scorer = _joined(scores)
    ranking = by_scorer[settings.scorer] if settings.threshold == "quantile" else decisions.scores

    truth = dataset.targets[dataset.test]
    known = truth != OOD
    test, scorers = {}, {}
    if known.any():
        intents, confidences = decisions.intents[known], decisions.confidences[known]
        test = measure.classification(truth[known], intents)
        test["ece"] = measure.calibration_error(truth[known] == intents, confidences)
    if known.any() and not known.all():
        scorers = {name: measure.detection(known, values) for name, values in by_scorer.items()}
        test |= measure.detection(known, ranking)
    by_rule = {name: measure.after_rejection(truth, c) for name, c in _joined(others).items()}
    test |= measure.after_rejection(truth, decisions.classes)
    metrics = {"test": test, "scorers": scorers, "thresholds": by_rule}
    results = TestResults(truth, np.concatenate(features), decisions, ranking, predictions)
    return results, metrics | {"weights": mean_weights(predictions)}


def _joined(chunks: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
