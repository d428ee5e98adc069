"""From a model's results on its test clips to the files that say how it did."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mintood.runtime.spreadsheet import to_csv
from mintood.train.data.dataset import Dataset
from mintood.train.evaluation import metrics as measure
from mintood.train.evaluation.copies import find_copies
from mintood.train.evaluation.intervals import uncertainty
from mintood.train.evaluation.report.players import Players
from mintood.train.evaluation.report.run_page import Page, run_report
from mintood.train.evaluation.results import TestResults
from mintood.train.evaluation.review import Review
from mintood.train.model import Model
from mintood.train.openset.rule import OOD, DecisionRule
from mintood.train.openset.thresholds.quantile import is_broken
from mintood.train.predictions import mean_weights, tabulate


class Evaluation(NamedTuple):
    metrics: dict[str, Any]
    splits: str
    predictions: str
    review: str | None
    """These three are CSV."""
    report: str


def evaluate(
    model: Model,
    dataset: Dataset,
    config: dict[str, Any],
    results: TestResults | None,
    review: Review | None,
    folder: Path,
) -> Evaluation:
    """`config` is the model's `config.json`, with the records of its `epochs`. The report will lie
    in `folder`.
    """
    settings, epochs = model.settings, config["epochs"]
    dataset = replace(dataset, modalities=model.shape.modalities)
    metrics: dict[str, Any] = {
        x: {} for x in ("test", "intervals", "scorers", "thresholds", "weights")
    }
    predictions, truth, is_readable, is_accepted = [], *np.zeros((3, 0), bool)
    if results:
        truth, is_readable = results.truth, results.is_readable
        is_accepted = results.decisions.classes != OOD
        predictions = model.predictions(
            dataset.data, results.rows, results.weights, results.decisions
        )
        metrics |= _measure(results, settings) | uncertainty(dataset, results, settings)
        metrics["weights"] = mean_weights(predictions)
    if settings.threshold == "quantile":
        promise = model.calibrations[dataset.modalities].coverage(settings)
        accepted = is_accepted[(truth != OOD) & is_readable]
        metrics["promise"] = promise._asdict()
        metrics["promise"]["broken"] = is_broken(promise, int(accepted.sum()), len(accepted))
    improved = [epoch["epoch"] for epoch in epochs if epoch["improved"] and not epoch["member"]]
    none = np.zeros(0, int)
    copied, right = (
        (results.is_copy, truth == results.decisions.intents) if results else (truth, truth)
    )
    metrics |= {
        "folds": settings.folds,
        "blend": model.shares,
        "clips": {"train": len(dataset.train), "dev": len(dataset.dev), "test": len(truth)}
        | {f"{name}_ood": len(rows) for name, rows in dataset.unknown.items()}
        | {"test_ood": int((truth == OOD).sum()), "test_unreadable": int((~is_readable).sum())},
        "best_epoch": max(improved, default=None),
        "copies": find_copies(dataset, results.rows if results else none, copied, right),
        **(review.metrics if review else {}),
        "epochs": epochs,
        "run": config["run"],
        "hardware": str(model.hardware),
    }
    page = Page(model, config, metrics, results, predictions, review, Players(dataset.data, folder))
    return Evaluation(
        metrics,
        _splits_table(dataset),
        tabulate(predictions, model.all_modalities),
        review.to_csv() if review else None,
        run_report(page),
    )


def _measure(results: TestResults, rule: DecisionRule) -> dict[str, Any]:
    """The metrics under the run's own rule, and under every scorer and rule."""
    truth, decisions = results.truth, results.decisions
    known = truth != OOD
    test, scorers = {}, {}
    if known.any():
        intents, confidences = decisions.intents[known], decisions.confidences[known]
        test = measure.classification(truth[known], intents)
        test["ece"] = measure.calibration_error(truth[known] == intents, confidences)
    if known.any() and not known.all():
        scorers = {name: measure.detection(known, x) for name, x in results.by_scorer.items()}
        test |= measure.detection(known, results.ranking(rule))
    by_rule = {name: measure.after_rejection(truth, x) for name, x in results.by_rule.items()}
    test |= measure.after_rejection(truth, decisions.classes)
    metrics: dict[str, Any] = {"test": test, "scorers": scorers, "thresholds": by_rule}
    if (results.intents_alone != decisions.intents)[known].any():
        metrics["accuracy_alone"] = 100 * float((results.intents_alone == truth)[known].mean())
    return metrics


def _splits_table(dataset: Dataset) -> str:
    """Under cross-validation, the splits are the saved model's, and folds count from 1."""
    ids, splits = dataset.data.column("id"), dict[int, str]()
    for name in ("train", "dev", "test"):
        rows = np.union1d(getattr(dataset, name), dataset.unknown.get(name, dataset.test))
        splits |= dict.fromkeys(rows.tolist(), name)
    if not (folds := dataset.folds):
        return to_csv(["id", "split"], ((ids[row], name) for row, name in splits.items()))
    numbered = zip(folds.rows.tolist(), folds.numbers.tolist(), strict=True)
    return to_csv(["id", "split", "fold"], ((ids[r], splits.get(r), n + 1) for r, n in numbered))
